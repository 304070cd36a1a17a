package rollout

import (
	"cmp"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/step"
)

// Converge makes the next edit. The guests of a group migrate one at a time.
func Converge(d *diff.Diff) *step.Outcome {
	o := d.Converge()
	if !o.Runs() || !d.Have.Running {
		return o
	}
	if _, migrates := o.Step.Action.(step.Migrate); !migrates {
		return o
	}
	return inTurn(d, "it is to be migrated", true, o.Holding(step.Permit{}))
}

// ScaleOut starts and checks a replica that its fleet counts again.
func ScaleOut(d *diff.Diff) *step.Outcome {
	if !d.Next.Spare || !d.MayRun() {
		return nil
	}
	back := d.With(func(m *mark.Mark) { m.Spare, m.Failure = false, nil })
	begin := cmp.Or(checkOwed(back), operation.Begin(back, mark.Operation{Type: mark.Restart, Running: true, Stopped: true}))
	return cmp.Or(cannotStart(d).If(!d.Have.Running), begin).Because(status.Restarting, "its fleet has been scaled out")
}

// cannotStart waits while a start outside an operation would go wrong, or come too early.
func cannotStart(d *diff.Diff) *step.Outcome {
	return cmp.Or(d.ForeignPending("starting the guest"), d.CannotMount(), d.StartWouldWipe(), d.AwaitPredecessors().If(d.Next.Operations <= 1))
}

func stopCause(d *diff.Diff) step.Cause {
	if d.Want.Replica.Spare {
		return step.ForScaleIn
	}
	return step.ForStop
}

// isEvicted reports whether a container's restart is to move it for a drain, or for its end.
func isEvicted(d *diff.Diff) bool {
	return drainedNode(d) != "" && slices.Contains(d.AwaitingRestart(), "node")
}

// drainedNode returns the node whose drain, or its end, moves the guest, or "".
func drainedNode(d *diff.Diff) string { return cmp.Or(d.Intent.Placement.From, d.State.AwayFrom) }
