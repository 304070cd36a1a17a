package operation

import (
	"cmp"
	"fmt"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
)

// How an operation turns back.

var finishUndo = Stage{Name: "finishUndo", Next: func(c Context) *step.Outcome {
	op := c.Op
	failure := c.namingUnrestored(c.FailingToo(*op.Failure, "the disk that it had before the "+string(op.Type)))
	if !hasSoundDisk(c) {
		failure.Reason = status.Unhealthy // It stays off until it has a sound disk.
	}
	if !hasServed(c) {
		failure.Reason, failure.Down = status.Unhealthy, false
		failure.Message += "; it has never passed its check on the disk that is back either"
	}
	if c = c.Checked(); c.swapsDisks() {
		c = c.with(func(m *mark.Mark, _ *mark.Operation) { c.Install(m, op.Old, false) }).keepingIfLeft(op.New, op.Type != mark.Rollback)
	}
	return c.Finish(failure)
}}

func hasSoundDisk(c Context) bool { return !c.Op.Old.Origin.IsTainted() }

// hasServed is false for a guest that has yet to pass its first check. An undo does not count that one as down.
func hasServed(c Context) bool {
	return !c.Next.Failure.Unproven() || c.Next.Failure.Down || c.Op.Type == mark.Rollback
}

// checksOldDisk is false for a guest that never stopped.
func checksOldDisk(c Context) bool {
	return hasServed(c) && c.Op.Failure.Reason != status.ShutdownTimeout && (c.Op.Old.Volume != "" || (c.Op.Slot == "" && c.Op.Type == mark.Recreate))
}

func (c Context) turnBack(reason status.Reason, message string) *step.Outcome {
	return c.with(func(m *mark.Mark, _ *mark.Operation) { c.Fail(m, reason, message) }).Record("record that the %s of %s is undone", c.Op.Type, c.Have)
}

