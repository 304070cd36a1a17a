package parking

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// Volumes on their way to the parking guest. A VM's go slot to slot, so that they
// keep their options; a container's can only go as unusedN.

// assignKeys gives each of a guest's own volumes that has none a key in the parking guest.
func assignKeys(g, parking *cluster.Guest, parked []mark.Parked, bootSlot string) []mark.Parked {
	for _, d := range g.OwnDisks() {
		if d.IsPlaceholder() || slices.ContainsFunc(parked, func(v mark.Parked) bool { return v.Volume == d.Volume }) {
			continue
		}
		taken := option.Keys(parking.Config)
		for _, v := range parked {
			taken = append(taken, v.At)
		}
		at := d.Key
		if slices.Contains(taken, at) || g.IsContainer() || d.IsUnused() {
			at = spareKey(g, d, append(taken, option.Keys(g.Config)...))
		}
		parked = append(parked, mark.Parked{Key: d.Key, Volume: d.Volume, At: at, Stays: d.Key == bootSlot})
	}
	return parked
}

func spareKey(g *cluster.Guest, d cluster.Drive, taken []string) string {
	for n := 0; n < d.Option.Slots && !g.IsContainer() && !d.IsUnused(); n++ {
		if key := d.Option.Name + strconv.Itoa(n); !slices.Contains(taken, key) {
			return key
		}
	}
	return g.FreeUnused(taken...)
}

func (p recreation) checkGuest() *step.Outcome {
	if wiping := p.Wiping("its rebuild"); wiping != nil {
		return p.fail(status.SnippetFormats, wiping.Message)
	}
	if p.Have != nil && p.Have.IsProtected() {
		return p.fail(status.Aborted, "someone protected the guest during its recreation")
	}
	return nil
}

func (p recreation) stop() *step.Outcome {
	if p.Have.Running && !p.Op.Running {
		return p.update(func(r *mark.Recreation) { r.Guest.Operation.Running = true }, "record that someone started %s", p.Have)
	}
	return cmp.Or(operation.Stop.Next(p.Context), step.Unprotect(p.Have))
}

func (p recreation) parkVolumes() *step.Outcome {
	g, r := p.Have, p.r
	if g == nil {
		return step.Each(r.Parked, func(v mark.Parked) *step.Outcome { return p.recover(p.Parking, v, v.At).If(!p.isParked(v)) })
	}
	if o := p.followIDs(); o != nil {
		return o
	}
	parked := slices.DeleteFunc(assignKeys(g, p.Parking, slices.Clone(r.Parked), ""), func(v mark.Parked) bool {
		return !v.Stays && proof.Covers(proof.Remade(g, r), v.Volume)
	})
	if len(parked) > len(r.Parked) {
		return p.update(func(r *mark.Recreation) { r.Parked = parked }, "record a further volume to park")
	}
	// Nothing else may move while a volume is in neither config: a second one could not
	// be told from it, and a container's placeholder would get its id and pass for it.
	for _, v := range r.Parked {
		if d, found := g.Find(v.Volume); !p.isParked(v) && (!found || d.IsPlaceholder()) {
			return cmp.Or(p.settleDepartures(), p.recover(p.Parking, v, v.At))
		}
	}
	for _, v := range r.Parked {
		if d, _ := g.Find(v.Volume); !p.isParked(v) {
			return input.Reassign(g, d, p.Parking, v.At)
		}
	}
	return nil
}

func (p recreation) destroyGuest() *step.Outcome {
	g := p.Have
	proofs := slices.Concat(proof.Placeholders(g), proof.Remade(g, p.r))
	for _, d := range g.Drives() {
		switch {
		case !d.IsDisk():
		case !g.Owns(d.Volume) && !d.IsUnused():
			return step.Detach(g, d)
		case g.Owns(d.Volume) && !proof.Covers(proofs, d.Volume):
			return step.Wait(status.VolumeConflict, "detach it and hand it to another guest", "%s has %s, which is not among its parked volumes", g, d.Volume)
		}
	}
	switch {
	case g.Notes != p.r.Notes:
		return p.update(func(r *mark.Recreation) { r.Notes = g.Notes }, "record the latest notes of %s", g)
	case g.HA != nil:
		return step.Run(step.RemoveHA{On: p.On(), KeepRules: true}, "take %s out of HA", g)
	}
	return p.Destroy(g, proofs, "whose volumes are parked in "+p.Parking.String()).In(string(p.r.Phase))
}

