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

// compareVolumes compares the drives and mount points.
func (p *guestPlanner) compareVolumes() {
	for _, record := range slices.Clone(p.next.Volumes) {
		// Ask the slot, not the record: an existing volume can be wanted in several.
		stays := recordName(record.Slot, p.want.Volumes[record.Slot]) == record.Name
		if d := p.have.drive(record.Slot); d.volume == record.ID && d.isDisk() && !stays {
			p.detachVolume(record, d)
		}
	}
	p.dropMedia()
	for _, slot := range sortedKeys(p.want.Volumes) {
		if op := p.next.Operation; op != nil && op.Slot == slot {
			p.keepManaged(slot)
			continue
		}
		switch volume := p.want.Volumes[slot]; volume.Source {
		case spec.Own, spec.FromImage:
			p.compareOwn(slot, volume)
		case spec.FromDisk:
			p.compareDisk(slot, volume)
		case spec.Existing:
			p.compareExisting(slot, volume)
		case spec.CDROM:
			p.compareCDROM(slot, volume)
		case spec.CloudInit:
			p.compareCloudInitDrive(slot, volume)
		}
	}
	p.sortRecords()
}

func (p *guestPlanner) keepManaged(key string) {
	if subKeys, ok := p.have.Mark.Managed[key]; ok {
		p.next.Managed[key] = subKeys
	}
}

// detachVolume takes a volume out of a slot in which it is no longer wanted.
func (p *guestPlanner) detachVolume(record mark.Volume, d drive) {
	g := p.have
	if d.key == rootSlot {
		return
	}
	moves := p.wantedSlot(record.Name) != ""
	effect := d.option.Effect(d.value, nil, g.Config)
	if !moves {
		p.change(d.key, d.volume, "", p.cost(effect), "detached; its data is kept")
	}
	if name, isDisk := strings.CutPrefix(record.Name, diskPrefix); isDisk && !moves && p.check(func() bool { return p.pinnedDisk(name, d) }) {
		return
	}
	if g.Config[d.key] == "" {
		p.queueRevert(d.key)
		return
	}
	if slices.Contains(g.Deleted, d.key) {
		p.ours = append(p.ours, d.key)
		if effect == option.Restart {
			return
		}
	}
	// A volume that only changes its slot must not be missing after a restart.
	p.edits = append(p.edits, edit{rank: rankDetach, key: d.key, step: detach(g, d), unprotected: true, offline: moves && effect == option.Restart})
}

func (p *guestPlanner) queueRevert(key string) {
	p.ours = append(p.ours, key)
	p.edits = append(p.edits, edit{rank: rankDetach, key: key,
		step: stepf(Update{On: On{p.have}, Revert: []string{key}}, "cancel the pending change of %s on %s", key, p.have)})
}

// compareOwn compares a volume that the guest owns, its boot disk included.
func (p *guestPlanner) compareOwn(slot string, volume spec.Volume) {
	g, record := p.have, p.record(recordName(slot, volume))
	if record == nil && volume.Source == spec.Own {
		p.allocate(slot, volume)
		return
	}
	var d drive
	if record != nil {
		d, _ = g.find(record.ID)
	}
	switch {
	case d.volume == "" && volume.Source == spec.FromImage:
		if !p.asked(Rebuild, Recreate) || g.drive(slot).volume != "" {
			p.block(func() bool {
				return p.occupied(slot) || p.wait(status.VolumeMissing, "to give it a new one: "+p.command("rebuild"), "%s has no boot disk in %s", g, slot)
			})
		}
	case d.volume == "":
		p.block(func() bool {
			return p.wait(status.VolumeMissing, "attach it again or restore it; for a blank one, give it another name in the document",
				"the volume %s (%s) is gone from %s", record.Name, cmp.Or(record.ID, slot), g)
		})
	case d.key != slot:
		p.reattach(slot, volume, *record, d)
	default:
		p.compareSize(d, volume.Size)
		if pending := g.drive(slot); pending.volume == d.volume {
			d = pending
		}
		p.compareOptions(d, volume.Options)
		p.compareStorage(d, volume.Storage, record.MovedFrom)
	}
}

func (p *guestPlanner) lacksSize(slot string, volume spec.Volume) bool {
	o, _ := option.For(p.want.Type()).Lookup(slot)
	if volume.Source != spec.Own || (volume.Storage != "" && (volume.Size != 0 || o.Role == option.Firmware)) {
		return false
	}
	return p.refuse("config."+slot, status.Unsupported, "give it a storage and a size", "%s has to be made", slot)
}

