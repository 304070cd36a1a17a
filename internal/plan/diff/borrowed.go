package diff

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// Volumes that the guest uses and does not own: Disks, and those given by their id.

// Serial returns the drive serial for a Disk's or a volume's name.
func Serial(name string) string {
	const limit, kept = 20, 11
	if len(name) <= limit {
		return name
	}
	return name[:kept] + "-" + stored.Fingerprint(name)[:limit-kept-1]
}

func (p *builder) compareDisk(slot string, v spec.Volume) {
	g, name := p.Have, v.Disk
	id, serial := p.BorrowedID(v), Serial(name)
	options := v.Options.With("serial", serial)
	for _, d := range g.DrivesWith(serial) {
		if d.IsDisk() && d.Value["serial"] == serial && d.Volume != id && !p.isSourceOf(name, d) {
			p.block(step.Wait(status.VolumeConflict, "for the Disk's data, detach "+d.Key+" in Proxmox; for that of the copy, describe that slot as an own volume",
				"%s holds %s with the serial of disk %s, as after a restore or a move by hand", d.Key, d.Volume, name))
			return
		}
	}
	outOfReach, note := p.diskReach(g, slot, name)
	if note != "" {
		p.notef("%s", note)
	}
	if d := g.Drive(slot); id != "" && d.Volume == id {
		// A Disk that is too large says so itself.
		if disk := p.Set.Disks[name]; disk != nil && d.Size < disk.Size {
			p.compareSize(d, disk.Size)
		}
		p.compareOptions(d, options)
		// A document that asks for HA is refused; what someone set up in Proxmox can only be pointed out.
		if p.Want.HA != nil && g.HA == nil {
			p.block(outOfReach)
		} else if outOfReach != nil {
			p.hold(step.WaitFor(outOfReach.Condition))
		}
		return
	}

	p.change(slot, "", describeVolume(v), p.cost(p.option(slot).Effect(nil, options.With("file", name), g.Config)), "")
	if obstacle := cmp.Or(outOfReach, p.diskUnavailable(name, id), p.Unusable(g.Type, g.Node, option.StorageOf(id), 0)); obstacle != nil {
		p.hold(obstacle)
		return
	}
	if d, found := g.Find(id); found && !d.IsUnused() {
		p.block(p.occupied(d.Key))
		return
	}
	// The record is a claim: it is in the notes before the Disk is attached, so
	// that another guest, or a delete, sees that the Disk is spoken for.
	if p.recordOf(slot) == nil {
		p.Next.Volumes = append(p.Next.Volumes, mark.Volume{Name: mark.DiskPrefix + name, ID: id})
	}
	p.fill(nil, slot, step.Setting(g, slot, cluster.DriveLine(g.Type, slot, id, options)), "attach disk %s to %s of %s", name, slot, g)
}

// keepClaims holds on to a Disk that has left the guest, for as long as a
// rollback to a snapshot could bring it back.
func (p *builder) keepClaims() {
	for _, record := range p.Have.Mark.Volumes {
		if p.Next.Record(record.Name) != nil || p.WantedSlot(record.Name) != "" {
			continue
		}
		if pinned := p.pinnedDisk(record); pinned != nil {
			p.hold(pinned)
			p.Next.Volumes = append(p.Next.Volumes, record)
		}
	}
}

// pinnedDisk refuses to give up a Disk that a snapshot refers to: rolling back
// would rewind it under its next user.
func (p *Diff) pinnedDisk(record mark.Volume) *step.Outcome {
	name, isDisk := strings.CutPrefix(record.Name, mark.DiskPrefix)
	return p.Pinned(p.Have, record.ID, func(snapshot string) *step.Outcome {
		return step.Refuse(strings.TrimSuffix("config."+record.Slot, "."), status.DiskUnavailable, "delete the snapshot first",
			"snapshot %s of %s still refers to disk %s", snapshot, p.Have, name)
	}).If(isDisk)
}

