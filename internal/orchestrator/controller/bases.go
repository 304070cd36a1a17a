package controller

import (
	"context"
	"slices"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/clock"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/orchestrator/pace"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/base"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/spec"
)

// freeBasesEvery is for what no event tells of, such as the end of a pause.
const freeBasesEvery = time.Minute

// freeBases destroys the bases that nothing needs, until ctx ends. No document's own
// plan can, since a base outlasts the documents that it served.
func (c *Controller) freeBases(ctx context.Context) {
	works := map[int]*work{} // They pace the retries.
	for clock.Sleep(ctx, c.cfg.Timing.Survey) {
		select {
		case <-ctx.Done():
			return
		case <-c.freeBasesSoon:
		case <-time.After(freeBasesEvery):
		}
		before := works
		works = map[int]*work{}
		for _, b := range c.unneededBases() {
			if works[b.VMID] = before[b.VMID]; works[b.VMID] == nil {
				works[b.VMID] = &work{}
			}
			c.freeBase(ctx, b, works[b.VMID])
		}
	}
}

func (c *Controller) unneededBases() (bases []*cluster.Guest) {
	if !c.observer.Any(func(g *cluster.Guest) bool { return g.HasRole(mark.RoleBase) }) {
		return nil
	}
	in, guests := c.Input(spec.Ref{}, nil), c.observer.All()
	c.observer.View(func(view input.Cluster) {
		in.Cluster = view
		bases = base.Unneeded(&in, guests)
	})
	// A guest that is at work may be about to clone a base that its document alone does not lead to.
	for _, s := range c.state.Unsettled() {
		if s.Phase == status.Working {
			bases = slices.DeleteFunc(bases, func(b *cluster.Guest) bool { return b.Mark.Name == s.Image })
		}
	}
	return bases
}

// freeBase leaves a base for the next round if a guest is at work on it, or if it cannot go now.
func (c *Controller) freeBase(ctx context.Context, b *cluster.Guest, w *work) {
	ref := b.Mark.Ref()
	defer c.exclusive.Release(ref)
	if !c.exclusive.Take(ref, pace.Place{Node: base.KeyOf(b).String()}) {
		return
	}
	w.reread(observer.Whole, observer.AddressOf(b))
	p := c.newPass(&state.Resource{Ref: ref}, w, func(in input.Input) plan.Plan {
		return c.planWith(in, func(in input.Input) plan.Plan { return plan.FreeBase(in, b.VMID) })
	})
	if _, err := p.free(ctx, func() {}); err != nil && ctx.Err() == nil {
		c.cfg.Log.Warn("a base that is no longer needed is still there", "vmid", b.VMID, "node", b.Node, "error", err)
	}
}
