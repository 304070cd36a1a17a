package diff

import (
	"cmp"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Volumes that the guest uses and does not own: Disks, and those given by their id.

func (p *builder) compareDisk(slot string, v spec.Volume) {
	g, name := p.Have, v.Disk
	id, serial := p.BorrowedID(v), volume.Serial(name)
	options := v.Options.With("serial", serial)
	for _, d := range g.DrivesWith(serial) {
		switch own := p.Next.NameOf(d.Volume); {
		case !d.IsDisk() || d.Value["serial"] != serial || d.Volume == id || volume.IsSourceOf(&p.Context, name, d) || (own != "" && p.IsLeaving(d)):
		case own != "":
			if want, named := p.Want.Volumes[d.Key]; !named || cmp.Or(want.Options["serial"], serial) == serial {
				p.hold(step.Refuse("config."+slot, status.VolumeConflict, "give "+d.Key+" another serial", "the volume %s in %s has the serial that disk %s needs", own, d.Key, name))
			} else {
				p.hold(step.Wait(status.RestartNeeded, p.Command("restart"), "disk %s is attached once %s has its new serial", name, d.Key))
			}
			return
		default:
			p.block(step.Wait(status.VolumeConflict, "for the Disk's data, detach "+d.Key+" in Proxmox; for that of the copy, describe that slot as an own volume",
				"%s holds %s with the serial of disk %s, as after a restore or a move by hand", d.Key, d.Volume, name))
			return
		}
	}
	outOfReach, note := volume.DiskReach(&p.Context, g, slot, name)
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

	p.change(slot, "", ShowVolume(v), p.cost(p.Option(slot).Effect(nil, options.With("file", name), g.Config)), "")
	if obstacle := cmp.Or(outOfReach, volume.DiskUnavailable(&p.Context, name, id), p.Unusable(g.Type, g.Node, option.StorageOf(id), 0)); obstacle != nil {
		p.hold(obstacle)
		return
	}
	if d, found := g.Find(id); found && !d.IsUnused() {
		p.block(preflight.Occupied(&p.Context, d.Key))
		return
	}
	// The record is a claim: it is in the notes before the Disk is attached, so
	// that another guest, or a delete, sees that the Disk is spoken for.
	if p.RecordFor(slot) == nil {
		p.Next.Volumes = append(p.Next.Volumes, mark.Volume{Name: mark.DiskPrefix + name, ID: id})
	}
	attach := step.Run(slowly(step.Setting(g, slot, cluster.DriveLine(g.Type, slot, id, options))), "attach disk %s to %s of %s", name, slot, g)
	p.fillBy(nil, slot, attach.Exclusive(input.DiskRef(name).String())) // Its holder may be about to attach it too, to grow it.
}

// keepClaims holds on to a Disk that has left the guest, for as long as a
// rollback to a snapshot could bring it back.
func (p *builder) keepClaims() {
	for _, record := range p.Have.Mark.Volumes {
		if p.Next.Record(record.Name) != nil || p.WantedSlot(record.Name) != "" {
			continue
		}
		if pinned := volume.PinnedDisk(&p.Context, record); pinned != nil {
			p.hold(pinned)
			p.Next.Volumes = append(p.Next.Volumes, record)
		}
	}
}

// unlistDisks removes the unusedN entry that Proxmox makes for a detached Disk when a snapshot
// goes, and that would keep it from its next guest. Proxmox frees only a guest's own volumes.
func (p *builder) unlistDisks() {
	g := p.Have
	if p.Next.Operation != nil || !g.HasUnused() {
		return
	}
	for _, d := range g.Drives() {
		if !d.IsUnused() || g.Owns(d.Volume) || !p.IsDiskVolume(d.Volume) {
			continue
		}
		isWanted := slices.ContainsFunc(option.Keys(p.Want.Volumes), func(slot string) bool { return p.BorrowedID(p.Want.Volumes[slot]) == d.Volume })
		if !isWanted {
			p.change(d.Key, d.Volume, "", p.cost(option.Live), "no longer listed; the Disk is kept")
			p.queue(nil, edit{rank: rankDetach, key: d.Key, step: step.Remove(g, d.Key, "take %s off the unused disks of %s", d.Volume, g), unprotected: true})
		}
	}
}

// compareExisting compares a volume, device or bind mount that is given by its id.
func (p *builder) compareExisting(slot string, v spec.Volume) {
	g, o := p.Have, p.Option(slot)
	if d := g.Drive(slot); d.Volume == v.ID {
		p.compareOptions(d, v.Options)
		return
	}
	value := v.Options.With(o.VolumeKey(), v.ID)
	effect := o.Effect(nil, value, g.Config)
	p.change(slot, "", v.ID, p.cost(effect), "an existing volume")
	notInPlace, write := preflight.NotInPlace(&p.Context, slot, nil, value, effect), step.Run(slowly(step.Setting(g, slot, o.Format(value))), "attach %s to %s of %s", v.ID, slot, g)
	switch d, found := g.Find(v.ID); {
	case notInPlace != nil:
	case o.NeedsRoot(nil, value, g.Config): // One folder can be mounted at several paths.
		p.noteRoot(slot)
		write = step.AsRoot(g, slot, value)
	case found && !d.IsUnused():
		p.block(preflight.Occupied(&p.Context, d.Key))
		return
	}
	p.fillBy(cmp.Or(notInPlace, volume.Unattachable(&p.Context, g, slot, v.ID)), slot, write)
}

// awaitsRoot reports whether what the document wants in a slot takes root, and the node has not agreed to it.
func (p *Diff) awaitsRoot(slot string) bool {
	v, o := p.Want.Volumes[slot], p.Option(slot)
	if v.Source != spec.Existing {
		return false
	}
	value := v.Options.With(o.VolumeKey(), v.ID)
	return o.NeedsRoot(nil, value, p.Have.Config) && p.RootNeeded(p.Have, slot, value) != nil
}
