package diff

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
	"pve-operator/internal/vendordata"
)

// A VM mounts its volumes by a script in its vendor data. This file works out
// what that script is told; mount_apply.go, when the VM gets it.

// Mounting is what a VM's document asks the script to do.
type Mounting struct {
	// Mounts begins with the own volume that keeps host keys and persist, if there is one.
	Mounts  []step.Mount
	persist []string
	// undoes is true for a VM that had mounts, and has none now. It keeps the script,
	// which gives their paths back on its boot disk and on the previous one.
	undoes bool
}

func (m Mounting) layout() vendordata.Layout {
	layout := vendordata.Layout{Persist: m.persist}
	for _, mount := range m.Mounts {
		layout.Mounts = append(layout.Mounts, mount.Mount)
	}
	return layout
}

// ID changes with all that takes a restart, and is "" for a VM without the script.
func (m Mounting) ID() string {
	if len(m.Mounts) == 0 && !m.undoes {
		return ""
	}
	parts := slices.Clone(m.persist)
	for _, mount := range m.Mounts {
		parts = append(parts, mount.Serial, mount.Path, mount.FS, fmt.Sprint(mount.Disk))
	}
	return stored.Fingerprint(parts...)[:8]
}

func (m Mounting) keepsState() bool { return len(m.Mounts) > 0 && !m.Mounts[0].Disk }

// resolveMounts fills in the mounting, and adds the serials that it needs to the document's volumes.
func (p *builder) resolveMounts() {
	slots := p.Want.MountSlots()
	if len(slots) == 0 {
		p.Mounting.undoes = p.Have != nil && mountingOf(p.vendorSnippet()) != "" && p.managesVendor() &&
			p.Want.HasCloudInit() && p.Want.Settings["cicustom"]["vendor"] == ""
		return
	}
	want := *p.Want
	want.Volumes = maps.Clone(want.Volumes)
	p.Want, p.Mounting = &want, Mounting{persist: want.Persist}
	for _, slot := range slots {
		v, record := want.Volumes[slot], p.recordOf(slot)
		mount := vendordata.Mount{Path: v.Mount, FS: string(cmp.Or(v.FS, spec.Ext4)), Disk: v.Source == spec.FromDisk}
		if mount.Disk {
			mount.Serial, mount.Format = Serial(v.Disk), p.isNewDisk(v.Disk)
		} else {
			var byHand bool
			if mount.Serial, byHand = p.mountSerial(slot); !byHand {
				v.Options = v.Options.With("serial", mount.Serial)
				want.Volumes[slot] = v
			}
			mount.Format = record == nil || record.Made
		}
		// A volume that has been in use and shows no signature is damaged, not blank.
		mount.Format = mount.Format && (record == nil || !record.Mounted)
		p.Mounting.Mounts = append(p.Mounting.Mounts, step.Mount{Slot: slot, Mount: mount})
	}
	keeper := p.stateSlot(slots)
	slices.SortFunc(p.Mounting.Mounts, func(a, b step.Mount) int {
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
func (p *Diff) recordOf(slot string) *mark.Volume {
	if p.Next == nil {
		return nil
	}
	return p.Next.Record(mark.RecordName(slot, p.Want.Volumes[slot]))
}

// driveOf returns the drive that holds that volume, wherever it is.
func (p *Diff) driveOf(slot string) cluster.Drive {
	record := p.recordOf(slot)
	if record == nil {
		return cluster.Drive{}
	}
	d, _ := p.Have.Find(record.ID)
	return p.Have.Drive(d.Key)
}

// stateSlot returns the own volume that keeps host keys and persist: the one
// that has done so until now, or else the first.
func (p *Diff) stateSlot(slots []string) (first string) {
	for _, slot := range slots {
		if p.Want.Volumes[slot].Source != spec.Own {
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
func (p *Diff) isNewDisk(name string) bool {
	if holder := p.HolderOf(name); holder != nil {
		held := holder.Mark.Held
		return held.Source == "" && !held.Existed && !held.Mounted
	}
	disk := p.Set.Disks[name]
	return disk != nil && disk.Volume == "" && !p.Recall(input.DiskRef(name)).Made
}

// mountSerial returns the serial of an own volume: its document's, the one that
// it has, or its name. One that a person set stays theirs.
func (p *Diff) mountSerial(slot string) (serial string, byHand bool) {
	v, d := p.Want.Volumes[slot], p.driveOf(slot)
	if named := v.Options["serial"]; named != "" {
		return named, false
	}
	usable := func(serial string) bool {
		return spec.MountSerial.MatchString(serial) && !p.serialTaken(serial, slot, d)
	}
	if present := d.Value["serial"]; usable(present) {
		return present, !slices.Contains(p.Have.Mark.Managed[d.Key], "serial")
	}
	if record := p.recordOf(slot); record != nil && usable(record.Serial) {
		return record.Serial, false
	}
	name := mark.RecordName(slot, v)
	serial = Serial(name)
	for n := 2; !usable(serial); n++ {
		serial = Serial(fmt.Sprintf("%s_%d", name, n))
	}
	return serial, false
}

// serialTaken reports whether a volume other than that for a slot has a serial, or is to get it.
func (p *Diff) serialTaken(serial, slot string, own cluster.Drive) bool {
	for other, v := range p.Want.Volumes {
		if other != slot && (v.Options["serial"] == serial || (v.Source == spec.FromDisk && Serial(v.Disk) == serial)) {
			return true
		}
	}
	return p.Have != nil && slices.ContainsFunc(p.Have.DrivesWith(serial), func(d cluster.Drive) bool {
		return d.Value["serial"] == serial && d.Volume != own.Volume
	})
}