func (p *guestPlanner) allocate(slot string, volume spec.Volume) {
	g := p.have
	o, _ := option.For(g.Type).Lookup(slot)
	p.change(slot, "", describeVolume(volume), p.cost(o.Effect(nil, with(volume.Options, o.VolumeKey(), "new"), g.Config)), "")
	p.warnOfBackup(slot, volume)
	if p.check(func() bool {
		return p.lacksSize(slot, volume) || p.unusable(g.Type, g.Node, volume.Storage, volume.Size)
	}) {
		return
	}
	update := set(g, slot, allocation(g.Type, slot, volume))
	update.Storage = volume.Storage
	p.fill(slot, update, "make %s in %s of %s", describeVolume(volume), slot, g)
}

// allocation returns the text that makes a new volume in a slot. It must never
// be sent to a slot that holds one.
func allocation(guest option.GuestType, slot string, volume spec.Volume) string {
	if volume.Source == spec.CloudInit {
		return driveLine(guest, slot, volume.Storage+":cloudinit", volume.Options)
	}
	// An EFI disk or TPM has no size in its document, and Proxmox ignores this one.
	return driveLine(guest, slot, volume.Storage+":"+cmp.Or(volume.Size, option.GiB).GiBText(), volume.Options)
}

// reattach puts a volume that is detached, or in another slot, in its own.
func (p *guestPlanner) reattach(slot string, volume spec.Volume, record mark.Volume, d drive) {
	g := p.have
	if !d.isUnused() {
		p.change(slot, "", record.ID, p.cost(d.option.Effect(d.value, nil, g.Config)), "moved from "+d.key+", with its data")
		return
	}
	o, _ := option.For(g.Type).Lookup(slot)
	p.change(slot, "", record.ID, p.cost(o.Effect(nil, d.value, g.Config)), "attached again, with its data")
	options := with(volume.Options, "format", "")
	if volume.Source == spec.FromImage && p.next.Boot != nil && !g.isContainer() {
		options = with(options, "serial", p.next.Boot.Serial())
	}
	update := set(g, slot, driveLine(g.Type, slot, record.ID, options))
	if _, named := p.want.Settings["boot"]; record.Boots && !named {
		update.Set["boot"] = bootLine(slices.Insert(g.bootOrder(), 0, slot))
	}
	p.fill(slot, update, "attach %s to %s of %s", record.ID, slot, g)
}

// fill queues a write to a slot, once that slot is empty.
func (p *guestPlanner) fill(slot string, update Update, format string, args ...any) {
	if p.have.drive(slot).volume != "" {
		p.block(func() bool { return p.occupied(slot) })
		return
	}
	update.Slow = true
	p.edits = append(p.edits, edit{rank: rankAttach, key: slot, step: stepf(update, format, args...), unprotected: p.have.isContainer()})
}

// occupied waits when a slot holds a volume that is not ours to take out.
// Anything else in it is on its way out already.
func (p *guestPlanner) occupied(slot string) bool {
	d := p.have.drive(slot)
	return d.isDisk() && recordIn(p.next, d) == nil &&
		p.wait(status.VolumeConflict, "detach it in Proxmox, or use another slot", "%s holds %s, which the document does not mean", slot, d.volume)
}

func (p *guestPlanner) compareSize(d drive, want option.Size) {
	if want == 0 || d.size == 0 || d.option.Role == option.Firmware {
		return
	}
	if p.block(func() bool { return p.oversized("config."+d.key+".size", d.size, want) }) || d.size >= want {
		return
	}
	// Proxmox would grow the drive in force, and the pending one would undo that.
	offline, effect := p.have.isPending(d.key), option.Live
	if offline {
		effect = option.Restart
	}
	p.change(d.key+".size", d.size.String(), want.String(), p.cost(effect), "")
	if p.check(func() bool { return p.unusable(p.have.Type, p.have.Node, d.storage(), want-d.size) }) || (offline && !p.have.Running) {
		return
	}
	p.edits = append(p.edits, edit{rank: rankResize, key: d.key, offline: offline,
		step: stepf(Resize{On: On{p.have}, Slot: d.key, Size: want}, "grow %s of %s to %s", d.key, p.have, want)})
}

