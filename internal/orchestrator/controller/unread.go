package controller

import (
	"slices"

	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/pve"
	"pve-operator/internal/spec"
)

// unread returns the guests that may matter to the document, and whose first
// read failed. To the planner a guest without its config bears no mark and holds
// no volume, so it would take a staged disk for gone, or a Disk for free.
func (p *pass) unread() []pve.Address {
	guests := p.observer.UnreadOnline()
	if len(guests) == 0 {
		return nil
	}
	var nodes []string
	for _, g := range p.observer.Marked(p.Ref) {
		nodes = append(nodes, g.Node)
	}
	sharesDisks := p.Ref.Kind == spec.KindDisk
	if want := p.state.Set().Guests[p.Ref]; want != nil {
		nodes = append(nodes, want.Node)
		for _, volume := range want.Volumes {
			sharesDisks = sharesDisks || volume.Source == spec.FromDisk
		}
	}
	return slices.DeleteFunc(guests, func(at pve.Address) bool {
		isStaging := at.VMID >= p.cfg.StagingVMIDs && at.VMID < p.cfg.StagingVMIDs+p.cfg.RangeSize
		_, isOurs := p.state.Claimant(at.VMID)
		matters := (isStaging && slices.Contains(nodes, at.Node)) || (isOurs && sharesDisks)
		return !matters
	})
}

// skipSilentNodes stops asking for unread guests whose node has since fallen silent.
// The planner waits for those that matter, and the rest must hold nothing up.
func (p *pass) skipSilentNodes() {
	if len(p.work.stale) == 0 {
		return
	}
	unread, online := p.observer.Unread(), p.observer.UnreadOnline()
	p.work.stale = slices.DeleteFunc(p.work.stale, func(r observer.Read) bool {
		return r.At.Node != "" && slices.Contains(unread, r.At.VMID) && !slices.Contains(online, r.At)
	})
}
