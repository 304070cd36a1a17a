package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/vendordata"
)

// A VM mounts its volumes by a script in its vendor data. This file works out
// what that script is told; mount_apply.go, when the VM gets it.

// Mount is a volume that a VM is to have at a path.
type Mount struct {
	Slot string
	vendordata.Mount
}

// mounting is what a VM's document asks the script to do.
type mounting struct {
	// mounts begins with the own volume that keeps host keys and persist, if there is one.
	mounts  []Mount
	persist []string
}

func (m mounting) layout() vendordata.Layout {
	layout := vendordata.Layout{Persist: m.persist}
	for _, mount := range m.mounts {
		layout.Mounts = append(layout.Mounts, mount.Mount)
	}
	return layout
}

// id changes with all that takes a restart, and is "" with nothing to mount.
func (m mounting) id() string {
	if len(m.mounts) == 0 {
		return ""
	}
	parts := slices.Clone(m.persist)
	for _, mount := range m.mounts {
		parts = append(parts, mount.Serial, mount.Path, mount.FS, fmt.Sprint(mount.Disk))
	}
	return fingerprint(parts...)[:8]
}

func (m mounting) keepsState() bool { return len(m.mounts) > 0 && !m.mounts[0].Disk }

// resolveMounts fills in the mounting, and adds the serials that it needs to the document's volumes.
func (p *guestPlanner) resolveMounts() {
	slots := p.want.MountSlots()
	if len(slots) == 0 {
		return
	}
	want := *p.want
	want.Volumes = maps.Clone(want.Volumes)
	p.want, p.mounting = &want, mounting{persist: want.Persist}
	for _, slot := range slots {
		volume, record := want.Volumes[slot], p.recordOf(slot)
		mount := vendordata.Mount{Path: volume.Mount, FS: string(cmp.Or(volume.FS, spec.Ext4)), Disk: volume.Source == spec.FromDisk}
		if mount.Disk {
			mount.Serial, mount.Format = Serial(volume.Disk), p.isNewDisk(volume.Disk)
		} else {
			var byHand bool
			if mount.Serial, byHand = p.mountSerial(slot); !byHand {
				volume.Options = with(volume.Options, "serial", mount.Serial)
				want.Volumes[slot] = volume
			}
			mount.Format = record == nil || record.Made
		}
		// A volume that has been in use and shows no signature is damaged, not blank.
		mount.Format = mount.Format && (record == nil || !record.Mounted)
		p.mounting.mounts = append(p.mounting.mounts, Mount{slot, mount})
	}
	keeper := p.stateSlot(slots)
	slices.SortFunc(p.mounting.mounts, func(a, b Mount) int {
		switch keeper {
		case a.Slot:
			return -1
		case b.Slot:
			return 1
		}
		return strings.Compare(a.Path, b.Path)
	})
}

// recordOf returns the record of the volume that the document has in a slot, or nil.
func (p *guestPlanner) recordOf(slot string) *mark.Volume {
	if p.next == nil {
		return nil
	}
	return p.record(recordName(slot, p.want.Volumes[slot]))
}

// driveOf returns the drive that holds that volume, wherever it is.
func (p *guestPlanner) driveOf(slot string) drive {
	record := p.recordOf(slot)
	if record == nil {
		return drive{}
	}
	d, _ := p.have.find(record.ID)
	return p.have.drive(d.key)
}

// stateSlot returns the own volume that keeps host keys and persist: the one
// that has done so until now, or else the first.
func (p *guestPlanner) stateSlot(slots []string) (first string) {
	for _, slot := range slots {
		if p.want.Volumes[slot].Source != spec.Own {
			continue
		}
		if record := p.recordOf(slot); record != nil && record.Persists {
			return slot
		}
		first = cmp.Or(first, slot)
	}
	return first
}

// isNewDisk reports whether we made a Disk, and no VM has been seen to mount it.
func (p *guestPlanner) isNewDisk(name string) bool {
	if holder := p.holderOf(name); holder != nil {
		held := holder.Mark.Held
		return held.Source == "" && !held.Existed && !held.Mounted
	}
	disk := p.Set.Disks[name]
	return disk != nil && disk.Volume == "" && !p.Recall(diskRef(name)).Made
}

// mountSerial returns the serial of an own volume: its document's, the one that
// it has, or its name. One that a person set stays theirs.
func (p *guestPlanner) mountSerial(slot string) (serial string, byHand bool) {
	volume, d := p.want.Volumes[slot], p.driveOf(slot)
	if named := volume.Options["serial"]; named != "" {
		return named, false
	}
	usable := func(serial string) bool {
		return spec.MountSerial.MatchString(serial) && !p.serialTaken(serial, slot, d)
	}
	if present := d.value["serial"]; usable(present) {
		return present, !slices.Contains(p.have.Mark.Managed[d.key], "serial")
	}
	if record := p.recordOf(slot); record != nil && usable(record.Serial) {
		return record.Serial, false
	}
	name := recordName(slot, volume)
	serial = Serial(name)
	for n := 2; !usable(serial); n++ {
		serial = Serial(fmt.Sprintf("%s_%d", name, n))
	}
	return serial, false
}

// serialTaken reports whether a volume other than that for a slot has a serial, or is to get it.
func (p *guestPlanner) serialTaken(serial, slot string, own drive) bool {
	for other, volume := range p.want.Volumes {
		if other != slot && (volume.Options["serial"] == serial || (volume.Source == spec.FromDisk && Serial(volume.Disk) == serial)) {
			return true
		}
	}
	return p.have != nil && slices.ContainsFunc(p.have.drivesWith(serial), func(d drive) bool {
		return d.value["serial"] == serial && d.volume != own.volume
	})
}

// allocatedSlots returns the data volumes that are made with a new VM.
func (p *guestPlanner) allocatedSlots() []string {
	return slices.DeleteFunc(sortedKeys(p.want.Volumes), func(slot string) bool { return p.isCopy() || !p.isDataDrive(slot) })
}

func (p *guestPlanner) isDataDrive(slot string) bool {
	o, _ := option.For(p.want.Type()).Lookup(slot)
	return o.Role == option.Drive && p.want.Volumes[slot].Source == spec.Own
}

// trackMade keeps Made to the volumes that we allocated. A record follows a new
// id by its slot, which proves nothing unless the serial is there too.
func (p *guestPlanner) trackMade() {
	g := p.have
	p.next.Allocating = nil
	for i, record := range p.next.Volumes {
		d := g.drive(record.Slot)
		written := findRecord(g.Mark, func(other mark.Volume) bool { return other.ID == record.ID || other.Name == record.Name })
		switch want := p.want.Volumes[record.Slot]; {
		case written == nil && slices.Contains(g.Mark.Allocating, record.Slot):

			p.next.Volumes[i].Made = g.owns(d.volume) && want.Source == spec.Own && d.size < want.Size+rounding
		case written != nil && !hasID(g.Mark.Volumes, record.ID) && (record.Serial == "" || d.value["serial"] != record.Serial):
			p.next.Volumes[i].Made = false
		}
	}
}
