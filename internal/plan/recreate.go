package plan

import (
	"fmt"
	"maps"
	"slices"

	"pve-operator/internal/mark"
	"pve-operator/internal/status"
)

// A recreation destroys the guest and makes it again. Meanwhile a protected
// parking guest owns its volumes, and its notes hold all that it takes to go on,
// or to make the old guest again. parking.go moves the volumes.

// madeAnew are the options that Proxmox writes by itself.
var madeAnew = []string{"digest", "meta", "vmgenid", "parent", "lock", "template", passwordKey}

// beginRecreation makes the staging guest the parking guest, or makes one.
func (p *guestPlanner) beginRecreation(op *mark.Operation) bool {
	g := p.have
	op.Type = mark.Recreate
	p.open(op)
	if g.HA != nil {
		op.HAState = g.HA.State
	}
	recreation := &mark.Recreation{Phase: mark.Park, Guest: p.next, Notes: g.Notes, Config: maps.Clone(g.Config), Pool: g.Pool}
	if g.HA != nil {
		recreation.HAGroup = g.HA.Group
	}
	for _, key := range madeAnew {
		delete(recreation.Config, key)
	}

	if p.keep == nil {
		m := p.newMark(mark.RoleParking, 0)
		m.Recreation = recreation
		recreation.Parked = assignParking(g, &Guest{Type: g.Type}, nil, op.Slot)
		return p.createHelper(m, g.Node, map[string]string{"protection": "1"}, "", "make")
	}
	m := p.keep.Mark.Clone()
	m.Role, m.Recreation = mark.RoleParking, recreation
	recreation.Parked = assignParking(g, p.keep, nil, op.Slot)
	return p.writeMark(p.keep, m, "begin the recreation of %s", g)
}

// recreate goes on with the recreation in the parking guest's notes.
func (p *guestPlanner) recreate() bool {
	r := p.parking.Mark.Recreation
	op := new(*r.Guest.Operation)
	p.Down = op.Running && (p.have == nil || !p.have.Running)
	if p.have != nil {
		p.compare()
		if p.next.Operation == nil && p.next.Operations >= r.Guest.Operations {
			return p.closeParking(r)
		}
		if p.next.Operation != nil && r.Phase != mark.Park {
			op = p.next.Operation
			if !op.Stopped && !p.Memory.Doubt.stands() {
				p.Known.Doubt = Doubt{} // The notes of a guest that is being filled still have the old ids.
			}
		}
	}
	p.engage(op)
	if p.unreachable(p.parking.Node) || (p.have == nil && p.stranger(r.Guest.VMID)) || p.protect(p.parking) {
		return true
	}
	moved := p.have != nil && p.have.Node != p.parking.Node
	if moved || (r.Phase == mark.Park && p.exchanged(r)) {
		p.Known.Seen.Node = anotherNode
	}
	if p.have == nil && p.Known.Seen.Node == anotherNode {
		p.Known.Doubt = Doubt{} // It came of ids in the notes of a guest that is gone.
	}
	holds := slices.ContainsFunc(r.Parked, func(v mark.Parked) bool { return p.parking.Config[v.At] != "" })
	if r.Phase == mark.Park && ((moved && !holds) || p.exchanged(r)) {
		return p.failRecreation(status.StepFailed, fmt.Sprintf("someone moved %s or one of its volumes during its recreation", p.have))
	}
	if moved && (holds || r.Phase != mark.Restore) {
		return p.wait(status.Unsupported, "migrate it back to "+p.parking.Node, "%s was moved in the middle of its recreation", p.have)
	}
	if reason, message := p.calledOff(op); reason != "" && (r.Phase == mark.Park || r.Phase == mark.Build) {
		return p.failRecreation(reason, message)
	}
	if p.guardRecreation(r) {
		return true
	}
	switch r.Phase {
	case mark.Park:
		return p.vacate(op) || p.enter(mark.Build)
	case mark.Build:
		return p.build(op)
	case mark.Repark:
		p.activity = status.RollingBack
		return p.vacate(op) || p.enter(mark.Restore)
	default:
		p.activity = status.RollingBack
		return p.restore(op)
	}
}

// exchanged reports whether a slot that is yet to be parked holds another volume
// than it did, as after a move. The recorded ids then mean nothing.
func (p *guestPlanner) exchanged(r *mark.Recreation) bool {
	return p.have != nil && slices.ContainsFunc(r.Parked, func(v mark.Parked) bool {
		d := p.have.inForce(v.Key)
		return p.parking.Config[v.At] == "" && d.isDisk() && !d.isUnused() && !d.isStub() && d.volume != v.Volume
	})
}

