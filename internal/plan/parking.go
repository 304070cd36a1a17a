package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// Volumes on their way to a parking guest. A VM's go slot to slot, so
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

	if r.Phase == mark.Repark && p.followParked(r) {
		return true
	}
	parked := assignParking(g, p.parking, slices.Clone(r.Parked), "")
	if r.Phase == mark.Repark {
		parked = slices.DeleteFunc(parked, func(v mark.Parked) bool { return !v.Stays && p.isNewBoot(v.Volume) })
	}
	if len(parked) > len(r.Parked) {
		return p.updateParking(func(r *mark.Recreation) { r.Parked = parked }, "record a further volume to park")
	}
	if p.inNeitherConfig(r) {
		return true
	}
	for _, v := range r.Parked {
		if d, found := g.find(v.Volume); found && p.parking.Config[v.At] == "" {
			return try(p.handOver(g, d, p.parking, v.At))
		}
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

// inNeitherConfig recovers, or waits for, a volume that has left the guest and not
// arrived. Nothing else may move meanwhile: a second one could not be told from
// it, and a container's stub would get its id and pass for it.
func (p *guestPlanner) inNeitherConfig(r *mark.Recreation) bool {
	for _, v := range r.Parked {
		if d, found := p.have.find(v.Volume); p.parking.Config[v.At] == "" && (!found || d.isStub()) {
			return p.settleDepartures(r) || p.recover(p.parking, v, v.At)
		}
	}
	return false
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
	volumes, known := p.arrived(g, option.StorageOf(v.Volume))
	if !known {
		return true
	}
	if len(volumes) != 1 {
		p.wakeAt(p.Now.Add(lookAgain))
		return p.wait(status.VolumeMissing, fmt.Sprintf("find it, and put it in %s of %s", key, g),
			"the volume from %s (%s) is in no config, so the recreation waits", v.Key, v.Volume)
	}
	if g.isContainer() && g.Running { // The line would stay pending.
		return p.wait(status.VolumeMissing, "shut it down, and the recreation goes on", "someone started %s before it had its volume from %s", g, v.Key)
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

// arrived is unlisted without the boot disks that earlier handovers stranded.
func (p *planner) arrived(g *Guest, storage string) ([]StoredVolume, bool) {
	volumes, known := p.unlisted(g, storage)
	return slices.DeleteFunc(volumes, func(v StoredVolume) bool { return g.Mark != nil && slices.Contains(g.Mark.Strays, v.ID) }), known
}

func (p *guestPlanner) oldDrive(v mark.Parked) drive {
	d, _ := readDrive(p.parking.Type, v.Key, p.parking.Mark.Recreation.Config[v.Key])
	return d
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
