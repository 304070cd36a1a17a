package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// How a Disk takes over an existing volume, its source. The document gives only
// an id, and Proxmox gives a freed id to the next volume. So while a Disk waits,
// we do nothing that changes the owner's ids, and the Disk notices when others do.

// takers returns the Disks, other than this document, that are yet to take over
// a matching volume. Once a Disk has its volume, the id in its document may name another.
func (p *planner) takers(match func(volume string) bool) []*spec.Disk {
	var takers []*spec.Disk
	for name, disk := range p.Set.Disks {
		ref := diskRef(name)
		if disk.Volume == "" || !match(disk.Volume) || ref == p.Ref || p.Recall(ref).Disk.Volume != "" {
			continue
		}
		// A Disk that leaves with its user waits for that guest, which must not wait for it.
		if p.Leaving(ref) {
			if _, slot := p.namer(name); slot != "" {
				continue
			}
		}
		if holder := p.holderOf(name); holder == nil || holder.Mark.Held.Volume == "" {
			takers = append(takers, disk)
		}
	}
	slices.SortFunc(takers, func(a, b *spec.Disk) int { return strings.Compare(a.Name, b.Name) })
	return takers
}

// takerOf returns the name of a Disk that is yet to take over a volume, or "".
func (p *planner) takerOf(volume string) string {
	if takers := p.takers(is(volume)); len(takers) > 0 {
		return takers[0].Name
	}
	return ""
}

func is(volume string) func(string) bool { return func(other string) bool { return other == volume } }

// promised waits while a Disk is yet to take over a matching volume, or another
// guest to attach it.
func (p *planner) promised(match func(volume string) bool) bool {
	takers := p.takers(match)
	if len(takers) == 0 {
		return p.awaitedByID(match)
	}
	p.wakeAt(p.Now.Add(lookAgain))
	return p.wait(status.DiskUnavailable, "pvectl describe disk "+takers[0].Name, "disk %s is yet to take over %s", takers[0].Name, takers[0].Volume)
}

func (p *planner) sourceInDoubt(disk string) bool {
	return p.Recall(diskRef(disk)).Disk.Source.Doubt != ""
}

// watchSource remembers how the source's owner stood when the Disk first named
// it, and doubts the id after any event that hands out new ones.
func (p *diskPlanner) watchSource() {
	id, source := p.want.Volume, &p.Known.Disk.Source
	owner, owned := option.OwnerOf(id)
	if !owned || p.Known.Disk.Volume != "" {
		*source = KnownSource{}
		return
	}
	if source.ID != id || (source.Doubt != "" && p.mayAdopt()) {
		*source = KnownSource{ID: id}
	}
	if p.recreated = p.recreationOf(owner); p.recreated != (spec.Ref{}) {
		source.Doubt = p.recreated.String() + " was recreated"
	}
	g := p.Cluster.Guest(owner)
	if g == nil || g.Mark == nil || g.Config["lock"] != "" {
		return
	}
	d, listed := g.find(id)
	switch name := nameIn(g.Mark, d); {
	case !listed:
	case source.Owner == Sighting{}:
		source.Owner, source.Name = g.sighting(), name
	case source.Owner != g.sighting() || source.Name != name:
		p.doubtSource(fmt.Sprintf("%s was migrated, restored or rolled back, or has another name for it", g))
	}
}

// doubtSource keeps the first cause.
func (p *diskPlanner) doubtSource(cause string) {
	p.Known.Disk.Source.Doubt = cmp.Or(p.Known.Disk.Source.Doubt, cause)
}

// recreationOf returns the document whose guest has a vmid and is being recreated, or the zero Ref.
func (p *planner) recreationOf(vmid int) spec.Ref {
	for ref := range p.Set.Guests {
		if known := p.Recall(ref); known.VMID == vmid && known.Parking != 0 && ref != p.Ref {
			return ref
		}
	}
	return spec.Ref{}
}

// renumbered refuses an id that the recreation of its owner, if there is one, is about to outdate.
func (p *planner) renumbered(field string, recreated spec.Ref) bool {
	return recreated != spec.Ref{} && p.refuse(field, status.DiskUnavailable, "wait for it to end, and look the id up again",
		"%s is being recreated, which gives its volumes new ids", recreated)
}

// describeSource says whose data the id names today.
func (p *diskPlanner) describeSource(owner *Guest) {
	if d, listed := owner.find(p.want.Volume); listed {
		p.notef("it takes the volume %s away from %s", cmp.Or(nameIn(owner.Mark, d), d.key), describe(owner))
	}
}

