package volume

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/status"
)

// When the records cannot be brought in line with the config, and how a person ends that.

// ambiguity waits when a volume is not where its record says, and might be taken for another.
func (p *tracker) ambiguity() *step.Outcome {
	if i := slices.IndexFunc(p.Next.Volumes, p.isDisplaced); i >= 0 {
		return p.displaced(p.Next.Volumes[i])
	}
	return step.Wait(status.VolumeConflict, adoptSlots, "the volumes of %s were out of their places, and may have other ids by now", p.Have).If(p.changedWhileAmbiguous())
}

// changedWhileAmbiguous reports whether ids may have changed again. Only a person
// can then say that all is in its place.
func (p *tracker) changedWhileAmbiguous() bool {
	before := p.Stored.Ambiguity
	return before.Stands() && before != ambiguityOf(p.Have, before.IDs != "") && p.Stored.VMID == p.Have.VMID
}

// adopt takes the document's word for what each slot holds. The adoption lasts
// until its records are stored.
func (p *tracker) adopt() {
	g, before, changed := p.Have, p.Stored.Ambiguity, p.changedWhileAmbiguous()
	keptIDs := before.IDs == ownIDs(g) && before.Sighting == stored.Sight(g) && g.Mark.Operations >= p.Stored.Operations
	p.State.Adopted = p.Stored.Adopted
	if p.adoptVolumes(!changed || keptIDs); changed && !p.IsWhole() {
		p.State.Ambiguity = before
	}
}

func ambiguityOf(g *cluster.Guest, withIDs bool) stored.Ambiguity {
	a := stored.Ambiguity{Sighting: stored.Sight(g), Parent: g.Config["parent"]}
	if withIDs {
		a.IDs = ownIDs(g)
	}
	return a
}

// ownIDs changes when a volume is made, freed or moved.
func ownIDs(g *cluster.Guest) string {
	var ids []string
	for _, d := range g.OwnDisks() {
		ids = append(ids, d.Volume)
	}
	slices.Sort(ids)
	return stored.Fingerprint(strings.Join(ids, " "))
}

const adoptSlots = "make the document say what each slot holds now, and apply it with --adopt"

// displaced says where a volume is only if there is one answer, since the person
// who reads it goes on to vouch for the slots.
func (p *tracker) displaced(record mark.Volume) *step.Outcome {
	name, was := strings.TrimPrefix(record.Name, "@"), cmp.Or(record.Unused, record.Slot)
	byID, _ := p.Have.Find(record.ID)
	if bySlot := p.inItsPlace(record); bySlot.IsDisk() {
		return step.Wait(status.VolumeConflict, "look at the data in those slots; then undo a change by hand, or "+adoptSlots,
			"the volume %s was in %s, and its id %s is now in %s: after a restore or a migration, which give out new ids, its data is in %s; after a rollback to a snapshot or a change by hand, in %[4]s",
			name, was, record.ID, byID.Key, bySlot.Key)
	}
	return step.Wait(status.VolumeConflict, "put it back in Proxmox; or "+adoptSlots,
		"the volume %s (%s) was in %s and is now in %s, as after a rollback to a snapshot or a change by hand", name, record.ID, was, byID.Key)
}

func (p *tracker) isDisplaced(record mark.Volume) bool {
	byID, found := p.Have.Find(record.ID)
	bySlot, slot := p.inItsPlace(record), p.WantedSlot(record.Name)
	switch op := p.Next.Operation; {
	case !found || mark.IsBorrowed(record.Name) || bySlot.Volume == record.ID || (op != nil && op.Slot != "" && op.Slot == record.Slot):
		return false
	case !bySlot.IsDisk():
		return p.usurps(record, byID) || (slot != "" && !byID.IsUnused() && byID.Key != slot && (record.Unused == "" || record.Name == mark.BootRecord))
	case (p.migrated() && p.Have.Config["parent"] == "") || record.Name == mark.BootRecord: // followOrigin judges a boot disk.
		return false
	case byID.Key == slot:
		return true
	case byID.IsUnused():
		copied := record.Unused == "" && bySlot.Storage() != byID.Storage() && p.Next.RecordOf(bySlot.Volume) == nil
		return !copied && (!p.restored() || p.Have.Config["vmgenid"] == "")
	}
	want := p.Want.Volumes[slot]
	fits := (want.Size == 0 || bySlot.Size < want.Size+cluster.Rounding) && (slot == "" || bySlot.Value["mp"] == want.Options["mp"])
	return !fits || !p.restored()
}

// usurps reports whether a volume is in the slot of another, and would pass for
// that one, although nothing has given out new ids.
func (p *tracker) usurps(record mark.Volume, d cluster.Drive) bool {
	other := p.Next.FindRecord(func(other mark.Volume) bool { return other.Slot == d.Key && other.ID != "" && other.ID != record.ID })
	return other != nil && mark.IsOwnData(other.Name) && !p.migrated() && !p.restored()
}

// adoptVolumes takes what each of the document's slots holds for the volume that
// it names there. Every other record goes by its id, if that still tells.
func (p *tracker) adoptVolumes(idsTell bool) {
	for i, record := range p.Next.Volumes {
		if d := p.Have.Drive(p.WantedSlot(record.Name)); d.IsDisk() && !mark.IsBorrowed(record.Name) && !p.IsDiskVolume(d.Volume) {
			if mark.IsOwnData(record.Name) && (d.Key != record.Slot || d.Volume != record.ID) {
				p.notes = append(p.notes, fmt.Sprintf("what %s holds (%s) is taken to be the volume %s", d.Key, d.Volume, record.Name))
			}
			p.Next.Volumes[i] = p.seenIn(record, d)
		} else if !mark.IsBorrowed(record.Name) {
			if p.Next.Volumes[i].Slot, p.Next.Volumes[i].Unused = "", ""; !idsTell && record.Name != mark.BootRecord {
				p.Next.Volumes[i].ID = ""
			}
		}
	}
}
