package orchestrator

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// How documents come in: by request, or by a plain publish.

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

func (l *leader) servePlan(ctx context.Context, request bus.Request) ([]byte, error) {
	documents, adopt, err := readApply(request.Body)
	if err != nil {
		return nil, err
	}
	proposal, err := l.propose(documents, adopt)
	if err != nil {
		return nil, err
	}
	if err := l.lookAfresh(ctx, l.vmidsToRead(proposal)); err != nil {
		return nil, err
	}
	reply := bus.PlanReply{Resources: proposal.passive()}
	err = l.foresee(ctx, proposal, func(ref spec.Ref, p plan.Plan) {
		if planned := plannedOf(ref, p, proposal.set); planned.Action != bus.PlanNone || proposal.results[ref] != "" {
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

func (l *leader) serveApply(ctx context.Context, request bus.Request) ([]byte, error) {
	reply, err := l.apply(ctx, request.Body, l.cfg.Asker(request.Header))
	if err != nil {
		return nil, err
	}
	return json.Marshal(reply)
}

// takeDesired applies a published message. Its verdict is in the audit trail.
func (l *leader) takeDesired(ctx context.Context, message store.Message) error {
	_, err := l.apply(ctx, message.Data, "")
	if refusal, ok := errors.AsType[*bus.APIError](err); ok && refusal.Code != bus.CodeUnavailable {
		return nil
	}
	return err
}

// apply stores all of a request's documents, or none.
func (l *leader) apply(ctx context.Context, body []byte, by string) (reply bus.ApplyReply, err error) {
	defer func() {
		if refusal, ok := errors.AsType[*bus.APIError](err); ok && refusal.Code != bus.CodeUnavailable {
			l.store.History().Record(bus.Audit{Type: bus.AuditRejected, Message: "nothing was stored", Error: refusal.Message, Problems: refusal.Problems, By: by})
		}
	}()
	documents, adopt, err := readApply(body)
	if err != nil {
		return reply, err
	}
	l.state.intake.Lock()
	defer l.state.intake.Unlock()
	proposal, err := l.propose(documents, adopt)
	if err != nil {
		return reply, err
	}
	// While Proxmox is away the last picture has to do: what it misses becomes a wait.
	_ = l.lookAfresh(ctx, l.vmidsToRead(proposal))
	due, found, told := map[spec.Ref]bus.Status{}, map[spec.Ref]plan.Plan{}, map[spec.Ref]bus.Applied{}
	err = l.foresee(ctx, proposal, func(ref spec.Ref, p plan.Plan) {
		if p.Adopts || (len(p.Notes) > 0 && proposal.results[ref] != bus.Unchanged) {
			told[ref] = bus.Applied{Adopts: p.Adopts, Notes: p.Notes}
		}
		if l.state.resource(ref) == nil && (p.Down || p.Operating || p.Soaks) {
			found[ref] = p
		}
		if p.Step != nil || proposal.affected[ref] {
			p.Condition, p.Changes, p.Notes = queued, nil, nil
			due[ref] = statusOf(p)
		}
	})
	if err != nil {
		return reply, err
	}
	if len(proposal.changed) > 0 {
		if err := l.state.commit(ctx, proposal.changed, nil, proposal.set); err != nil {
			return reply, bus.Errorf(bus.CodeUnavailable, "%v", l.storeFailed(err))
		}
		// After a lost store, guests are found in mid-rollout. They count before any other may go.
		l.turns.SetImages(proposal.set.Images)
		for ref, p := range found {
			l.resumePace(ref, p)
		}
		l.shareImages()
	}
	l.state.expect(due, proposal.affected)
	for _, ref := range proposal.guests {
		l.queue.wake(ref)
	}
	l.stirs.waiters(onOthers...)
	l.stirs.rollouts()

	counts := map[bus.ApplyResult]int{}
	for _, document := range documents {
		applied, result := told[document.Ref], proposal.results[document.Ref]
		counts[result]++
		applied.Ref, applied.Result = document.Ref, result
		reply.Results = append(reply.Results, applied)
		if result != bus.Unchanged {
			l.store.History().Record(bus.Audit{Type: bus.AuditAccepted, Kind: document.Kind, Name: document.Name, Message: "the document was " + string(result), By: by})
		}
	}
	l.store.History().Record(bus.Audit{Type: bus.AuditAccepted, By: by,
		Message: fmt.Sprintf("applied: %d created, %d updated, %d unchanged", counts[bus.Created], counts[bus.Updated], counts[bus.Unchanged])})
	return reply, nil
}

// expect shows that work is coming, so that a wait which follows covers it.
func (s *state) expect(due map[spec.Ref]bus.Status, forgive map[spec.Ref]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ref, next := range due {
		r := s.resources[ref]
		if r == nil {
			continue
		}
		if forgive[ref] {
			r.forgiven++
			if r.interrupt != nil {
				r.interrupt() // The check may be the very thing that changed.
			}
		}
		if r.generation++; r.status.Step == nil || r.status.Phase != status.Working {
			s.putStatus(r, next)
		}
	}
}

// storeDisk keeps a deleted guest's volume as a Disk.
func (l *leader) storeDisk(ctx context.Context, disk spec.Disk, from spec.Ref) error {
	l.state.intake.Lock()
	defer l.state.intake.Unlock()
	document := &spec.Document{Ref: spec.Ref{Kind: spec.KindDisk, Name: disk.Name}, Disk: &disk}
	if l.state.resource(document.Ref) != nil {
		return fmt.Errorf("the name of %s was taken just now", document.Ref)
	}
	set := *l.state.documentSet()
	set.Disks = cloneWith(set.Disks, disk.Name, &disk)
	if err := l.state.commit(ctx, map[spec.Ref]entry{document.Ref: {document: document, intent: stored.Intent{Changed: time.Now()}}}, nil, &set); err != nil {
		return l.storeFailed(err)
	}
	l.store.History().Record(bus.Audit{Type: bus.AuditAccepted, Kind: spec.KindDisk, Name: disk.Name, Message: "the document was made, to keep data of " + from.String()})
	l.queue.wake(document.Ref)
	return nil
}
