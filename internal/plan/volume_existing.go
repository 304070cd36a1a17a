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
	if p.check(func() bool { return p.taken(g, volume.ID) }) {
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

// existingTaken checks each existing volume of a guest that is yet to be made.
func (p *guestPlanner) existingTaken(g *Guest) bool {
	return slices.ContainsFunc(sortedKeys(p.want.Volumes), func(slot string) bool {
		volume := p.want.Volumes[slot]
		return volume.Source == spec.Existing && p.taken(g, volume.ID)
	})
}

// taken waits while a volume is another guest's to use.
func (p *guestPlanner) taken(g *Guest, volume string) bool {
	return p.attachedElsewhere(g, volume) || p.namedElsewhere(volume)
}

func (p *planner) attachedElsewhere(g *Guest, volume string) bool {
	for _, user := range p.Cluster.Users(volume) {
		if d, found := user.find(volume); user.VMID != g.VMID && found && !d.isUnused() && (user.Running || !user.hasRole(mark.RoleHolder)) {
			p.wakeAt(p.Now.Add(lookAgain))
			return p.wait(status.VolumeConflict, "detach it there first", "%s is attached to %s", volume, describe(user))
		}
	}
	return false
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
