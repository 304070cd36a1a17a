package server

import (
	"context"
	"slices"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/volume"
)

// deleteVolume frees one detached volume before it answers. The request is never
// stored: Proxmox reuses volume ids, so later the id might name other data. It calls
// accepted before each write, and so not for a request that is refused.
func (s *Server) deleteVolume(ctx context.Context, caller bus.Caller, id string, accepted func()) (api.ActionReply, error) {
	if err := s.lookAfresh(ctx, nil); err != nil {
		return api.ActionReply{}, err
	}
	volumes := s.detached()
	i := slices.IndexFunc(volumes, func(volume api.DetachedVolume) bool { return volume.Volume == id })
	for _, leak := range s.controller.Leaks(ctx) {
		if leak.Volume == id {
			return api.ActionReply{}, api.Errorf(api.CodeRefused, "the token may not free %s: %s", id, leak.Why)
		}
	}
	if i < 0 {
		return api.ActionReply{}, api.Errorf(api.CodeNotFound, "%s is not a detached volume of ours; see: pvectl get volume", id)
	}
	g := s.observer.Guest(volumes[i].VMID)
	if g == nil || g.Mark == nil {
		return api.ActionReply{}, api.Errorf(api.CodeRefused, "guest %d changed just now; try again", volumes[i].VMID)
	}
	if !s.reaches(caller, g) {
		return api.ActionReply{}, api.Errorf(api.CodeForbidden, "%s is of %s, and %s", id, g.Mark.Ref(), caller.Limit())
	}
	message, err := s.controller.FreeVolume(ctx, g, id, accepted)
	return api.ActionReply{Message: message}, err
}

// idleVolumes returns the detached volumes that no other guest has borrowed.
func (s *Server) idleVolumes() []api.DetachedVolume {
	volumes := s.detached()
	s.observer.View(func(view input.Cluster) {
		volumes = slices.DeleteFunc(volumes, func(v api.DetachedVolume) bool { return volume.IsAttachedElsewhere(view, v.Volume, v.VMID) })
	})
	return volumes
}

func (s *Server) detached() []api.DetachedVolume {
	var volumes []api.DetachedVolume
	for _, g := range s.observer.All() {
		if g.Mark == nil || (g.HasUnused() && s.inOperation(g)) {
			continue
		}
		for _, d := range volume.DetachedIn(g, s.state.Recall(g.Mark.Ref())) {
			volumes = append(volumes, api.DetachedVolume{
				Volume: d.Volume, Node: g.Node, VMID: g.VMID, Guest: g.Mark.Ref().String(), Name: d.Name, SizeBytes: int64(d.Size), Why: d.Why,
			})
		}
	}
	return volumes
}

func (s *Server) inOperation(g *cluster.Guest) (operating bool) {
	s.observer.View(func(view input.Cluster) { operating = volume.InOperation(view, g) })
	return operating
}
