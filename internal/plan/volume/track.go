package volume

import (
	"cmp"
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Tracked is a guest whose Next has its records in line with its config.
type Tracked struct {
	guest.Context
	Notes []string
	// Blocker stops every write to the guest.
	Blocker *step.Outcome
	// Ambiguous is true when the records could not be brought in line.
	Ambiguous bool

	migrated bool
}

// Track applies Resolve to a guest's records, and gives its document's new names theirs.
func Track(c guest.Context) Tracked {
	p := &Tracked{Context: c}
	p.Next = c.Next.Clone()
	p.migrated, _ = p.wasMigrated() // ReadMigrations has asked.
	volumes := Resolve(p.recall(), p.Have, p.knownIDs())
	ambiguity := p.ambiguity(volumes)
	if p.Ambiguous = ambiguity != nil && !p.MayAdopt(); p.Ambiguous {
		if p.Blocker = ambiguity; p.Parking == nil { // A recreation takes the records from its own notes.
			p.State.Ambiguity = cmp.Or(p.Stored.Ambiguity, p.newAmbiguity())
		}
		p.Next.Volumes = p.recall()
		p.followOrigin()
		return *p
	}
	if p.State.Ambiguity = (stored.Ambiguity{}); ambiguity != nil {
		volumes = p.adopt()
	}
	p.follow(volumes)
	p.followOrigin()
	restore, blank := p.checkRestore()
	p.State.Restore, p.Blocker = restore, cmp.Or(p.originMismatch(), blank)
	return *p
}

// Unrecorded returns the guest's own volumes that have no record, and may be one that is missing.
func Unrecorded(g *cluster.Guest, m *mark.Mark) []cluster.Drive {
	return slices.DeleteFunc(g.OwnDisks(), func(d cluster.Drive) bool {
		return d.Option.Role == option.Firmware || m.RecordOf(d.Volume) != nil
	})
}

// follow makes the records say where the volumes are now.
func (p *Tracked) follow(volumes []Volume) {
	m := p.Next
	var lost []mark.Volume
	m.Volumes = nil
	for _, v := range volumes {
		switch own := !mark.IsBorrowed(v.Name); {
		case v.State == Found && (own || !v.Drive.IsUnused()):
			v.Left = v.Left || (own && v.Drive.Key != v.Slot)
			m.Volumes = append(m.Volumes, p.seenIn(v.Volume, v.Drive))
		case own && p.WantedSlot(v.Name) != "": // The record stays, so that no blank volume is made in its place.
			m.Volumes = append(m.Volumes, mark.Volume{Name: v.Name, Slot: v.Slot, Boots: v.Boots})
		case mark.IsOwnData(v.Name) && (v.Unused == "" || p.Have.Config[v.Unused] != "" || p.Have.Has(v.ID)): // A delete leaves neither.
			lost = append(lost, mark.Volume{Name: v.Name})
		}
	}
	if p.inherit(); len(lost) > 0 && len(Unrecorded(p.Have, m)) > 0 {
		m.Volumes = append(m.Volumes, lost...)
	}
	p.trackGone(volumes)
	if m.Previous != nil && m.Operation == nil && m.Record(mark.PreviousPrefix+m.Previous.Volume) == nil {
		m.Previous = nil // A later volume with its id is no way back.
	}
	if m.SortRecords(); p.IsWhole() {
		p.trackMade()
	}
}

func (p *Tracked) trackGone(volumes []Volume) {
	const remembered = 32
	gone := slices.Clone(p.State.Gone)
	for _, v := range volumes {
		if v.State != Found && mark.IsOwnData(v.Name) && !slices.ContainsFunc(gone, func(old stored.Gone) bool { return old.Name == v.Name }) {
			gone = append(gone, stored.Gone{Name: v.Name, Others: unnamedIDs(p.Have, p.Next)})
		}
	}
	gone = slices.DeleteFunc(gone, func(v stored.Gone) bool { return cmp.Or(p.Next.Record(v.Name), &mark.Volume{}).ID != "" })
	p.State.Gone = append([]stored.Gone(nil), gone[max(0, len(gone)-remembered):]...)
}

func unnamedIDs(g *cluster.Guest, m *mark.Mark) (ids []string) {
	for _, d := range Unrecorded(g, m) {
		if d.IsUnused() {
			ids = append(ids, d.Volume)
		}
	}
	return ids
}

// MayBeBack reports whether a detached volume with no name has appeared since the one of some name left.
func MayBeBack(c *guest.Context, name string) bool {
	return slices.ContainsFunc(c.State.Gone, func(v stored.Gone) bool {
		return v.Name == name && slices.ContainsFunc(unnamedIDs(c.Have, c.Next), func(id string) bool { return !slices.Contains(v.Others, id) })
	})
}

// seenIn returns a record that says where its volume is now.
func (p *Tracked) seenIn(record mark.Volume, d cluster.Drive) mark.Volume {
	slot := p.WantedSlot(record.Name)
	switch wanted := p.Want.Volumes[slot].Storage; {
	case d.Storage() == wanted || (record.MovedFrom != "" && record.MovedFrom != wanted):
		record.MovedFrom = ""
	case option.StorageOf(record.ID) == wanted:
		record.MovedFrom = wanted
	}
	if mark.IsPrevious(record.Name) {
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
	record.Slot, record.Unused, record.Options, record.SizeBytes, record.Serial = d.Key, "", "", 0, ""
	if serial := d.Value["serial"]; mark.IsOwnData(record.Name) && !hasSerial(p.Have, serial, d.Volume) {
		record.Serial = serial
	}
	if !p.Have.IsPending(d.Key) {
		record.Boots = slices.Contains(p.Have.BootOrder(), d.Key)
	}
	return record
}

// inherit gives a record to each volume that already sits where the document wants
// one: on adoption, after an allocation, when a name is added, or once someone has
// attached a volume that was missing.
func (p *Tracked) inherit() {
	for _, slot := range option.Keys(p.Want.Volumes) {
		name, d := mark.RecordName(slot, p.Want.Volumes[slot]), p.Have.Drive(slot)
		if record := p.Next.Record(name); name == "" || (record != nil && record.ID != "") || !p.wouldInherit(slot) {
			continue
		}
		heir := *cmp.Or(p.Next.RecordOf(d.Volume), &mark.Volume{})
		heir.Name = name
		p.Next.Volumes = slices.DeleteFunc(p.Next.Volumes, func(record mark.Volume) bool { return record.Name == name || record.ID == d.Volume })
		p.Next.Volumes = append(p.Next.Volumes, p.seenIn(heir, d))
	}
}

// wouldInherit reports whether a slot holds a volume that can be the one that
// the document names there.
func (p *Tracked) wouldInherit(slot string) bool {
	volume, d := p.Want.Volumes[slot], p.Have.Drive(slot)
	name := mark.RecordName(slot, volume)
	if borrowed := mark.IsBorrowed(name); !d.IsDisk() || (borrowed && d.Volume != p.BorrowedID(volume)) || (!borrowed && p.IsDiskVolume(d.Volume)) {
		return false
	}
	old := p.Next.FindRecord(func(record mark.Volume) bool { return record.Slot == slot && record.ID != "" })
	switch {
	case old == nil:
		return p.Next.RecordOf(d.Volume) == nil
	case p.WantedSlot(old.Name) != "" || (p.wasNamed(old.Name) && p.wasNamed(name)):
		return false
	}
	// If the slot's name is that of another volume, old notes are back, and no name was dropped.
	return old.Name == slot || !mark.IsOwnData(old.Name) || (volume.Name == "" && !p.wasNamed(slot))
}

// trackMade keeps Made to the volumes that we allocated. A new id in a record's slot
// proves nothing unless the serial is there too.
func (p *Tracked) trackMade() {
	g := p.Have
	p.Next.Allocating = nil
	for i, record := range p.Next.Volumes {
		d := g.Drive(record.Slot)
		written := cmp.Or(g.Mark.RecordOf(record.ID), g.Mark.Record(record.Name))
		switch want := p.Want.Volumes[record.Slot]; {
		case written == nil && slices.Contains(g.Mark.Allocating, record.Slot):
			p.Next.Volumes[i].Made = g.Owns(d.Volume) && want.Source == spec.Own && d.Size < want.Size+cluster.Rounding
		case written != nil && written.ID != record.ID && (written.Serial == "" || d.Value["serial"] != written.Serial):
			p.Next.Volumes[i].Made = false
		}
	}
}
