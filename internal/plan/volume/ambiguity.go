package volume

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
)

// When the records cannot be brought in line with the config, and how a person ends that.

const adoptSlots = "make the document say what each slot holds now, and apply it with --adopt"

// ambiguity waits for a volume that might be taken for another, or that someone has put in
// another slot, where the guest may have it mounted.
func (p *Tracked) ambiguity(volumes []Volume) *step.Outcome {
	return cmp.Or(step.Each(volumes, func(v Volume) *step.Outcome {
		name, was, wanted := strings.TrimPrefix(v.Name, "@"), cmp.Or(v.Unused, v.Slot), p.WantedSlot(v.Name)
		switch op := p.Next.Operation; {
		case mark.IsBorrowed(v.Name) || mark.IsPrevious(v.Name) || (op != nil && op.Slot != "" && op.Slot == v.Slot):
		case v.State == Ambiguous:
			var places []string
			for _, d := range v.Candidates {
				places = append(places, d.Volume+" in "+d.Key)
			}
			return step.Wait(status.VolumeConflict, "look at the data in those slots; then undo a change by hand, or "+adoptSlots,
				"the volume %s was %s in %s, and may now be %s; a restore or a migration keeps slots and gives out new ids, and a rollback or a change by hand does the reverse",
				name, v.ID, was, strings.Join(places, " or "))
		case v.State == Missing && p.restoredAsAnother(wanted, v.Name, volumes) != "":
			return step.Wait(status.VolumeConflict, "look at the data in that slot; then "+adoptSlots,
				"the document has %s in %s, where the notes that a restore brought back have %s", name, wanted, p.restoredAsAnother(wanted, v.Name, volumes))
		case v.State == Missing && p.wouldTakeAnother(v, volumes):
			return step.Wait(status.VolumeConflict, "look at the data in that slot; then "+adoptSlots,
				"the volume %s is missing, and the document now has it in %s, whose %s may be another", name, wanted, p.Have.Drive(wanted).Volume)
		case v.State == Found && p.wouldLoseName(v, volumes):
			return step.Wait(status.VolumeConflict, adoptSlots,
				"the volume %s (%s) has come into %s, where the document has a new volume without a name", name, v.Drive.Volume, v.Drive.Key)
		case v.State == Found && !v.Drive.IsUnused() && wanted != "" && !slices.Contains([]string{wanted, v.Slot}, v.Drive.Key) &&
			v.Slot != "" && (v.Unused == "" || v.Name == mark.BootRecord):
			return step.Wait(status.VolumeConflict, "put it back in Proxmox; or "+adoptSlots,
				"the volume %s (%s) was in %s and is now in %s, as after a rollback to a snapshot or a change by hand", name, v.Drive.Volume, was, v.Drive.Key)
		}
		return nil
	}), step.Wait(status.VolumeConflict, adoptSlots, "the volumes of %s were out of their places, and may have other ids by now", p.Have).If(p.changedWhileAmbiguous()))
}

// wouldLoseName reports whether a volume has come into a slot in which one without a name is yet
// to be made. It would pass for one whose name was dropped, and that name would then get a blank volume.
func (p *Tracked) wouldLoseName(v Volume, volumes []Volume) bool {
	slot := v.Drive.Key
	awaited := p.WantedSlot(slot) == slot && !p.wasNamed(slot) && !slices.ContainsFunc(volumes, func(other Volume) bool { return other.Name == slot })
	return awaited && mark.IsOwnData(v.Name) && p.WantedSlot(v.Name) == "" && !p.wasIn(slot, v.Name)
}