// compareOptions compares the sub-keys of a drive that holds the right volume.
func (p *guestPlanner) compareOptions(d drive, want option.Value) {
	g, o := p.have, d.option
	want = with(want, "format", "")
	inForce := g.inForce(d.key)
	p.manage(d.key, o, inForce.value, want)
	if slices.Contains(g.Deleted, d.key) {
		p.queueRevert(d.key)
		return
	}
	target := p.overlay(d.key, o, d.value, want)
	brief := func(value option.Value) string { return o.Format(with(with(value, o.VolumeKey(), ""), "size", "")) }
	if o.Equal(d.value, target) {
		same := inForce.volume == d.volume && o.Equal(with(d.value, "size", ""), with(p.overlay(d.key, o, inForce.value, want), "size", ""))
		if g.isPending(d.key) && (same || inForce.volume == "") {
			p.ours = append(p.ours, d.key)
			p.change(d.key, brief(inForce.value), cmp.Or(brief(d.value), d.volume), p.cost(option.Restart), "pending")
		}
		return
	}
	effect := o.Effect(inForce.value, target, g.Config)
	p.change(d.key, brief(d.value), brief(target), p.cost(effect), "")
	if p.check(func() bool { return p.unsupported(d.key, want) || p.beyondUs(d.key, o, inForce.value, target, effect) }) {
		return
	}
	if g.isPending(d.key) && inForce.volume == d.volume {
		p.ours = append(p.ours, d.key)
	}
	p.edits = append(p.edits, edit{rank: rankOptions, key: d.key, unprotected: g.isContainer(),
		step: stepf(set(g, d.key, o.Format(target)), "set the options of %s on %s", d.key, g)})
}

func (p *guestPlanner) compareStorage(d drive, want, movedFrom string) {
	g := p.have
	if want == "" || d.storage() == want {
		return
	}
	if movedFrom == want {
		// Someone may be emptying that storage. Moving back would fight them.
		p.hold(status.VolumeConflict, fmt.Sprintf("set its storage to %s in the document, or move it back", d.storage()),
			"someone moved %s from %s to %s", d.key, want, d.storage())
		return
	}
	offline, effect := g.isContainer() || d.key == "tpmstate0" || g.isPending(d.key), option.Live
	if offline {
		effect = option.Restart
	}
	p.change(d.key+".storage", d.storage(), want, p.cost(effect), "copied, with its data")
	if p.check(func() bool { return p.unusable(g.Type, g.Node, want, d.size) || p.immovable(d) }) || (g.isPending(d.key) && !g.Running) {
		return
	}
	p.edits = append(p.edits, edit{rank: rankMove, key: d.key, offline: offline,
		step: stepf(Move{On: On{g}, Slot: d.key, Storage: want}, "move %s of %s to %s", d.key, g, want)})
}

// immovable waits when a move would free a volume that something else needs.
func (p *guestPlanner) immovable(d drive) bool {
	g := p.have
	if !g.owns(d.volume) {
		return p.wait(status.Unsupported, "move it in Proxmox, or name its present storage", "%s is not owned by %s", d.volume, g)
	}
	if p.inUse(d.volume, g) {
		return true
	}
	snapshots, known := p.snapshots(g)
	if name := snapshots.pinning(g.Type, d.volume); name != "" {
		return p.wait(status.Unsupported, "delete the snapshot, or name the present storage", "snapshot %s keeps %s on %s", name, d.key, d.storage())
	}
	return !known
}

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
	if d, found := g.find(volume.ID); found && !d.isUnused() {
		p.block(func() bool { return p.occupied(d.key) })
		return
	}
	if p.check(func() bool { return p.beyondUs(slot, o, nil, value, effect) || p.attachedElsewhere(volume.ID) }) {
		return
	}
	p.fill(slot, set(g, slot, o.Format(value)), "attach %s to %s of %s", volume.ID, slot, g)
}

func (p *guestPlanner) attachedElsewhere(volume string) bool {
	for _, user := range p.Cluster.Users(volume) {
		if d, found := user.find(volume); user.VMID != p.have.VMID && found && !d.isUnused() && !user.hasRole(mark.RoleHolder) {
			p.wakeAt(p.Now.Add(lookAgain))
			return p.wait(status.VolumeConflict, "detach it there first", "%s is attached to %s", volume, describe(user))
		}
	}
	return false
}

func (p *guestPlanner) warnOfBackup(slot string, volume spec.Volume) {
	if _, named := volume.Options["backup"]; volume.Source == spec.Own && strings.HasPrefix(slot, "mp") && !named {
		p.notef("%s is left out of backups, as Proxmox does by default; add backup: true to include it", slot)
	}
}

func describeVolume(volume spec.Volume) string {
	size := "a volume"
	if volume.Size != 0 {
		size = volume.Size.String()
	}
	switch volume.Source {
	case spec.FromImage:
		return fmt.Sprintf("%s on %s, from image %s", size, volume.Storage, volume.Image)
	case spec.FromDisk:
		return "disk " + volume.Disk
	case spec.CDROM:
		return "CD-ROM " + cmp.Or(volume.Image, volume.ID)
	case spec.CloudInit:
		return "a cloud-init drive on " + volume.Storage
	case spec.Existing:
		return volume.ID
	default:
		return size + " on " + volume.Storage
	}
}
