package plan

import (
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/status"
)

// leave serves a delete or a release.
func (p *guestPlanner) leave() bool {
	switch {
	case p.asked(Release):
		return p.release()
	case p.asked(Delete):
		return p.delete()
	}
	return false
}

func (p *planner) leaving() status.Reason {
	if p.Intent.Request.Type == Release {
		return status.Releasing
	}
	return status.Deleting
}

func (p *planner) forget() bool {
	p.activity, p.unpausable = p.leaving(), true
	return p.do(stepf(Forget{}, "forget the document"))
}

// release leaves the guest as if we had never known it. Its previous boot disk
// stays where it is, since nobody asked for it to be freed.
func (p *guestPlanner) release() bool {
	p.activity, p.why, p.unpausable = status.Releasing, "someone asked for a release", true
	p.Changes, p.Notes, p.Refusals, p.holds, p.Step = nil, nil, nil, nil, nil
	if p.discardStaged() {
		return true
	}
	for _, s := range p.stagings {
		switch kept := s.Mark.Previous; {
		case s.previousDrive().volume == "":
		case kept.Origin == nil:
			p.notef("%s holds the original boot disk of %s, which no image can make again; keep it for as long as you may need that", s, p.Ref)
		default:
			p.notef("%s holds the boot disk that %s had from %s; destroy it when you no longer need that", s, p.Ref, kept.Origin.File)
		}
	}
	if g := p.have; g != nil {
		return (!g.Running && p.foreignPending("writing to the stopped guest")) || p.unmark(g)
	}
	return p.forget()
}

func (p *planner) unmark(g *Guest) bool {
	update := set(g, "description", mark.Join(g.Notes, nil))
	if g.Notes == "" {
		update = Update{On: On{g}, Delete: []string{"description"}}
	}
	return p.do(stepf(update, "take our block out of the notes of %s", g))
}

// data returns the guest's own volumes that are not disposable.
func (p *guestPlanner) data() []drive {
	return slices.DeleteFunc(p.have.ownDisks(), func(d drive) bool { return d.key == efiSlot || d.isStub() || p.isDisposable(d) })
}

// kept returns the own volumes that outlive a delete: the data if that was asked
// for, and in any case what a Disk is yet to take over.
func (p *guestPlanner) kept() []drive {
	g, data := p.have, p.data()
	return slices.DeleteFunc(g.ownDisks(), func(d drive) bool {
		asked := p.Intent.Request.KeepData && slices.ContainsFunc(data, func(other drive) bool { return other.key == d.key })
		return !asked && (g.isContainer() || p.takerOf(d.volume) == "")
	})
}

// isDisposable reports whether a drive is a boot disk that its guest has given up.
func (p *guestPlanner) isDisposable(d drive) bool { return p.follows() && p.isOurBootDisk(d) }

// isOurBootDisk reports whether a drive is, beyond doubt, the boot disk that we made.
func (p *guestPlanner) isOurBootDisk(d drive) bool {
	origin, record := p.next.Boot, recordIn(p.next, d)
	if origin == nil || record == nil || record.Name != bootRecord || p.originDiffers() {
		return false
	}
	if p.have.isContainer() {
		return d.key == rootSlot && d.volume == origin.Volume
	}
	return hasSerialOf(d, origin)
}

func (p *guestPlanner) delete() bool {
	p.activity, p.why = status.Deleting, "someone asked for a delete"
	p.Changes, p.Notes, p.Refusals, p.holds, p.Step = nil, nil, nil, nil, nil
	g := p.have
	if g == nil {
		return p.deleteStagings() || p.forget()
	}
	kept := p.kept()
	if p.unreachable(g.Node) || p.cannotDelete() || (!g.isContainer() && p.cannotKeepAsDisks(kept)) {
		return true
	}
	keeps := len(kept) > 0
	p.describeKept(kept)
	for _, s := range p.stagings {
		if p.outlivesDelete(s) {
			p.notef("%s stays in %s; pvectl get volume lists it", keptName(s.Mark.Previous), s)
		}
	}
	if g.HA != nil {
		p.notef("it is taken out of HA")
		return p.do(stepf(RemoveHA{On: On{g}}, "take %s out of HA", g))
	}
	if g.Running {
		// A power cut can harm only data that outlives the guest.
		lasting := keeps || slices.ContainsFunc(g.drives(), func(d drive) bool { return d.isDisk() && !g.owns(d.volume) })
		return p.drain() || p.do(stepf(Shutdown{On: On{g}, Timeout: p.want.ShutdownTimeout(), Force: p.want.MayForce() || !lasting}, "shut down %s", g))
	}
	switch {
	case keeps && g.isContainer():
		return p.keepInHolder()
	case keeps:
		return p.keepAsDisks(kept)
	}
	return p.destroy(g, "as was asked")
}

