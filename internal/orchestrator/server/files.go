package server

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
)

// deleteFile removes an image file from every node. It calls accepted unless that is refused.
func (s *Server) deleteFile(ctx context.Context, caller bus.Caller, name string, accepted func()) (api.ActionReply, error) {
	deletion, err := s.catalog.FindFile(name)
	if err != nil {
		return api.ActionReply{}, err
	}
	for _, name := range deletion.Names {
		if why := s.cannotMakeFile(caller, name); why != "" {
			return api.ActionReply{}, api.Errorf(api.CodeForbidden, "%s, and %s", why, caller.Limit())
		}
	}
	for _, follower := range s.state.ImageNames() {
		if promoted := s.state.Image(follower).Promotions; len(promoted) > 0 && promoted[0].Digest == deletion.Digest {
			return api.ActionReply{}, api.Errorf(api.CodeRefused, "%s is the file of image %s; first give that another: pvectl promote image %[2]s --digest DIGEST", name, follower)
		}
	}
	// Agents look at every config before they remove a file, but a silent one cannot be asked.
	if err := s.lookAfresh(ctx, s.guestsMounting(deletion.Names)); err != nil {
		return api.ActionReply{}, err
	}
	if vmids := s.guestsMounting(deletion.Names); len(vmids) > 0 {
		return api.ActionReply{}, api.Errorf(api.CodeRefused, "%s is mounted by guest %d; take it out of that guest's drive first", name, vmids[0])
	}
	for _, g := range s.observer.All() {
		// The catalog knows of our own imports, but not of one that an earlier orchestrator began.
		// A container that is being recreated is made from its template once more.
		if m := g.Mark; m != nil && (m.Recreation != nil || g.Config["lock"] == "create") && slices.Contains(m.Digests(), deletion.Digest) {
			return api.ActionReply{}, api.Errorf(api.CodeRefused, "%s is being imported for %s; try again when that has ended, or end it with: pvectl abort %[2]s", name, m.Ref())
		}
	}
	reply, err := s.catalog.DeleteFile(ctx, deletion, accepted)
	if guests := s.guestsMadeFrom(deletion.Digest); err == nil && len(guests) > 0 {
		const shown = 10
		names := strings.Join(guests[:min(shown, len(guests))], ", ")
		if len(guests) > shown {
			names += fmt.Sprintf(" and %d more", len(guests)-shown)
		}
		reply.Notes = append(reply.Notes, fmt.Sprintf("it still runs in %s. A guest that follows its Image moves on, but not to a lower version; "+
			"for that, pin or promote another file, or: pvectl rollback %s", names, guests[0]))
	}
	return reply, err
}

func (s *Server) guestsMounting(names []string) (vmids []int) {
	for _, g := range s.observer.All() {
		if slices.ContainsFunc(g.Drives(), func(d cluster.Drive) bool { return d.IsCDROM() && slices.Contains(names, path.Base(d.Volume)) }) {
			vmids = append(vmids, g.VMID)
		}
	}
	return vmids
}

func (s *Server) guestsMadeFrom(digest image.Digest) (guests []string) {
	for _, g := range s.observer.All() {
		if g.HasRole(mark.RoleGuest) && g.Mark.Boot != nil && g.Mark.Boot.Digest == digest {
			guests = append(guests, g.Mark.Ref().String())
		}
	}
	slices.Sort(guests)
	return guests
}
