package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// Volumes on their way to a parking guest and back. A VM's go slot to slot, so
// that they keep their options; a container's can only go as unusedN.

// assignParking gives each of a guest's own volumes that has none a key in the
// parking guest.
func assignParking(g, parking *Guest, parked []mark.Parked, bootSlot string) []mark.Parked {
	for _, d := range g.ownDisks() {
		if d.isStub() || slices.ContainsFunc(parked, func(known mark.Parked) bool { return known.Volume == d.volume }) {
			continue
		}
		taken := slices.Concat(sortedKeys(g.Config), sortedKeys(parking.Config))
		for _, known := range parked {
			taken = append(taken, known.At)
		}
		at := d.key
		inUse := parking.Config[at] != "" || slices.ContainsFunc(parked, func(known mark.Parked) bool { return known.At == at })
		if inUse || g.isContainer() || d.isUnused() {
			at = spareKey(g, d, taken)
		}
		parked = append(parked, mark.Parked{Key: d.key, Volume: d.volume, At: at, Stays: bootSlot != "" && d.key == bootSlot})
	}
	return parked
}

func spareKey(g *Guest, d drive, taken []string) string {
	if !g.isContainer() && !d.isUnused() {
		for n := range d.option.Slots {
			if key := d.option.Name + strconv.Itoa(n); !slices.Contains(taken, key) {
				return key
			}
		}
	}
	return g.freeUnused(taken...)
}

// vacate stops the guest, parks all that it owns, and destroys it.
func (p *guestPlanner) vacate(op *mark.Operation) bool {
	r, g := p.parking.Mark.Recreation, p.have
	if g == nil {
		return p.allParked(r.Parked)
	}
	fail := func(_ *mark.Operation, attempt Attempt) bool {
		if r.Phase == mark.Repark {
			return p.stuck(r.Guest.Operation, attempt)
		}
		return p.failRecreation(stopFailure(attempt), attempt.Condition.Message)
	}
	if r.Phase == mark.Repark {
		op.Phase = mark.Undo
	} else if g.isProtected() {
		return p.failRecreation(status.Aborted, "someone protected the guest during its recreation")
	}
	if op.Running = r.Guest.Operation.Running; g.Running && !op.Running {
		return p.updateParking(func(r *mark.Recreation) { r.Guest.Operation.Running = true }, "record that someone started %s", g)
	}
	if p.stop(op, fail) {
		return true
	}
	try := func(recipe bool) bool {
		if !recipe || r.Phase == mark.Repark || p.Reason.Phase() != status.Failed {
			return recipe
		}
		p.Step = nil
		return p.failRecreation(status.StepFailed, p.Message)
	}
	if try(p.unprotect(g)) {
		return true
	}

	parked := assignParking(g, p.parking, slices.Clone(r.Parked), "")
	if r.Phase == mark.Repark {
		parked = slices.DeleteFunc(parked, func(v mark.Parked) bool { return !v.Stays && p.isNewBoot(v.Volume) })
	}
	if len(parked) > len(r.Parked) {
		return p.updateParking(func(r *mark.Recreation) { r.Parked = parked }, "record a further volume to park")
	}
	for _, v := range r.Parked {
		if d, found := g.find(v.Volume); found && p.parking.Config[v.At] == "" {
			return try(p.handOver(g, d, p.parking, v.At))
		}
	}
	if p.allParked(r.Parked) {
		return true
	}
	for _, d := range g.drives() {
		switch {
		case !d.isDisk() || d.isStub():
		case !g.owns(d.volume) && !d.isUnused():
			return try(p.do(detach(g, d)))
		case g.owns(d.volume) && (r.Phase == mark.Park || !p.isNewBoot(d.volume)):
			return p.wait(status.VolumeConflict, "detach it and hand it to another guest", "%s has %s, which is not among its parked volumes", g, d.volume)
		}
	}
	if g.Notes != r.Notes {
		return p.updateParking(func(r *mark.Recreation) { r.Notes = g.Notes }, "record the latest notes of %s", g)
	}
	if g.HA != nil {
		return try(p.do(stepf(RemoveHA{On: On{g}, KeepRules: true}, "take %s out of HA", g)))
	}
	return try(p.destroy(g, "whose volumes are parked in "+p.parking.String()))
}

