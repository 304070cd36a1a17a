package plan

import (
	"cmp"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/status"
)

// When the records cannot be brought in line with the config, and how a person ends that.

// doubtVolumes waits when a volume is not where its record says, and might be
// taken for another. An apply with --adopt says that the document has it right.
func (p *guestPlanner) doubtVolumes() bool {
	g, i := p.have, slices.IndexFunc(p.next.Volumes, p.isDisplaced)
	// Once ids may have changed again, only a person can say that all is in its place.
	doubt := p.Memory.Doubt
	blurred := doubt.stands() && doubt != g.doubt(doubt.IDs != "") && p.Memory.VMID == g.VMID
	switch {
	case i < 0 && !blurred:
		p.Known.Doubt = Doubt{}
		return false
	case p.mayAdopt():
		// The adoption lasts until its records are stored, and the doubt can end.
		p.Known.Adopted, p.Known.Doubt = p.Memory.Adopted, Doubt{}
		p.adoptVolumes(!blurred || p.keptIDs(doubt))
		if blurred && !p.isWhole() {
			p.Known.Doubt = doubt
		}
		return false
	}
	if p.Known.Doubt = cmp.Or(doubt, g.doubt(p.parking == nil && p.next.Operation == nil)); i < 0 {
		return p.block(func() bool {
			return p.wait(status.VolumeConflict, adoptSlots, "the volumes of %s were out of their places, and may have other ids by now", g)
		})
	}
	return p.block(func() bool { return p.displaced(p.next.Volumes[i]) })
}

const adoptSlots = "make the document say what each slot holds now, and apply it with --adopt"

// displaced says where a volume is only if there is one answer, since the person
// who reads it goes on to vouch for the slots.
func (p *guestPlanner) displaced(record mark.Volume) bool {
	name, was := strings.TrimPrefix(record.Name, "@"), cmp.Or(record.Unused, record.Slot)
	byID, _ := p.have.find(record.ID)
	if bySlot := p.inItsPlace(record); bySlot.isDisk() {
		return p.wait(status.VolumeConflict, "look at the data in those slots; then undo a change by hand, or "+adoptSlots,
			"the volume %s was in %s, and its id %s is now in %s: after a restore or a migration, which give out new ids, its data is in %s; after a rollback to a snapshot or a change by hand, in %[4]s",
			name, was, record.ID, byID.key, bySlot.key)
	}
	return p.wait(status.VolumeConflict, "put it back in Proxmox; or "+adoptSlots,
		"the volume %s (%s) was in %s and is now in %s, as after a rollback to a snapshot or a change by hand", name, record.ID, was, byID.key)
}

func (g *Guest) doubt(withIDs bool) Doubt {
	doubt := Doubt{Sighting: g.sighting(), Parent: g.Config["parent"]}
	if withIDs {
		doubt.IDs = g.ownIDs()
	}
	return doubt
}

// keptIDs reports whether, for all that we can see, each id still names what it did when a doubt arose.
func (p *guestPlanner) keptIDs(doubt Doubt) bool {
	g := p.have
	return doubt.IDs == g.ownIDs() && doubt.Sighting == g.sighting() && g.Mark.Operations >= p.Memory.Operations
}

// ownIDs changes when a volume is made, freed or moved.
func (g *Guest) ownIDs() string {
	var ids []string
	for _, d := range g.ownDisks() {
		ids = append(ids, d.volume)
	}
	slices.Sort(ids)
	return fingerprint(strings.Join(ids, " "))
}

func (p *guestPlanner) isDisplaced(record mark.Volume) bool {
	byID, found := p.have.find(record.ID)
	bySlot, slot := p.inItsPlace(record), p.wantedSlot(record.Name)
	switch op := p.next.Operation; {
	case !found || isBorrowed(record.Name) || bySlot.volume == record.ID || (op != nil && op.Slot != "" && op.Slot == record.Slot):
		return false
	case !bySlot.isDisk():
		return p.usurps(record, byID) || (slot != "" && !byID.isUnused() && byID.key != slot && (record.Unused == "" || record.Name == bootRecord))
	case (p.migrated() && p.have.Config["parent"] == "") || record.Name == bootRecord: // checkOrigin judges a boot disk.
		return false
	case byID.key == slot:
		return true
	case byID.isUnused():
		copied := record.Unused == "" && bySlot.storage() != byID.storage() && recordIn(p.next, bySlot) == nil
		return !copied && (!p.restored() || p.have.Config["vmgenid"] == "")
	}
	want := p.want.Volumes[slot]
	fits := (want.Size == 0 || bySlot.size < want.Size+rounding) && (slot == "" || bySlot.value["mp"] == want.Options["mp"])
	return !fits || !p.restored()
}

// usurps reports whether a volume is in the slot of another, and would pass for
// that one, although nothing has given out new ids.
func (p *guestPlanner) usurps(record mark.Volume, d drive) bool {
	other := findRecord(p.next, func(other mark.Volume) bool { return other.Slot == d.key && other.ID != "" && other.ID != record.ID })
	return other != nil && !strings.HasPrefix(other.Name, "@") && !p.migrated() && !p.restored()
}

// adoptVolumes takes what each of the document's slots holds for the volume that
// it names there. Every other record goes by its id, if that still tells.
func (p *guestPlanner) adoptVolumes(idsTell bool) {
	for i, record := range p.next.Volumes {
		if d := p.have.drive(p.wantedSlot(record.Name)); d.isDisk() && !isBorrowed(record.Name) && !p.isDiskVolume(d.volume) {
			if !strings.HasPrefix(record.Name, "@") && (d.key != record.Slot || d.volume != record.ID) {
				p.notef("what %s holds (%s) is taken to be the volume %s", d.key, d.volume, record.Name)
			}
			p.next.Volumes[i] = p.seenIn(record, d)
		} else if !isBorrowed(record.Name) {
			if p.next.Volumes[i].Slot, p.next.Volumes[i].Unused = "", ""; !idsTell && record.Name != bootRecord {
				p.next.Volumes[i].ID = ""
			}
		}
	}
}
