package plan

import (
	"strings"
	"time"

	"pve-operator/internal/mark"
	"pve-operator/internal/status"
)

// An operation stops a guest and brings it back. It is in the guest's notes
// from before the stop until all is as it should be, so any later run finishes it.

func (p *guestPlanner) begin(op *mark.Operation) bool {
	before := p.next.Clone()
	p.open(op)
	if p.writeMark(p.have, p.next, "begin the %s of %s", op.Type, p.have); p.Step == nil {
		p.next = before // It has to wait, and status must not tell of it as begun.
	}
	return true
}

// open puts an operation in the next mark, with all that must be put back after it.
func (p *guestPlanner) open(op *mark.Operation) {
	g := p.have
	op.Phase, op.Started, op.Node, op.Generation = mark.Forward, p.Now, g.Node, g.comingGeneration()
	if latest := p.Known.Latest.Started; !op.Started.After(latest) {
		op.Started = latest.Add(time.Nanosecond) // Or, after a step of the clock, it would pass for an old one.
	}
	if g.HA != nil && g.HA.State != haIgnored {
		op.HAState = g.HA.State
		if op.Type == mark.Stop && op.HAState == haStarted {
			op.HAState = haStopped
		}
	}
	op.Unused, op.Others = p.otherUnused(op), p.otherVolumes(op)
	op.Protected = g.isProtected() && g.isContainer() && op.Slot != ""
	p.next.Operation, p.next.Soak = op, p.soakAfter(op)
	p.next.Operations++
	if op.Type != mark.Stop && op.Failure == nil && p.asked(requestsServedBy[op.Type]...) {
		p.next.Served = p.Intent.Request.At
	}
}

var requestsServedBy = map[mark.OperationType][]RequestType{
	mark.Restart:  {Restart},
	mark.Replace:  {Restart, Rebuild},
	mark.Recreate: {Restart, Rebuild, Recreate},
	mark.Rollback: {Rollback},
}

// operate goes on with the operation in the guest's notes.
func (p *guestPlanner) operate() bool {
	op := p.next.Operation
	if op.Type == mark.Create {
		return p.finishCreation(op)
	}
	p.engage(op)
	if p.unreachable(p.have.Node) || p.outlived(op) || p.followMove(op) || p.doubtSpare(op) {
		return true
	}
	if reason, message := p.calledOff(op); reason != "" && op.Phase == mark.Forward {
		return p.settleDelivery(op) || p.callOff(op, reason, message)
	}
	switch {
	case op.Phase == mark.Undo:
		return p.undo(op) && p.abandonIfStuck(op)
	case op.Phase == mark.Commit:
		return p.retire(op, op.Old, op.Type == mark.Rollback || isTainted(op.Old) || p.yieldsToPrevious(op.Old)) || p.finish(op, op.Failure)
	case op.Type == mark.Restart || op.Type == mark.Stop:
		return p.cycle(op)
	}
	return p.guardReplace(op) || p.takeDelivery(op) || p.swap(op, op.New, op.Old, p.failStop) || p.bringUp(op, true, p.failHealth) || p.commit(op)
}

func (p *guestPlanner) engage(op *mark.Operation) {
	p.why = "the " + string(op.Type) + " begun at " + op.Started.Format("2006-01-02 15:04:05 MST")
	p.Turn, p.unpausable = p.turn(Disrupt), true
	p.Operating, p.Operation = true, op.Type
	if op.Type != mark.Rollback {
		p.Target = op.Digest()
	}
	p.handOverHooks(op)
	p.wakeAt(p.Now.Add(lookAgain))
	switch {
	case op.Type == mark.Stop:
		p.activity, p.Turn = status.Updating, Turn{}
	case op.Phase == mark.Undo || op.Type == mark.Rollback:
		p.activity = status.RollingBack
	case op.Type == mark.Restart:
		p.activity = status.Restarting
	default:
		p.activity = status.Rebuilding
	}
}

// round tells the steps of one operation and direction from those of another.
func (p *guestPlanner) round() string {
	op := p.next.Operation
	switch {
	case op == nil:
		return ""
	case op.Phase == mark.Undo:
		return ", after the undo"
	}
	return ", after the " + string(op.Type)
}

// try is do for a step whose lasting failure ends the operation.
func (p *guestPlanner) try(step Step, fail func(cause string) bool) bool {
	if attempt := p.Attempts[step.Summary]; attempt.GaveUp() {
		return fail(attempt.Condition.Message)
	}
	return p.once(step)
}

// insist is do for a step of a stop or a swap. Once it has failed for good, fail
// decides, or has it tried on.
func (p *guestPlanner) insist(op *mark.Operation, step Step, fail func(op *mark.Operation, attempt Attempt) bool) bool {
	attempt := p.Attempts[step.Summary]
	return (attempt.GaveUp() && fail(op, attempt)) || p.do(step)
}

