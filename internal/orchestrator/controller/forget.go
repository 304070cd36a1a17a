package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// forget ends a delete or a release.
func (c *Controller) forget(ctx context.Context, r *state.Resource) error {
	c.state.Intake.Lock()
	defer c.state.Intake.Unlock()
	e, _ := c.state.Entry(r.Ref)
	if !e.Intent.Request.Leaves() {
		c.queue.wake(r.Ref) // Someone aborted it just now.
		return nil
	}
	var err error
	if e.Again {
		if err = c.state.Remember(ctx, r, stored.GuestState{}); err == nil {
			intent := stored.Intent{Changed: c.Stamp(r.Ref), Adopt: e.Intent.Adopt, Paused: e.Intent.Paused, Placement: e.Intent.Placement}
			err = c.state.Commit(ctx, map[spec.Ref]state.Entry{r.Ref: {Document: e.Document, Intent: intent}}, nil, nil)
		}
		c.queue.wake(r.Ref)
	} else {
		err = c.Remove(ctx, append(c.state.LastToLeave(r.Ref), r.Ref))
	}
	if err != nil {
		return c.StoreFailed(err)
	}
	c.permits.Rest(r.Ref, step.Permit{}, step.Permit{})
	c.store.History().Record(bus.Audit{Type: bus.AuditOutcome, Kind: r.Ref.Kind, Name: r.Ref.Name, Message: fmt.Sprintf("the %s succeeded", e.Intent.Request.Type)})
	c.metrics.Operation(r.Ref.Kind, string(e.Intent.Request.Type), "ok", max(0, time.Since(e.Intent.Request.At)))
	c.announce(r)
	return nil
}

// Remove takes documents out of the store. The caller holds Intake.
func (c *Controller) Remove(ctx context.Context, refs []spec.Ref) error {
	if err := c.state.Remove(ctx, refs); err != nil {
		return err
	}
	c.worksMu.Lock()
	for _, ref := range refs {
		delete(c.works, ref)
	}
	c.worksMu.Unlock()
	if slices.ContainsFunc(refs, func(ref spec.Ref) bool { return ref.Kind == spec.KindImage }) {
		c.shareImages()
	}
	c.pending.waiters(onOthers...)
	return nil
}

// storeDisk keeps a deleted guest's volume as a Disk.
func (c *Controller) storeDisk(ctx context.Context, disk spec.Disk, from spec.Ref) error {
	c.state.Intake.Lock()
	defer c.state.Intake.Unlock()
	document := &spec.Document{Ref: spec.Ref{Kind: spec.KindDisk, Name: disk.Name}, Disk: &disk}
	if c.state.Resource(document.Ref) != nil {
		return fmt.Errorf("the name of %s was taken just now", document.Ref)
	}
	if err := c.state.Commit(ctx, map[spec.Ref]state.Entry{document.Ref: {Document: document, Intent: stored.Intent{Changed: time.Now()}}}, nil, c.state.Set().WithDisk(document)); err != nil {
		return c.StoreFailed(err)
	}
	c.store.History().Record(bus.Audit{Type: bus.AuditAccepted, Kind: spec.KindDisk, Name: disk.Name, Message: "the document was made, to keep data of " + from.String()})
	c.queue.wake(document.Ref)
	return nil
}