// Fail puts in a mark why its operation is undone. A failed image is blocked in the
// same write, which halts its rollout before the next guest's turn.
func (c Context) Fail(m *mark.Mark, reason status.Reason, message string) {
	op, request := m.Operation, c.Intent.Request
	asked := c.Asked(stored.Rollback) && request.Digest == op.Digest()
	op.Phase, op.Rewind, op.FailedCheck = mark.Undo, nil, reason == status.RollbackFailed || (reason == status.RolledBack && !asked)
	op.Failure = &mark.Failure{Reason: reason, Message: message, At: c.Stamp(), Digest: blamed(op), Revive: reason == status.ShutdownTimeout && op.Running}
	// A guest that did not work on its old disk either says nothing against the image.
	halts := reason == status.RolledBack && ((!asked && !m.Failure.Unproven()) || (asked && request.Halts))
	if op.Type != mark.Rollback && (reason == status.RolledBack || reason == status.Aborted) && (halts || !op.KeepsImage()) {
		m.Block(mark.Block{Digest: op.Digest(), At: c.Stamp(), Halts: halts, Asked: halts && asked})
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

// failUnstarted is for a failure before the new boot disk was ever started, which
// says nothing against the image.
func failUnstarted(c Context, failed *step.Outcome) *step.Outcome {
	if c.Op.Type == mark.Rollback && c.Op.Failure != nil {
		return Stuck(c, failed) // It has failed on the disk that it would be left with.
	}
	return c.turnBack(c.StopFailure(failed), c.Cause(failed))
}

// StopFailure returns the reason for an operation that failed before its start.
func (c Context) StopFailure(failed *step.Outcome) status.Reason {
	if c.Attempt(failed).Condition.Reason == status.ShutdownTimeout {
		return status.ShutdownTimeout
	}
	return status.StepFailed
}

const wasRolledBack = " was rolled back: "

func failImage(c Context, failed *step.Outcome) *step.Outcome {
	if c.Op.Type == mark.Rollback {
		return c.turnBack(status.RollbackFailed, c.RolledBack(failed))
	}
	return c.with(func(m *mark.Mark, op *mark.Operation) {
		c.Fail(m, status.RolledBack, c.RolledBack(failed))
		op.Rewind = c.rewindAfter(failed)
	}).Record("record that the %s of %s is undone", c.Op.Type, c.Have)
}

// RolledBack words the failure of a rebuilt guest's start or check.
func (c Context) RolledBack(failed *step.Outcome) string {
	if c.Op.Type == mark.Rollback {
		return fmt.Sprintf("%s did not come up, so the rollback was undone: %s", c.Op.NewName(), c.Cause(failed))
	}
	if c.Op.Slot == "" {
		return "the recreation was undone: " + c.Cause(failed)
	}
	if change := c.OwnerChange(c.Op.Old.OCI, c.Op.New.OCI); change != "" {
		return c.Op.NewName() + wasRolledBack + c.Cause(failed) + "; with that image " + change
	}
	return c.Op.NewName() + wasRolledBack + c.Cause(failed)
}

// Stuck is for a guest that will not stop so that it can be put back. The undo
// goes on by itself once someone has stopped it. Any other step is tried on,
// since there is no way back from an undo.
func Stuck(c Context, failed *step.Outcome) *step.Outcome {
	wait := step.Wait(status.RollbackFailed, "stop the guest in Proxmox, and the rollback goes on; or allow shutdown.force in its document",
		"%s; but: %s", strings.Replace(c.Op.Failure.Message, wasRolledBack, " still runs, and is to be rolled back: ", 1), c.Cause(failed))
	return cmp.Or(wait.If(c.Attempt(failed).Final), failed).With(step.Report{Down: true, FailedDigest: blamed(c.Op)})
}

// CalledOff says how a request ends an operation that is on its way forward.
// A rollback then means the disk that the guest had, and not the one before it.
func (c Context) CalledOff() (reason status.Reason, message string) {
	switch op, digest := c.Op, c.Intent.Request.Digest; {
	case digest != "" && (digest != op.Digest() || op.Type == mark.Rollback):
	case c.Asked(stored.Abort):
		return status.Aborted, "someone aborted the " + string(op.Type)
	case c.Asked(stored.Rollback) && digest != "":
		return status.RolledBack, "someone rolled back the change to " + op.NewName()
	}
	return "", ""
}

// callOff undoes an operation on request, unless it cannot tell which disk is which.
func (c Context) callOff(reason status.Reason, message string) *step.Outcome {
	c = c.with(func(m *mark.Mark, _ *mark.Operation) { m.Served = c.Intent.Request.At })
	if present := c.Have.InForce(c.Op.Slot).Volume; c.Op.Slot == "" || present == c.Op.Old.Volume || present == c.Op.New.Volume {
		return c.turnBack(reason, message)
	}
	return c.abandon()
}

// abandonIfStuck lets an abort end an undo that waits for a person. One that is
// getting on is what an abort asks for anyway.
func (c Context) abandonIfStuck(undo *step.Outcome) *step.Outcome {
	if !c.Asked(stored.Abort) || c.Intent.Request.Digest != "" {
		return undo
	}
	if reason := c.Admit(undo.EvenIfPaused()).Reason; reason == status.OriginMismatch || reason.Phase() == status.Failed {
		return c.abandon()
	}
	return undo
}

// abandon drops an operation with every volume left as it is.
func (c Context) abandon() *step.Outcome {
	message := "someone aborted the " + string(c.Op.Type) + ", and its volumes were left as they were"
	return c.with(func(m *mark.Mark, op *mark.Operation) {
		if op.Slot == "" || c.Have.InForce(op.Slot).Volume != op.New.Volume {
			return
		}
		c.Install(m, op.New, op.Phase == mark.Commit)
		if op.Running && op.Phase != mark.Commit && op.Type != mark.Restart && m.Boot != nil {
			m.ChangeBoot(func(origin *mark.Origin) { origin.Unchecked = true })
		}
		if c.Have.Owns(op.Old.Volume) && c.isSpare(op.Old.Volume) {
			keepOnGuest(m, &mark.Previous{Boot: op.Old, Since: op.Started})
		}
	}).Finish(&mark.Failure{Reason: status.Aborted, Message: message, At: c.Stamp(), Digest: blamed(c.Op)})
}