// stop shuts the guest down, with HA told to keep its hands off.
func (p *guestPlanner) stop(op *mark.Operation, fail func(op *mark.Operation, attempt Attempt) bool) bool {
	g := p.have
	if g.Running && !op.Running && op.Type != mark.Stop {
		op.Running = true
		return p.writeMark(g, p.next, "record that someone started %s", g)
	}
	if g.Running && op.Phase == mark.Forward && op.Type != mark.Rollback && p.Paused {
		return p.restoreHA(op) || p.wait(status.Paused, p.resumeCommand(), "paused before the guest is stopped for its %s", op.Type)
	}
	if g.Running && op.Phase == mark.Forward && p.foreignPending("stopping the guest") {
		return true
	}
	if g.HA != nil && g.HA.State != haIgnored && op.HAState != "" {
		step := stepf(SetHA{On: On{g}, HA: HA{State: haIgnored, Group: g.HA.Group}}, "have HA ignore %s for now", g)
		return p.insist(op, step, fail)
	}
	if !g.Running {
		return false
	}
	step := stepf(Shutdown{On: On{g}, Timeout: p.want.ShutdownTimeout(), Force: p.mayForce(op)}, "shut down %s", g)
	if op.Phase == mark.Undo {
		step.Summary += " to undo the change"
	}
	return p.insist(op, step, fail)
}

// mayForce reports whether a stop ends in a power cut at its timeout. A guest that
// has failed its check may hang, and would otherwise stay on its bad disk for good.
func (p *guestPlanner) mayForce(op *mark.Operation) bool {
	if p.parking != nil {
		op = p.parking.Mark.Recreation.Guest.Operation
	}
	answersFailure := op.Type == mark.Rollback && op.Phase == mark.Forward && op.Failure != nil
	if op.FailedCheck || answersFailure || (op.Slot != "" && isUnproven(p.next.Failure)) {
		return p.want.MayForceFailed()
	}
	return p.want.MayForce()
}

// cycle is a restart or a stop: what only a stopped guest allows is done on the way.
func (p *guestPlanner) cycle(op *mark.Operation) bool {
	g := p.have
	if op.Type == mark.Stop {
		return (g.Running && p.stop(op, p.failStop)) || p.finish(op, nil)
	}
	if !op.Stopped {
		if p.stop(op, p.failStop) {
			return true
		}
		if p.blocker != nil && p.blocker.Step != nil {
			return p.blocked()
		}
		if p.changeMedium(op, op.New) || (p.blocker == nil && p.converge()) {
			return true
		}
		op.Stopped = true
		return p.writeMark(g, p.next, "record that %s has stopped", g)
	}
	if op.Slot != "" {
		return p.bringUp(op, true, p.failHealth) || p.commit(op)
	}
	if p.bringUp(op, true, func(cause string) bool {
		if p.owesCheck() {
			return p.failOwedCheck(op, cause)
		}
		return p.finish(op, &mark.Failure{Reason: status.Unhealthy, Message: "after a restart: " + cause, At: p.Now, Down: true})
	}) {
		return true
	}
	if left := p.awaitingRestart(); len(left) > 0 && op.Failure == nil && !p.Intent.Changed.After(op.Started) {
		// Without this, restart: auto would go round for ever.
		return p.finish(op, &mark.Failure{Reason: status.StepFailed, Message: "a restart did not bring about the change of " + strings.Join(left, ", "), At: p.Now})
	}
	return p.finish(op, op.Failure)
}

// bringUp starts the guest, checks it, and tells the afterStart hook.
func (p *guestPlanner) bringUp(op *mark.Operation, checked bool, fail func(cause string) bool) bool {
	g := p.have
	if !op.Running {
		return false
	}
	if !g.Running && p.try(stepf(Start{On{g}}, "start %s%s", g, p.round()), fail) {
		return true
	}
	health := p.healthCheck()
	check := stepf(health, "await %s%s", p.awaited(health), p.round())
	// A guest that stopped while we could not see it may have gone down with its node.
	if blind := p.Attempts[check.Summary]; !g.Running && blind.Failures > 0 && !blind.Final && p.try(stepf(Start{On{g}}, "start %s again%s", g, p.round()), fail) {
		return true
	}
	if checked && p.try(check, fail) {
		return true
	}
	if p.Attempts[check.Summary].Done {
		p.recordMounted(health.Mounts)
	}
	if program := p.want.Hooks.AfterStart; program != "" && p.try(p.hook("afterStart", program), fail) {
		return true
	}
	if checked && op.Slot == "" && p.owesCheck() {
		p.changeOrigin(func(origin *mark.Origin) { origin.Untried, origin.Unchecked = false, false })
	}
	return false
}

// finish puts back what the operation set aside, and takes it out of the notes.
func (p *guestPlanner) finish(op *mark.Operation, failure *mark.Failure) bool {
	g := p.have
	if p.restoreHA(op) || (op.Protected && p.protect(g)) {
		return true
	}
	p.next.Operation, p.next.Failure = nil, failure
	if failure == nil && op.Running && op.Type != mark.Create && op.Type != mark.Rollback {
		p.next.Returned = p.Now
	} else {
		p.next.Soak = nil
	}
	if p.asked(Abort) {
		p.next.Served = p.Intent.Request.At
	}
	p.writeMark(g, p.next, "end the %s of %s", op.Type, g)
	p.next.Operation = op
	if op.Phase != mark.Undo && failure == op.Failure {
		failure = nil // A rollback or a start that answers a failure has itself succeeded.
	}
	if p.Step != nil {
		p.Step.Ends = &Outcome{Type: op.Type, Started: op.Started, Digest: op.Digest(), Served: op.Running && op.Type != mark.Create, Failure: failure}
	}
	return true
}

func (p *guestPlanner) restoreHA(op *mark.Operation) bool {
	g := p.have
	return g.HA != nil && op.HAState != "" && g.HA.State == haIgnored &&
		p.do(stepf(SetHA{On: On{g}, HA: HA{State: op.HAState, Group: g.HA.Group}}, "give %s back to HA", g))
}