// wouldTakeAnother reports whether a document has moved a missing volume's name to the slot of an unmatched
// one. That passes for it only if it was attached there later, as the status asks a person to do.
func (p *Tracked) wouldTakeAnother(v Volume, volumes []Volume) bool {
	slot := p.WantedSlot(v.Name)
	d := p.Have.Drive(slot)
	held, _ := p.Stored.Keys.Named(slot)
	last, named := p.lastSeen().Named(v.Name)
	return named && mark.IsOwnData(v.Name) && slot != v.Slot && d.IsDisk() && !p.IsDiskVolume(d.Volume) && last.ID != d.Volume &&
		(last.ID != "" || held.ID == d.Volume) && !slices.ContainsFunc(volumes, func(other Volume) bool { return other.Drive.Volume == d.Volume })
}

// restoredAsAnother returns the other name that restored notes give to the unmatched volume in a slot, or "".
func (p *Tracked) restoredAsAnother(slot, name string, volumes []Volume) string {
	d := p.Have.Drive(slot)
	written := p.Have.Mark.FindRecord(func(record mark.Volume) bool { return record.Slot == slot && record.Name != name })
	if !p.HasOldNotes() || !d.IsDisk() || written == nil || !mark.IsOwnData(written.Name) ||
		slices.ContainsFunc(volumes, func(v Volume) bool { return v.Drive.Volume == d.Volume }) {
		return ""
	}
	return written.Name
}

// newAmbiguity returns what to store of an ambiguity that is seen for the first time.
func (p *Tracked) newAmbiguity() stored.Ambiguity {
	a := ambiguityOf(p.Have, p.Next.Operation == nil)
	a.Reused = p.Next.Operation == nil && (p.HasOldNotes() || slices.ContainsFunc(p.knownIDs(), func(id string) bool { return !p.Have.Has(id) }))
	return a
}

// changedWhileAmbiguous reports whether ids may have changed again. Only a person
// can then say that all is in its place.
func (p *Tracked) changedWhileAmbiguous() bool {
	before := p.Stored.Ambiguity
	return before.Stands() && before != ambiguityOf(p.Have, before.IDs != "") && p.Stored.VMID == p.Have.VMID
}

func ambiguityOf(g *cluster.Guest, withIDs bool) stored.Ambiguity {
	a := stored.Ambiguity{Sighting: stored.Sight(g), Parent: g.Config["parent"]}
	if withIDs {
		a.IDs = stored.Fingerprint(strings.Join(ownIDs(g), " "))
	}
	return a
}

// adopt takes what each of the document's slots holds for the volume that it names there.
// Any other record goes by its id, if that still tells. The adoption lasts until it is stored.
func (p *Tracked) adopt() []Volume {
	g, records, before, now := p.Have, p.recall(), p.Stored.Ambiguity, ambiguityOf(p.Have, true)
	idsHold := !p.changedWhileAmbiguous() || (before.IDs == now.IDs && before.Sighting == now.Sighting && !before.Reused && !p.HasOldNotes())
	if p.State.Adopted = p.Stored.Adopted; p.changedWhileAmbiguous() && !p.IsWhole() {
		p.State.Ambiguity = before
	}
	for i, record := range records {
		switch d := g.Drive(p.WantedSlot(record.Name)); {
		case mark.IsBorrowed(record.Name):
		case d.IsDisk() && !p.IsDiskVolume(d.Volume):
			if records[i] = p.seenIn(record, d); mark.IsOwnData(record.Name) && (d.Key != record.Slot || d.Volume != record.ID) {
				p.Notes = append(p.Notes, fmt.Sprintf("what %s holds (%s) is taken to be the volume %s", d.Key, d.Volume, record.Name))
			}
		case idsHold || record.Name == mark.BootRecord:
			records[i].Slot, records[i].Unused, records[i].Serial = "", "", ""
		default:
			records[i] = mark.Volume{Name: record.Name}
		}
	}
	known := p.knownIDs()
	for slot := range p.Want.Volumes {
		if d := g.Drive(slot); d.IsDisk() {
			known = append(known, d.Volume)
		}
	}
	return Resolve(records, g, known)
}

func ownIDs(g *cluster.Guest) (ids []string) {
	for _, d := range g.OwnDisks() {
		ids = append(ids, d.Volume)
	}
	slices.Sort(ids)
	return ids
}
