package volume

import (
	"encoding/json"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/stored"
)

// The notes can be behind in two ways, and the store makes up for both. Nothing is
// written to a guest that waits, so the store keeps its records meanwhile. And a
// restore brings back the notes of its backup, which know nothing of the volumes
// that came later, so the store has every name and id.

// knownVolumes reports false when the store's ids are not those of the guest as it is.
func (p *tracker) knownVolumes() (stored.Volumes, bool) {
	if p.Stored.VMID != p.Have.VMID || p.Parking != nil {
		return nil, false
	}
	return p.Stored.Volumes, true
}

// isKnown reports whether a name was that of a volume at the last look. Of two such
// names, neither is only another name for the other's volume.
func (p *tracker) isKnown(name string) bool {
	known, _ := p.knownVolumes()
	_, found := known.Named(name)
	return found
}

// recordsOf returns some of a mark's records: those whose ids the document gives, or the rest.
func recordsOf(m *mark.Mark, borrowed bool) (records []mark.Volume) {
	for _, record := range m.Volumes {
		if mark.IsBorrowed(record.Name) == borrowed {
			records = append(records, record)
		}
	}
	return records
}

// recordsPrint is stored, so it goes by JSON, which a later release's empty fields leave as it is.
func recordsPrint(m *mark.Mark) string {
	text, _ := json.Marshal(recordsOf(m, false)) // Records can always be encoded.
	return stored.Fingerprint(string(text))
}

// wentBack reports whether a VM was restored or rolled back since the last look. A
// recreation renews vmgenid too, but counts as an operation.
func (p *tracker) wentBack() bool {
	return p.Stored.Seen != stored.Sighting{} && stored.Sight(p.Have).Generation != p.Stored.Seen.Generation && p.Have.Mark.Operations <= p.Stored.Operations
}

// recallVolumes makes the records what they were at the last look, but for those
// of the volumes that a restore has put in slots.
func (p *tracker) recallVolumes() {
	known, holds := p.knownVolumes()
	if !holds {
		return
	}
	fromBackup := p.wentBack() && p.restored()
	if unwritten := p.Stored.Unwritten; !fromBackup && unwritten.Over != "" && unwritten.Over == recordsPrint(p.Have.Mark) {
		p.Next.Volumes = slices.Concat(recordsOf(p.Next, true), unwritten.Records)
	}
	if p.wentBack() && p.migrated() {
		known = p.withoutLocalIDs(known)
	}
	if fromBackup || (p.wentBack() && p.migrated()) || p.Have.Mark.Operations < p.Stored.Operations {
		p.forgetLastRebuild()
		p.recallDetached(known)
	}
	for _, v := range known {
		p.recallRecord(v)
	}
}

// forgetLastRebuild is for old notes. Their soak is over, and the id of the boot disk
// that they kept may be that of data by now, which a rollback would make disposable.
func (p *tracker) forgetLastRebuild() {
	if p.Next.Operation == nil {
		p.Next.Soak = nil
		p.Next.Volumes = slices.DeleteFunc(p.Next.Volumes, func(record mark.Volume) bool { return strings.HasPrefix(record.Name, mark.PreviousPrefix) })
	}
}

// withoutLocalIDs is for a guest that has both migrated, which changes ids, and
// gone back, which changes keys. Nothing then tells its detached local volumes apart.
func (p *tracker) withoutLocalIDs(known stored.Volumes) stored.Volumes {
	known = slices.Clone(known)
	for i, v := range known {
		record := p.Next.Record(v.Name)
		if v.Name == mark.BootRecord || p.IsShared(v.ID) || (record != nil && p.Have.Drive(record.Slot).IsDisk()) {
			continue
		}
		if known[i].ID = ""; record == nil {
			p.Next.Volumes = append(p.Next.Volumes, mark.Volume{Name: v.Name})
		}
	}
	return known
}

// recallDetached is for notes whose keys and ids may have been dealt out anew since.
// No backup holds a detached volume, so the store knows where each is.
func (p *tracker) recallDetached(known stored.Volumes) {
	for i, record := range p.Next.Volumes {
		if record.Unused == "" || !mark.IsOwnData(record.Name) || p.Have.Drive(record.Slot).IsDisk() {
			continue
		}
		v, _ := known.Named(record.Name)
		d, _ := p.Have.Find(v.ID)
		if p.Next.Volumes[i].ID, p.Next.Volumes[i].Unused = d.Volume, ""; d.IsUnused() {
			p.Next.Volumes[i].Unused = d.Key
		} else if d.Volume != record.ID {
			p.Next.Volumes[i].ID = ""
		}
	}
}

// recallRecord puts back a record that the notes have lost, and takes its id from
// a volume that was once seen to be gone.
func (p *tracker) recallRecord(v stored.Volume) {
	record := p.Next.Record(v.Name)
	d, _ := p.Have.Find(v.ID)
	switch slot := p.WantedSlot(v.Name); {
	case record != nil && v.ID == "":
		record.ID, record.Unused = "", ""
	case record != nil || v.Name == mark.BootRecord:
	case d.IsUnused():
		for i, other := range p.Next.Volumes {
			if other.ID == v.ID {
				p.Next.Volumes[i].ID, p.Next.Volumes[i].Unused = "", ""
			}
		}
		p.Next.Volumes = append(p.Next.Volumes, mark.Volume{Name: v.Name, ID: v.ID, Unused: d.Key})
	case slot != "" && !p.wouldInherit(slot):
		p.Next.Volumes = append(p.Next.Volumes, mark.Volume{Name: v.Name})
	}
}

// Remember returns the state with the records that are about to be the guest's.
func Remember(s stored.GuestState, g *cluster.Guest, next *mark.Mark) stored.GuestState {
	s.Seen, s.Operations, s.Volumes, s.Unwritten = stored.Sight(g), g.Mark.Operations, nil, stored.Unwritten{}
	for _, record := range next.Volumes {
		if mark.IsOwnData(record.Name) || record.Name == mark.BootRecord {
			s.Volumes = append(s.Volumes, stored.Volume{Name: record.Name, ID: record.ID})
		}
	}
	if own := recordsOf(next, false); !slices.Equal(own, recordsOf(g.Mark, false)) {
		s.Unwritten = stored.Unwritten{Records: own, Over: recordsPrint(g.Mark)}
	}
	return s
}
