package volume

import (
	"encoding/json"
	"slices"

	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/stored"
)

// The notes hold the records, and can be behind in two ways. Nothing is written to a
// guest that waits, so the store keeps its records meanwhile. And a restore brings back
// the notes of its backup, which are right about the slots and know nothing later.

// lastSeen returns the store's names and ids, if they are those of the guest as it is.
func (p *Tracked) lastSeen() stored.Volumes {
	if p.Stored.VMID != p.Have.VMID || p.Stored.Seen.Node == "" || p.Parking != nil {
		return nil
	}
	return p.Stored.Volumes
}

// wasNamed reports whether a name was that of a volume at the last look. Of two such
// names, neither is only another name for the other's volume.
func (p *Tracked) wasNamed(name string) bool {
	_, found := p.lastSeen().Named(name)
	return found
}

// wasIn reports whether a slot held the volume of some name at the last look, as far as the store tells.
func (p *Tracked) wasIn(slot, name string) bool {
	volume, _ := p.lastSeen().Named(name)
	held, _ := p.Stored.Keys.Named(slot)
	return p.lastSeen() == nil || p.Stored.Keys == nil || (volume.ID != "" && volume.ID == held.ID)
}

// recordsOf returns some of a mark's records: those whose ids the document gives, or the rest.
func recordsOf(m *mark.Mark, borrowed bool) []mark.Volume {
	return slices.DeleteFunc(slices.Clone(m.Volumes), func(record mark.Volume) bool { return mark.IsBorrowed(record.Name) != borrowed })
}

// recordsPrint is stored, so it goes by JSON, which a later release's empty fields leave as it is.
func recordsPrint(m *mark.Mark) string {
	text, _ := json.Marshal(append([]mark.Volume(nil), recordsOf(m, false)...)) // Records can always be encoded.
	return stored.Fingerprint(string(text))
}

// hasLaterNotes reports whether the notes were written after the last look. Version 1 has no revisions, and
// stores no ids during a recreation, so its count of operations tells.
func (p *Tracked) hasLaterNotes() bool {
	notes, s := p.Have.Mark, p.Stored
	return notes.Revision > s.Revision || (s.Revision == 0 && notes.Operations > s.Operations)
}

// recall returns the records as they were last true.
func (p *Tracked) recall() []mark.Volume {
	notes, seen, records := p.Have.Mark, p.lastSeen(), slices.Clone(p.Next.Volumes)
	if seen == nil || p.hasLaterNotes() {
		return records
	}
	if unwritten := p.Stored.Unwritten; unwritten.Over != "" && unwritten.Over == recordsPrint(notes) {
		records = slices.Concat(recordsOf(p.Next, true), unwritten.Records)
	}
	for i, record := range records {
		// No backup holds a detached volume. Version 1 of the store has no earlier boot disks.
		v, stored := seen.Named(record.Name)
		detached := record.Unused != "" || record.Slot == ""
		if v.ID != record.ID && !mark.IsBorrowed(record.Name) && (detached || (stored && v.ID == "")) && (p.Stored.Keys != nil || stored || p.HasOldNotes()) {
			records[i] = p.detachedAs(record, v.ID)
		}
	}
	for _, v := range seen {
		lacks := mark.IsOwnData(v.Name) && !slices.ContainsFunc(records, func(record mark.Volume) bool { return record.Name == v.Name })
		record, slot := p.detachedAs(mark.Volume{Name: v.Name}, v.ID), p.WantedSlot(v.Name)
		// A name whose id no longer tells is kept too, or a blank volume would get it.
		if lacks && (record.ID != "" || slot == "" || !p.wouldInherit(slot)) {
			records = append(records, record)
		}
	}
	return records
}

// detachedAs gives a record the store's id, if that is of a detached volume, and otherwise none.
func (p *Tracked) detachedAs(record mark.Volume, id string) mark.Volume {
	record.ID, record.Unused = "", ""
	if d, _ := p.Have.Find(id); d.IsUnused() && slices.Contains(p.knownIDs(), id) {
		record.ID, record.Unused = id, d.Key
	}
	return record
}

// Remember returns the state with the records that are about to be the guest's.
func Remember(c *guest.Context) stored.GuestState {
	s, g := c.State, c.Have
	s.Seen, s.Revision, s.Operations = stored.Sight(g), c.Next.Revision, g.Mark.Operations
	s.Volumes, s.Keys, s.Unwritten = nil, nil, stored.Unwritten{}
	for _, d := range g.OwnDisks() {
		s.Keys = append(s.Keys, stored.Volume{Name: d.Key, ID: d.Volume})
	}
	if before := c.Stored; s.Seen != before.Seen || s.Revision != before.Revision || !slices.Equal(s.Keys, before.Keys) {
		s.SeenAt = c.Now
	}
	own := recordsOf(c.Next, false)
	for _, record := range own {
		s.Volumes = append(s.Volumes, stored.Volume{Name: record.Name, ID: record.ID})
	}
	if !slices.Equal(own, recordsOf(g.Mark, false)) {
		s.Unwritten = stored.Unwritten{Records: own, Over: recordsPrint(g.Mark)}
	}
	return s
}
