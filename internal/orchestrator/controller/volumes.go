package controller

import (
	"context"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
)

// FreeVolume frees one detached volume of a guest, and returns what to tell the person who asked.
func (c *Controller) FreeVolume(ctx context.Context, g *cluster.Guest, id string, beforeWrite func()) (string, error) {
	ref := g.Mark.Ref()
	release, ok := c.queue.borrow(ref)
	if !ok {
		return "", api.Errorf(api.CodeRefused, "%s is busy; try again when it is not: pvectl wait %[1]s", ref)
	}
	defer release()

	p := c.newPass(&state.Resource{Ref: ref}, &work{stale: observer.Wholes(pve.Address{VMID: g.VMID})}, func(in input.Input) plan.Plan {
		return c.planWith(in, func(in input.Input) plan.Plan { return plan.Free(in, g.VMID, id) })
	})
	return p.free(ctx, beforeWrite)
}

// free plans and takes steps until a volume or base is gone. Unlike reconcile it returns a wait as an error.
func (p *pass) free(ctx context.Context, beforeWrite func()) (string, error) {
	for {
		// A step that is cut short records no failure, and would be planned again for ever.
		if ctx.Err() != nil {
			return "", api.Errorf(api.CodeUnavailable, "the orchestrator is stopping, and the volume may still be there; see: pvectl get volume")
		}
		if err := p.catchUp(ctx); err != nil {
			return "", Unavailable(err)
		}
		switch next := p.replan(); {
		case next.Step != nil:
			if _, writes := next.Step.Action.(step.Write); writes {
				beforeWrite()
			}
			p.take(ctx, next)
		case next.Reason == status.Converged:
			return next.Message, nil
		default:
			return "", api.Errorf(api.CodeRefused, "%s; %s", next.Message, next.Next)
		}
	}
}

// Unavailable words a failed read of Proxmox for the person who asked.
func Unavailable(err error) error {
	return api.Errorf(api.CodeUnavailable, "Proxmox cannot be read, so nothing was done: %v", err)
}