// handOver takes the next step of giving a stopped guest's volume to another guest.
func (p *planner) handOver(g *Guest, d drive, to *Guest, key string) bool {
	switch {
	case d.key == rootSlot:
		if g.Config[key] != "" {
			key = g.freeUnused()
		}
		return p.freeRoot(g, d.volume, key)
	case g.isContainer() && !d.isUnused():
		return p.do(detach(g, d))
	}
	return p.do(reassign(g, d, to, key))
}

// isNewBoot reports whether a volume is the boot disk that this recreation made.
func (p *guestPlanner) isNewBoot(volume string) bool {
	op := p.parking.Mark.Recreation.Guest.Operation
	d := p.have.inForce(op.Slot)
	return op.Slot != "" && d.volume == volume && (p.have.isContainer() || d.value["serial"] == op.New.Origin.Serial())
}

// allParked waits unless every volume has arrived. If Proxmox failed between
// renaming a volume and listing it, the parking guest owns it unlisted.
func (p *guestPlanner) allParked(parked []mark.Parked) bool {
	for _, v := range parked {
		if p.parking.Config[v.At] == "" {
			return p.recover(p.parking, v, v.At)
		}
	}
	return false
}

// recover lists a volume that a guest owns, and that a broken handover left in no config.
func (p *guestPlanner) recover(g *Guest, v mark.Parked, key string) bool {
	volumes, known := p.unlisted(g, option.StorageOf(v.Volume))
	if !known {
		return true
	}
	if len(volumes) != 1 {
		p.wakeAt(p.Now.Add(lookAgain))
		return p.wait(status.VolumeMissing, fmt.Sprintf("find it, and put it in %s of %s", key, g),
			"the volume from %s (%s) is in no config, so the recreation waits", v.Key, v.Volume)
	}
	line := volumes[0].ID
	if old := p.oldDrive(v); !isUnusedKey(key) && old.option != nil {
		line = driveLine(g.Type, key, line, old.options())
	}
	return p.do(stepf(set(g, key, line), "list %s in %s of %s", volumes[0].ID, key, g))
}

// unlisted is like stored, for the volumes that the guest's config does not name.
func (p *planner) unlisted(g *Guest, storage string) ([]StoredVolume, bool) {
	volumes, known := p.stored(g.Node, storage, g.VMID)
	return slices.DeleteFunc(slices.Clone(volumes), func(stored StoredVolume) bool {
		_, listed := g.find(stored.ID)
		return listed || option.IsCloudInit(stored.ID)
	}), known
}

func (p *guestPlanner) oldDrive(v mark.Parked) drive {
	d, _ := readDrive(p.parking.Type, v.Key, p.parking.Mark.Recreation.Config[v.Key])
	return d
}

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
			return do(reassign(p.parking, d, g, arrival))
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
		case g.inForce(v.Key).volume == "" && waiting.volume == "":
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
	for i, record := range m.Volumes {
		for _, v := range r.Parked {
			if cmp.Or(v.Was, v.Volume) != record.ID || (v.Stays && !bootToo) {
				continue
			}
			key := v.Key
			if isUnusedKey(key) {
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

// reparked returns the parked volumes under the ids that they have in the new guest.
func (p *guestPlanner) reparked(r *mark.Recreation) []mark.Parked {
	var parked []mark.Parked
	for _, v := range r.Parked {
		if p.parking.Config[v.At] == "" {
			id := cmp.Or(p.have.inForce(p.arrivalKey(v)).volume, p.have.inForce(v.Key).volume)
			if id == "" {
				continue // It is in another key now, and is parked as a further volume.
			}
			v.Was, v.Volume = v.Volume, id
		} else {
			v.Was, v.Volume = v.Volume, p.parking.inForce(v.At).volume
		}
		parked = append(parked, v)
	}
	return parked
}