func (p *diskPlanner) sourceMissing(owner int) bool {
	volumes, known := p.volumes(p.want.Node, owner)
	if !known {
		return true
	}
	i := slices.IndexFunc(volumes, func(v StoredVolume) bool { return v.ID == p.want.Volume })
	if i < 0 {
		p.doubtSource("it was missing")
		p.wakeAt(p.Now.Add(lookAgain))
		return p.wait(status.VolumeMissing, "correct volume in the document; a token that is limited to pools sees only the volumes of their guests", "there is no volume %s on %s", p.want.Volume, p.want.Node)
	}
	return p.oversized("size", volumes[i].Size, p.want.Size)
}

// cannotTake waits while the guest that owns the source volume cannot give it up.
func (p *diskPlanner) cannotTake(owner int) bool {
	g := p.Cluster.Guest(owner)
	switch {
	case g == nil:
		return p.unread(owner)
	case g.Mark == nil:
		return p.wait(status.NotOurs, "adopt that guest first", "%s owns %s, and we do not manage it", g, p.want.Volume)
	case g.isContainer() || g.isTemplate() || g.Node != p.want.Node || p.isDiskVolume(p.want.Volume):
		return p.refuse("volume", status.Unsupported, "name a volume of a VM on "+p.want.Node, "%s on %s cannot give %s to a Disk", g, g.Node, p.want.Volume)
	}
	p.describeSource(g)
	if doubt := p.Known.Disk.Source.Doubt; doubt != "" {
		return p.wait(status.VolumeConflict, fmt.Sprintf("see which is meant with: qm config %d; then correct volume, or if it is right, apply the Disk with --adopt", owner),
			"%s may be other data than when the Disk was applied, since %s", p.want.Volume, doubt)
	}
	return p.cannotBecomeDisk("volume", g, p.want.Volume)
}

// cannotBecomeDisk refuses a VM's volume that Proxmox would not hand to a holder.
func (p *planner) cannotBecomeDisk(field string, g *Guest, volume string) bool {
	if p.ownerInDoubt(field, volume) || p.cannotRename(field, g.Node, option.StorageOf(volume)) {
		return true
	}
	snapshots, known := p.snapshots(g)
	if name := snapshots.pinning(g.Type, volume); name != "" {
		return p.refuse(field, status.Unsupported, "delete the snapshot first", "snapshot %s of %s keeps %s from becoming a Disk", name, g, volume)
	}
	return !known
}

func (p *diskPlanner) isBeingDeleted(g *Guest) bool {
	return g.hasRole(mark.RoleGuest) && !g.Running && p.Leaving(g.Mark.Ref())
}

// stillWanted waits while a document has the source in a slot.
func (p *diskPlanner) stillWanted(owner *Guest) bool {
	wanter, slot := p.wanterOf(owner, p.want.Volume, spec.Ref{})
	return slot != "" && (!p.isBeingDeleted(owner) || wanter != owner.Mark.Ref()) &&
		p.wait(status.DiskUnavailable, "take it out of that document, or name the Disk in its place", "%s has %s in %s", wanter, p.want.Volume, slot)
}

// takeOver has the source volume renamed to be the holder's.
func (p *diskPlanner) takeOver() bool {
	source := p.want.Volume
	owner, _ := option.OwnerOf(source)
	if p.renumbered("volume", p.recreated) {
		return true
	}
	if !p.Cluster.Taken(owner) {
		p.wakeAt(p.Now.Add(lookAgain))
		return p.wait(status.VolumeMissing, "restore it; or, if the volume outlived it, delete the Disk and apply it again", "guest %d, which owned %s, is gone", owner, source)
	}
	if p.cannotTake(owner) {
		return true
	}
	g := p.Cluster.Guest(owner)
	d, listed := g.find(source)
	if !listed && p.sourceMissing(owner) {
		return true
	}
	if user := p.otherUser(source, g); user != nil {
		return p.wait(status.DiskUnavailable, "detach it there first", "%s is attached to %s", source, describe(user))
	}
	switch {
	case g.Mark.Operation != nil || slices.ContainsFunc(p.Cluster.Marked(g.Mark.Ref()), func(g *Guest) bool { return g.hasRole(mark.RoleParking) }):
		return p.wait(status.DiskUnavailable, "it follows by itself", "%s is busy with an operation", describe(g))
	case p.stillWanted(g):
		return true
	case !listed && !g.Running && len(g.pendingKeys()) > 0:
		return p.wait(status.PendingChanges, "start the guest, or revert them in Proxmox", "%s has pending changes, which any write would apply", g)
	case !listed:
		return p.do(stepf(set(g, g.freeUnused(), source), "list %s in %s", source, g))
	case !d.isUnused() && !p.isBeingDeleted(g) && !g.hasDetached(source):
		return p.wait(status.DiskUnavailable, "it follows once that guest has let go of it", "%s is attached to %s", source, describe(g))
	case p.holder.Node != g.Node:
		return p.do(stepf(Migrate{On: On{p.holder}, Node: g.Node}, "migrate the holder %s to %s", p.holder, g.Node))
	}
	return p.do(reassign(g, d, p.holder, "unused0"))
}
