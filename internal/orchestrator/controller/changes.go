package controller

import (
	"context"
	"time"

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

// Halt blocks a digest for every guest, as someone asked.
func (c *Controller) Halt(ctx context.Context, digest image.Digest, at time.Time) error {
	c.state.NoteHalt(digest, state.Halt{Guest: guest.ByRequest, At: at})
	c.pending.halts()
	return c.state.StoreHalts(ctx)
}
