package plan

import (
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
)

// isLeaving reports whether a slot holds a volume that we put there, and that the
// document no longer wants there.
func (p *guestPlanner) isLeaving(d drive) bool {
	record := recordIn(p.next, d)
	return d.isDisk() && d.key != rootSlot && record != nil && record.Slot == d.key && !record.Left && !p.wants(*record, d.key)
}

// detachVolume takes a volume out of a slot in which it is no longer wanted.
func (p *guestPlanner) detachVolume(record *mark.Volume, d drive) {
	g, slot := p.have, p.wantedSlot(record.Name)
	if g.drive(slot).volume == d.volume {
		slot = "" // It is there already.
	}
	moves, effect := slot != "", p.moveEffect(d, slot)
	if !moves {
		p.change(d.key, d.volume, "", p.cost(effect), "detached; its data is kept")
	}
	pending := slices.Contains(g.Deleted, d.key)
	if pending {
		p.ours = append(p.ours, d.key)
	}
	if name, isDisk := strings.CutPrefix(record.Name, diskPrefix); isDisk && !moves && p.check(func() bool { return p.pinnedDisk(name, d.key, d.volume) }) {
		return
	}
	// It keeps its place until the next one is sure.
	if p.needsRoot(d.key) || p.needsRoot(slot) || p.check(func() bool { return p.awaitsTaker(d) || (moves && p.occupied(slot)) }) {
		p.keepManaged(d.key)
		return
	}
	if !isBorrowed(record.Name) {
		record.Options, record.SizeBytes = p.unnamedOptions(*record, d), int64(d.size)
	}
	if g.Config[d.key] == "" {
		p.queueRevert(d.key)
		return
	}
	step := detach(g, d)
	if pending {
		if effect == option.Restart || !g.Running {
			return
		}
		// A guest that will not let go must not hold up the restart that makes it.
		if attempt := p.Attempts[step.Summary]; p.Now.Before(attempt.RetryAt) {
			p.wakeAt(attempt.RetryAt)
			p.holds = append(p.holds, attempt.Condition)
			return
		}
	}
	// A volume that only changes its slot must not be missing after a restart.
	p.edits = append(p.edits, edit{rank: rankDetach, key: d.key, step: step, unprotected: true, offline: (moves && effect == option.Restart) || p.isMounted(d)})
}

// moveEffect returns what it takes to get a volume out of its slot, and into
// another unless that is "".
func (p *guestPlanner) moveEffect(d drive, slot string) option.Effect {
	if p.isMounted(d) {
		return option.Restart // Proxmox would unplug it under its file system.
	}
	effect := d.option.Effect(d.value, nil, p.have.Config)
	if o, moves := option.For(p.have.Type).Lookup(slot); moves && effect == option.Live {
		return o.Effect(nil, d.value, p.have.Config)
	}
	return effect
}

// unnamedOptions returns the sub-keys of a drive that its document did not set.
func (p *guestPlanner) unnamedOptions(record mark.Volume, d drive) string {
	if written := recordIn(p.have.Mark, d); !p.have.Mark.Managed.Has(d.key) && written != nil && written.Name == record.Name {
		return written.Options // What was named there is forgotten by now.
	}
	options := with(with(d.options(), "size", ""), "format", "")
	for _, subKey := range p.have.Mark.Managed[d.key] {
		delete(options, subKey)
	}
	if record.Name == bootRecord {
		delete(options, "serial")
	}
	return d.option.Format(options)
}

func (p *guestPlanner) queueRevert(key string) {
	p.ours = append(p.ours, key)
	p.edits = append(p.edits, edit{rank: rankDetach, key: key,
		step: stepf(Update{On: On{p.have}, Revert: []string{key}}, "cancel the pending change of %s on %s", key, p.have)})
}