// stranger waits when the vmid is taken by a guest without the mark.
func (p *guestPlanner) stranger(vmid int) bool {
	if !p.Cluster.Taken(vmid) {
		return false
	}
	p.wakeAt(p.Now.Add(lookAgain))
	g := p.Cluster.Guest(vmid)
	if g == nil {
		return p.unread(vmid)
	}
	return p.locked(g) || p.wait(status.MarkLost, "put our block back in its notes, or free the vmid",
		"%s does not bear our mark, so its recreation waits; its volumes are safe in %s", g, p.parking)
}

// parkingInDoubt waits while the parking guest is there and its notes cannot be
// read. The guest and the parked volumes would otherwise pass for gone.
func (p *guestPlanner) parkingInDoubt() bool {
	vmid := p.Known.Parking
	if vmid == 0 || p.parking != nil || !p.Cluster.Taken(vmid) || p.asked(Release) {
		return false
	}
	g := p.Cluster.Guest(vmid)
	switch {
	case g == nil:
		return p.unread(vmid)
	case g.Mark != nil:
		return false
	}
	p.wakeAt(p.Now.Add(lookAgain))
	return p.markLost(g, fmt.Sprintf("put the block back, or %s and take its volumes from %s by hand", p.command("release"), g))
}

// updateParking writes a changed copy of the recreation.
func (p *guestPlanner) updateParking(change func(*mark.Recreation), format string, args ...any) bool {
	m := p.parking.Mark.Clone()
	m.Recreation = new(*m.Recreation)
	m.Recreation.Guest, m.Recreation.Parked = m.Recreation.Guest.Clone(), slices.Clone(m.Recreation.Parked)
	change(m.Recreation)
	return p.writeMark(p.parking, m, format, args...)
}

func (p *guestPlanner) enter(phase mark.RecreationPhase) bool {
	return p.updateParking(func(r *mark.Recreation) { r.Phase = phase }, "go on to the %s phase of the recreation", phase)
}

// failRecreation turns a recreation back, towards the old guest.
func (p *guestPlanner) failRecreation(reason status.Reason, message string) bool {
	return p.settleParking() || p.updateParking(func(r *mark.Recreation) {
		if p.next != nil && len(p.next.Strays) > 0 {
			r.Guest.Strays = p.next.Strays // The mark that has them goes with the new guest.
		}
		p.next = r.Guest
		p.fail(r.Guest.Operation, reason, message)
		if asked, _ := p.calledOff(r.Guest.Operation); asked != "" {
			r.Guest.Served = p.Intent.Request.At
		}
		if r.Phase == mark.Park {
			r.Phase = mark.Restore // The old guest is still there, with some of its volumes.
			return
		}
		r.Phase = mark.Repark
		if p.have != nil {
			r.Parked = p.reparked(r)
		}
	}, "record that the recreation is undone")
}

// closeParking makes the parking guest a staging guest again, which holds the
// old boot disk, or the new one if that was never used. Ordinary tidying does the rest.
func (p *guestPlanner) closeParking(r *mark.Recreation) bool {
	p.activity, p.why, p.unpausable = status.Updating, "the recreation has ended", true
	op, m := r.Guest.Operation, p.parking.Mark.Clone()
	m.Role, m.Recreation = mark.RoleStaging, nil
	if r.Phase == mark.Build && op.Old.Volume != "" {
		if staged, found := p.parking.find(m.Staged.Volume); found && staged.isUnused() && p.parking.isContainer() {
			// This root only proved that the template unpacks.
			return p.unprotect(p.parking) || p.do(stepf(Update{On: On{p.parking}, Delete: []string{staged.key}}, "free the trial root %s", staged.volume))
		}
		m.Staged, m.Previous = nil, &mark.Previous{Boot: op.Old, Since: op.Started, Discarded: p.yieldsToPrevious(op.Old)}
		for _, parked := range r.Parked {
			if parked.Stays {
				m.Previous.Volume = p.parking.inForce(parked.At).volume
			}
		}
	}
	if m.Staged == nil && m.Previous == nil {
		m.Previous = &mark.Previous{Since: op.Started, Discarded: true}
	}
	return p.writeMark(p.parking, m, "end the parking of the volumes of %s", p.have)
}
