package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan"
	"pve-operator/internal/spec"
)

// readApply reads an ApplyRequest, or bare documents in its place.
func readApply(body []byte) (documents []*spec.Document, adopt bool, err error) {
	var request bus.ApplyRequest
	var problems spec.Problems
	var envelope struct{ Sources json.RawMessage }
	if json.Unmarshal(body, &envelope) == nil && envelope.Sources != nil {
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&request); err != nil {
			return nil, false, bus.Errorf(bus.CodeInvalid, "the request is not the JSON that this subject takes: %v", err)
		}
	} else {
		var source spec.Source
		source, problems = spec.NewSource("message", body, nil)
		request.Sources = []spec.Source{source}
	}
	if len(problems) == 0 {
		documents, problems = spec.Parse(request.Sources...)
	}
	switch {
	case len(problems) > 0:
		return nil, false, rejection(bus.CodeInvalid, problems)
	case len(documents) == 0:
		return nil, false, bus.Errorf(bus.CodeInvalid, "the request holds no documents")
	}
	return documents, request.Adopt, nil
}

func rejection(code int, problems spec.Problems) error {
	return &bus.APIError{Code: code, Message: problems.Error(), Problems: problems}
}

func (s *Server) servePlan(ctx context.Context, request bus.Request) ([]byte, error) {
	documents, adopt, err := readApply(request.Body)
	if err != nil {
		return nil, err
	}
	proposal, err := s.propose(&batch{}, documents, adopt)
	if err != nil {
		return nil, err
	}
	if err := s.lookAfresh(ctx, s.vmidsToRead(proposal)); err != nil {
		return nil, err
	}
	reply := bus.PlanReply{Resources: proposal.passive()}
	err = s.foresee(ctx, proposal, func(ref spec.Ref, p plan.Plan) {
		if planned := proposal.completed(plannedOf(ref, p, proposal.set, proposal.entry(s.state, ref).Intent.Placement)); planned.Action != bus.PlanNone || proposal.results[ref] != "" {
			if planned.Action != bus.PlanNone || proposal.affected[ref] {
				planned.Notes = append(planned.Notes, p.AtRebuild...)
			}
			reply.Resources = append(reply.Resources, planned)
		}
	})
	if err != nil {
		return nil, err
	}
	return json.Marshal(reply)
}

func (s *Server) serveApply(ctx context.Context, request bus.Request) ([]byte, error) {
	reply, err := s.apply(ctx, request.Body, s.asker(request.Header))
	if err != nil {
		return nil, err
	}
	return json.Marshal(reply)
}

// apply stores all of a request's documents or none, and puts the verdict in the audit trail.
func (s *Server) apply(ctx context.Context, body []byte, by string) (reply bus.ApplyReply, err error) {
	documents, adopt, err := readApply(body)
	if err == nil {
		reply, err = s.accept(ctx, documents, adopt, by)
	}
	if err == nil || isRefusal(err) {
		s.store.History().Record(verdictOn(reply.Results, err, by))
	}
	return reply, err
}

// isRefusal tells an error that is a verdict from one that a later try may not meet.
func isRefusal(err error) bool {
	refusal, ok := errors.AsType[*bus.APIError](err)
	return ok && refusal.Code != bus.CodeUnavailable
}

func verdictOn(results []bus.Applied, err error, by string) bus.Audit {
	if refusal, ok := errors.AsType[*bus.APIError](err); ok {
		return bus.Audit{Type: bus.AuditRejected, Message: "nothing was stored", Error: refusal.Message, Problems: refusal.Problems, By: by}
	}
	counts := map[bus.ApplyResult]int{}
	for _, applied := range results {
		counts[applied.Result]++
	}
	return bus.Audit{Type: bus.AuditAccepted, By: by,
		Message: fmt.Sprintf("applied: %d created, %d updated, %d unchanged", counts[bus.Created], counts[bus.Updated], counts[bus.Unchanged])}
}

// accept judges documents, stores them, and wakes their guests.
func (s *Server) accept(ctx context.Context, documents []*spec.Document, adopt bool, by string) (reply bus.ApplyReply, err error) {
	s.state.Intake.Lock()
	defer s.state.Intake.Unlock()
	proposal, err := s.propose(&batch{}, documents, adopt)
	if err != nil {
		return reply, err
	}
	// While Proxmox is away the last picture has to do: what it misses becomes a wait.
	_ = s.lookAfresh(ctx, s.vmidsToRead(proposal))
	due, found, told := map[spec.Ref]bus.Status{}, map[spec.Ref]plan.Plan{}, map[spec.Ref]bus.Applied{}
	err = s.foresee(ctx, proposal, func(ref spec.Ref, p plan.Plan) {
		if p.Adopts || (len(p.Notes) > 0 && proposal.results[ref] != bus.Unchanged) {
			told[ref] = bus.Applied{Adopts: p.Adopts, Notes: p.Notes}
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
	if len(proposal.changed) > 0 {
		if err := s.state.Commit(ctx, proposal.changed, nil, proposal.set); err != nil {
			return reply, bus.Errorf(bus.CodeUnavailable, "%v", s.controller.StoreFailed(err))
		}
		s.controller.DocumentsChanged(found)
	}
	s.state.Expect(due, proposal.affected)
	s.controller.Wake(proposal.guests...)
	s.controller.WakeWaiters()

	for _, document := range documents {
		applied, result := told[document.Ref], proposal.results[document.Ref]
		applied.Ref, applied.Result = document.Ref, result
		reply.Results = append(reply.Results, applied)
		if result != bus.Unchanged {
			s.store.History().Record(bus.Audit{Type: bus.AuditAccepted, Kind: document.Kind, Name: document.Name, Message: "the document was " + string(result), By: by})
		}
	}
	return reply, nil
}
