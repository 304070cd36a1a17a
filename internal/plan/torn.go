package plan

import (
	"fmt"
	"slices"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// torn is halfRenamed for a step that has failed.
func (p *planner) torn(step Step) bool {
	handover, ok := step.Action.(Reassign)
	return ok && p.Attempts[step.Summary].Failures > 0 && p.halfRenamed(handover.Guest, handover.Guest.inForce(handover.Slot), handover.To, handover.ToSlot)
}

// halfRenamed waits after a handover that renamed the volume and then wrote no config,
// as when quorum is lost just then. The giver still lists the old id, and the
// next volume to arrive there would get that id, and pass for the other one. So
// nothing may go on, or turn back. Only root can drop the entry: deleting it
// through the API would free whatever has the id.
func (p *planner) halfRenamed(from *Guest, d drive, to *Guest, key string) bool {
	owned, known := p.stored(from.Node, d.storage(), from.VMID)
	if !known || hasVolume(owned, d.volume) {
		return !known
	}
	arrived, known := p.arrived(to, d.storage())
	if !known {
		return true
	}
	line := "the volume's new id"
	if len(arrived) == 1 {
		line = arrived[0].ID
		if !isUnusedKey(key) {
			line = driveLine(to.Type, key, line, d.options())
		}
	}
	p.wakeAt(p.Now.Add(lookAgain))
	next := fmt.Sprintf("as root on %s, remove the line %s from %d.conf, and add %q to %d.conf", from.Node, d.key, from.VMID, key+": "+line, to.VMID)
	return p.wait(status.VolumeConflict, next, "%s still lists %s, which Proxmox renamed for %s before the handover broke off", from, d.volume, to)
}

// Only the way forward meets a broken handover, by trying it again. So an
// operation looks for one before it turns back, and mends it or waits.

// settleDelivery does that for the boot disk of a replace or a rollback.
func (p *guestPlanner) settleDelivery(op *mark.Operation) bool {
	g, s := p.have, p.Cluster.Guest(op.Staging)
	if op.New.Volume != "" || g.Config[op.Inbox] != "" || s == nil || s.Mark == nil || s.Node != g.Node {
		return false
	}
	if d := s.offeredDrive(); d.isDisk() {
		return p.halfRenamed(s, d, g, op.Inbox)
	}
	return p.findStray(s)
}

// settleParking does that for the volumes of a recreation.
func (p *guestPlanner) settleParking() bool {
	g, r := p.have, p.parking.Mark.Recreation
	switch {
	case g == nil || g.Node != p.parking.Node:
		return false
	case r.Phase == mark.Park:
		return p.settleDepartures(r)
	}
	op := p.next.Operation
	return op != nil && !op.Stopped && (p.settleArrivals(r) || p.settleBootDisk(op))
}

func (p *guestPlanner) settleDepartures(r *mark.Recreation) bool {
	var unlisted []mark.Parked
	for _, v := range r.Parked {
		switch d, found := p.have.find(v.Volume); {
		case p.parking.Config[v.At] != "":
		case !found:
			unlisted = append(unlisted, v)
		case p.halfRenamed(p.have, d, p.parking, v.At):
			return true
		}
	}
	return slices.ContainsFunc(unlisted, func(v mark.Parked) bool { return p.recoverIfOwned(p.parking, v, v.At) })
}

func (p *guestPlanner) settleArrivals(r *mark.Recreation) bool {
	g := p.have
	return slices.ContainsFunc(r.Parked, func(v mark.Parked) bool {
		key := p.arrivalKey(v)
		if d := p.parking.inForce(v.At); d.volume != "" {
			return !v.Stays && p.halfRenamed(p.parking, d, g, key)
		}
		return g.Config[key] == "" && g.Config[v.Key] == "" && p.recoverIfOwned(g, v, key)
	})
}

func (p *guestPlanner) settleBootDisk(op *mark.Operation) bool {
	if op.Slot == "" || p.have.Config[op.Slot] != "" {
		return false
	}
	if staged, found := p.parking.find(p.parking.Mark.Staged.Volume); found {
		return p.halfRenamed(p.parking, staged, p.have, op.Slot)
	}
	return p.findStray(p.parking)
}

// recoverIfOwned is recover for a volume that may have gone elsewhere.
func (p *guestPlanner) recoverIfOwned(g *Guest, v mark.Parked, key string) bool {
	volumes, known := p.unlisted(g, option.StorageOf(v.Volume))
	return !known || (len(volumes) > 0 && p.recover(g, v, key))
}

// findStray looks for the boot disk of a handover that wrote only the giver's
// config, and reports whether it has yet to look or must wait. The guest then owns the
// disk unlisted. It may own data that way too, so the disk is named and never used.
func (p *guestPlanner) findStray(giver *Guest) bool {
	var storage string
	var size option.Size
	switch {
	case giver == nil || giver.Mark == nil:
	case giver.Mark.Previous != nil:
		storage, size = option.StorageOf(giver.Mark.Previous.Volume), readBootSize(giver, giver.Mark.Previous.Boot)
	case giver.Mark.Staged != nil:
		storage, size = giver.Mark.Staged.Storage, option.Size(giver.Mark.Staged.SizeBytes)
	}
	if storage == "" {
		return false
	}
	strays, known := p.unlisted(p.have, storage)
	strays = slices.DeleteFunc(strays, func(v StoredVolume) bool { return slices.Contains(p.next.Strays, v.ID) })
	if !known || len(strays) != 1 || (size != 0 && (strays[0].Size < size || strays[0].Size >= size+rounding)) {
		return !known
	}
	if kept := giver.Mark.Previous; kept != nil && kept.IsData() { // No image can make it again.
		next := fmt.Sprintf("as root on %s, add %q to %d.conf", p.have.Node, p.next.Operation.Inbox+": "+strays[0].ID, p.have.VMID)
		return p.wait(status.VolumeConflict, next, "a handover broke off and left %s of %s in no config", keptName(kept), p.have)
	}
	p.next.Strays = append(p.next.Strays, strays[0].ID)
	return false
}

// reportStrays names each stray boot disk for as long as it is there. It comes
// before any operation, which could give the id of a freed one to data.
func (p *guestPlanner) reportStrays() bool {
	g := p.have
	for i, id := range p.next.Strays {
		unlisted, known := p.unlisted(g, option.StorageOf(id))
		if known && !hasVolume(unlisted, id) {
			p.next.Strays = slices.Delete(p.next.Strays, i, i+1)
			return (!g.Running && p.foreignPending("writing to the stopped guest")) || p.writeMark(g, p.next, "forget the stray volume %s", id)
		}
		p.notef("a handover broke off and left a boot disk in no config; to free it, run on %s: pvesm free %s", g.Node, id)
		if !known {
			return true
		}
	}
	return false
}
