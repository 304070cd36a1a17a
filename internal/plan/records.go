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

// wantedSlot returns where the document wants a record's volume, or "".
func (p *guestPlanner) wantedSlot(name string) string {
	for slot, volume := range p.want.Volumes {
		if recordName(slot, volume) == name {
			return slot
		}
	}
	return ""
}

// trackVolumes brings the records in line with the config.
//
// The slot is trusted before the id. A restore, a migration and a move all give
// a volume another id, and Proxmox gives a freed id to the next volume at once.
func (p *guestPlanner) trackVolumes() {
	g := p.have
	var kept, astray []mark.Volume
	for _, record := range p.next.Volumes {
		d := g.drive(record.Slot)
		if !d.isDisk() || (isBorrowed(record.Name) && d.volume != record.ID) || (d.volume != record.ID && p.isDiskVolume(d.volume)) {
			astray = append(astray, record)
			continue
		}
		kept = append(kept, p.seenIn(record, d))
	}
	for _, record := range astray {
		d, found := g.find(record.ID)
		found = found && !slices.ContainsFunc(kept, func(other mark.Volume) bool { return other.ID == d.volume })
		switch {
		case found && !d.isUnused():
			kept = append(kept, p.seenIn(record, d))
		case found && !isBorrowed(record.Name):
			record.Slot = ""
			kept = append(kept, record)
		case p.wantedSlot(record.Name) != "" && !isBorrowed(record.Name):
			// Its record stays, so that no blank volume is ever made in its place.
			if !slices.ContainsFunc(kept, func(other mark.Volume) bool { return other.ID == record.ID }) {
				kept = append(kept, record)
			} else {
				kept = append(kept, mark.Volume{Name: record.Name, Slot: record.Slot})
			}
		}
	}
	p.next.Volumes = kept
	p.inheritVolumes()
	p.sortRecords()
}

func (p *guestPlanner) sortRecords() {
	slices.SortFunc(p.next.Volumes, func(a, b mark.Volume) int { return strings.Compare(a.Name, b.Name) })
}

// seenIn returns a record that says where its volume is now.
func (p *guestPlanner) seenIn(record mark.Volume, d drive) mark.Volume {
	wanted := p.want.Volumes[p.wantedSlot(record.Name)].Storage
	switch before := (drive{volume: record.ID}).storage(); {
	case d.storage() == wanted || (record.MovedFrom != "" && record.MovedFrom != wanted):
		record.MovedFrom = ""
	case before == wanted:
		record.MovedFrom = before
	}
	record.Slot, record.ID = d.key, d.volume
	if !p.have.isPending(d.key) {
		record.Boots = slices.Contains(p.have.bootOrder(), d.key)
	}
	return record
}

// inheritVolumes gives a record to each volume that already sits where the
// document wants one: on adoption, after an allocation, or when a name is added.
func (p *guestPlanner) inheritVolumes() {
	for _, slot := range sortedKeys(p.want.Volumes) {
		volume := p.want.Volumes[slot]
		name, d := recordName(slot, volume), p.have.drive(slot)
		if name == "" || p.record(name) != nil || !d.isDisk() {
			continue
		}
		if isBorrowed(name) {
			if d.volume != p.borrowedID(volume) {
				continue
			}
		} else if p.isDiskVolume(d.volume) {
			continue
		}
		switch old := recordIn(p.next, d); {
		case old == nil:
			p.next.Volumes = append(p.next.Volumes, p.seenIn(mark.Volume{Name: name}, d))
		case p.wantedSlot(old.Name) != "":
		case old.Name == slot || strings.HasPrefix(old.Name, "@") || volume.Name == "":
			old.Name = name
		}
	}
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
