package plan

import (
	"slices"
	"strings"

	"pve-operator/internal/mark"
)

// A restore brings back the notes of its backup, which know nothing of the
// volumes that came later. So the store has their names and ids too.

// knownVolumes reports false when the store's ids are not those of the guest as it is.
func (p *guestPlanner) knownVolumes() (KnownVolumes, bool) {
	if p.Memory.VMID != p.have.VMID || p.parking != nil {
		return nil, false
	}
	return p.Memory.Volumes, true
}

// knownApart reports whether two names were those of two volumes, so that neither
// is only another name for the other's.
func (p *guestPlanner) knownApart(a, b string) bool {
	known, _ := p.knownVolumes()
	_, hasA := known.named(a)
	_, hasB := known.named(b)
	return hasA && hasB
}

// recallVolumes puts back the records and ids that the notes have lost, and takes
// its id from a volume that was once seen to be gone.
func (p *guestPlanner) recallVolumes() {
	known, holds := p.knownVolumes()
	if !holds {
		return
	}
	if p.have.Mark.Operations < p.Memory.Operations {
		p.outdateDetached(known)
	}
	switch {
	case !p.migrated():
	case p.wentBack():
		known = p.recallIDs(known)
	default:
		p.recallKeys(known)
	}
	for _, v := range known {
		name, id, record := v.Name, v.ID, p.record(v.Name)
		d, _ := p.have.find(id)
		switch slot := p.wantedSlot(name); {
		case record != nil && id == "":
			record.ID, record.Unused = "", ""
		case name == bootRecord:
		case record != nil:
			if record.Unused != "" && d.isUnused() && recordIn(p.next, d) == nil && p.have.Config[record.Unused] != record.ID {
				record.ID, record.Unused = id, d.key
			}
		case d.isUnused():
			for i, other := range p.next.Volumes {
				if other.ID == id {
					p.next.Volumes[i].ID, p.next.Volumes[i].Unused = "", ""
				}
			}
			p.next.Volumes = append(p.next.Volumes, mark.Volume{Name: name, ID: id, Unused: d.key})
		case d.isDisk() && recordIn(p.next, d) == nil && !p.migrated() && !p.restored():
			// The notes are still those of the backup, and someone has attached it since.
			p.next.Volumes = append(p.next.Volumes, mark.Volume{Name: name, ID: id, Slot: d.key, Left: slot == ""})
		case slot != "" && !p.wouldInherit(slot):
			p.next.Volumes = append(p.next.Volumes, mark.Volume{Name: name})
		}
	}
}

// outdateDetached is for notes from before an operation, which may have dealt
// the ids out anew. No backup holds a detached volume, so the store knows where each is.
func (p *guestPlanner) outdateDetached(known KnownVolumes) {
	for i, record := range p.next.Volumes {
		if record.Unused == "" || strings.HasPrefix(record.Name, "@") || p.have.drive(record.Slot).isDisk() {
			continue
		}
		v, _ := known.named(record.Name)
		d, _ := p.have.find(v.ID)
		if p.next.Volumes[i].ID, p.next.Volumes[i].Unused = d.volume, ""; d.isUnused() {
			p.next.Volumes[i].Unused = d.key
		} else if d.volume != record.ID {
			p.next.Volumes[i].ID = ""
		}
	}
}

// recallKeys is for a migration that came while the notes were behind. It gave
// each detached volume another id, and left it its key.
func (p *guestPlanner) recallKeys(known KnownVolumes) {
	for _, v := range known {
		switch record := p.record(v.Name); {
		case v.Unused == "":
		case record == nil:
			p.next.Volumes = append(p.next.Volumes, mark.Volume{Name: v.Name, ID: v.ID, Unused: v.Unused})
		case record.Unused != v.Unused:
			record.Slot, record.Unused, record.ID = "", v.Unused, v.ID
		}
	}
	p.sortRecords()
}

// wentBack reports whether a restore or a rollback came since the last look. A
// recreation renews vmgenid too, but counts as an operation.
func (p *guestPlanner) wentBack() bool {
	return p.have.sighting().Generation != p.Memory.Seen.Generation && p.have.Mark.Operations <= p.Memory.Operations
}

// recallIDs is for a guest that also went back, which dealt the keys out anew. Only
// its id then tells a detached volume, and only if no migration has come since it was
// seen. It returns what is still known.
func (p *guestPlanner) recallIDs(known KnownVolumes) KnownVolumes {
	isAttached := func(record mark.Volume) bool { return p.have.drive(record.Slot).isDisk() }
	for i, record := range p.next.Volumes {
		if record.Unused != "" && !isAttached(record) {
			p.next.Volumes[i].ID, p.next.Volumes[i].Unused = "", ""
		}
	}
	known = slices.Clone(known)
	for i, v := range known {
		if p.record(v.Name) == nil && v.Name != bootRecord {
			p.next.Volumes = append(p.next.Volumes, mark.Volume{Name: v.Name})
		}
		record := p.record(v.Name)
		if v.Name == bootRecord || isAttached(*record) {
			continue
		}
		if p.Memory.Seen.Node != p.have.Node && !p.isShared(v.ID) {
			known[i].ID = ""
		}
		d, _ := p.have.find(known[i].ID)
		if record.ID = d.volume; d.isUnused() {
			record.Unused = d.key
		}
	}
	p.sortRecords()
	return known
}

func (p *guestPlanner) rememberVolumes() {
	g := p.have
	if p.parking != nil || g.Config["lock"] != "" {
		return // Its volumes are away, or not all there yet.
	}
	p.Known.Volumes, p.Known.Seen = nil, g.sighting()
	behind := !slices.Equal(p.next.Volumes, g.Mark.Volumes)
	for _, record := range p.next.Volumes {
		v, own := KnownVolume{Name: record.Name, ID: record.ID}, !strings.HasPrefix(record.Name, "@")
		if own && behind {
			v.Unused = record.Unused
		}
		if own || record.Name == bootRecord {
			p.Known.Volumes = append(p.Known.Volumes, v)
		}
	}
	if p.notesHaveIDs() {
		p.Known.Node, p.Known.Generation, p.Known.Operations = g.Node, g.Config["vmgenid"], g.Mark.Operations
	}
}

// notesHaveIDs reports whether the notes agree with the next mark on each record's id.
func (p *guestPlanner) notesHaveIDs() bool {
	return !slices.ContainsFunc(p.next.Volumes, func(record mark.Volume) bool {
		written := findRecord(p.have.Mark, func(other mark.Volume) bool { return other.Name == record.Name })
		return written != nil && record.ID != "" && written.ID != record.ID
	})
}
