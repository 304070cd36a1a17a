package orchestrator

import (
	"context"
	"slices"

	"pve-operator/internal/bus"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve"
	"pve-operator/internal/status"
)

// deleteVolume frees one detached volume before it answers. The request is never
// stored: Proxmox reuses volume ids, so later the id might name other data.
func (l *leader) deleteVolume(ctx context.Context, id string) (bus.ActionReply, error) {
	if err := l.lookAfresh(ctx, nil); err != nil {
		return bus.ActionReply{}, err
	}
	volumes := l.detached()
	i := slices.IndexFunc(volumes, func(volume bus.DetachedVolume) bool { return volume.Volume == id })
	if i < 0 {
		return bus.ActionReply{}, bus.Errorf(bus.CodeNotFound, "%s is not a detached volume of ours; see: pvectl get volume", id)
	}
	g := l.observer.Guest(volumes[i].VMID)
	if g == nil || g.Mark == nil {
		return bus.ActionReply{}, bus.Errorf(bus.CodeRefused, "guest %d changed just now; try again", volumes[i].VMID)
	}
	ref := g.Mark.Ref()
	release, ok := l.queue.borrow(ref)
	if !ok {
		return bus.ActionReply{}, bus.Errorf(bus.CodeRefused, "%s is busy; try again when it is not: pvectl wait %[1]s", ref)
	}
	defer release()

	p := l.newPass(&resource{ref: ref}, func(in input.Input) plan.Plan {
		return l.planWith(in, func(in input.Input) plan.Plan { return plan.Free(in, g.VMID, id) })
	})
	p.work.stale = []pve.Address{{VMID: g.VMID}}
	return p.free(ctx)
}

func (p *pass) free(ctx context.Context) (bus.ActionReply, error) {
	for {
		// A step that is cut short records no failure, and would be planned again for ever.
		if ctx.Err() != nil {
			return bus.ActionReply{}, bus.Errorf(bus.CodeUnavailable, "the orchestrator is stopping, and the volume may still be there; see: pvectl get volume")
		}
		if err := p.catchUp(ctx); err != nil {
			return bus.ActionReply{}, unavailable(err)
		}
		switch next := p.next(); {
		case next.Step != nil:
			p.take(ctx, next)
		case next.Reason == status.Converged:
			return bus.ActionReply{Message: next.Message}, nil
		default:
			return bus.ActionReply{}, bus.Errorf(bus.CodeRefused, "%s; %s", next.Message, next.Next)
		}
	}
}

// idleVolumes returns the detached volumes that no other guest has borrowed.
func (l *leader) idleVolumes() []bus.DetachedVolume {
	volumes := l.detached()
	l.observer.View(func(view input.Cluster) {
		volumes = slices.DeleteFunc(volumes, func(v bus.DetachedVolume) bool { return volume.IsAttachedElsewhere(view, v.Volume, v.VMID) })
	})
	return volumes
}
