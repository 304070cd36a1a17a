package plan

import (
	"slices"
	"strings"

	"pve-operator/internal/mark"
)

// An operation's boot disk has no serial while it is out of its slot, and Proxmox
// gives its key and its id to the next volume once someone frees it. So it is
// ours to free only while it and all other volumes keep their ids.

// doubtSpare writes down such a change.
func (p *guestPlanner) doubtSpare(op *mark.Operation) bool {
	if op.Slot == "" || op.Type == mark.Restart {
		return false
	}
	changed := p.doubtOthers(op)
	if _, out := p.inAndOut(op); out == &op.Old && op.Phase != mark.Commit && out.Origin != nil && !out.Inferred && !p.has(out.Volume) {
		p.markInferred(op, out)
		changed = true
	}
	return changed && p.writeMark(p.have, p.next, "record that someone changed the volumes of %s during its %s", p.have, op.Type)
}

// doubtOthers brings op.Others up to date, and reports whether it had to.
func (p *guestPlanner) doubtOthers(op *mark.Operation) bool {
	others := p.otherVolumes(op)
	in, out := p.inAndOut(op)
	if op.Others == "" || op.Others == others || in == nil {
		return false
	}
	if op.Others = others; out != nil {
		p.markInferred(op, out)
	}
	return true
}

// otherVolumes changes when a volume that is not one of an operation's boot disks is made, freed or moved.
func (p *guestPlanner) otherVolumes(op *mark.Operation) string {
	if op.Slot == "" || (op.Type != mark.Replace && op.Type != mark.Rollback) {
		return ""
	}
	var ids []string
	for _, d := range p.have.ownDisks() {
		if d.volume != op.Old.Volume && d.volume != op.New.Volume && d.key != op.Inbox {
			ids = append(ids, d.volume)
		}
	}
	slices.Sort(ids)
	return fingerprint(strings.Join(ids, " "))[:8]
}

// inAndOut returns the boot disk that is in the slot, and the one that only its id
// vouches for. Either may be nil.
func (p *guestPlanner) inAndOut(op *mark.Operation) (in, out *mark.Boot) {
	switch p.have.inForce(op.Slot).volume {
	case op.Old.Volume:
		in, out = &op.Old, &op.New
	case op.New.Volume:
		in, out = &op.New, &op.Old
	default:
		return nil, nil
	}
	if out.Volume == "" || p.have.inForce(op.Inbox).volume == out.Volume {
		return in, nil
	}
	return in, out
}

// markInferred makes one of an operation's disks data for good. It may still be
// put in the slot, but not with our serial.
func (p *guestPlanner) markInferred(op *mark.Operation, boot *mark.Boot) {
	boot.Inferred = true
	if d, ok := readDrive(p.have.Type, op.Slot, boot.Volume+","+boot.Options); ok && boot.Origin != nil {
		boot.Options = d.option.Format(with(d.options(), "serial", ""))
	}
	if (boot == &op.New) == (op.Phase == mark.Commit) {
		p.next.Boot = nil // It is the disk that the notes describe.
	}
}

// spares returns the volumes that were detached since an operation began.
func (p *guestPlanner) spares(op *mark.Operation) []drive {
	return slices.DeleteFunc(p.have.ownDisks(), func(d drive) bool { return !d.isUnused() || slices.Contains(op.Unused, d.key) })
}

// mayBeData reports whether a data volume has left its slot, and so may be a spare.
func (p *guestPlanner) mayBeData(spare drive) bool {
	return slices.ContainsFunc(p.have.Mark.Volumes, func(record mark.Volume) bool {
		left := record.Unused == "" && record.Slot != "" && !p.have.drive(record.Slot).isDisk()
		return !strings.HasPrefix(record.Name, "@") && (left || record.Unused == spare.key)
	})
}
