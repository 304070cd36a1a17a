// Package cloudinit works out what a VM's snippets are: the script that mounts its
// volumes, and its document's own, with what those would format.
package cloudinit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/spec"
	"pve-operator/internal/vendordata"
)

// Guest is a guest with what its document has it mount. Its methods only answer questions.
type Guest struct {
	guest.Context
	Mounting Mounting
}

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

func (m Mounting) KeepsState() bool { return len(m.Mounts) > 0 && !m.Mounts[0].Disk }

// Of works out the mounting. An existing volume that lacks a serial for it gets one in Want.
func Of(c guest.Context) Guest {
	p, slots := Guest{Context: c}, c.Want.MountSlots()
	if len(slots) == 0 {
		p.Mounting.undoes = p.Have != nil && MountingOf(p.VendorSnippet()) != "" && p.ManagesVendor() &&
			p.Want.HasCloudInit() && p.Want.Settings["cicustom"]["vendor"] == ""
		return p
	}
	p.Want, p.Mounting.persist = new(*c.Want), c.Want.Persist
	p.Want.Volumes = maps.Clone(c.Want.Volumes)
	for _, slot := range slots {
		v, record := p.Want.Volumes[slot], p.RecordFor(slot)
		mount := vendordata.Mount{Path: v.Mount, FS: string(cmp.Or(v.FS, spec.Ext4)), Disk: v.Source == spec.FromDisk}
		if mount.Disk {
			mount.Serial, mount.Format = volume.Serial(v.Disk), p.isNewDisk(v.Disk)
		} else {
			mount.Serial, mount.Format = volume.SerialFor(&p.Context, slot), record == nil || record.Made
		}
		if !mount.Disk && record != nil && (record.Serial != mount.Serial || slices.Contains(p.Have.Mark.Managed[record.Slot], "serial")) {
			v.Options = v.Options.With("serial", mount.Serial)
			p.Want.Volumes[slot] = v
		}
		// A volume that has been in use and shows no signature is damaged, not blank.
		mount.Format = mount.Format && (record == nil || !record.Mounted)
		p.Mounting.Mounts = append(p.Mounting.Mounts, step.Mount{Slot: slot, Mount: mount})
	}
	keeper := p.stateSlot(slots)
	order := func(m step.Mount) string { return map[bool]string{false: m.Path}[m.Slot == keeper] }
	slices.SortFunc(p.Mounting.Mounts, func(a, b step.Mount) int { return strings.Compare(order(a), order(b)) })
	return p
}

// stateSlot returns the own volume that keeps host keys and persist: the one
// that has done so until now, or else the first.
func (p *Guest) stateSlot(slots []string) (first string) {
	for _, slot := range slots {
		if p.Want.Volumes[slot].Source != spec.Own {
			continue
		}
		if record := p.RecordFor(slot); record != nil && record.Persists {
			return slot
		}
		first = cmp.Or(first, slot)
	}
	return first
}

// isNewDisk reports whether we made a Disk, and no VM has been seen to mount it.
func (p *Guest) isNewDisk(name string) bool {
	if holder := p.HolderOf(name); holder != nil {
		held := holder.Mark.Held
		return held.Source == "" && !held.Existed && !held.Mounted
	}
	disk := p.Set.Disks[name]
	return disk != nil && disk.Volume == "" && !p.Recall(input.DiskRef(name)).Made
}

// Mounts returns what the document asks for, in the form that the store keeps.
func (p *Guest) Mounts() stored.Mounts {
	mounts := stored.Mounts{Persist: p.Mounting.persist}
	for _, m := range p.Mounting.Mounts {
		mounts.Volumes = append(mounts.Volumes, stored.Mount{Name: mark.RecordName(m.Slot, p.Want.Volumes[m.Slot]), Slot: m.Slot, Path: m.Path, FS: m.FS})
	}
	return mounts
}

func DescribeMounts(mounts stored.Mounts) string {
	var parts []string
	for _, m := range mounts.Volumes {
		parts = append(parts, fmt.Sprintf("%s at %s (%s)", m.Slot, m.Path, m.FS))
	}
	if len(mounts.Persist) > 0 {
		parts = append(parts, "persist "+strings.Join(mounts.Persist, " "))
	}
	return strings.Join(parts, ", ")
}

// IsMounted reports whether the running VM was told to mount a drive.
func (p *Guest) IsMounted(d cluster.Drive) bool {
	record := p.Next.RecordOf(d.Volume)
	return p.Have.Running && record != nil && record.Mount && MountingOf(p.VendorSnippet()) != ""
}

// OwesMountCheck reports whether the VM's mounts have not been seen since they
// changed, or since we started it outside an operation.
func (p *Guest) OwesMountCheck() bool {
	return len(p.Mounting.Mounts) > 0 && !p.Remounts() && (p.Next.Mounts != p.Mounting.ID() || p.State.Unchecked)
}

// changesFileSystem refuses another fs for a volume that is mounted, at which the VM would power off.
func (p *Guest) changesFileSystem() *step.Outcome {
	return step.Each(p.Mounts().Volumes, func(want stored.Mount) *step.Outcome {
		return step.Each(p.State.Mounts.Volumes, func(has stored.Mount) *step.Outcome {
			return step.Refuse("config."+want.Slot+".fs", status.Unsupported, "leave fs as it was; or take mp off, restart the VM, and make the file system yourself",
				"%s holds %s, and a volume is never formatted again", want.Slot, has.FS).If(has.Name == want.Name && has.FS != want.FS)
		})
	})
}

// runsNoScript refuses mp for what a VM has in Proxmox, and its document does not name.
func (p *Guest) runsNoScript() *step.Outcome {
	if len(p.Mounting.Mounts) == 0 {
		return nil
	}
	field, vendor := "config."+p.Mounting.Mounts[0].Slot+".mp", p.VendorSnippet()
	if key, cause := spec.CannotMount(p.Setting); cause != "" {
		return step.Refuse(field, status.Unsupported, "leave mp out, or name another "+key, "by the %s of %s, %s", key, p.Have, cause)
	}
	return step.Refuse(field, status.Unsupported, "give that snippet as cicustom: {vendor: {file: PATH}}",
		"the script that mounts it would replace the vendor data of %s, %s", p.Have, vendor).If(vendor != "" && MountingOf(vendor) == "" && !p.ManagesVendor())
}

// RefusesMounts says why the VM would not come up with its document's mounts.
func (p *Guest) RefusesMounts() *step.Outcome { return cmp.Or(p.runsNoScript(), p.changesFileSystem()) }
