package parking

import (
	"cmp"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
)

// Parked volumes on their way back, to the new guest or to the restored one.

// arrivalKey is where a parked volume first lands in the guest.
func (p recreation) arrivalKey(v mark.Parked) string {
	if p.Have.IsContainer() || cluster.IsUnusedKey(v.Key) || cluster.IsUnusedKey(v.At) {
		return v.At
	}
	return v.Key
}

// comesBack is false for the boot disk of the other guest: the old one's in the new, and a rollback's in the old.
func (p recreation) comesBack(v mark.Parked) bool {
	if p.r.Phase == mark.Restore {
		return !v.Incoming
	}
	return !v.Stays
}

// unprotect lifts, until the operation ends, a protection that someone gave a container
// meanwhile. It would keep the container from getting its mount points back.
func (p recreation) unprotect() *step.Outcome {
	if !p.Have.IsContainer() || !p.Have.IsProtected() {
		return nil
	}
	record := p.update(func(r *mark.Recreation) { r.Guest.Operation.Protected = true }, "record that someone protected %s", p.Have)
	return cmp.Or(record.If(!p.r.Guest.Operation.Protected), step.Unprotect(p.Have))
}

// takeBack gives the guest its parked volumes, in their slots and with their options.
func (p recreation) takeBack() *step.Outcome { return step.Each(p.r.Parked, p.takeBackOne) }

// freeStandIn frees the root that a container was made with, once another has its place.
func (p recreation) freeStandIn() *step.Outcome {
	g, key := p.Have, proof.StandInKey(p.r)
	if !g.IsContainer() || !p.hasStandIn() {
		return nil
	}
	if d := g.InForce(cluster.PlaceholderSlot); d.IsPlaceholder() {
		return step.Run(step.Update{On: p.On(), Delete: []string{d.Key}, Set: map[string]string{key: d.Volume}}, "detach the placeholder of %s", g)
	}
	// Proxmox lists a detached placeholder a second time, and frees it with the last entry.
	d, _ := g.Find(g.InForce(key).Volume)
	return step.Remove(g, d.Key, "free the stand-in root %s in %s of %s", d.Volume, d.Key, g).Freeing(proof.StandIn(g, p.r)...).If(d.IsUnused())
}

func (p recreation) takeBackOne(v mark.Parked) *step.Outcome {
	g, arrival, root := p.Have, p.arrivalKey(v), p.Have.InForce(cluster.RootSlot).Volume
	isRoot := v.Key == cluster.RootSlot
	waiting := g.InForce(arrival)
	if waiting.Volume == "" {
		waiting = p.leftBehind(v)
	}
	switch old := p.oldGuest().InForce(v.Key); {
	case !p.comesBack(v):
	case p.isParked(v) && isRoot && p.r.StandIn != root: // After a partial reassignment, it would pass for the guest's own.
		return p.update(func(r *mark.Recreation) { r.StandIn = root }, "record that %s stands in for the root", root)
	case p.isParked(v):
		return p.arrival(v, arrival).Next(p.Input)
	case cluster.IsUnusedKey(v.Key) && waiting.Volume != "":
	case waiting.IsUnused() && old.Option != nil:
		update := step.Setting(g, v.Key, cluster.DriveLine(g.Type, v.Key, waiting.Volume, old.Options()))
		if v.Incoming {
			update.Set[v.Key] = cluster.DriveLine(g.Type, v.Key, waiting.Volume, cluster.ReadOption(g.Type, v.Key, p.Op.New.Options))
		}
		if isRoot {
			update.Set[proof.StandInKey(p.r)] = root
		}
		return step.Run(update, "attach %s to %s of %s", waiting.Volume, v.Key, g)
	// A migration gives out the ids anew, so StandIn then tells nothing.
	case waiting.Volume == "" && (g.InForce(v.Key).Volume == "" || (isRoot && g.Node == p.Parking.Node && root == p.r.StandIn)):
		return cmp.Or(p.arrival(v, arrival).Settle(p.Input), lost(p.arrival(v, arrival), v))
	}
	return nil
}

// leftBehind returns a volume that the old guest had detached, and not yet given
// up. Its id alone does not tell: one that comes back may be given that id.
func (p recreation) leftBehind(v mark.Parked) cluster.Drive {
	d, _ := p.Have.Find(v.Volume)
	arrived := slices.ContainsFunc(p.r.Parked, func(other mark.Parked) bool { return other.At == d.Key && !other.Incoming })
	if p.Next.Operation != nil || !d.IsUnused() || arrived || p.Have.Config[v.Key] != "" {
		return cluster.Drive{}
	}
	return d
}

// attachBorrowed attaches the volumes that the old guest used and did not own.
func (p recreation) attachBorrowed() *step.Outcome {
	g, old := p.Have, p.oldGuest()
	return step.Each(old.Drives(), func(d cluster.Drive) *step.Outcome {
		return step.Set(g, d.Key, old.Config[d.Key], "attach %s to %s of %s", d.Volume, d.Key, g).
			If(d.IsDisk() && !d.IsUnused() && !old.Owns(d.Volume) && g.Config[d.Key] == "")
	})
}

// restoreBootOrder brings back the order, which loses each drive that leaves.
func (p recreation) restoreBootOrder() *step.Outcome {
	g, order := p.Have, p.oldGuest().BootOrder()
	if len(order) == 0 && p.Op.Slot != "" && !g.IsContainer() {
		order = []string{p.Op.Slot}
	}
	order = slices.DeleteFunc(order, func(key string) bool { return g.Config[key] == "" })
	return step.Set(g, "boot", cluster.BootLine(order), "set the boot order of %s to %s", g, strings.Join(order, ", ")).
		If(len(order) > 0 && !slices.Equal(order, g.BootOrder()))
}

// recordFilled writes the old guest's mark with the ids that its volumes have now.
func (p recreation) recordFilled() *step.Outcome {
	g, m := p.Have, p.r.Guest.Clone()
	m.UUID, m.Previous = g.UUID(), nil
	// What someone added to the new guest has no old id, whatever its id is.
	renumbered := slices.ContainsFunc(p.r.Parked, func(v mark.Parked) bool { return v.Was != "" })
	for i, record := range m.Volumes {
		for _, v := range p.r.Parked {
			if cmp.Or(v.Was, v.Volume) != record.ID || (renumbered && v.Was == "") || !p.comesBack(v) {
				continue
			}
			key := v.Key
			if cluster.IsUnusedKey(key) && g.Config[v.At] != "" {
				key = v.At
			}
			if cluster.IsUnusedKey(key) {
				m.Volumes[i].Unused = key
			}
			if m.Volumes[i].ID = cmp.Or(g.InForce(key).Volume, record.ID); record.Name == mark.PreviousPrefix+record.ID {
				m.Volumes[i].Name = mark.PreviousPrefix + m.Volumes[i].ID
			}
		}
	}
	op, c := m.Operation, operation.Context{Diff: p.Diff, Op: m.Operation}
	op.Stopped = true
	switch present := g.InForce(op.Slot).Volume; {
	case op.Slot == "":
	case p.r.Phase == mark.Build:
		op.New.Volume = present
		c.Install(m, op.New, true)
	default:
		old := op.Old
		old.Volume = present
		c.Install(m, old, false)
	}
	return step.WriteMark(g, m, "record the volumes of %s, in the %s phase", g, p.r.Phase)
}
