// Package caveat has the notes of a plan that a guest and its document alone give rise to.
// None of them holds anything up.
package caveat

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

func notef(format string, args ...any) []string { return []string{fmt.Sprintf(format, args...)} }

// Overcommit is for a volume that its storage could not hold if it were filled.
func Overcommit(c *guest.Context, slot, node string, v spec.Volume) []string {
	if storage, _ := c.Cluster.Storage(node, v.Storage); v.Size > storage.Free && storage.Reserves(v.Size) <= storage.Free && storage.Available {
		return notef("%s is larger than the free space on %s; a thin storage that fills up stops every guest on it", slot, v.Storage)
	}
	return nil
}

// Memory is for a VM with more memory than a node.
func Memory(c *guest.Context, node string) []string {
	if note := preflight.MemoryNote(c, node); note != "" {
		return []string{note}
	}
	return nil
}

// Owners is for a container that is to map its users to other ids.
func Owners(c *guest.Context) []string {
	want, named := c.Want.Settings["unprivileged"]
	hasData := slices.ContainsFunc(c.Next.Volumes, func(record mark.Volume) bool { return record.Name != mark.BootRecord })
	if named && hasData && (want[option.Scalar] == "1") != c.Have.IsUnprivileged() {
		return notef("changing unprivileged does not change the owners of the files on its mount points; shift them by 100000 yourself")
	}
	return nil
}

// Sharing points out each volume that someone has attached to two guests.
func Sharing(c *guest.Context) (notes []string) {
	for _, record := range c.Next.Volumes {
		if user := volume.Attacher(c, c.Have, record.ID); user != nil && c.Have.InForce(record.Slot).Volume == record.ID {
			notes = append(notes, fmt.Sprintf("%s is attached to %s too, which ruins it unless its file system is made for that", record.ID, user.Describe()))
		}
	}
	return notes
}

// KeptData points out idle data that a delete kept under an own volume's name.
func KeptData(c *guest.Context, slot string, v spec.Volume) (notes []string) {
	if (v.Source != spec.Own && v.Source != spec.FromImage) || (len(c.Set.Disks) == 0 && len(c.Holders) == 0) {
		return nil
	}
	name := cmp.Or(v.Name, slot)
	for _, remedy := range slices.Concat(keptDisks(c, slot, name), keptVolumes(c, slot, name, v.Options["mp"])) {
		notes = append(notes, fmt.Sprintf("%s does not hold what was kept of an earlier volume %q; for that, %s", slot, name, remedy))
	}
	return notes
}

// keptDisks says how a VM would get each Disk that a delete made of its volume.
func keptDisks(c *guest.Context, slot, name string) (remedies []string) {
	const gaps = 8 // Deleting a Disk leaves one among the names.
	for n, missing := 1, 0; c.Ref.Kind == spec.KindVM && missing <= gaps; n++ {
		disk := c.KeptDiskName(name, n)
		switch holder := c.HolderOf(disk); {
		case holder == nil:
			missing++
		case holder.Mark.Held.Source == "" || holder.Mark.Held.Volume == "" || c.OtherUser(holder.Mark.Held.Volume, holder) != nil:
		case c.Option(slot).Role == option.Firmware: // It takes no Disk.
			remedies = append(remedies, fmt.Sprintf("run pvectl release disk %s, and write {volume: %s} there", disk, holder.Mark.Held.Volume))
		default:
			remedies = append(remedies, fmt.Sprintf("write {disk: %s} there", disk))
		}
	}
	return remedies
}

// keptVolumes says how a container would get each volume that a delete left on a holder.
func keptVolumes(c *guest.Context, slot, name, path string) (remedies []string) {
	for _, holder := range c.Holders {
		for _, d := range volume.DetachedByMark(holder) {
			switch {
			case d.Name != name || c.OtherUser(d.Volume, holder) != nil:
			case slot == cluster.RootSlot:
				remedies = append(remedies, fmt.Sprintf("write {volume: %s, mp: PATH} in a mount point", d.Volume))
			default:
				remedies = append(remedies, fmt.Sprintf("write {volume: %s, mp: %s} there", d.Volume, path))
			}
		}
	}
	return remedies
}
