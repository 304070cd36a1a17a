package plan

import (
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/spec"
)

// The mark has a record for each volume that the document has named. A record
// is how a volume is known again after it changed its slot or its id.

// What records are called, beside own volumes' names and slots.
const (
	bootRecord     = "@image"
	diskPrefix     = "@disk/"
	existingPrefix = "@volume/"
	previousPrefix = "@previous/"
)

const (
	rootSlot = "rootfs"
	efiSlot  = "efidisk0"
)

// recordName returns the name of a volume's record, or "" for a CD-ROM or the
// cloud-init drive, which hold no data.
func recordName(slot string, volume spec.Volume) string {
	switch volume.Source {
	case spec.FromImage:
		return bootRecord
	case spec.FromDisk:
		return diskPrefix + volume.Disk
	case spec.Existing:
		return existingPrefix + volume.ID
	case spec.Own:
		if volume.Name != "" {
			return volume.Name
		}
		return slot
	default:
		return ""
	}
}

// isBorrowed reports whether a record is of a volume whose id the document gives.
func isBorrowed(name string) bool {
	return strings.HasPrefix(name, diskPrefix) || strings.HasPrefix(name, existingPrefix)
}

func findRecord(m *mark.Mark, match func(mark.Volume) bool) *mark.Volume {
	if i := slices.IndexFunc(m.Volumes, match); i >= 0 {
		return &m.Volumes[i]
	}
	return nil
}

func (p *guestPlanner) record(name string) *mark.Volume {
	return findRecord(p.next, func(record mark.Volume) bool { return record.Name == name })
}

// recordIn returns the record of the volume that a drive holds.
func recordIn(m *mark.Mark, d drive) *mark.Volume {
	return findRecord(m, func(record mark.Volume) bool { return d.volume != "" && record.ID == d.volume })
}

// nameIn returns what a guest's document calls or called a data volume, or "".
func nameIn(m *mark.Mark, d drive) string {
	if record := recordIn(m, d); record != nil && !strings.HasPrefix(record.Name, "@") {
		return record.Name
	}
	return ""
}

// wantedSlot returns where the document wants a record's volume, or "".
func (p *guestPlanner) wantedSlot(name string) (first string) {
	for slot, volume := range p.want.Volumes {
		if recordName(slot, volume) == name && (first == "" || slot < first) {
			first = slot
		}
	}
	return first
}

// wants reports whether the document has a record's volume in a slot. An existing
// volume can be wanted in several.
func (p *guestPlanner) wants(record mark.Volume, slot string) bool {
	volume, named := p.want.Volumes[slot]
	return named && recordName(slot, volume) == record.Name
}

func (p *guestPlanner) sortRecords() {
	slices.SortFunc(p.next.Volumes, func(a, b mark.Volume) int { return strings.Compare(a.Name, b.Name) })
}

// inheritVolumes gives a record to each volume that already sits where the
// document wants one: on adoption, after an allocation, when a name is added, or
// once someone has attached a volume that was missing.
func (p *guestPlanner) inheritVolumes() {
	for _, slot := range sortedKeys(p.want.Volumes) {
		name, d := recordName(slot, p.want.Volumes[slot]), p.have.drive(slot)
		if record := p.record(name); name == "" || (record != nil && record.ID != "") || !p.wouldInherit(slot) {
			continue
		}
		heir := mark.Volume{}
		if old := recordIn(p.next, d); old != nil {
			heir = *old
		}
		heir.Name = name
		p.next.Volumes = slices.DeleteFunc(p.next.Volumes, func(record mark.Volume) bool { return record.Name == name || record.ID == d.volume })
		p.next.Volumes = append(p.next.Volumes, p.seenIn(heir, d))
	}
}

// wouldInherit reports whether a slot holds a volume that can be the one that
// the document names there.
func (p *guestPlanner) wouldInherit(slot string) bool {
	volume, d := p.want.Volumes[slot], p.have.drive(slot)
	borrowed := isBorrowed(recordName(slot, volume))
	if !d.isDisk() || (borrowed && d.volume != p.borrowedID(volume)) || (!borrowed && p.isDiskVolume(d.volume)) {
		return false
	}
	old := findRecord(p.next, func(record mark.Volume) bool { return record.Slot == slot && record.ID != "" })
	switch {
	case old == nil:
		return recordIn(p.next, d) == nil
	case p.wantedSlot(old.Name) != "" || (p.isKnown(old.Name) && p.isKnown(recordName(slot, volume))):
		return false
	}
	// If the slot's name is that of another volume, old notes are back, and no name was dropped.
	return old.Name == slot || strings.HasPrefix(old.Name, "@") || (volume.Name == "" && !p.isKnown(slot))
}

// borrowedID returns the volume id of an existing volume or a Disk, or "".
func (p *guestPlanner) borrowedID(volume spec.Volume) string {
	if volume.Source == spec.Existing {
		return volume.ID
	}
	if holder := p.holderOf(volume.Disk); holder != nil {
		return holder.Mark.Held.Volume
	}
	return ""
}
