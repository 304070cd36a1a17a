package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"pve-operator/api"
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
			intent := stored.Intent{Changed: c.Stamp(r.Ref), Adopt: e.Intent.Adopt, Paused: e.Intent.Paused, Placement: e.Intent.Placement, Set: e.Intent.Set}
			err = c.state.Commit(ctx, map[spec.Ref]state.Entry{r.Ref: {Document: e.Document, Intent: intent, Generation: e.Generation}}, nil, nil)
		}
		c.queue.wake(r.Ref)
	} else {
		err = c.Remove(ctx, append([]spec.Ref{r.Ref}, c.state.Unneeded(r.Ref)...))
	}
	if err != nil {
		return c.StoreFailed(err)
	}
	c.permits.Rest(r.Ref, step.Permit{}, step.Permit{})
	c.store.History().Record(api.Audit{Type: api.AuditOutcome, Kind: r.Ref.Kind, Name: r.Ref.Name, Message: fmt.Sprintf("the %s succeeded", e.Intent.Request.Type)})
	c.metrics.Operation(r.Ref.Kind, string(e.Intent.Request.Type), "ok", max(0, time.Since(e.Intent.Request.At)))
	return nil
}

// Remove takes documents out of the store. The caller holds Intake.
func (c *Controller) Remove(ctx context.Context, refs []spec.Ref) error {
	entries := make([]state.Entry, len(refs))
	for i, ref := range refs {
		entries[i], _ = c.state.Entry(ref)
	}
	c.pending.summing.Lock() // No summed status may follow the last one.
	defer c.pending.summing.Unlock()
	if err := c.state.Remove(ctx, refs); err != nil {
		return err
	}
	for i, ref := range refs {
		c.announceGone(ref, entries[i])
	}
	c.pending.rollouts()
	c.worksMu.Lock()
	for _, ref := range refs {
		delete(c.works, ref)
		c.exclusive.Release(ref)
		c.askers.Release(ref)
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
	set := c.state.Intent(from).Set
	kept := state.Entry{Document: document, Intent: stored.Intent{Changed: time.Now(), Set: set}, Generation: 1, Orphaned: set != ""}
	if err := c.state.Commit(ctx, map[spec.Ref]state.Entry{document.Ref: kept}, nil, c.state.Set().WithDisk(document)); err != nil {
		return c.StoreFailed(err)
	}
	c.store.History().Record(api.Audit{Type: api.AuditAccepted, Kind: spec.KindDisk, Name: disk.Name, Message: "the document was made, to keep data of " + from.String()})
	c.queue.wake(document.Ref)
	return nil
}
