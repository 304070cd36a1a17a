package input

import (
	"cmp"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// What other documents want of a volume. A document gives only an id, and Proxmox
// gives a freed id to the next volume, so nothing may change an id that one names.

// DiskRef returns the reference to a Disk.
func DiskRef(name string) spec.Ref { return spec.Ref{Kind: spec.KindDisk, Name: name} }

// HolderOf returns a Disk's holder, or nil.
func (in *Input) HolderOf(name string) *cluster.Guest {
	for _, g := range in.Cluster.Marked(DiskRef(name)) {
		if g.HasRole(mark.RoleHolder) {
			return g
		}
	}
	return nil
}

// IsDiskVolume reports whether a volume is some Disk's.
func (in *Input) IsDiskVolume(volume string) bool {
	owner, _ := option.OwnerOf(volume)
	holder := in.Cluster.Guest(owner)
	return holder != nil && holder.HasRole(mark.RoleHolder) && holder.Mark.Held.Volume == volume
}

// BorrowedID returns the volume id of an existing volume or a Disk, or "".
func (in *Input) BorrowedID(volume spec.Volume) string {
	if volume.Source == spec.Existing {
		return volume.ID
	}
	if holder := in.HolderOf(volume.Disk); holder != nil {
		return holder.Mark.Held.Volume
	}
	return ""
}

// UserOfDisk returns the guest whose document has a Disk, and in which slot.
func (in *Input) UserOfDisk(name string) (spec.Ref, string) {
	for ref, guest := range in.Set.Guests {
		for slot, volume := range guest.Volumes {
			if volume.Disk == name {
				return ref, slot
			}
		}
	}
	return spec.Ref{}, ""
}

// UnseenUser waits while a guest that cannot be read may have a Disk.
func (in *Input) UnseenUser(name string) *step.Outcome {
	ref := DiskRef(name)
	if vmid := in.Recall(ref).Disk.User; in.Cluster.Taken(vmid) && in.Cluster.Guest(vmid) == nil {
		return step.Wait(status.Unreachable, "bring its node back", "guest %d had disk %s last, and its config cannot be read", vmid, name)
	}
	node := in.Cluster.Hiding(ref)
	return step.Wait(status.Unreachable, "bring the node back", "a guest on %s may have disk %s, and they have not been read", node, name).If(node != "")
}

// Is matches one volume.
func Is(volume string) func(string) bool { return func(other string) bool { return other == volume } }

// Claimants returns the Disks, other than this document, that are yet to take over
// a matching volume. Once a Disk has its volume, the id in its document may name another.
func (in *Input) Claimants(match func(volume string) bool) []*spec.Disk {
	var claimants []*spec.Disk
	for name, disk := range in.Set.Disks {
		ref := DiskRef(name)
		if disk.Volume == "" || !match(disk.Volume) || ref == in.Ref || in.Recall(ref).Disk.Volume != "" {
			continue
		}
		// A Disk that leaves with its user waits for that guest, which must not wait for it.
		if in.Leaving(ref) {
			if _, slot := in.UserOfDisk(name); slot != "" {
				continue
			}
		}
		if holder := in.HolderOf(name); holder == nil || holder.Mark.Held.Volume == "" {
			claimants = append(claimants, disk)
		}
	}
	slices.SortFunc(claimants, func(a, b *spec.Disk) int { return strings.Compare(a.Name, b.Name) })
	return claimants
}

// ClaimantOf returns the name of a Disk that is yet to take over a volume, or "".
func (in *Input) ClaimantOf(volume string) string {
	if claimants := in.Claimants(Is(volume)); len(claimants) > 0 {
		return claimants[0].Name
	}
	return ""
}

// SourceIsAmbiguous reports whether the id in a Disk's document may name other data by now.
func (in *Input) SourceIsAmbiguous(disk string) bool {
	return in.Recall(DiskRef(disk)).Disk.Source.Ambiguity != ""
}

// Claimed waits while a Disk is yet to take over a matching volume, or another
// guest's document names one by its id.
func (in *Input) Claimed(match func(volume string) bool) *step.Outcome {
	if claimants := in.Claimants(match); len(claimants) > 0 {
		disk := claimants[0]
		return step.Wait(status.DiskUnavailable, "pvectl describe disk "+disk.Name, "disk %s is yet to take over %s", disk.Name, disk.Volume).Polling()
	}
	for _, ref := range in.Set.Borrowers {
		want := in.Set.Guests[ref]
		if want == nil || ref == in.Ref || in.Leaving(ref) {
			continue
		}
		for _, slot := range option.Keys(want.Volumes) {
			if volume := want.Volumes[slot]; volume.Source == spec.Existing && match(volume.ID) {
				return step.Wait(status.VolumeConflict, "take it out of that document first", "%s names %s by its id, which would change", ref, volume.ID)
			}
		}
	}
	return nil
}

// Referrer returns a document, other than except, that has a volume in a slot:
// by its id, or by the name that its owner's record has for it.
func (in *Input) Referrer(owner *cluster.Guest, id string, except spec.Ref) (referrer spec.Ref, slot string) {
	var record *mark.Volume
	if owner != nil && owner.HasRole(mark.RoleGuest) {
		record = owner.Mark.RecordOf(id)
	}
	for ref, want := range in.Set.Guests {
		for key, volume := range want.Volumes {
			wants := volume.ID == id || (record != nil && ref == owner.Mark.Ref() && mark.RecordName(key, volume) == record.Name)
			// The least of them, so that the message stays the same.
			if wants && ref != except && (slot == "" || ref.String()+key < referrer.String()+slot) {
				referrer, slot = ref, key
			}
		}
	}
	return referrer, slot
}

// ParkedAs returns the document whose guest has a vmid and has its volumes parked, or the zero Ref.
func (in *Input) ParkedAs(vmid int) spec.Ref {
	for ref := range in.Set.Guests {
		if state := in.Recall(ref); state.VMID == vmid && state.Parking != 0 && ref != in.Ref {
			return ref
		}
	}
	return spec.Ref{}
}

// Renumbered refuses an id whose owner, if one is given, has its volumes parked.
func Renumbered(field string, parked spec.Ref) *step.Outcome {
	if parked == (spec.Ref{}) {
		return nil
	}
	return step.Refuse(field, status.DiskUnavailable, "wait for it to end, and look the id up again", "%s is being recreated, which gives its volumes new ids", parked)
}

// CannotBecomeDisk refuses a VM's volume that Proxmox would not reassign to a holder.
func (in *Input) CannotBecomeDisk(field string, g *cluster.Guest, volume string) *step.Outcome {
	return cmp.Or(UnknownOwner(field, volume), in.CannotRename(field, g.Node, option.StorageOf(volume)),
		in.Pinned(g, volume, func(snapshot string) *step.Outcome {
			return step.Refuse(field, status.Unsupported, "delete the snapshot first", "snapshot %s of %s keeps %s from becoming a Disk", snapshot, g, volume)
		}))
}
