package orchestrator

import (
	"context"
	"fmt"
	"slices"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// forget ends a delete or a release.
func (l *leader) forget(ctx context.Context, r *resource) error {
	l.state.intake.Lock()
	defer l.state.intake.Unlock()
	e, _ := l.state.entry(r.ref)
	if !e.intent.Request.Leaves() {
		l.queue.wake(r.ref) // Someone aborted it just now.
		return nil
	}
	var err error
	if e.again {
		if err = l.state.remember(ctx, r, stored.GuestState{}); err == nil {
			intent := stored.Intent{Changed: time.Now(), Adopt: e.intent.Adopt, Paused: e.intent.Paused}
			err = l.state.commit(ctx, map[spec.Ref]entry{r.ref: {document: e.document, intent: intent}}, nil, nil)
		}
		l.queue.wake(r.ref)
	} else {
		err = l.remove(ctx, append(l.state.lastToLeave(r.ref), r.ref))
	}
	if err != nil {
		return l.storeFailed(err)
	}
	l.turns.Rest(r.ref, step.Permit{}, step.Permit{})
	l.store.History().Record(bus.Audit{Type: bus.AuditOutcome, Kind: r.ref.Kind, Name: r.ref.Name, Message: fmt.Sprintf("the %s succeeded", e.intent.Request.Type)})
	l.metrics.Operation(r.ref.Kind, string(e.intent.Request.Type), "ok", time.Since(e.intent.Request.At))
	l.announce(r)
	return nil
}

// lastToLeave returns the released Images and Profiles, once no guest but this one still needs them.
func (s *state) lastToLeave(guest spec.Ref) []spec.Ref {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var released []spec.Ref
	for ref, r := range s.resources {
		switch {
		case !r.intent.Request.Leaves() || ref == guest:
		case isPlanned(ref):
			return nil
		default:
			released = append(released, ref)
		}
	}
	return slices.DeleteFunc(released, func(ref spec.Ref) bool {
		_, used := userOf(s.set, ref, guest)
		return used
	})
}

// remove takes documents out of the store. The caller holds intake.
func (l *leader) remove(ctx context.Context, refs []spec.Ref) error {
	set := *l.state.documentSet()
	for _, ref := range refs {
		switch ref.Kind {
		case spec.KindImage:
			set.Images = cloneWith(set.Images, ref.Name, nil)
		case spec.KindDisk:
			set.Disks = cloneWith(set.Disks, ref.Name, nil)
		default:
			set.Guests = cloneWith(set.Guests, ref, nil)
		}
	}
	if err := l.state.commit(ctx, nil, refs, &set); err != nil {
		return err
	}
	if slices.ContainsFunc(refs, func(ref spec.Ref) bool { return ref.Kind == spec.KindImage }) {
		l.shareImages()
	}
	l.stirs.waiters(onOthers...)
	return nil
}
