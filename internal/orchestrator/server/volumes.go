package server

import (
	"context"
	"slices"

	"pve-operator/internal/bus"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/volume"
)

// deleteVolume frees one detached volume before it answers. The request is never
// stored: Proxmox reuses volume ids, so later the id might name other data. It calls
// accepted before each write, and so not for a request that is refused.
func (s *Server) deleteVolume(ctx context.Context, caller bus.Caller, id string, accepted func()) (bus.ActionReply, error) {
	if err := s.lookAfresh(ctx, nil); err != nil {
		return bus.ActionReply{}, err
	}
	volumes := s.detached()
	i := slices.IndexFunc(volumes, func(volume bus.DetachedVolume) bool { return volume.Volume == id })
	for _, leak := range s.controller.Leaks(ctx) {
		if leak.Volume == id {
			return bus.ActionReply{}, bus.Errorf(bus.CodeRefused, "the token may not free %s: %s", id, leak.Why)
		}
	}
	if i < 0 {
		return bus.ActionReply{}, bus.Errorf(bus.CodeNotFound, "%s is not a detached volume of ours; see: pvectl get volume", id)
	}
	g := s.observer.Guest(volumes[i].VMID)
	if g == nil || g.Mark == nil {
		return bus.ActionReply{}, bus.Errorf(bus.CodeRefused, "guest %d changed just now; try again", volumes[i].VMID)
	}
	if !s.reaches(caller, g) {
		return bus.ActionReply{}, bus.Errorf(bus.CodeForbidden, "%s is of %s, and %s", id, g.Mark.Ref(), caller.Limit())
	}
	message, err := s.controller.FreeVolume(ctx, g, id, accepted)
	return bus.ActionReply{Message: message}, err
}

// idleVolumes returns the detached volumes that no other guest has borrowed.
func (s *Server) idleVolumes() []bus.DetachedVolume {
	volumes := s.detached()
	s.observer.View(func(view input.Cluster) {
		volumes = slices.DeleteFunc(volumes, func(v bus.DetachedVolume) bool { return volume.IsAttachedElsewhere(view, v.Volume, v.VMID) })
	})
	return volumes
}

func (s *Server) detached() []bus.DetachedVolume {
	var volumes []bus.DetachedVolume
	for _, g := range s.observer.All() {
		if g.Mark == nil {
			continue
		}
		for _, d := range volume.DetachedIn(g, s.state.Recall(g.Mark.Ref())) {
			volumes = append(volumes, bus.DetachedVolume{
				Volume: d.Volume, Node: g.Node, VMID: g.VMID, Guest: g.Mark.Ref().String(), Name: d.Name, SizeBytes: int64(d.Size), Why: d.Why,
			})
		}
	}
	return volumes
}