// awaitsClaimant keeps a volume attached until the Disk that it is to become, or
// that is to have its slot, has found nothing in the way.
func (p *Diff) awaitsClaimant(d cluster.Drive) *step.Outcome {
	for _, slot := range option.Keys(p.Want.Volumes) {
		name := p.Want.Volumes[slot].Disk
		if name == "" || (slot != d.Key && !p.isSourceOf(name, d)) {
			continue
		}
		if holder := p.HolderOf(name); holder == nil || (holder.Mark.Held.Volume == "" && p.SourceIsAmbiguous(name)) {
			return step.Wait(status.DiskUnavailable, "pvectl describe disk "+name, "disk %s is not ready, so %s stays in %s", name, d.Volume, d.Key).Polling()
		}
	}
	return nil
}

// isSourceOf reports whether a drive's volume is about to become the Disk.
func (p *Diff) isSourceOf(name string, d cluster.Drive) bool {
	disk := p.Set.Disks[name]
	return disk != nil && disk.Volume == d.Volume && p.BorrowedID(spec.Volume{Disk: name}) == ""
}

// diskReach refuses a local Disk for a guest that runs, or may come to run, on
// another node. For any other guest it has a note.
func (p *Diff) diskReach(g *cluster.Guest, slot, name string) (wait *step.Outcome, note string) {
	disk := p.Set.Disks[name]
	if disk == nil {
		return nil, ""
	}
	refuse := func(format string, args ...any) (*step.Outcome, string) {
		return step.Refuse("config."+slot, status.DiskUnavailable, "use an own disk, or a Disk on shared storage", format, args...), ""
	}
	const unreachable = "disk %s is on %s of %s, which a guest on %s cannot reach"
	switch storage, known := p.Cluster.Storage(disk.Node, disk.Storage); {
	case !known || storage.Shared:
		return nil, ""
	case disk.Node != g.Node && disk.Node == p.Want.Node && g.Mark != nil && g.Mark.Home != disk.Node:
		return step.Wait(status.DiskUnavailable, "it follows by itself", "disk %s is attached once the guest is on %s", name, disk.Node), ""
	case disk.Node != g.Node:
		return refuse(unreachable, name, disk.Storage, disk.Node, g.Node)
	case g.Mark != nil && p.Want.Node != g.Mark.Home && p.Want.Node != disk.Node:
		return refuse(unreachable, name, disk.Storage, disk.Node, p.Want.Node)
	case p.Want.HA != nil || g.HA != nil:
		return refuse("disk %s is on local storage, so HA could not start the guest elsewhere", name)
	case p.Cluster.Replicated(g.VMID):
		return refuse("the guest is replicated, and Proxmox would silently leave out disk %s", name)
	}
	return nil, fmt.Sprintf("disk %s is on local storage, so Proxmox cannot migrate the guest off %s or replicate that disk", name, disk.Node)
}

// diskUnavailable waits until the Disk exists and no other guest has it.
func (p *Diff) diskUnavailable(name, id string) *step.Outcome {
	ref := input.DiskRef(name)
	switch {
	case p.Leaving(ref):
		return step.Wait(status.DiskUnavailable, "to cancel that: pvectl abort "+ref.String(), "disk %s is being deleted or released", name)
	case id == "":
		return step.Wait(status.DiskUnavailable, "pvectl describe "+ref.String(), "disk %s is not made yet", name)
	}
	holder := p.HolderOf(name)
	if d, found := holder.Find(id); found && !d.IsUnused() {
		return step.Wait(status.DiskUnavailable, "pvectl describe "+ref.String(), "disk %s is being changed", name)
	}
	if user := p.OtherUser(id, p.Have, holder, p.Parking); user != nil {
		return step.Wait(status.DiskUnavailable, "it follows once that guest has let go of it", "disk %s is still attached to %s", name, user.Describe())
	}
	return p.UnseenUser(name)
}

