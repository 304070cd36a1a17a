package plan

import (
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/status"
)

// How an operation turns back.

// turnBack writes down why the operation is undone. A failed image is blocked
// in the same write, which halts its rollout before the next guest's turn.
func (p *guestPlanner) turnBack(op *mark.Operation, reason status.Reason, message string) bool {
	p.fail(op, reason, message)
	return p.writeMark(p.have, p.next, "record that the %s of %s is undone", op.Type, p.have)
}

// isGoingBack is true already for the plan that writes a block. Others hear of that
// block as soon as it is written, and must not take the way back for ended.
func (p *guestPlanner) isGoingBack() bool {
	switch {
	case p.activity == status.RollingBack:
		return true
	case p.next == nil:
		return false
	case p.next.Soak != nil && p.next.Soak.Failure != "":
		return true
	}
	return slices.ContainsFunc(p.next.Blocked, func(block mark.Block) bool {
		written := p.have != nil && slices.ContainsFunc(p.have.Mark.Blocked, func(old mark.Block) bool { return old.At.Equal(block.At) })
		return !written && (block.Halts || p.Operating)
	})
}

func (p *guestPlanner) fail(op *mark.Operation, reason status.Reason, message string) {
	op.Phase = mark.Undo
	op.Failure = &mark.Failure{Reason: reason, Message: message, At: p.Now, Digest: blamed(op), Revive: reason == status.ShutdownTimeout && op.Running}
	asked := p.asked(Rollback) && p.Intent.Request.Digest == op.Digest()
	op.FailedCheck = reason == status.RollbackFailed || (reason == status.RolledBack && !asked)
	if op.Type != mark.Rollback && (reason == status.RolledBack || reason == status.Aborted) {
		halts := reason == status.RolledBack && (!asked || p.Intent.Request.Halts)
		if halts || !keepsImage(op) {
			p.blockDigest(mark.Block{Digest: op.Digest(), At: p.Now, Halts: halts, Asked: halts && asked})
		}
	}
}

// blamed returns the image that an operation's failure is about. That of a
// rollback is about the one that it was to get rid of: a failure of an older
// image would count as superseded, and be dropped unseen.
func blamed(op *mark.Operation) image.Digest {
	if op.Type == mark.Rollback && op.Old.Origin != nil {
		return op.Old.Origin.Digest
	}
	return op.Digest()
}

// failStop is for a failure before the new boot disk was ever started, which
// says nothing against the image.
func (p *guestPlanner) failStop(op *mark.Operation, attempt Attempt) bool {
	if op.Type == mark.Rollback && op.Failure != nil {
		return p.stuck(op, attempt) // It has failed on the disk that it would be left with.
	}
	return p.turnBack(op, stopFailure(attempt), attempt.Condition.Message)
}

func stopFailure(attempt Attempt) status.Reason {
	if attempt.Condition.Reason == status.ShutdownTimeout {
		return status.ShutdownTimeout
	}
	return status.StepFailed
}

const wasRolledBack = " was rolled back: "

func (p *guestPlanner) failHealth(cause string) bool {
	op := p.next.Operation
	if op.Type == mark.Rollback {
		return p.turnBack(op, status.RollbackFailed, fmt.Sprintf("%s did not come up, so the rollback was undone: %s", bootName(op.New), cause))
	}
	return p.turnBack(op, status.RolledBack, bootName(op.New)+wasRolledBack+cause)
}

// callOff undoes an operation on request, unless it cannot tell which disk is which.
func (p *guestPlanner) callOff(op *mark.Operation, reason status.Reason, message string) bool {
	p.next.Served = p.Intent.Request.At
	if present := p.have.inForce(op.Slot).volume; op.Slot == "" || present == op.Old.Volume || present == op.New.Volume {
		return p.turnBack(op, reason, message)
	}
	return p.abandon(op)
}

// abandonIfStuck lets an abort end an undo that waits for a person. One that is
// getting on is what an abort asks for anyway. It reports true, as the undo did.
func (p *guestPlanner) abandonIfStuck(op *mark.Operation) bool {
	stuck := p.Reason == status.OriginMismatch || p.Reason.Phase() == status.Failed
	return !stuck || !p.asked(Abort) || p.Intent.Request.Digest != "" || p.abandon(op)
}

// abandon drops an operation with every volume left as it is.
func (p *guestPlanner) abandon(op *mark.Operation) bool {
	message := "someone aborted the " + string(op.Type) + ", and its volumes were left as they were"
	failure := &mark.Failure{Reason: status.Aborted, Message: message, At: p.Now, Digest: blamed(op)}
	if p.Step = nil; op.Slot != "" && p.have.inForce(op.Slot).volume == op.New.Volume {
		p.install(op, op.New)
		if op.Running && op.Phase != mark.Commit && op.Type != mark.Restart && p.next.Boot != nil {
			p.changeOrigin(func(origin *mark.Origin) { origin.Unchecked = true })
		}
		if p.have.owns(op.Old.Volume) && p.isSpare(op, op.Old.Volume) {
			p.keepOnGuest(&mark.Previous{Boot: op.Old, Since: op.Started})
		}
	}
	return p.finish(op, failure)
}

// undo puts the guest back as it was before the operation.
func (p *guestPlanner) undo(op *mark.Operation) bool {
	g, failure := p.have, *op.Failure
	if inbox := g.inForce(op.Inbox).volume; op.New.Volume == "" && inbox != "" {
		op.New.Volume = inbox
		return p.writeMark(g, p.next, "record that the new boot disk is %s", inbox)
	}
	switch {
	case op.Slot == "":
	case op.Type == mark.Restart:
		if g.inForce(op.Slot).volume != op.Old.Volume && (p.stop(op, p.stuck) || p.changeMedium(op, op.Old)) {
			return true
		}
	case p.swap(op, op.Old, op.New, p.stuck):
		return true
	}

	// A guest that never stopped needs no check.
	checked := failure.Reason != status.ShutdownTimeout && op.Old.Volume != ""
	if isTainted(op.Old) {
		failure.Reason = status.Unhealthy // It stays off until it has a sound disk.
	} else if p.bringUp(op, checked, func(cause string) bool {
		failure.Reason, failure.Down = status.RollbackFailed, true
		failure.Message += "; the disk that it had before the " + string(op.Type) + " is back, and fails too: " + cause
		return false
	}) {
		return true
	}
	if op.Slot != "" && op.Type != mark.Restart {
		p.install(op, op.Old)
		if p.retire(op, op.New, op.Type != mark.Rollback) {
			return true
		}
	}
	return p.finish(op, &failure)
}

// stuck is for a guest that will not stop so that it can be put back. The undo
// goes on by itself once someone has stopped it. Any other step is tried on,
// since there is no way back from an undo.
func (p *guestPlanner) stuck(op *mark.Operation, attempt Attempt) bool {
	p.Down, p.FailedDigest = true, blamed(op)
	return attempt.Final && p.wait(status.RollbackFailed, "stop the guest in Proxmox, and the rollback goes on; or allow shutdown.force in its document",
		"%s; but: %s", strings.Replace(op.Failure.Message, wasRolledBack, " still runs, and is to be rolled back: ", 1), attempt.Condition.Message)
}
