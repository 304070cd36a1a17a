package plan

import (
	"slices"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// compareExisting compares a volume, device or bind mount that is given by its id.
func (p *guestPlanner) compareExisting(slot string, volume spec.Volume) {
	g := p.have
	if d := g.drive(slot); d.volume == volume.ID {
		p.compareOptions(d, volume.Options)
		return
	}
	o, _ := option.For(g.Type).Lookup(slot)
	value := with(volume.Options, o.VolumeKey(), volume.ID)
	effect := o.Effect(nil, value, g.Config)
	p.change(slot, "", volume.ID, p.cost(effect), "an existing volume")
	if p.check(func() bool { return p.beyondUs(slot, o, nil, value, effect) }) {
		return
	}
	if d, found := g.find(volume.ID); found && !d.isUnused() {
		p.block(func() bool { return p.occupied(d.key) })
		return
	}
	if p.check(func() bool { return p.unattachable(g, slot, volume.ID) }) {
		return
	}
	p.fill(slot, set(g, slot, o.Format(value)), "attach %s to %s of %s", volume.ID, slot, g)
}

// needsRoot reports whether only root could put in a slot what the document wants there.
func (p *guestPlanner) needsRoot(slot string) bool {
	volume := p.want.Volumes[slot]
	o, _ := option.For(p.have.Type).Lookup(slot)
	return volume.Source == spec.Existing && o.NeedsRoot(nil, with(volume.Options, o.VolumeKey(), volume.ID), p.have.Config)
}

// lacksExisting checks each existing volume of a guest that is yet to be made.
func (p *guestPlanner) lacksExisting(g *Guest) bool {
	return slices.ContainsFunc(sortedKeys(p.want.Volumes), func(slot string) bool {
		volume := p.want.Volumes[slot]
		return volume.Source == spec.Existing && p.unattachable(g, slot, volume.ID)
	})
}

// unattachable waits while a volume is another guest's to use, or may not be the one that is meant.
func (p *guestPlanner) unattachable(g *Guest, slot, id string) bool {
	return p.idInDoubt(g, slot, id) || p.attachedElsewhere(g, id) || p.namedElsewhere(id)
}

// idInDoubt looks for the volume first. Proxmox takes any id for a mount point, and
// gives a free one to the next volume that its owner gets.
func (p *guestPlanner) idInDoubt(g *Guest, slot, id string) bool {
	owner, owned := option.OwnerOf(id)
	if !owned {
		return false
	}
	miss := func() {
		if !slices.Contains(p.Known.Missed, id) {
			p.Known.Missed = append(slices.Clip(p.Known.Missed), id)
		}
	}
	if p.renumbered("config."+slot, p.recreationOf(owner)) {
		miss()
		return true
	}
	if p.unusable(g.Type, g.Node, option.StorageOf(id), 0) {
		return true
	}
	switch volumes, known := p.stored(g.Node, option.StorageOf(id), owner); {
	case !known:
		return true
	case !hasVolume(volumes, id):
		miss()
		p.wakeAt(p.Now.Add(lookAgain))
		return p.wait(status.VolumeMissing, "correct the id; a token that is limited to pools sees only the volumes of their guests", "there is no volume %s on %s", id, g.Node)
	}
	return slices.Contains(p.Known.Missed, id) &&
		p.wait(status.VolumeConflict, "correct the id, or if it is right, apply the document with --adopt", "%s was missing for a time, and may be other data by now", id)
}

// forgetMissed ends the doubts that the document no longer raises, or an adoption settles.
func (p *guestPlanner) forgetMissed() {
	var missed []string
	for _, id := range p.Known.Missed {
		if p.wantedSlot(existingPrefix+id) != "" && !p.mayAdopt() {
			missed = append(missed, id)
		}
	}
	p.Known.Missed = missed
}

// awaitedByID waits while another guest's document names a matching volume. What is
// about to be done would give that id to other data.
func (p *planner) awaitedByID(match func(volume string) bool) bool {
	for _, ref := range p.Set.Borrowers {
		want := p.Set.Guests[ref]
		if want == nil || ref == p.Ref || p.Leaving(ref) {
			continue
		}
		for _, slot := range sortedKeys(want.Volumes) {
			if volume := want.Volumes[slot]; volume.Source == spec.Existing && match(volume.ID) {
				return p.wait(status.VolumeConflict, "take it out of that document first", "%s names %s by its id, which would change", ref, volume.ID)
			}
		}
	}
	return false
}

// attacher returns a guest, other than g, that has a volume in a slot and may use it.
func (p *planner) attacher(g *Guest, volume string) *Guest {
	for _, user := range p.Cluster.Users(volume) {
		if user.VMID == g.VMID {
			continue
		}
		if d, found := user.find(volume); found && !d.isUnused() && (user.Running || !user.hasRole(mark.RoleHolder)) {
			return user
		}
	}
	return nil
}

func (p *planner) attachedElsewhere(g *Guest, volume string) bool {
	user := p.attacher(g, volume)
	if user == nil {
		return false
	}
	p.wakeAt(p.Now.Add(lookAgain))
	return p.wait(status.VolumeConflict, "detach it there first", "%s is attached to %s", volume, describe(user))
}

// warnOfSharing points out a volume that someone has attached to two guests.
func (p *guestPlanner) warnOfSharing() {
	for _, record := range p.next.Volumes {
		if user := p.attacher(p.have, record.ID); user != nil && p.have.inForce(record.Slot).volume == record.ID {
			p.notef("%s is attached to %s too, which ruins it unless its file system is made for that", record.ID, describe(user))
		}
	}
}

// namedElsewhere keeps two documents from attaching one volume at the same moment.
func (p *guestPlanner) namedElsewhere(id string) bool {
	if option.IsPath(id) {
		return false
	}
	if name := p.takerOf(id); name != "" || p.isDiskVolume(id) {
		return p.wait(status.VolumeConflict, "name the Disk, as {disk: NAME}", "%s is the volume of a Disk", id)
	}
	owner, _ := option.OwnerOf(id)
	if ref, slot := p.wanterOf(p.Cluster.Guest(owner), id, p.Ref); slot != "" {
		return p.wait(status.VolumeConflict, "take it out of one of the two documents", "%s wants %s too, in %s", ref, id, slot)
	}
	return false
}
