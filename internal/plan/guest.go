package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/mark"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// Compute plans for the guest or Disk that in.Ref names.
func Compute(in Input) Plan {
	if in.Ref.Kind == spec.KindDisk {
		return computeDisk(in)
	}
	p := &guestPlanner{planner: newPlanner(in), want: in.Set.Guests[in.Ref]}
	p.findGuests()
	p.chooseImage()
	p.forgetMissed()
	p.decide()
	p.rememberRoot()
	p.report()
	return p.Plan
}

// guestPlanner plans for a VM or a container.
type guestPlanner struct {
	planner
	want *spec.Guest
	// have is the guest that bears the document's mark, or nil.
	have *Guest
	// next is the mark as it should be now.
	next     *mark.Mark
	stagings []*Guest
	parking  *Guest
	// holders have the data that deletes of a container of this name kept.
	holders []*Guest
	// keep is the staging guest that a rebuild counts on.
	keep *Guest

	boot     bootImage
	mounting mounting
	difference
}

func (p *guestPlanner) decide() bool {
	if p.parkingInDoubt() {
		return true
	}
	switch p.Known.Parking = 0; {
	case p.parking != nil:
		p.Known.Parking = p.parking.VMID
		return p.recreate()
	case p.have == nil:
		return p.absent()
	case p.twins():
		return true
	}
	p.remember()
	p.compare()
	if p.next.Operation != nil {
		return p.operate()
	}
	return p.settleKept() || p.leave() || p.unreachable(p.have.Node) || p.abort() || p.blocked() || p.recheck() || p.soak() ||
		p.undoFirstStart() || p.converge() || p.softly(p.withdrawUntried) || p.softly(p.checkMounts) || p.softly(p.power) || p.softly(p.reportStrays) ||
		p.softly(p.rollBack) || p.softly(p.rebuild) || p.softly(p.restart) || p.softly(p.checkRunning) || p.softly(p.undrain) ||
		p.tidy() || p.rest()
}

// asked reports whether a request of one of these types is still to be served.
func (p *guestPlanner) asked(types ...RequestType) bool {
	request := p.Intent.Request
	return slices.Contains(types, request.Type) && request.At.After(p.Known.Served) &&
		(p.have == nil || request.At.After(p.have.Mark.Served))
}

// decline ends a request that cannot be served, with the present condition as
// the reason. The API plans before it stores a request, so this is rare.
func (p *guestPlanner) decline(next, format string, args ...any) bool {
	p.Known.Served = p.Intent.Request.At
	return p.refuse("", status.Unsupported, next, format, args...)
}

// rest says how a guest stands for which no step is left.
func (p *guestPlanner) rest() bool {
	// A command that waits is news, and a failure from before it is not.
	queued := len(p.holds) > 0 && p.asked(Rebuild, Recreate, Restart, Rollback)
	switch failure := p.next.Failure; {
	case failure != nil && !p.isPast(failure) && (failure.Down || !queued):
		p.FailedAt = failure.At
		return p.wait(failure.Reason, p.remedy(failure), "%s", failure.Message)
	case len(p.holds) > 0:
		return p.waitFor(p.holds[0])
	case p.Outdated:
		return p.wait(status.Outdated, p.updateCommand(), "%s is newer than what it runs", p.boot.newest.File)
	}
	return p.wait(status.Converged, "", "as its document says")
}

// report fills in what status shows whatever was decided.
func (p *guestPlanner) report() {
	p.reportRequest()
	p.GoingBack = p.isGoingBack()
	p.AtRebuild = p.atRebuild()
	if p.have == nil {
		if p.Creates && p.Reason == status.StepFailed {
			p.FailedDigest = p.boot.best.Digest
		}
		return
	}
	p.Guest = p.have
	m := p.next
	if m == nil {
		return
	}
	if m.Boot != nil {
		p.Origin = *m.Boot
	} else if origin, ok := m.Media[p.boot.medium]; ok {
		p.Origin = origin
	}
	if op := m.Operation; op != nil && p.Reason == status.RollbackFailed && op.New.Origin != nil && p.have.inForce(op.Slot).volume == op.New.Volume {
		p.Origin = *op.New.Origin // The undo is stuck on the disk that it is to take out.
		p.Outdated = p.Outdated && p.Origin.Digest != p.boot.newest.Digest
	}
	for _, block := range m.Blocked {
		p.Blocked = append(p.Blocked, block.Digest)
	}
	if m.Failure != nil {
		if p.FailedDigest = cmp.Or(p.FailedDigest, m.Failure.Digest); p.Origin.Unchecked {
			p.FailedDigest = cmp.Or(p.FailedDigest, p.Origin.Digest)
		}
		if p.mayRevive(m.Failure) {
			p.wakeAt(m.Failure.At.Add(reviveWithin))
		}
		if m.Failure.Down {
			// A guest that we broke keeps its turn, so that the damage does not spread.
			p.Down, p.Turn = true, p.turn(Disrupt)
		}
	}
	if op := m.Operation; op != nil && op.Running && op.Type != mark.Create && !p.have.Running {
		p.Down = true
	}
	p.reportSoak()
	p.Previous = p.previous()
	p.reportHalt()
	p.reportWipes()
	if unseen := p.unseen(); len(unseen) > 0 {
		p.notef("the guest sees the new %s at its next start", strings.Join(unseen, ", "))
	}
	for _, hold := range p.holds {
		if hold != p.Condition {
			p.Notes = append(p.Notes, hold.Message+"; "+hold.Next)
		}
	}
}

// reportRequest tells of a command that is yet to be served, since whoever looks
// may not be the one who gave it.
func (p *guestPlanner) reportRequest() {
	request := p.Intent.Request
	if !p.asked(request.Type) {
		return
	}
	if p.Requested = request.Type; request.Leaves() && p.Operating {
		p.notef("someone asked for a %s, which follows this %s; to cancel it: %s", request.Type, p.Operation, p.command("abort"))
	}
}

// reportHalt is for a guest that has an image which failed on another.
func (p *guestPlanner) reportHalt() {
	guest := p.Images.HaltedBy(p.boot.name, p.Origin.Digest)
	if guest == "" || p.boot.slot == "" || p.Operating || p.asked(Rollback, Rebuild, Recreate) {
		return
	}
	next := "to go back here too: " + p.command("rollback")
	if p.wayBack() == nil {
		next = "for a disk from the newest file that is not blocked: " + p.command("rebuild")
	}
	p.notef("its %s %s; %s", p.Origin.File, HaltCause(guest), next)
}

// unseen returns the options that are in the config, and not yet in the guest.
func (p *guestPlanner) unseen() []string {
	if !p.have.Running || p.have.Started.After(p.Known.UnseenSince) {
		p.Known.Unseen, p.Known.UnseenSince = nil, time.Time{}
	}
	return slices.DeleteFunc(slices.Clone(p.Known.Unseen), p.have.isPending)
}
