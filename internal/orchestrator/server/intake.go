package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/plan"
	"pve-operator/internal/spec"
)

func (s *Server) servePlan(ctx context.Context, request bus.Request) ([]byte, error) {
	o, err := readOffer(request.Body, request.Header, s.caller(request.Header))
	if err != nil {
		return nil, err
	}
	proposal, err := s.propose(&batch{}, o)
	if err != nil {
		return nil, err
	}
	if err := s.lookAfresh(ctx, s.vmidsToRead(proposal)); err != nil {
		return nil, err
	}
	preview := s.newPreview(proposal)
	if err := s.dryRun(ctx, proposal, preview.add); err != nil {
		return nil, err
	}
	return json.Marshal(preview.reply())
}

func (s *Server) serveApply(ctx context.Context, request bus.Request) ([]byte, error) {
	reply, err := s.apply(ctx, store.Message{Data: request.Body, Header: request.Header}, s.caller(request.Header))
	if err != nil {
		return nil, err
	}
	return json.Marshal(reply)
}

// apply stores all of a message's documents or none, and puts the verdict in the audit trail.
func (s *Server) apply(ctx context.Context, message store.Message, caller bus.Caller) (reply api.ApplyReply, err error) {
	o, err := readOffer(message.Data, message.Header, caller)
	if err == nil {
		reply, err = s.accept(ctx, o)
	}
	if err == nil || isRefusal(err) {
		s.recordVerdict(verdictOn(message, caller, reply.Results, err))
	}
	return reply, err
}

// isRefusal tells an error that is a verdict from one that a later try may not meet.
func isRefusal(err error) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && refusal.Code != api.CodeUnavailable
}

func verdictOn(message store.Message, caller bus.Caller, results []api.Applied, err error) api.Audit {
	verdict := api.Audit{Type: api.AuditAccepted, By: caller.Name, ID: message.Header.Get(jetstream.MsgIDHeader), Sequence: message.Sequence}
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		verdict.Type, verdict.Message, verdict.Code, verdict.Error, verdict.Problems = api.AuditRejected, "nothing was stored", refusal.Code, refusal.Message, refusal.Problems
		return verdict
	}
	counts := map[api.ApplyResult]int{}
	for _, applied := range results {
		if counts[applied.Result]++; message.Sequence != 0 && len(verdict.Results) < api.MaxVerdictResults {
			applied.Notes = nil
			verdict.Results = append(verdict.Results, applied)
		}
	}
	verdict.Message = fmt.Sprintf("applied: %d created, %d updated, %d unchanged", counts[api.Created], counts[api.Updated], counts[api.Unchanged])
	for _, result := range []api.ApplyResult{api.Orphaned, api.Deleted} {
		if counts[result] > 0 {
			verdict.Message += fmt.Sprintf(", %d %s", counts[result], result)
		}
	}
	return verdict
}

// recordVerdict adds to the audit trail. A publisher may never look there, so a rejected publish is also logged and counted.
func (s *Server) recordVerdict(verdict api.Audit) {
	if s.store.History().Record(verdict); verdict.Sequence != 0 {
		s.controller.Published(verdict)
	}
}

// accept judges documents, stores them, and wakes their guests.
func (s *Server) accept(ctx context.Context, o *offer) (reply api.ApplyReply, err error) {
	s.state.Intake.Lock()
	defer s.state.Intake.Unlock()
	proposal, err := s.propose(&batch{}, o)
	if err != nil {
		return reply, err
	}
	// While Proxmox is away the last picture has to do: what it misses becomes a wait.
	_ = s.lookAfresh(ctx, s.vmidsToRead(proposal))
	due, found, told := map[spec.Ref]api.Status{}, map[spec.Ref]plan.Plan{}, map[spec.Ref]api.Applied{}
	preview := s.newPreview(proposal)
	err = s.dryRun(ctx, proposal, func(ref spec.Ref, p plan.Plan) {
		if o.expect != "" {
			preview.add(ref, p)
		}
		if p.Adopts || (len(p.Notes) > 0 && proposal.results[ref] != api.Unchanged) {
			told[ref] = api.Applied{Adopts: p.Adopts, Notes: p.Notes}
		}
		if s.state.Resource(ref) == nil && (p.Down || p.Operating || p.Soaks) {
			found[ref] = p
		}
		if p.Step != nil || proposal.affected[ref] {
			p.Condition, p.Changes, p.Notes = state.Queued, nil, nil
			due[ref] = state.StatusOf(p)
		}
	})
	if err != nil {
		return reply, err
	}
	if o.expect != "" && !strings.EqualFold(o.expect, preview.reply().ID) {
		return reply, api.Errorf(api.CodeStale, "the plan is no longer %.64s: a document, a guest or an Image's file has changed since; plan again, and review that", o.expect)
	}
	if err := s.commit(ctx, proposal, found, due); err != nil {
		return reply, err
	}
	reply.Results = s.resultsOf(proposal, told)
	for _, applied := range reply.Results {
		if _, changed := proposal.changed[applied.Ref]; changed && applied.Result != api.Unchanged {
			s.store.History().Record(api.Audit{Type: api.AuditAccepted, Kind: applied.Kind, Name: applied.Name, By: o.caller.Name, Set: o.set,
				Message: "the document was " + string(applied.Result), Generation: applied.Generation, Fields: proposal.changedFields(applied.Ref)})
		}
	}
	return reply, nil
}

func (s *Server) commit(ctx context.Context, p *proposal, found map[spec.Ref]plan.Plan, due map[spec.Ref]api.Status) error {
	if len(p.changed) > 0 {
		if err := s.noteLimited(ctx, p.offer.caller); err != nil {
			return err
		}
		if err := s.state.Commit(ctx, p.changed, nil, p.set); err != nil {
			return s.storeFailed(err)
		}
		s.controller.DocumentsChanged(found)
	}
	s.state.Expect(due, p.affected)
	changed := slices.SortedFunc(maps.Keys(p.changed), state.CompareRefs)
	s.controller.Accepted(ctx, changed)
	s.controller.Wake(append(slices.Clip(p.guests), changed...)...)
	s.controller.WakeWaiters()
	return nil
}

// resultsOf lists the offered documents, and then those that the offer leaves out or removes.
func (s *Server) resultsOf(p *proposal, told map[spec.Ref]api.Applied) (results []api.Applied) {
	add := func(ref spec.Ref, result api.ApplyResult) {
		applied := told[ref]
		applied.Ref, applied.Result, applied.Generation = ref, result, p.entry(s.state, ref).Generation
		applied.Notes = append(applied.Notes, p.notes[ref]...)
		results = append(results, applied)
	}
	for _, document := range p.offer.documents {
		add(document.Ref, p.results[document.Ref])
	}
	for _, ref := range slices.SortedFunc(maps.Keys(p.left), state.CompareRefs) {
		if !p.documents[ref].IsReplica() || p.left[p.documents[ref].Guest.Fleet()] == "" {
			add(ref, p.left[ref])
		}
	}
	return results
}
