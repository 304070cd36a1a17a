package rollout

import (
	"cmp"
	"fmt"

	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/replication"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
)

// RollBack begins to put the previous boot disk back, on request.
func RollBack(d *diff.Diff) *step.Outcome {
	if !d.Asked(stored.Rollback) {
		return nil
	}
	w := work{Diff: d, activity: status.RollingBack, why: "someone asked for a rollback", asked: true, unpausable: true}
	g, request, previous := d.Have, d.Intent.Request, d.Previous()
	choose := d.Set.Images[d.Boot.Name].ChosenFile()
	pin := choose
	if !d.Boot.Follows {
		pin += ", and: " + d.Command("rebuild")
	}
	switch {
	case request.Snapshot != "":
		return w.report(w.rewind())
	case request.Digest != "" && request.Digest != d.Running():
		return w.report(forestall(d, status.RolledBack, "someone rolled back"))
	case previous == nil || d.Boot.Slot == "":
		return d.Decline(pin, "%s has no previous boot disk", d.Ref)
	case request.Halts && previous.Digest == d.Running():
		return d.Decline(pin, "the previous boot disk of %s is of the same file", d.Ref)
	case !previous.Fits(g):
		return d.Decline("set unprivileged as it was, "+choose+", and: "+d.Command("rebuild")+" --recreate",
			"the files of the previous root have the owners from before unprivileged was changed")
	case previous.Holder.Node != g.Node:
		const cause = "the previous boot disk is on %s, and the guest on %s"
		cannot := d.Decline("bring that node back, or "+pin, cause, previous.Holder.Node, g.Node)
		return w.report(cmp.Or(follow(d, previous.Holder).If(d.Cluster.Online(previous.Holder.Node)), cannot))
	}
	w.staging, w.replaced, w.replicated = previous.Holder, []string{d.Boot.Slot}, previous.Holder != g && d.IsReplicated(g.VMID)
	op := rollbackTo(d, previous)
	op.Replicated, w.Diff = w.replicated, givingUp(d, op)
	return w.report(cmp.Or(unstoppable(d), d.WouldWipe("its rollback"), awaitName(d, previous), w.wayBack(op, w.beforeStop))).Noting("%s goes back to %s", d.Ref, previous.NameBeside(d.Next.Boot))
}

// givingUp blocks the file that a request for a rollback gives up.
func givingUp(d *diff.Diff, op mark.Operation) *diff.Diff {
	halts := d.Intent.Request.Halts
	return d.With(func(m *mark.Mark) {
		if origin := op.Old.Origin; origin != nil && (halts || !op.KeepsImage()) {
			m.Block(mark.Block{Digest: origin.Digest, At: d.Stamp(), Halts: halts, Asked: halts})
		}
	})
}

// awaitName waits until the previous disk can have its old name again without breaking a replication job.
func awaitName(d *diff.Diff, previous *guest.Previous) *step.Outcome {
	return replication.BeforeSwap(&d.Context).If(previous.Holder != d.Have)
}

func rollbackTo(d *diff.Diff, previous *guest.Previous) mark.Operation {
	op := mark.Operation{Type: mark.Rollback, Running: shouldServe(d), Slot: d.Boot.Slot, Old: presentBoot(d), New: previous.Boot}
	if previous.Holder != d.Have {
		op.New.Volume, op.Staging, op.Inbox = "", previous.Holder.VMID, d.Have.FreeUnused()
	}
	return withPreviousRoot(d, op)
}

// goBack answers a check that failed after its rebuild had ended. As on the way back
// from any failed check, it runs no beforeStop hook.
func goBack(d *diff.Diff, previous *guest.Previous, why, cause string) *step.Outcome {
	w := work{Diff: d, activity: status.RollingBack, why: why, asked: true, unpausable: true, staging: previous.Holder}
	op, digest := rollbackTo(d, previous), d.Next.Boot.Digest
	op.Running = true
	op.Failure = &mark.Failure{Reason: status.RolledBack, At: d.Stamp(), Digest: digest, Message: fmt.Sprintf("%s was rolled back, since %s: %s", op.Old.NameBeside(op.New.Origin), why, cause)}
	inTurn := func(begin func() *step.Outcome) *step.Outcome {
		return cmp.Or(w.withPermit(step.Disrupt, begin).If(d.Have.Running), begin())
	}
	return w.report(cmp.Or(unstoppable(d), awaitName(d, previous), w.wayBack(op, inTurn))).With(step.Report{FailedDigest: digest})
}

// Abort serves an abort of a change that has not begun.
func Abort(d *diff.Diff) *step.Outcome {
	if !d.Asked(stored.Abort) {
		return nil
	}
	return forestall(d, status.Aborted, "someone aborted").Because(status.Updating, "someone asked for an abort").EvenIfPaused()
}

// forestall ends a change of image for which no operation has begun.
func forestall(d *diff.Diff, reason status.Reason, someoneDid string) *step.Outcome {
	request, newest := d.Intent.Request, d.Boot.Newest
	if (!d.IsDue() && d.NewMedium == nil) || (request.Digest != "" && request.Digest != newest.Digest) {
		return d.Served(step.Pass())
	}
	return d.With(func(m *mark.Mark) {
		m.Served = request.At
		m.Failure = &mark.Failure{Reason: reason, Message: someoneDid + " the change to " + d.NameOf(newest), At: d.Stamp(), Digest: newest.Digest}
		m.Block(mark.Block{Digest: newest.Digest, At: d.Stamp()})
	}).Record("record that the change to %s is off", newest.File)
}

// soundWayBack is WayBack, unless that disk has failed too.
func soundWayBack(d *diff.Diff) *guest.Previous {
	if previous := d.WayBack(); previous != nil && !d.IsBlocked(d.Boot.Name, previous.Digest) {
		return previous
	}
	return nil
}

// UndoFirstStart puts the previous disk back once an untried one has failed its check.
func UndoFirstStart(d *diff.Diff) *step.Outcome {
	failure := d.Next.Failure
	if !d.IsUntried() || failure == nil || failure.Reason != status.Unhealthy || !d.Next.Blocks(failure.Digest) || soundWayBack(d) == nil {
		return nil
	}
	return goBack(d, soundWayBack(d), "it failed at its first start", failure.Message)
}

// WithdrawUntried does so for a stopped guest, once its image has failed on another.
func WithdrawUntried(d *diff.Diff) *step.Outcome {
	if !d.IsUntried() || d.Have.Running || d.Next.Failure != nil || !d.Boot.Follows {
		return nil
	}
	origin, previous := d.Next.Boot, soundWayBack(d)
	failedOn := d.Images.HaltedBy(d.Boot.Name, origin.Digest)
	if failedOn == "" || failedOn == guest.ByRequest || previous == nil || previous.Digest == "" {
		return nil
	}
	if asked, query := askIfTried(d); query != nil || !asked.IsUntried() {
		return query
	}
	w := work{Diff: d, activity: status.RollingBack, staging: previous.Holder, why: fmt.Sprintf("it has never run %s, which %s", origin.File, guest.HaltCause(failedOn))}
	atOnce := func(begin func() *step.Outcome) *step.Outcome { return begin() }
	return w.report(cmp.Or(unstoppable(d), w.unprivileged(), awaitName(d, previous), w.wayBack(rollbackTo(d, previous), atOnce)))
}
