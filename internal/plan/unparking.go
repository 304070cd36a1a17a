package plan

import (
	"cmp"
	"slices"
	"strings"

	"pve-operator/internal/mark"
)

// Parked volumes on their way back, to the new guest or to the restored one.

// arrivalKey is where a parked volume first lands in the guest.
func (p *guestPlanner) arrivalKey(v mark.Parked) string {
	if p.have.isContainer() || isUnusedKey(v.Key) || isUnusedKey(v.At) {
		return v.At
	}
	return v.Key
}

// takeBack gives the guest its parked volumes, in their slots and with their options.
func (p *guestPlanner) takeBack(bootToo bool, fail func(cause string) bool) bool {
	g := p.have
	do := func(step Step) bool {
		if attempt := p.Attempts[step.Summary]; attempt.GaveUp() && fail != nil {
			return fail(attempt.Condition.Message)
		}
		return p.do(step)
	}
	for _, v := range p.parking.Mark.Recreation.Parked {
		if v.Stays && !bootToo {
			continue
		}
		arrival := p.arrivalKey(v)
		if d := p.parking.inForce(v.At); d.volume != "" {
			return p.recordStandIn(v) || do(reassign(p.parking, d, g, arrival))
		}
		waiting := g.inForce(arrival)
		if waiting.volume == "" {
			waiting = p.leftBehind(v)
		}
		old := p.oldDrive(v)
		switch {
		case isUnusedKey(v.Key) && waiting.volume != "":
		case waiting.isUnused() && old.option != nil:
			update := set(g, v.Key, driveLine(g.Type, v.Key, waiting.volume, old.options()))
			if v.Key == rootSlot {
				update.Set[p.spareRoot()] = g.inForce(rootSlot).volume
			}
			return do(stepf(update, "attach %s to %s of %s", waiting.volume, v.Key, g))
		case waiting.volume == "" && (g.inForce(v.Key).volume == "" || p.hasStandIn(v)):
			return p.recover(g, v, arrival)
		}
	}
	if !g.isContainer() || !bootToo {
		return false
	}
	if stub := g.inForce(stubSlot); stub.isStub() {
		update := Update{On: On{g}, Delete: []string{stubSlot}, Set: map[string]string{p.spareRoot(): stub.volume}}
		return do(stepf(update, "detach the stub of %s", g))
	}
	// Proxmox lists a detached stub a second time, and frees it with the last entry.
	if d, found := g.find(g.inForce(p.spareRoot()).volume); found && d.isUnused() {
		return do(stepf(Update{On: On{g}, Delete: []string{d.key}}, "free the stand-in root %s in %s of %s", d.volume, d.key, g))
	}
	return false
}

// recordStandIn notes what a container has for a root before its own comes back.
// After a broken handover, that would otherwise pass for its own.
func (p *guestPlanner) recordStandIn(v mark.Parked) bool {
	root := p.have.inForce(rootSlot).volume
	return v.Key == rootSlot && p.parking.Mark.Recreation.StandIn != root &&
		p.updateParking(func(r *mark.Recreation) { r.StandIn = root }, "record that %s stands in for the root", root)
}

// hasStandIn reports whether a root has yet to take the place of its stand-in.
// A migration gives out the ids anew.
func (p *guestPlanner) hasStandIn(v mark.Parked) bool {
	return v.Key == rootSlot && p.have.Node == p.parking.Node && p.have.inForce(rootSlot).volume == p.parking.Mark.Recreation.StandIn
}

// leftBehind returns a volume that the old guest had detached, and not yet given
// up. Its id alone does not tell: one that comes back may be given that id.
func (p *guestPlanner) leftBehind(v mark.Parked) drive {
	d, _ := p.have.find(v.Volume)
	arrived := slices.ContainsFunc(p.parking.Mark.Recreation.Parked, func(other mark.Parked) bool { return other.At == d.key })
	if p.next.Operation != nil || !d.isUnused() || arrived || p.have.Config[v.Key] != "" {
		return drive{}
	}
	return d
}

// spareRoot returns the key that holds, for one step, the root that a container
// had to be made with. No volume of the guest's own is ever there.
func (p *guestPlanner) spareRoot() string {
	r := p.parking.Mark.Recreation
	taken := sortedKeys(r.Config)
	for _, v := range r.Parked {
		taken = append(taken, v.Key, v.At)
	}
	return (&Guest{}).freeUnused(taken...)
}

// restoreBorrowed attaches the volumes that the old guest used and did not own.
func (p *guestPlanner) restoreBorrowed() bool {
	g := p.have
	old := &Guest{VMID: g.VMID, Type: g.Type, Config: p.parking.Mark.Recreation.Config}
	for _, d := range old.drives() {
		if d.isDisk() && !d.isUnused() && !old.owns(d.volume) && g.Config[d.key] == "" {
			return p.do(stepf(set(g, d.key, old.Config[d.key]), "attach %s to %s of %s", d.volume, d.key, g))
		}
	}
	return false
}

// restoreBootOrder brings back the order, which loses each drive that leaves.
func (p *guestPlanner) restoreBootOrder() bool {
	g := p.have
	old := &Guest{Type: g.Type, Config: p.parking.Mark.Recreation.Config}
	order := old.bootOrder()
	if slot := p.parking.Mark.Recreation.Guest.Operation.Slot; len(order) == 0 && slot != "" && !g.isContainer() {
		order = []string{slot}
	}
	order = slices.DeleteFunc(order, func(key string) bool { return g.Config[key] == "" })
	return len(order) > 0 && !slices.Equal(order, g.bootOrder()) &&
		p.do(stepf(set(g, "boot", bootLine(order)), "set the boot order of %s to %s", g, strings.Join(order, ", ")))
}

// refilled returns the old guest's mark with the ids that its volumes have now.
func (p *guestPlanner) refilled(bootToo bool) *mark.Mark {
	r := p.parking.Mark.Recreation
	m := r.Guest.Clone()
	m.UUID = p.have.UUID()
	// What someone added to the new guest has no old id, whatever its id is.
	renumbered := slices.ContainsFunc(r.Parked, func(v mark.Parked) bool { return v.Was != "" })
	for i, record := range m.Volumes {
		for _, v := range r.Parked {
			if cmp.Or(v.Was, v.Volume) != record.ID || (renumbered && v.Was == "") || (v.Stays && !bootToo) {
				continue
			}
			key := v.Key
			if isUnusedKey(key) && p.have.Config[v.At] != "" {
				key = v.At
			}
			if id := p.have.inForce(key).volume; id != "" {
				m.Volumes[i].ID = id
			}
			if record.Name == previousPrefix+record.ID {
				m.Volumes[i].Name = previousPrefix + m.Volumes[i].ID
			}
		}
	}
	m.Previous = nil
	return m
}
