package plan

import (
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// A Disk as its user sees it. disk.go plans for the Disk itself.

// Serial returns the drive serial under which a guest finds a Disk.
func Serial(name string) string {
	const limit, kept = 20, 11
	if len(name) <= limit {
		return name
	}
	return name[:kept] + "-" + fingerprint(name)[:limit-kept-1]
}

func diskRef(name string) spec.Ref { return spec.Ref{Kind: spec.KindDisk, Name: name} }

func (p *planner) holderOf(name string) *Guest {
	for _, g := range p.Cluster.Marked(diskRef(name)) {
		if g.hasRole(mark.RoleHolder) {
			return g
		}
	}
	return nil
}

// isDiskVolume reports whether a volume is some Disk's.
func (p *planner) isDiskVolume(volume string) bool {
	owner, _ := option.OwnerOf(volume)
	holder := p.Cluster.Guest(owner)
	return holder != nil && holder.hasRole(mark.RoleHolder) && holder.Mark.Held.Volume == volume
}

func (p *guestPlanner) compareDisk(slot string, volume spec.Volume) {
	g, name := p.have, volume.Disk
	id, serial := p.borrowedID(volume), Serial(name)
	options := with(volume.Options, "serial", serial)
	for _, d := range g.drives() {
		if d.isDisk() && d.value["serial"] == serial && d.volume != id && !p.isSourceOf(name, d) && p.block(func() bool {
			return p.wait(status.VolumeConflict, "for the Disk's data, detach "+d.key+" in Proxmox; for that of the copy, describe that slot as an own volume",
				"%s holds %s with the serial of disk %s, as after a restore or a move by hand", d.key, d.volume, name)
		}) {
			return
		}
	}
	if d := g.drive(slot); id != "" && d.volume == id {
		// A Disk that is too large says so itself.
		if disk := p.Set.Disks[name]; disk != nil && d.size < disk.Size {
			p.compareSize(d, disk.Size)
		}
		p.compareOptions(d, options)
		p.compareReach(slot, name)
		return
	}

	o, _ := option.For(g.Type).Lookup(slot)
	p.change(slot, "", describeVolume(volume), p.cost(o.Effect(nil, with(options, "file", name), g.Config)), "")
	if p.check(func() bool {
		return p.diskOutOfReach(g, slot, name) || p.diskUnavailable(name, id) || p.unusable(g.Type, g.Node, option.StorageOf(id), 0)
	}) {
		return
	}
	if d, found := g.find(id); found && !d.isUnused() {
		p.block(func() bool { return p.occupied(d.key) })
		return
	}
	// The record is a claim: it is in the notes before the Disk is attached, so
	// that another guest, or a delete, sees that the Disk is spoken for.
	if p.record(diskPrefix+name) == nil {
		p.next.Volumes = append(p.next.Volumes, mark.Volume{Name: diskPrefix + name, ID: id})
	}
	p.fill(slot, set(g, slot, driveLine(g.Type, slot, id, options)), "attach disk %s to %s of %s", name, slot, g)
}

// compareReach checks a Disk that is attached. A document that asks for HA is
// refused; what someone set up in Proxmox can only be pointed out.
func (p *guestPlanner) compareReach(slot, name string) {
	g, refusals := p.have, p.Refusals
	test := func() bool { return p.diskOutOfReach(g, slot, name) }
	if p.want.HA != nil && g.HA == nil {
		p.block(test)
	} else if p.check(test) {
		p.Refusals = refusals
	}
}

// keepClaims holds on to a Disk that has left the guest, for as long as a
// rollback to a snapshot could bring it back.
func (p *guestPlanner) keepClaims() {
	for _, record := range p.have.Mark.Volumes {
		name, isDisk := strings.CutPrefix(record.Name, diskPrefix)
		if isDisk && p.record(record.Name) == nil && p.wantedSlot(record.Name) == "" &&
			p.check(func() bool { return p.pinnedDisk(name, record.Slot, record.ID) }) {
			p.next.Volumes = append(p.next.Volumes, record)
		}
	}
}

// awaitsTaker keeps a volume attached until the Disk that it is to become, or
// that is to have its slot, has found nothing in the way.
func (p *guestPlanner) awaitsTaker(d drive) bool {
	for _, slot := range sortedKeys(p.want.Volumes) {
		name := p.want.Volumes[slot].Disk
		if name == "" || (slot != d.key && !p.isSourceOf(name, d)) {
			continue
		}
		if holder := p.holderOf(name); holder == nil || (holder.Mark.Held.Volume == "" && p.sourceInDoubt(name)) {
			p.wakeAt(p.Now.Add(lookAgain))
			return p.wait(status.DiskUnavailable, "pvectl describe disk "+name, "disk %s is not ready, so %s stays in %s", name, d.volume, d.key)
		}
	}
	return false
}

// isSourceOf reports whether a drive's volume is about to become the Disk.
func (p *guestPlanner) isSourceOf(name string, d drive) bool {
	disk := p.Set.Disks[name]
	return disk != nil && disk.Volume == d.volume && p.borrowedID(spec.Volume{Disk: name}) == ""
}

// outOfReach checks each Disk of a guest that is yet to be made.
func (p *guestPlanner) outOfReach(g *Guest) bool {
	return slices.ContainsFunc(sortedKeys(p.want.Volumes), func(slot string) bool {
		volume := p.want.Volumes[slot]
		return volume.Source == spec.FromDisk && p.diskOutOfReach(g, slot, volume.Disk)
	})
}

// diskOutOfReach refuses a local Disk for a guest that runs, or may come to
// run, on another node.
func (p *guestPlanner) diskOutOfReach(g *Guest, slot, name string) bool {
	node, storageName, local := p.localDisk(name)
	field, instead := "config."+slot, "use an own disk, or a Disk on shared storage"
	switch {
	case !local:
		return false
	case node != g.Node && node == p.want.Node && g.Mark != nil && g.Mark.Home != node:
		return p.wait(status.DiskUnavailable, "it follows by itself", "disk %s is attached once the guest is on %s", name, node)
	case node != g.Node:
		return p.refuse(field, status.DiskUnavailable, instead, "disk %s is on %s of %s, which a guest on %s cannot reach", name, storageName, node, g.Node)
	case g.Mark != nil && p.want.Node != g.Mark.Home && p.want.Node != node:
		return p.refuse(field, status.DiskUnavailable, instead, "disk %s is on %s of %s, which a guest on %s cannot reach", name, storageName, node, p.want.Node)
	case p.want.HA != nil || g.HA != nil:
		return p.refuse(field, status.DiskUnavailable, instead, "disk %s is on local storage, so HA could not start the guest elsewhere", name)
	case p.Cluster.Replicated(g.VMID):
		return p.refuse(field, status.DiskUnavailable, instead, "the guest is replicated, and Proxmox would silently leave out disk %s", name)
	}
	p.notef("disk %s is on local storage, so Proxmox cannot migrate the guest off %s or replicate that disk", name, node)
	return false
}

// localDisk says where a Disk is, and whether only that node can reach it.
func (p *planner) localDisk(name string) (node, storageName string, local bool) {
	disk := p.Set.Disks[name]
	if disk == nil {
		return "", "", false
	}
	storage, known := p.Cluster.Storage(disk.Node, disk.Storage)
	return disk.Node, disk.Storage, known && !storage.Shared
}

// diskUnavailable waits until the Disk exists and no other guest has it.
func (p *guestPlanner) diskUnavailable(name, id string) bool {
	ref := diskRef(name)
	switch {
	case p.Leaving(ref):
		return p.wait(status.DiskUnavailable, "to cancel that: pvectl abort "+ref.String(), "disk %s is being deleted or released", name)
	case id == "":
		return p.wait(status.DiskUnavailable, "pvectl describe "+ref.String(), "disk %s is not made yet", name)
	}
	holder := p.holderOf(name)
	if d, found := holder.find(id); found && !d.isUnused() {
		return p.wait(status.DiskUnavailable, "pvectl describe "+ref.String(), "disk %s is being changed", name)
	}
	if user := p.otherUser(id, p.have, holder, p.parking); user != nil {
		return p.wait(status.DiskUnavailable, "it follows once that guest has let go of it", "disk %s is still attached to %s", name, describe(user))
	}
	return p.unseenUser(name)
}

// unseenUser waits while a guest that cannot be read may have a Disk.
func (p *planner) unseenUser(name string) bool {
	ref := diskRef(name)
	if vmid := p.Recall(ref).Disk.User; p.Cluster.Taken(vmid) && p.Cluster.Guest(vmid) == nil {
		return p.wait(status.Unreachable, "bring its node back", "guest %d had disk %s last, and its config cannot be read", vmid, name)
	}
	node := p.Cluster.Hiding(ref)
	return node != "" && p.wait(status.Unreachable, "bring the node back", "a guest on %s may have disk %s, and they have not been read", node, name)
}

// pinnedDisk refuses to give up a Disk that a snapshot refers to: rolling back
// would rewind it under its next user.
func (p *guestPlanner) pinnedDisk(name, slot, volume string) bool {
	snapshots, known := p.snapshots(p.have)
	if snapshot := snapshots.pinning(p.have.Type, volume); snapshot != "" {
		return p.refuse(strings.TrimSuffix("config."+slot, "."), status.DiskUnavailable, "delete the snapshot first", "snapshot %s of %s still refers to disk %s", snapshot, p.have, name)
	}
	return !known
}