// compareExisting compares a volume, device or bind mount that is given by its id.
func (p *builder) compareExisting(slot string, v spec.Volume) {
	g, o := p.Have, p.option(slot)
	if d := g.Drive(slot); d.Volume == v.ID {
		p.compareOptions(d, v.Options)
		return
	}
	value := v.Options.With(o.VolumeKey(), v.ID)
	effect := o.Effect(nil, value, g.Config)
	p.change(slot, "", v.ID, p.cost(effect), "an existing volume")
	beyondUs := p.beyondUs(slot, nil, value, effect)
	if d, found := g.Find(v.ID); beyondUs == nil && found && !d.IsUnused() {
		p.block(p.occupied(d.Key))
		return
	}
	p.fill(cmp.Or(beyondUs, p.unattachable(g, slot, v.ID)), slot, step.Setting(g, slot, o.Format(value)), "attach %s to %s of %s", v.ID, slot, g)
}

// needsRoot reports whether only root could put in a slot what the document wants there.
func (p *Diff) needsRoot(slot string) bool {
	v, o := p.Want.Volumes[slot], p.option(slot)
	return v.Source == spec.Existing && o.NeedsRoot(nil, v.Options.With(o.VolumeKey(), v.ID), p.Have.Config)
}

// unattachable waits while a volume is another guest's to use, or may not be the one that is meant.
func (p *Diff) unattachable(g *cluster.Guest, slot, id string) *step.Outcome {
	return cmp.Or(p.ambiguousID(g, slot, id), p.attachedElsewhere(g, id), p.namedElsewhere(id))
}

// ambiguousID looks for the volume first. Proxmox takes any id for a mount point, and
// gives a free one to the next volume that its owner gets.
func (p *Diff) ambiguousID(g *cluster.Guest, slot, id string) *step.Outcome {
	owner, owned := option.OwnerOf(id)
	if !owned {
		return nil
	}
	miss := func(s *stored.GuestState) {
		if !slices.Contains(s.Missed, id) {
			s.Missed = append(slices.Clip(s.Missed), id)
		}
	}
	volumes, query := p.Volumes(g.Node, option.StorageOf(id), owner)
	return cmp.Or(
		input.Renumbered("config."+slot, p.ParkedAs(owner)).Remembering(miss),
		p.Unusable(g.Type, g.Node, option.StorageOf(id), 0),
		query,
		step.Wait(status.VolumeMissing, "correct the id; a token that is limited to pools sees only the volumes of their guests",
			"there is no volume %s on %s", id, g.Node).Polling().Remembering(miss).If(!cluster.HasVolume(volumes, id)),
		step.Wait(status.VolumeConflict, "correct the id, or if it is right, apply the document with --adopt",
			"%s was missing for a time, and may be other data by now", id).If(slices.Contains(p.State.Missed, id)))
}

// attacher returns a guest, other than g, that has a volume in a slot and may use it.
func (p *Diff) attacher(g *cluster.Guest, id string) *cluster.Guest {
	for _, user := range p.Cluster.Users(id) {
		if user.VMID == g.VMID {
			continue
		}
		if d, found := user.Find(id); found && !d.IsUnused() && (user.Running || !user.HasRole(mark.RoleHolder)) {
			return user
		}
	}
	return nil
}

func (p *Diff) attachedElsewhere(g *cluster.Guest, id string) *step.Outcome {
	if user := p.attacher(g, id); user != nil {
		return step.Wait(status.VolumeConflict, "detach it there first", "%s is attached to %s", id, user.Describe()).Polling()
	}
	return nil
}

// namedElsewhere keeps two documents from attaching one volume at the same moment.
func (p *Diff) namedElsewhere(id string) *step.Outcome {
	if option.IsPath(id) {
		return nil
	}
	if p.ClaimantOf(id) != "" || p.IsDiskVolume(id) {
		return step.Wait(status.VolumeConflict, "name the Disk, as {disk: NAME}", "%s is the volume of a Disk", id)
	}
	owner, _ := option.OwnerOf(id)
	ref, slot := p.Referrer(p.Cluster.Guest(owner), id, p.Ref)
	return step.Wait(status.VolumeConflict, "take it out of one of the two documents", "%s wants %s too, in %s", ref, id, slot).If(slot != "")
}
