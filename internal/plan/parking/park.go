package parking

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
)

// Volumes on their way to the parking guest. A container's can only go as unusedN.
// A VM's go slot to slot, so that they keep their options.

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

// departure and arrival are a volume's transfers to the parking guest and back.
func (p recreation) departure(v mark.Parked) volume.Transfer {
	return volume.Transfer{From: p.Have, Source: v.Volume, Storage: option.StorageOf(v.Volume), To: p.Parking, Key: v.At, Options: p.oldGuest().InForce(v.Key).Options()}
}

func (p recreation) arrival(v mark.Parked, key string) volume.Transfer {
	t := p.departure(v)
	t.From, t.Source, t.To, t.Key = p.Parking, p.Parking.InForce(v.At).Volume, p.Have, key
	t.Unlisted = slices.Concat(p.r.Guest.Operation.Unlisted, p.r.Guest.Orphans, p.Have.Mark.Orphans)
	return t
}

func lost(t volume.Transfer, v mark.Parked) *step.Outcome {
	return step.Wait(status.VolumeMissing, fmt.Sprintf("find it, and put it in %s of %s", t.Key, t.To),
		"the volume from %s (%s) is in no config, so the recreation waits", v.Key, v.Volume)
}

func (p recreation) parkVolumes() *step.Outcome {
	g, parked := p.Have, p.r.Parked
	if g != nil {
		parked = slices.DeleteFunc(assignKeys(g, p.Parking, p.withPresentIDs(), ""), func(v mark.Parked) bool {
			return !v.Stays && proof.Covers(proof.Remade(g, p.r), v.Volume)
		})
	}
	if !slices.Equal(parked, p.r.Parked) {
		return p.update(func(r *mark.Recreation) { r.Parked = parked }, "record the volumes that %s has to park now", g)
	}
	// One at a time, in order: two volumes in no config could not be told apart.
	return step.Each(parked, func(v mark.Parked) *step.Outcome {
		return cmp.Or(p.departure(v).Next(p.Input), lost(p.departure(v), v)).If(!p.isParked(v))
	})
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

// withPresentIDs gives the volumes that a new VM is to give up again the ids that their keys hold now.
func (p recreation) withPresentIDs() []mark.Parked {
	parked := slices.Clone(p.r.Parked)
	for i, v := range parked {
		if d := p.returned(v); p.r.Phase == mark.Repark && !p.Have.IsContainer() && !p.isParked(v) && d.IsDisk() {
			parked[i].Volume = d.Volume
		}
	}
	return parked
}

// returned is the drive in which the guest has got a parked volume back.
func (p recreation) returned(v mark.Parked) cluster.Drive {
	if d := p.Have.InForce(p.arrivalKey(v)); d.Volume != "" {
		return d
	}
	if d := p.Have.InForce(v.Key); !v.Incoming || (p.r.StandIn != "" && d.Volume != p.r.StandIn) {
		return d
	}
	return cluster.Drive{}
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

// settle completes a reassignment that was cut, before the recreation turns back.
func (p recreation) settle() *step.Outcome {
	switch g, slot := p.Have, p.Op.Slot; {
	case g == nil || g.Node != p.Parking.Node:
		return nil
	case p.r.Phase == mark.Park:
		first := slices.IndexFunc(p.r.Parked, func(v mark.Parked) bool { return !p.isParked(v) })
		return step.Each(p.r.Parked[max(first, 0):first+1], func(v mark.Parked) *step.Outcome { return p.departure(v).Settle(p.Input) })
	case p.Next.Operation == nil || p.Op.Stopped:
		return nil
	case p.freeStandIn() != nil && !p.Attempt(p.freeStandIn()).GaveUp():
		return p.freeStandIn()
	default:
		return cmp.Or(step.Each(p.r.Parked, func(v mark.Parked) *step.Outcome {
			return p.arrival(v, p.arrivalKey(v)).Settle(p.Input).If(!v.Stays && p.returned(v).Volume == "")
		}), p.settleBootDisk().If(slot != ""))
	}
}

func (p recreation) settleBootDisk() *step.Outcome {
	if p.hasStandIn() {
		return nil // It is among the parked volumes.
	}
	return p.bootDiskArrival().Settle(p.Input)
}

func (p recreation) bootDiskArrival() volume.Transfer {
	t := p.arrival(mark.Parked{Volume: p.Parking.Offered()}, p.Op.Slot)
	t.Source, t.Options = p.Parking.Offered(), cluster.ReadOption(p.Have.Type, p.Op.Slot, p.Op.New.Options)
	return t
}
