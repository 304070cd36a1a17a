// Package volume says which of a guest's volumes is which.
package volume

import (
	"cmp"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Nothing in Proxmox says which data a volume holds. A restore, a migration and
// a move keep its slot and change its id; a person, or a rollback to a snapshot,
// keeps its id and changes its slot; and a freed id goes to the next volume at
// once. Where slot and id disagree and nothing says why, the guest waits.

// Tracked is a guest's mark and state, with its records in line with its config.
type Tracked struct {
	Next  *mark.Mark
	State stored.GuestState
	Notes []string
	// Blocker stops every write to the guest.
	Blocker *step.Outcome
	// Ambiguous is true when the records could not be brought in line.
	Ambiguous bool
}

// tracker works on its own copy of the mark.
type tracker struct {
	guest.Context
	Next  *mark.Mark
	notes []string
}

// Track says which of a guest's volumes is which.
func Track(c guest.Context, m *mark.Mark) Tracked {
	p := &tracker{Context: c, Next: m.Clone()}
	p.recallVolumes()
	ambiguity := p.ambiguity()
	if ambiguity != nil && !p.MayAdopt() {
		p.State.Ambiguity = cmp.Or(p.Stored.Ambiguity, ambiguityOf(p.Have, p.Parking == nil && p.Next.Operation == nil))
		p.followOrigin()
		return Tracked{Next: p.Next, State: p.State, Blocker: ambiguity, Ambiguous: true}
	}
	if p.State.Ambiguity = (stored.Ambiguity{}); ambiguity != nil {
		p.adopt()
	}
	p.followRecords()
	if p.IsWhole() {
		p.trackMade()
	}
	p.followOrigin()
	return Tracked{Next: p.Next, State: p.State, Notes: p.notes, Blocker: p.originMismatch()}
}

// Unrecorded returns the guest's own volumes that have no record. A volume that
// was moved and detached between two reads is one.
func Unrecorded(g *cluster.Guest, m *mark.Mark) []cluster.Drive {
	return slices.DeleteFunc(g.OwnDisks(), func(d cluster.Drive) bool {
		return d.Option.Role == option.Firmware || m.RecordOf(d.Volume) != nil
	})
}

func (p *tracker) followRecords() {
	var kept, moved []mark.Volume
	for _, record := range p.Next.Volumes {
		if d := p.inItsPlace(record); d.IsDisk() {
			kept = append(kept, p.seenIn(record, d))
		} else {
			moved = append(moved, record)
		}
	}
	var lost []mark.Volume
	placed := slices.Clip(kept)
	for _, record := range moved {
		d, found := p.Have.Find(record.ID)
		found = found && !hasID(kept, d.Volume) && !p.mayBeAnother(d, placed)
		switch own := !mark.IsBorrowed(record.Name); {
		case found && (own || !d.IsUnused()):
			record.Left = own
			kept = append(kept, p.seenIn(record, d))
		case own && p.WantedSlot(record.Name) != "":
			// The record stays, so that no blank volume is ever made in its place.
			kept = append(kept, mark.Volume{Name: record.Name, Slot: record.Slot, Boots: record.Boots})
		case mark.IsOwnData(record.Name) && !p.wasFreed(record):
			lost = append(lost, mark.Volume{Name: record.Name})
		}
	}
	p.Next.Volumes = kept
	p.inheritVolumes()
	if len(lost) > 0 && len(Unrecorded(p.Have, p.Next)) > 0 {
		// An unrecorded volume may be it, so naming it again must not make a blank one.
		p.Next.Volumes = append(p.Next.Volumes, lost...)
	}
	p.trackPrevious()
	p.Next.SortRecords()
}

func hasID(records []mark.Volume, id string) bool {
	return slices.ContainsFunc(records, func(record mark.Volume) bool { return record.ID == id })
}

// mayBeAnother reports whether a migration or a restore may have dealt out a drive's
// id among several volumes that no key vouches for.
func (p *tracker) mayBeAnother(d cluster.Drive, placed []mark.Volume) bool {
	renamed := (p.migrated() && !p.IsShared(d.Volume)) || (p.wentBack() && p.restored())
	return renamed && p.Have.Owns(d.Volume) && slices.ContainsFunc(p.Have.OwnDisks(), func(other cluster.Drive) bool {
		return other.Volume != d.Volume && other.Storage() == d.Storage() && other.Option.Role != option.Firmware && !hasID(placed, other.Volume)
	})
}

// wasFreed reports whether a detached volume has left its key empty, as a delete does.
func (p *tracker) wasFreed(record mark.Volume) bool {
	return record.Unused != "" && p.Have.Config[record.Unused] == ""
}

// migrated and restored report the events that give volumes other ids, if one
// came since the records were last true.
func (p *tracker) migrated() bool {
	return p.Stored.Seen.Node != "" && p.Stored.Seen.Node != p.Have.Node
}

func (p *tracker) restored() bool {
	// A rollback renews vmgenid too, but a restore leaves no snapshot.
	g := p.Have
	return g.Config["parent"] == "" && (g.Config["vmgenid"] == "" || g.Config["vmgenid"] != p.Stored.Seen.Generation)
}

// inItsPlace returns the drive that holds a record's volume under the key where
// it was last seen, or the zero drive.
func (p *tracker) inItsPlace(record mark.Volume) cluster.Drive {
	if d := p.Have.InForce(record.Unused); d.IsDisk() && (d.Volume == record.ID || p.migrated()) {
		return d
	}
	d := p.Have.Drive(record.Slot)
	other := p.Next.RecordOf(d.Volume)
	if d.Volume != record.ID && (mark.IsBorrowed(record.Name) || p.IsDiskVolume(d.Volume) || (other != nil && other.Slot == record.Slot)) {
		return cluster.Drive{}
	}
	return d
}

// seenIn returns a record that says where its volume is now.
func (p *tracker) seenIn(record mark.Volume, d cluster.Drive) mark.Volume {
	slot := p.WantedSlot(record.Name)
	wanted := p.Want.Volumes[slot].Storage
	switch {
	case d.Storage() == wanted || (record.MovedFrom != "" && record.MovedFrom != wanted):
		record.MovedFrom = ""
	case option.StorageOf(record.ID) == wanted:
		record.MovedFrom = wanted
	}
	if strings.HasPrefix(record.Name, mark.PreviousPrefix) {
		record.Name = mark.PreviousPrefix + d.Volume
	}
	record.ID, record.Left = d.Volume, record.Left && slot == "" && !d.IsUnused()
	if d.IsUnused() {
		// It is given its next slot beforehand, to be told from one that a person attached.
		if record.Slot, record.Unused = "", d.Key; p.Have.Drive(slot).Volume == "" {
			record.Slot = slot
		}
		return record
	}
	record.Slot, record.Unused, record.Options, record.SizeBytes = d.Key, "", "", 0
	if !p.Have.IsPending(d.Key) {
		record.Boots = slices.Contains(p.Have.BootOrder(), d.Key)
	}
	return record
}

// trackPrevious keeps a rollback from taking a later volume with the same id
// for the earlier boot disk that the guest itself holds.
func (p *tracker) trackPrevious() {
	if kept := p.Next.Previous; kept != nil && p.Next.Operation == nil && p.Next.Record(mark.PreviousPrefix+kept.Volume) == nil {
		p.Next.Previous = nil
	}
}

// inheritVolumes gives a record to each volume that already sits where the
// document wants one: on adoption, after an allocation, when a name is added, or
// once someone has attached a volume that was missing.
func (p *tracker) inheritVolumes() {
	for _, slot := range option.Keys(p.Want.Volumes) {
		name, d := mark.RecordName(slot, p.Want.Volumes[slot]), p.Have.Drive(slot)
		if record := p.Next.Record(name); name == "" || (record != nil && record.ID != "") || !p.wouldInherit(slot) {
			continue
		}
		heir := mark.Volume{}
		if old := p.Next.RecordOf(d.Volume); old != nil {
			heir = *old
		}
		heir.Name = name
		p.Next.Volumes = slices.DeleteFunc(p.Next.Volumes, func(record mark.Volume) bool { return record.Name == name || record.ID == d.Volume })
		p.Next.Volumes = append(p.Next.Volumes, p.seenIn(heir, d))
	}
}

// wouldInherit reports whether a slot holds a volume that can be the one that
// the document names there.
func (p *tracker) wouldInherit(slot string) bool {
	volume, d := p.Want.Volumes[slot], p.Have.Drive(slot)
	borrowed := mark.IsBorrowed(mark.RecordName(slot, volume))
	if !d.IsDisk() || (borrowed && d.Volume != p.BorrowedID(volume)) || (!borrowed && p.IsDiskVolume(d.Volume)) {
		return false
	}
	old := p.Next.FindRecord(func(record mark.Volume) bool { return record.Slot == slot && record.ID != "" })
	switch {
	case old == nil:
		return p.Next.RecordOf(d.Volume) == nil
	case p.WantedSlot(old.Name) != "" || (p.isKnown(old.Name) && p.isKnown(mark.RecordName(slot, volume))):
		return false
	}
	// If the slot's name is that of another volume, old notes are back, and no name was dropped.
	return old.Name == slot || !mark.IsOwnData(old.Name) || (volume.Name == "" && !p.isKnown(slot))
}

// trackMade keeps Made to the volumes that we allocated. A record follows a new
// id by its slot, which proves nothing unless the serial is there too.
func (p *tracker) trackMade() {
	g := p.Have
	p.Next.Allocating = nil
	for i, record := range p.Next.Volumes {
		d := g.Drive(record.Slot)
		written := g.Mark.FindRecord(func(other mark.Volume) bool { return other.ID == record.ID || other.Name == record.Name })
		switch want := p.Want.Volumes[record.Slot]; {
		case written == nil && slices.Contains(g.Mark.Allocating, record.Slot):

			p.Next.Volumes[i].Made = g.Owns(d.Volume) && want.Source == spec.Own && d.Size < want.Size+cluster.Rounding
		case written != nil && !hasID(g.Mark.Volumes, record.ID) && (record.Serial == "" || d.Value["serial"] != record.Serial):
			p.Next.Volumes[i].Made = false
		}
	}
}
