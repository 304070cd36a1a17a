package volume

import (
	"cmp"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Detached is a volume that no guest uses, and that we keep until a request names it.
type Detached struct {
	Volume string
	// Name is what a document called it.
	Name string
	Size option.Size
	Why  string
}

// DetachedIn returns the detached volumes of a guest that bears our mark, given
// its document's state. A person frees volumes by these names, so they come from
// the store: the notes of a guest that waits after a restore are stale.
func DetachedIn(g *cluster.Guest, state stored.GuestState) []Detached {
	detached := DetachedByMark(g)
	if !g.HasRole(mark.RoleGuest) || state.VMID != g.VMID || state.Parking != 0 || len(detached) == 0 {
		return detached
	}
	names := map[string]string{}
	for _, v := range state.Volumes {
		if mark.IsOwnData(v.Name) {
			names[v.ID] = v.Name
		}
	}
	for i, d := range detached {
		switch name := names[d.Volume]; {
		case state.Ambiguity.Stands():
			detached[i] = Detached{Volume: d.Volume, Why: "it is not certain which data it holds"}
		case name != d.Name:
			detached[i] = Detached{Volume: d.Volume, Name: name, Why: "detached outside its document"}
		}
	}
	return detached
}

// DetachedByMark returns a guest's detached volumes as its mark has them.
func DetachedByMark(g *cluster.Guest) (detached []Detached) {
	add := func(d cluster.Drive, name, why string) {
		detached = append(detached, Detached{Volume: d.Volume, Name: name, Size: g.SizeOf(d), Why: why})
	}
	switch m := g.Mark; {
	case m == nil:
	case m.Role == mark.RoleGuest && m.Operation == nil && g.HasUnused():
		for _, d := range g.OwnDisks() {
			switch record := m.RecordOf(d.Volume); {
			case !d.IsUnused():
			case record == nil:
				add(d, "", "detached outside its document")
			case mark.IsOwnData(record.Name):
				add(d, record.Name, "dropped from its document")
			case record.Inferred:
				add(d, "", "probably an earlier boot disk")
			default:
				add(d, "", "an earlier boot disk")
			}
		}
	case m.Role == mark.RoleStaging:
		for _, d := range proof.Data(g, proof.Staged(g)) {
			if d.Volume == g.PreviousDrive().Volume {
				add(d, "", m.Previous.Noun())
			} else {
				add(d, "", "someone put it in a staging guest")
			}
		}
	case m.Role == mark.RoleHolder && g.IsContainer():
		for _, d := range g.OwnDisks() {
			if d.Key != cluster.RootSlot || !m.Held.PlaceholderRoot {
				add(d, m.Held.Names[d.Key], "kept when its container was deleted, "+m.Held.Since.UTC().Format("2006-01-02 15:04 MST"))
			}
		}
	}
	return detached
}

// IsDetached reports whether a guest's mark has a volume as detached.
func IsDetached(g *cluster.Guest, volume string) bool {
	return slices.ContainsFunc(DetachedByMark(g), func(d Detached) bool { return d.Volume == volume })
}

// InOperation reports whether a managed guest is in an operation, in its own notes or in those of a
// parking guest. Its unusedN then hold volumes on their way, under ids that its notes may not have.
func InOperation(c input.Cluster, g *cluster.Guest) bool {
	return g.HasRole(mark.RoleGuest) && IsBusy(c, g)
}

// IsBusy is InOperation for any guest with a mark. A helper is busy while its guest is recreated.
func IsBusy(c input.Cluster, g *cluster.Guest) bool {
	parks := func(helper *cluster.Guest) bool { return helper.HasRole(mark.RoleParking) }
	return g.Mark.Operation != nil || slices.ContainsFunc(c.Marked(g.Mark.Ref()), parks)
}

// IsAttachedElsewhere reports whether another guest has a volume of owner's in a slot.
func IsAttachedElsewhere(c input.Cluster, volume string, owner int) bool {
	return slices.ContainsFunc(c.Users(volume), func(g *cluster.Guest) bool {
		d, found := g.Find(volume)
		return g.VMID != owner && found && !d.IsUnused()
	})
}

// Free takes the next step of freeing one detached volume of the guest with that vmid.
func Free(in *input.Input, vmid int, volume string) *step.Outcome {
	g := in.Cluster.Guest(vmid)
	if g == nil {
		return step.Unread(vmid).If(in.Cluster.Taken(vmid))
	}
	d, listed := g.Find(volume)
	detached, isHelper := DetachedByMark(g), !g.HasRole(mark.RoleGuest)
	switch {
	case g.Mark == nil:
		return step.Wait(status.MarkLost, "free it in Proxmox", "%s has %s, and no longer bears our mark", g, volume).If(listed)
	case !listed:
		return step.Protect(g).If(isHelper && len(detached) > 0)
	case !IsDetached(g, volume) || InOperation(in.Cluster, g):
		return step.Wait(status.VolumeConflict, "see: pvectl get volume", "%s is in use by %s", volume, g.Describe())
	}
	snapshots, query := in.Snapshots(g)
	if o := cmp.Or(in.InUse(volume, g), wantedBack(in, g, volume), query); o != nil {
		return o
	}
	switch snapshot := snapshots.Pinning(g.Type, volume); {
	case isHelper && len(detached) == 1 && (g.HasRole(mark.RoleHolder) || g.PreviousDrive().Volume == volume):
		return in.Destroy(g, append(proof.Placeholders(g), proof.Named(volume)), "which holds only "+volume)
	case snapshot != "":
		return step.Wait(status.Unsupported, "delete the snapshot first", "snapshot %s of %s refers to %s", snapshot, g, volume)
	case d.Key == cluster.RootSlot:
		return step.Wait(status.Unsupported, "delete its other volumes first", "%s is the root of %s", volume, g)
	case g.IsProtected() && !isHelper && !g.Mark.Managed.Has("protection"):
		return step.Wait(status.Unsupported, "lift the protection first", "%s is protected", g)
	case !d.IsUnused():
		return cmp.Or(step.WouldApplyAny(g), step.Unprotect(g), step.Detach(g, d))
	}
	return cmp.Or(step.WouldApplyAny(g), step.Unprotect(g), step.Remove(g, d.Key, "free %s", volume).Freeing(proof.Named(volume)))
}

// wantedBack refuses a volume that is detached only for the moment.
func wantedBack(in *input.Input, g *cluster.Guest, volume string) *step.Outcome {
	if name := in.ClaimantOf(volume); name != "" {
		return step.Wait(status.VolumeConflict, "pvectl describe disk "+name, "%s is about to become disk %s", volume, name)
	}
	ref, slot := in.Referrer(g, volume, spec.Ref{})
	return step.Wait(status.VolumeConflict, "take it out of that document first", "%s wants %s in %s", ref, volume, slot).If(slot != "")
}