func (p *guestPlanner) cannotDelete() bool {
	g, request, data := p.have, p.Intent.Request, p.data()
	var names []string
	for _, d := range data {
		names = append(names, fmt.Sprintf("%s (%s)", d.key, d.volume))
	}
	for _, s := range p.stagings {
		for _, d := range s.undisposable() {
			names = append(names, fmt.Sprintf("the kept boot disk %s", d.volume))
		}
	}
	switch {
	case g.VMID == p.Site.Self:
		return p.refuse("", status.Unsupported, p.command("release"), "the orchestrator runs in %s", g)
	case g.isProtected():
		return p.refuse("", status.Unsupported, "set protection: false in its document first", "%s is protected", g)
	case p.Cluster.Replicated(g.VMID):
		return p.refuse("", status.Unsupported, "remove the job in Proxmox first", "%s has a replication job", g)
	case len(names) > 0 && !request.KeepData && !request.DeleteData:
		why := ""
		if slices.ContainsFunc(data, p.isOurBootDisk) {
			why = fmt.Sprintf("; %s counts, since onNewImage is neither replace nor recreate", p.boot.slot)
		}
		return p.refuse("", status.VolumeConflict, "add --keep-data or --delete-data", "%s has data of its own: %s%s", p.Ref, strings.Join(names, ", "), why)
	}
	if !request.DeleteData && p.hasHiddenData("", g, " first, or free that volume too with --delete-data") {
		return true
	}
	if g.Pool != "" {
		p.notef("it leaves pool %s", g.Pool)
	}
	// Purging it from a job would silently leave the vmid's next guest without backups.
	p.notef("its permissions and firewall rules go with it; its backups stay, and so does %d in any backup job that lists it", g.VMID)
	for _, d := range g.ownDisks() {
		if user := p.otherUser(d.volume, g); user != nil {
			return p.refuse("", status.VolumeConflict, "detach it there first", "%s uses %s", describe(user), d.volume)
		}
	}
	return false
}

// outlivesDelete reports whether a staging guest has a boot disk that is data, and is to stay.
func (p *guestPlanner) outlivesDelete(s *Guest) bool {
	kept := s.Mark.Previous
	return !p.Intent.Request.DeleteData && s.previousDrive().volume != "" && (kept.IsData() || (!p.follows() && !kept.Discarded))
}

// deleteStagings frees the guest's other boot disks, but for those that outlive it.
func (p *guestPlanner) deleteStagings() bool {
	return slices.ContainsFunc(p.stagings, func(s *Guest) bool {
		if p.outlivesDelete(s) {
			return p.keepStaging(s)
		}
		data := s.undisposable()
		if p.Intent.Request.DeleteData && len(data) == 1 && data[0].volume == s.previousDrive().volume {
			return p.destroy(s, "which holds "+keptName(s.Mark.Previous))
		}
		return p.destroyStaging(s, "a boot disk of the deleted guest")
	})
}

// keepStaging has the notes say that a disk is data, since no document will.
func (p *guestPlanner) keepStaging(s *Guest) bool {
	if s.Mark.Previous.IsData() {
		return p.Cluster.Online(s.Node) && p.protect(s)
	}
	m := s.Mark.Clone()
	m.Previous = new(*m.Previous)
	m.Previous.Kept = true
	return p.writeMark(s, m, "record that the boot disk in %s is kept", s)
}
