package plan

import (
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
)

// Nothing in Proxmox says which data a volume holds. A restore, a migration and
// a move keep its slot and change its id; a person, or a rollback to a snapshot,
// keeps its id and changes its slot; and a freed id goes to the next volume at
// once. Where slot and id disagree and nothing says why, the guest waits.

// trackVolumes brings the records in line with the config, and reports whether it could.
func (p *guestPlanner) trackVolumes() bool {
	p.recallVolumes()
	if p.doubtVolumes() {
		return false
	}
	var kept, astray []mark.Volume
	for _, record := range p.next.Volumes {
		if d := p.inItsPlace(record); d.isDisk() {
			kept = append(kept, p.seenIn(record, d))
		} else {
			astray = append(astray, record)
		}
	}
	var lost []mark.Volume
	placed := slices.Clip(kept)
	for _, record := range astray {
		d, found := p.have.find(record.ID)
		found = found && !hasID(kept, d.volume) && !p.mayBeAnother(d, placed)
		switch own := !isBorrowed(record.Name); {
		case found && (own || !d.isUnused()):
			record.Left = own
			kept = append(kept, p.seenIn(record, d))
		case own && p.wantedSlot(record.Name) != "":
			// The record stays, so that no blank volume is ever made in its place.
			kept = append(kept, mark.Volume{Name: record.Name, Slot: record.Slot, Boots: record.Boots})
		case !strings.HasPrefix(record.Name, "@") && !p.wasFreed(record):
			lost = append(lost, mark.Volume{Name: record.Name})
		}
	}
	p.next.Volumes = kept
	p.inheritVolumes()
	if len(lost) > 0 && len(p.strays()) > 0 {
		// One of the strays may be it, so naming it again must not make a blank one.
		p.next.Volumes = append(p.next.Volumes, lost...)
	}
	p.trackPrevious()
	p.sortRecords()
	return true
}

func hasID(records []mark.Volume, id string) bool {
	return slices.ContainsFunc(records, func(record mark.Volume) bool { return record.ID == id })
}

// mayBeAnother reports whether a migration or a restore may have dealt out a drive's
// id among several volumes that no key vouches for.
func (p *guestPlanner) mayBeAnother(d drive, placed []mark.Volume) bool {
	renamed := (p.migrated() && !p.isShared(d.volume)) || (p.wentBack() && p.restored())
	return renamed && p.have.owns(d.volume) && slices.ContainsFunc(p.have.ownDisks(), func(other drive) bool {
		return other.volume != d.volume && other.storage() == d.storage() && other.option.Role != option.Firmware && !hasID(placed, other.volume)
	})
}

// wasFreed reports whether a detached volume has left its key empty, as a delete does.
func (p *guestPlanner) wasFreed(record mark.Volume) bool {
	return record.Unused != "" && p.have.Config[record.Unused] == ""
}

// strays returns the guest's own volumes that have no record. A volume that was
// moved and detached between two looks is one.
func (p *guestPlanner) strays() []drive {
	return slices.DeleteFunc(p.have.ownDisks(), func(d drive) bool {
		return d.option.Role == option.Firmware || recordIn(p.next, d) != nil
	})
}

// migrated and restored report the events that give volumes other ids, if one
// came since the records were last true.
func (p *guestPlanner) migrated() bool {
	return p.Memory.Seen.Node != "" && p.Memory.Seen.Node != p.have.Node
}

func (p *guestPlanner) restored() bool {
	// A rollback renews vmgenid too, but a restore leaves no snapshot.
	g := p.have
	return g.Config["parent"] == "" && (g.Config["vmgenid"] == "" || g.Config["vmgenid"] != p.Memory.Seen.Generation)
}

// inItsPlace returns the drive that holds a record's volume under the key where
// it was last seen, or the zero drive.
func (p *guestPlanner) inItsPlace(record mark.Volume) drive {
	if d := p.have.inForce(record.Unused); d.isDisk() && (d.volume == record.ID || p.migrated()) {
		return d
	}
	d := p.have.drive(record.Slot)
	other := recordIn(p.next, d)
	if d.volume != record.ID && (isBorrowed(record.Name) || p.isDiskVolume(d.volume) || (other != nil && other.Slot == record.Slot)) {
		return drive{}
	}
	return d
}

// seenIn returns a record that says where its volume is now.
func (p *guestPlanner) seenIn(record mark.Volume, d drive) mark.Volume {
	slot := p.wantedSlot(record.Name)
	wanted := p.want.Volumes[slot].Storage
	switch {
	case d.storage() == wanted || (record.MovedFrom != "" && record.MovedFrom != wanted):
		record.MovedFrom = ""
	case option.StorageOf(record.ID) == wanted:
		record.MovedFrom = wanted
	}
	if strings.HasPrefix(record.Name, previousPrefix) {
		record.Name = previousPrefix + d.volume
	}
	record.ID, record.Left = d.volume, record.Left && slot == "" && !d.isUnused()
	if d.isUnused() {
		// It is given its next slot beforehand, to be told from one that a person attached.
		if record.Slot, record.Unused = "", d.key; p.have.drive(slot).volume == "" {
			record.Slot = slot
		}
		return record
	}
	record.Slot, record.Unused, record.Options, record.SizeBytes = d.key, "", "", 0
	if !p.have.isPending(d.key) {
		record.Boots = slices.Contains(p.have.bootOrder(), d.key)
	}
	return record
}

// trackPrevious keeps a rollback from taking a later volume with the same id
// for the earlier boot disk that the guest itself holds.
func (p *guestPlanner) trackPrevious() {
	if kept := p.next.Previous; kept != nil && p.next.Operation == nil && p.record(previousPrefix+kept.Volume) == nil {
		p.next.Previous = nil
	}
}