// followIDs gives the volumes that a new VM is to give up again the ids that their keys hold now.
func (p recreation) followIDs() *step.Outcome {
	if p.r.Phase != mark.Repark || p.Have.IsContainer() {
		return nil
	}
	parked := slices.Clone(p.r.Parked)
	for i, v := range parked {
		if d := p.returned(v); !p.isParked(v) && d.IsDisk() {
			parked[i].Volume = d.Volume
		}
	}
	if slices.Equal(parked, p.r.Parked) {
		return nil
	}
	return p.IfWasAway(p.update(func(r *mark.Recreation) { r.Parked = parked }, "record the ids that the volumes of %s have now", p.Have))
}

// returned is the drive in which the guest has got a parked volume back.
func (p recreation) returned(v mark.Parked) cluster.Drive {
	if d := p.Have.InForce(p.arrivalKey(v)); d.Volume != "" {
		return d
	}
	return p.Have.InForce(v.Key)
}

// reparked returns the parked volumes under the ids that they have in the new guest.
func (p recreation) reparked() (parked []mark.Parked) {
	for _, v := range p.r.Parked {
		// One that is in another key now is parked as a further volume.
		if v.Was, v.Volume = v.Volume, cmp.Or(p.Parking.InForce(v.At).Volume, p.returned(v).Volume); v.Volume != "" {
			parked = append(parked, v)
		}
	}
	return parked
}

// recover lists a volume that a guest owns, and that a partial reassignment left in no config.
func (p recreation) recover(g *cluster.Guest, v mark.Parked, key string) *step.Outcome {
	switch volumes, query := p.Arrived(g, option.StorageOf(v.Volume)); {
	case query != nil:
		return query
	case len(volumes) != 1:
		return step.Wait(status.VolumeMissing, fmt.Sprintf("find it, and put it in %s of %s", key, g),
			"the volume from %s (%s) is in no config, so the recreation waits", v.Key, v.Volume)
	case g.IsContainer() && g.Running: // The line would stay pending.
		return step.Wait(status.VolumeMissing, "shut it down, and the recreation goes on", "someone started %s before it had its volume from %s", g, v.Key)
	case cluster.IsUnusedKey(key):
		return step.List(g, key, volumes[0].ID, nil)
	default:
		return step.List(g, key, volumes[0].ID, p.oldGuest().InForce(v.Key).Options())
	}
}

// recoverIfOwned is recover for a volume that may have gone elsewhere.
func (p recreation) recoverIfOwned(g *cluster.Guest, v mark.Parked, key string) *step.Outcome {
	volumes, query := p.Unlisted(g, option.StorageOf(v.Volume))
	return cmp.Or(query, p.recover(g, v, key).If(len(volumes) > 0))
}

// settle mends a partial reassignment, or waits for root to. It returns a boot disk that one has orphaned.
func (p recreation) settle() (orphans []string, wait *step.Outcome) {
	g, op := p.Have, p.Op
	switch {
	case g == nil || g.Node != p.Parking.Node:
		return nil, nil
	case p.r.Phase == mark.Park:
		return nil, p.settleDepartures()
	case p.Next.Operation == nil || op.Stopped:
		return nil, nil
	}
	if o := step.Each(p.r.Parked, p.settleArrival); o != nil || op.Slot == "" || g.Config[op.Slot] != "" {
		return nil, o
	}
	if staged, found := p.Parking.Find(p.Parking.Mark.Staged.Volume); found {
		return nil, p.PartialReassign(p.Parking, staged, g, op.Slot)
	}
	return p.FindOrphan(p.Parking)
}

func (p recreation) settleDepartures() *step.Outcome {
	underway := slices.DeleteFunc(slices.Clone(p.r.Parked), p.isParked)
	return cmp.Or(
		step.Each(underway, func(v mark.Parked) *step.Outcome {
			d, found := p.Have.Find(v.Volume)
			return p.PartialReassign(p.Have, d, p.Parking, v.At).If(found)
		}),
		step.Each(underway, func(v mark.Parked) *step.Outcome {
			return p.recoverIfOwned(p.Parking, v, v.At).If(!p.Have.Has(v.Volume))
		}))
}

func (p recreation) settleArrival(v mark.Parked) *step.Outcome {
	if p.isParked(v) {
		return p.PartialReassign(p.Parking, p.Parking.InForce(v.At), p.Have, p.arrivalKey(v)).If(!v.Stays)
	}
	return p.recoverIfOwned(p.Have, v, p.arrivalKey(v)).If(p.returned(v).Volume == "")
}
