package controller

import (
	"context"
	"fmt"
	"time"

	"pve-operator/api"
	"pve-operator/internal/image"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// What the controller is told once a request has been stored.

// Stamp returns the time for a command on some documents. It is later than all that is
// on record of them, so commands keep their sequence when the clock is set back.
func (c *Controller) Stamp(refs ...spec.Ref) time.Time {
	set, latest := c.state.Set(), c.state.LatestHalt()
	for _, ref := range refs {
		concerned := []spec.Ref{ref}
		if ref.Kind == spec.KindImage {
			concerned = append(concerned, state.UsersOf(set, ref)...)
			for _, verdict := range c.state.Image(ref.Name).Verdicts {
				latest = stored.Latest(latest, verdict.At)
			}
		} else if fleet := set.Fleets[ref]; fleet != nil {
			concerned = append(concerned, fleet.Members...)
		}
		for _, ref := range concerned {
			latest = stored.Latest(latest, c.state.Intent(ref).Latest(), c.state.Recall(ref).Served, c.state.Recall(ref).Adopted)
			for _, g := range c.observer.Marked(ref) {
				latest = stored.Latest(latest, g.Mark.Latest())
			}
		}
	}
	// Without its monotonic reading, a time compares as it will once it is stored.
	return stored.Latest(time.Now().Round(0), latest.Add(time.Nanosecond))
}

// DocumentsChanged follows a stored apply. Found are the plans of the guests that were
// in mid-rollout before they had a document, as after a lost store.
func (c *Controller) DocumentsChanged(found map[spec.Ref]plan.Plan) {
	// Those guests count before any other may go.
	c.permits.SetImages(c.state.Set().Images)
	for ref, p := range found {
		c.resumePace(ref, p)
	}
	c.shareImages()
}

// Wake has some documents reconciled, and their Images' statuses summed up.
func (c *Controller) Wake(refs ...spec.Ref) {
	for _, ref := range refs {
		c.queue.wake(ref)
	}
	c.pending.rollouts()
}

// WakeWaiters wakes the documents whose wait a change of another can end.
func (c *Controller) WakeWaiters() { c.pending.waiters(onOthers...) }

// Accepted follows DocumentsChanged, with the documents whose entries have changed. The caller holds Intake.
func (c *Controller) Accepted(ctx context.Context, refs []spec.Ref) {
	c.state.Share(refs)
	for _, ref := range refs {
		if ref.Kind == spec.KindImage {
			c.pending.images([]string{ref.Name}) // The catalog sees no change of test or from.
		}
	}
	for _, ref := range refs {
		if !state.IsPlanned(ref) || c.state.IsFleet(ref) {
			c.publish(c.state.Describe(c.state.Resource(ref)))
		}
	}
	if unneeded := c.state.Unneeded(); len(unneeded) > 0 {
		if err := c.Remove(ctx, unneeded); err != nil {
			c.cfg.Log.Warn("pruned documents stay until the next apply", "error", c.StoreFailed(err))
		}
	}
}

// Published counts the verdict on a published message, and logs a rejection.
func (c *Controller) Published(verdict api.Audit) {
	if c.metrics.Published(verdict.Type); verdict.Type == api.AuditRejected {
		c.cfg.Log.Warn("rejected a published message", "id", fmt.Sprintf("%.200s", verdict.ID), "sequence", verdict.Sequence, "by", verdict.By, "error", fmt.Sprintf("%.1000s", verdict.Error))
	}
}

// Halt blocks a digest for every guest, as someone asked of an Image.
func (c *Controller) Halt(ctx context.Context, of spec.Ref, digest image.Digest, at time.Time) error {
	c.state.NoteHalt(c.state.Intent(of).Set, digest, state.Halt{Guest: guest.ByRequest, At: at})
	c.pending.halts()
	return c.state.StoreHalts(ctx)
}
