package volume

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// When a guest may attach, or give up, a volume that it does not own.

// PinnedDisk refuses to give up a Disk that a snapshot refers to: rolling back
// would rewind it under its next user.
func PinnedDisk(c *guest.Context, record mark.Volume) *step.Outcome {
	name, isDisk := strings.CutPrefix(record.Name, mark.DiskPrefix)
	return c.Pinned(c.Have, record.ID, func(snapshot string) *step.Outcome {
		return step.Refuse(strings.TrimSuffix("config."+record.Slot, "."), status.DiskUnavailable, "delete the snapshot first",
			"snapshot %s of %s still refers to disk %s", snapshot, c.Have, name)
	}).If(isDisk)
}

// AwaitsClaimant keeps a volume attached until the Disk that it is to become, or
// that is to have its slot, has found nothing in the way.
func AwaitsClaimant(c *guest.Context, d cluster.Drive) *step.Outcome {
	for _, slot := range option.Keys(c.Want.Volumes) {
		name := c.Want.Volumes[slot].Disk
		if name == "" || (slot != d.Key && !IsSourceOf(c, name, d)) {
			continue
		}
		if holder := c.HolderOf(name); holder == nil || (holder.Mark.Held.Volume == "" && c.SourceIsAmbiguous(name)) {
			return step.Wait(status.DiskUnavailable, "pvectl describe disk "+name, "disk %s is not ready, so %s stays in %s", name, d.Volume, d.Key).Polling()
		}
	}
	return nil
}

// IsSourceOf reports whether a drive's volume is about to become the Disk.
func IsSourceOf(c *guest.Context, name string, d cluster.Drive) bool {
	disk := c.Set.Disks[name]
	return disk != nil && disk.Volume == d.Volume && c.BorrowedID(spec.Volume{Disk: name}) == ""
}

// DiskReach refuses a local Disk for a guest that runs, or may come to run, on
// another node. For any other guest it has a note.
func DiskReach(c *guest.Context, g *cluster.Guest, slot, name string) (wait *step.Outcome, note string) {
	disk := c.Set.Disks[name]
	if disk == nil {
		return nil, ""
	}
	refuse := func(format string, args ...any) (*step.Outcome, string) {
		return step.Refuse("config."+slot, status.DiskUnavailable, "use an own disk, or a Disk on shared storage", format, args...), ""
	}
	const unreachable = "disk %s is on %s of %s, which a guest on %s cannot reach"
	switch storage, known := c.Cluster.Storage(disk.Node, disk.Storage); {
	case !known || storage.Shared:
		return nil, ""
	case disk.Node != g.Node && disk.Node == c.Want.Node && g.Mark != nil && g.Mark.Home != disk.Node:
		return step.Wait(status.DiskUnavailable, "it follows by itself", "disk %s is attached once the guest is on %s", name, disk.Node), ""
	case disk.Node != g.Node:
		return refuse(unreachable, name, disk.Storage, disk.Node, g.Node)
	case g.Mark != nil && c.Want.Node != g.Mark.Home && c.Want.Node != disk.Node:
		return refuse(unreachable, name, disk.Storage, disk.Node, c.Want.Node)
	case c.Want.HA != nil || g.HA != nil:
		return refuse("disk %s is on local storage, so HA could not start the guest elsewhere", name)
	case c.IsReplicated(g.VMID):
		return refuse("the guest is replicated, and Proxmox would silently leave out disk %s", name)
	}
	return nil, fmt.Sprintf("disk %s is on local storage, so Proxmox cannot migrate the guest off %s or replicate that disk", name, disk.Node)
}

// DiskUnavailable waits until the Disk exists and no other guest has it.
func DiskUnavailable(c *guest.Context, name, id string) *step.Outcome {
	ref := input.DiskRef(name)
	switch {
	case c.Leaving(ref):
		return step.Wait(status.DiskUnavailable, "to cancel that: pvectl abort "+ref.String(), "disk %s is being deleted or released", name)
	case id == "":
		return step.Wait(status.DiskUnavailable, "pvectl describe "+ref.String(), "disk %s is not made yet", name)
	}
	holder := c.HolderOf(name)
	if d, found := holder.Find(id); found && !d.IsUnused() {
		return step.Wait(status.DiskUnavailable, "pvectl describe "+ref.String(), "disk %s is being changed", name)
	}
	if user := c.OtherUser(id, c.Have, holder, c.Parking); user != nil {
		return step.Wait(status.DiskUnavailable, "it follows once that guest has let go of it", "disk %s is still attached to %s", name, user.Describe())
	}
	return c.UnseenUser(name)
}

// Unattachable waits while a volume is another guest's to use, or may not be the one that is meant.
func Unattachable(c *guest.Context, g *cluster.Guest, slot, id string) *step.Outcome {
	return cmp.Or(ambiguousID(c, g, slot, id), AttachedElsewhere(c, g, id), namedElsewhere(c, id))
}

// ambiguousID looks for the volume first. Proxmox takes any id for a mount point, and
// gives a free one to the next volume that its owner gets.
func ambiguousID(c *guest.Context, g *cluster.Guest, slot, id string) *step.Outcome {
	owner, owned := option.OwnerOf(id)
	if !owned {
		return nil
	}
	miss := func(s *stored.GuestState) {
		if !slices.Contains(s.Missed, id) {
			s.Missed = append(slices.Clip(s.Missed), id)
		}
	}
	volumes, query := c.Volumes(g.Node, option.StorageOf(id), owner)
	return cmp.Or(
		input.Renumbered("config."+slot, c.ParkedAs(owner)).Remembering(miss),
		c.Unusable(g.Type, g.Node, option.StorageOf(id), 0),
		query,
		step.Wait(status.VolumeMissing, "correct the id; a token that is limited to pools sees only the volumes of their guests",
			"there is no volume %s on %s", id, g.Node).Polling().Remembering(miss).If(!cluster.HasVolume(volumes, id)),
		step.Wait(status.VolumeConflict, "correct the id, or if it is right, apply the document with --adopt",
			"%s was missing for a time, and may be other data by now", id).If(slices.Contains(c.State.Missed, id)))
}

// Attacher returns a guest, other than g, that has a volume in a slot and may use it.
func Attacher(c *guest.Context, g *cluster.Guest, id string) *cluster.Guest {
	for _, user := range c.Cluster.Users(id) {
		if user.VMID == g.VMID {
			continue
		}
		if d, found := user.Find(id); found && !d.IsUnused() && (user.Running || !user.HasRole(mark.RoleHolder)) {
			return user
		}
	}
	return nil
}

func AttachedElsewhere(c *guest.Context, g *cluster.Guest, id string) *step.Outcome {
	if user := Attacher(c, g, id); user != nil {
		return step.Wait(status.VolumeConflict, "detach it there first", "%s is attached to %s", id, user.Describe()).Polling()
	}
	return nil
}

// namedElsewhere keeps two documents from attaching one volume at the same moment.
func namedElsewhere(c *guest.Context, id string) *step.Outcome {
	if option.IsPath(id) {
		return nil
	}
	if c.ClaimantOf(id) != "" || c.IsDiskVolume(id) {
		return step.Wait(status.VolumeConflict, "name the Disk, as {disk: NAME}", "%s is the volume of a Disk", id)
	}
	owner, _ := option.OwnerOf(id)
	ref, slot := c.Referrer(c.Cluster.Guest(owner), id, c.Ref)
	return step.Wait(status.VolumeConflict, "take it out of one of the two documents", "%s wants %s too, in %s", ref, id, slot).If(slot != "")
}
