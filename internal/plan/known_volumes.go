package plan

import (
	"encoding/json"
	"slices"
	"strings"

	"pve-operator/internal/mark"
)

// The notes can be behind in two ways, and the store makes up for both. Nothing is
// written to a guest that waits, so the store keeps its records meanwhile. And a
// restore brings back the notes of its backup, which know nothing of the volumes
// that came later, so the store has every name and id.

// knownVolumes reports false when the store's ids are not those of the guest as it is.
func (p *guestPlanner) knownVolumes() (KnownVolumes, bool) {
	if p.Memory.VMID != p.have.VMID || p.parking != nil {
		return nil, false
	}
	return p.Memory.Volumes, true
}

// isKnown reports whether a name was that of a volume at the last look. Of two such
// names, neither is only another name for the other's volume.
func (p *guestPlanner) isKnown(name string) bool {
	known, _ := p.knownVolumes()
	_, found := known.named(name)
	return found
}

// recordsOf returns some of a mark's records: those whose ids the document gives, or the rest.
func recordsOf(m *mark.Mark, borrowed bool) (records []mark.Volume) {
	for _, record := range m.Volumes {
		if isBorrowed(record.Name) == borrowed {
			records = append(records, record)
		}
	}
	return records
}

// recordsPrint is stored, so it goes by JSON, which a later release's empty fields leave as it is.
func recordsPrint(m *mark.Mark) string {
	text, _ := json.Marshal(recordsOf(m, false)) // Records can always be encoded.
	return fingerprint(string(text))
}

// wentBack reports whether a VM was restored or rolled back since the last look. A
// recreation renews vmgenid too, but counts as an operation.
func (p *guestPlanner) wentBack() bool {
	return p.Memory.Seen != Sighting{} && p.have.sighting().Generation != p.Memory.Seen.Generation && p.have.Mark.Operations <= p.Memory.Operations
}

// recallVolumes makes the records what they were at the last look, but for those
// of the volumes that a restore has put in slots.
func (p *guestPlanner) recallVolumes() {
	known, holds := p.knownVolumes()
	if !holds {
		return
	}
	fromBackup := p.wentBack() && p.restored()
	if unwritten := p.Memory.Unwritten; !fromBackup && unwritten.Over != "" && unwritten.Over == recordsPrint(p.have.Mark) {
		p.next.Volumes = slices.Concat(recordsOf(p.next, true), unwritten.Records)
	}
	if p.wentBack() && p.migrated() {
		known = p.withoutLocalIDs(known)
	}
	if fromBackup || (p.wentBack() && p.migrated()) || p.have.Mark.Operations < p.Memory.Operations {
		p.forgetLastRebuild()
		p.recallDetached(known)
	}
	for _, v := range known {
		p.recallRecord(v)
	}
}

// forgetLastRebuild is for old notes. Their soak is over, and the id of the boot disk
// that they kept may be that of data by now, which a rollback would make disposable.
func (p *guestPlanner) forgetLastRebuild() {
	if p.next.Operation == nil {
		p.next.Soak = nil
		p.next.Volumes = slices.DeleteFunc(p.next.Volumes, func(record mark.Volume) bool { return strings.HasPrefix(record.Name, previousPrefix) })
	}
}

// withoutLocalIDs is for a guest that has both migrated, which changes ids, and
// gone back, which changes keys. Nothing then tells its detached local volumes apart.
func (p *guestPlanner) withoutLocalIDs(known KnownVolumes) KnownVolumes {
	known = slices.Clone(known)
	for i, v := range known {
		record := p.record(v.Name)
		if v.Name == bootRecord || p.isShared(v.ID) || (record != nil && p.have.drive(record.Slot).isDisk()) {
			continue
		}
		if known[i].ID = ""; record == nil {
			p.next.Volumes = append(p.next.Volumes, mark.Volume{Name: v.Name})
		}
	}
	return known
}

// recallDetached is for notes whose keys and ids may have been dealt out anew since.
// No backup holds a detached volume, so the store knows where each is.
func (p *guestPlanner) recallDetached(known KnownVolumes) {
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

// recallRecord puts back a record that the notes have lost, and takes its id from
// a volume that was once seen to be gone.
func (p *guestPlanner) recallRecord(v KnownVolume) {
	record := p.record(v.Name)
	d, _ := p.have.find(v.ID)
	switch slot := p.wantedSlot(v.Name); {
	case record != nil && v.ID == "":
		record.ID, record.Unused = "", ""
	case record != nil || v.Name == bootRecord:
	case d.isUnused():
		for i, other := range p.next.Volumes {
			if other.ID == v.ID {
				p.next.Volumes[i].ID, p.next.Volumes[i].Unused = "", ""
			}
		}
		p.next.Volumes = append(p.next.Volumes, mark.Volume{Name: v.Name, ID: v.ID, Unused: d.key})
	case slot != "" && !p.wouldInherit(slot):
		p.next.Volumes = append(p.next.Volumes, mark.Volume{Name: v.Name})
	}
}

// isWhole is false while the guest's volumes are away, or not all there yet.
func (p *guestPlanner) isWhole() bool { return p.parking == nil && p.have.Config["lock"] == "" }

func (p *guestPlanner) rememberVolumes() {
	g := p.have
	p.Known.Seen, p.Known.Operations = g.sighting(), g.Mark.Operations
	p.Known.Volumes, p.Known.Unwritten = nil, Unwritten{}
	for _, record := range p.next.Volumes {
		if !strings.HasPrefix(record.Name, "@") || record.Name == bootRecord {
			p.Known.Volumes = append(p.Known.Volumes, KnownVolume{Name: record.Name, ID: record.ID})
		}
	}
	if own := recordsOf(p.next, false); !slices.Equal(own, recordsOf(g.Mark, false)) {
		p.Known.Unwritten = Unwritten{Records: own, Over: recordsPrint(g.Mark)}
	}
}
