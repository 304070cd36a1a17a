package input

import (
	"fmt"
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// Proxmox reassigns a volume in three writes with no transaction: it renames the
// volume, writes the source's config, and writes the target's. Admit looks for a
// cut after the first; the target's Arrived shows one after the second.

// Reassign takes the next step of giving a volume to another guest. A container
// must be stopped: its volumes go only as unusedN, and its root by no call at all.
func Reassign(from *cluster.Guest, d cluster.Drive, to *cluster.Guest, key string) *step.Outcome {
	switch {
	case d.Key == cluster.RootSlot:
		if from.Config[key] != "" {
			key = from.FreeUnused()
		}
		return DetachRoot(from, d.Volume, key)
	case from.IsContainer() && !d.IsUnused():
		return step.Detach(from, d)
	}
	return step.Run(step.Reassign{On: step.On{Guest: from}, Slot: d.Key, To: to, ToSlot: key}, "hand %s from %s to %s", d.Volume, from, to)
}

// DetachRoot gets a stopped container's root into an unused key, by putting a placeholder in rootfs.
func DetachRoot(g *cluster.Guest, volume, key string) *step.Outcome {
	const slot = cluster.PlaceholderSlot
	root, placeholder := g.InForce(cluster.RootSlot), g.InForce(slot)
	switch {
	case root.Volume != volume:
		return nil
	case placeholder.Volume == "":
		line := cluster.DriveLine(g.Type, slot, root.Storage()+":"+cluster.PlaceholderSize.GiBText(), option.Value{"mp": "/" + cluster.PlaceholderName})
		update := step.Setting(g, slot, line)
		update.Storage = root.Storage()
		return step.Run(update, "give %s a stub to stand in for its root", g)
	case !placeholder.IsPlaceholder():
		return step.Wait(status.VolumeConflict, "move it to another slot", "%s of %s is needed for a moment, and holds %s", slot, g, placeholder.Volume)
	}
	line := cluster.DriveLine(g.Type, cluster.RootSlot, placeholder.Volume, option.Value{"size": cluster.PlaceholderSize.String(), "mountoptions": cluster.PlaceholderFlag})
	update := step.Update{On: step.On{Guest: g}, Delete: []string{slot}, Set: map[string]string{cluster.RootSlot: line, key: volume}}
	return step.Run(update, "take the root %s out of %s", volume, g)
}

// PartialReassign waits after a reassignment that renamed the volume and then wrote no
// config, as when quorum is lost just then. The source still lists the old id, and the
// next volume to arrive there would get that id and pass for the other one. So nothing
// may go on, or turn back. Deleting the entry would free whatever has the id.
func (in *Input) PartialReassign(from *cluster.Guest, d cluster.Drive, to *cluster.Guest, key string) *step.Outcome {
	owned, query := in.Volumes(from.Node, d.Storage(), from.VMID)
	if query != nil || cluster.HasVolume(owned, d.Volume) {
		return query
	}
	arrived, query := in.Arrived(to, d.Storage())
	if query != nil {
		return query
	}
	line := "the volume's new id"
	if len(arrived) == 1 {
		if line = arrived[0].ID; !cluster.IsUnusedKey(key) {
			line = cluster.DriveLine(to.Type, key, line, d.Options())
		}
	}
	next := fmt.Sprintf("as root on %s, remove the line %s from %d.conf, and add %q to %d.conf", from.Node, d.Key, from.VMID, key+": "+line, to.VMID)
	return step.Wait(status.VolumeConflict, next, "%s still lists %s, which Proxmox renamed for %s before the handover broke off", from, d.Volume, to).Polling()
}

// Unlisted returns the volumes that a guest owns on a storage, and that its config does not name.
func (in *Input) Unlisted(g *cluster.Guest, storage string) ([]cluster.StoredVolume, *step.Outcome) {
	volumes, query := in.Volumes(g.Node, storage, g.VMID)
	return slices.DeleteFunc(slices.Clone(volumes), func(v cluster.StoredVolume) bool { return g.Has(v.ID) || option.IsCloudInit(v.ID) }), query
}

// Arrived is Unlisted without the boot disks that earlier reassignments orphaned.
func (in *Input) Arrived(g *cluster.Guest, storage string) ([]cluster.StoredVolume, *step.Outcome) {
	volumes, query := in.Unlisted(g, storage)
	return slices.DeleteFunc(volumes, func(v cluster.StoredVolume) bool { return g.Mark != nil && slices.Contains(g.Mark.Orphans, v.ID) }), query
}

// CannotRename refuses a storage whose volumes have fixed names, and so cannot change owner.
func (in *Input) CannotRename(field, node, name string) *step.Outcome {
	storage, _ := in.Cluster.Storage(node, name)
	return step.Refuse(field, status.Unsupported, "move the volume to another storage first",
		"storage %s (%s) cannot rename a volume, which handing it to another guest needs", name, storage.Plugin).
		If(slices.Contains([]string{"iscsi", "iscsidirect", "zfs"}, storage.Plugin))
}

// UnknownOwner refuses to reassign a volume that may be another guest's.
func UnknownOwner(field, volume string) *step.Outcome {
	return step.Refuse(field, status.Unsupported, "move the volume to another storage first",
		"the name of %s does not show which guest owns it, so it is not handed to another", volume).If(option.OwnerIsUnknown(volume))
}
