package plan

import (
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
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
// what is known of its document. A person frees volumes by these names, so they
// come from the store: the notes of a guest that waits after a restore are stale.
func DetachedIn(g *Guest, known Known) []Detached {
	detached := g.detached()
	if !g.hasRole(mark.RoleGuest) || known.VMID != g.VMID || known.Parking != 0 || len(detached) == 0 {
		return detached
	}
	names := map[string]string{}
	for _, v := range known.Volumes {
		if v.Name != bootRecord {
			names[v.ID] = v.Name
		}
	}
	for i, d := range detached {
		switch name := names[d.Volume]; {
		case known.Doubt.stands():
			detached[i] = Detached{Volume: d.Volume, Why: "it is in doubt which data it holds"}
		case name != d.Name:
			detached[i] = Detached{Volume: d.Volume, Name: name, Why: "detached outside its document"}
		}
	}
	return detached
}

// detached returns a guest's detached volumes as its mark has them.
func (g *Guest) detached() []Detached {
	m := g.Mark
	var detached []Detached
	add := func(d drive, name, why string) {
		detached = append(detached, Detached{Volume: d.volume, Name: name, Size: g.sizeOf(d), Why: why})
	}
	switch {
	case m == nil:
	case m.Role == mark.RoleGuest && m.Operation == nil && g.hasUnused():
		for _, d := range g.ownDisks() {
			switch record := recordIn(m, d); {
			case !d.isUnused():
			case record == nil:
				add(d, "", "detached outside its document")
			case record.Inferred && strings.HasPrefix(record.Name, "@"):
				add(d, "", "probably an earlier boot disk")
			case strings.HasPrefix(record.Name, "@"):
				add(d, "", "an earlier boot disk")
			default:
				add(d, record.Name, "dropped from its document")
			}
		}
	case m.Role == mark.RoleStaging:
		for _, d := range g.undisposable() {
			if d.volume == g.previousDrive().volume {
				add(d, "", keptName(m.Previous))
			} else {
				add(d, "", "someone put it in a staging guest")
			}
		}
	case m.Role == mark.RoleHolder && g.isContainer():
		for _, d := range g.ownDisks() {
			if d.key != rootSlot || !m.Held.StubRoot {
				add(d, m.Held.Names[d.key], "kept when its container was deleted, "+m.Held.Since.UTC().Format("2006-01-02 15:04 MST"))
			}
		}
	}
	return detached
}

// keptName is what a replaced boot disk that counts as data is called.
func keptName(kept *mark.Previous) string {
	if kept.Origin == nil {
		return "the original boot disk"
	}
	return "an earlier boot disk"
}

// sizeOf returns the size of a volume of a guest that bears our mark. It is zero
// for one that someone else detached, since an unusedN has no size.
func (g *Guest) sizeOf(d drive) option.Size {
	switch record := recordIn(g.Mark, d); {
	case d.size != 0:
		return d.size
	case record != nil:
		return option.Size(record.SizeBytes)
	case g.Mark.Held != nil:
		return option.Size(g.Mark.Held.Sizes[d.key])
	}
	return 0
}

// IsAttachedElsewhere reports whether another guest has a volume of owner's in a slot.
func IsAttachedElsewhere(cluster Cluster, volume string, owner int) bool {
	return slices.ContainsFunc(cluster.Users(volume), func(g *Guest) bool {
		d, found := g.find(volume)
		return g.VMID != owner && found && !d.isUnused()
	})
}

func (g *Guest) hasDetached(volume string) bool {
	return slices.ContainsFunc(g.detached(), func(d Detached) bool { return d.Volume == volume })
}

// Free plans the freeing of one detached volume of the guest with that vmid.
// The plan has no step, and the reason Converged, once it is done.
func Free(in Input, vmid int, volume string) Plan {
	p := newPlanner(in)
	p.activity, p.why, p.unpausable = status.Deleting, "someone asked for "+volume+" to be deleted", true
	_ = p.free(vmid, volume) || p.wait(status.Converged, "", "%s is deleted", volume)
	return p.Plan
}

func (p *planner) free(vmid int, volume string) bool {
	g := p.Cluster.Guest(vmid)
	if g == nil {
		return p.Cluster.Taken(vmid) && p.unread(vmid)
	}
	d, listed := g.find(volume)
	if g.Mark == nil {
		return listed && p.wait(status.MarkLost, "free it in Proxmox", "%s has %s, and no longer bears our mark", g, volume)
	}
	detached := g.detached()
	isHelper := !g.hasRole(mark.RoleGuest)
	if !listed {
		return isHelper && len(detached) > 0 && p.protect(g)
	}
	if !g.hasDetached(volume) {
		return p.wait(status.VolumeConflict, "see: pvectl get volume", "%s is in use by %s", volume, describe(g))
	}
	if p.inUse(volume, g) || p.wantedBack(g, d) {
		return true
	}
	snapshots, known := p.snapshots(g)
	if !known {
		return true
	}
	if isHelper && len(detached) == 1 && (g.hasRole(mark.RoleHolder) || g.previousDrive().volume == volume) {
		return p.destroy(g, "which holds only "+volume)
	}
	switch name := snapshots.pinning(g.Type, volume); {
	case name != "":
		return p.wait(status.Unsupported, "delete the snapshot first", "snapshot %s of %s refers to %s", name, g, volume)
	case d.key == rootSlot:
		return p.wait(status.Unsupported, "delete its other volumes first", "%s is the root of %s", volume, g)
	case g.isProtected() && !isHelper && !g.Mark.Managed.Has("protection"):
		return p.wait(status.Unsupported, "lift the protection first", "%s is protected", g)
	case !g.Running && len(g.pendingKeys()) > 0:
		return p.wait(status.PendingChanges, "start the guest, or revert them in Proxmox", "%s has pending changes, which any write would apply", g)
	case !d.isUnused():
		return p.unprotect(g) || p.do(detach(g, d))
	}
	return p.unprotect(g) || p.do(stepf(Update{On: On{g}, Delete: []string{d.key}, Slow: true}, "free %s", volume))
}

// wantedBack refuses a volume that is detached only for the moment.
func (p *planner) wantedBack(g *Guest, d drive) bool {
	if name := p.takerOf(d.volume); name != "" {
		return p.wait(status.VolumeConflict, "pvectl describe disk "+name, "%s is about to become disk %s", d.volume, name)
	}
	ref, slot := p.wanterOf(g, d.volume, spec.Ref{})
	return slot != "" && p.wait(status.VolumeConflict, "take it out of that document first", "%s wants %s in %s", ref, d.volume, slot)
}

// wanterOf returns a document, other than except, that has a volume in a slot:
// by its id, or by the name that its owner's record has for it.
func (p *planner) wanterOf(owner *Guest, id string, except spec.Ref) (wanter spec.Ref, slot string) {
	var record *mark.Volume
	if owner != nil && owner.hasRole(mark.RoleGuest) {
		record = recordIn(owner.Mark, drive{volume: id})
	}
	for ref, want := range p.Set.Guests {
		for key, volume := range want.Volumes {
			wants := volume.ID == id || (record != nil && ref == owner.Mark.Ref() && recordName(key, volume) == record.Name)
			// The least of them, so that the message stays the same.
			if wants && ref != except && (slot == "" || ref.String()+key < wanter.String()+slot) {
				wanter, slot = ref, key
			}
		}
	}
	return wanter, slot
}
