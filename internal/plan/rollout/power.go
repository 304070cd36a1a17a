package rollout

import (
	"cmp"
	"strings"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// Power keeps the guest in the state that its document names.
func Power(d *diff.Diff) *step.Outcome {
	g, state := d.Have, d.Want.State
	var o *step.Outcome
	switch {
	case d.MayRevive() && !g.Running && d.MayRun() && (g.HA == nil || g.HA.State == cluster.HAIgnored):
		return revive(d).Because(status.Updating, "it stopped after its shutdown had timed out").EvenIfPaused()
	case g.IsTemplate() || state == "":
		return nil
	case g.Running && !d.MayRun() && !d.Stalled():
		o = cmp.Or(unstoppable(d), d.AwaitHigherSpares().If(d.Held < step.Disrupt), InTurn(d, cmp.Or(Drain(d, stopCause(d)), operation.Begin(d, mark.Operation{Type: mark.Stop}))))
	case !g.Running && state == spec.Template && len(d.Holds) == 0:
		o = cmp.Or(borrows(g), step.Run(step.MakeTemplate{On: d.On()}, "make %s a template", g))
	case !g.Running && state == spec.Running && !d.Next.Failure.Unproven():
		o = cmp.Or(cannotStart(d), checkOwed(d), startAgain(d))
	}
	if d.Want.Replica.Spare {
		return o.Because(status.Updating, "its fleet has been scaled in")
	}
	return o.Because(status.Updating, "the document says state: "+string(state))
}

// startPauses lie between the starts of a guest that keeps stopping. The last one repeats, since the cause may pass.
var startPauses = []time.Duration{0, 0, 0, 10 * time.Second, 30 * time.Second, time.Minute, 2 * time.Minute, 5 * time.Minute}

// startsInARow is how soon after one start the next counts as a repetition.
const startsInARow = 10 * time.Minute

// startAgain starts a guest that has stopped, after a pause if it keeps doing so.
func startAgain(d *diff.Diff) *step.Outcome {
	starts := d.State.Starts
	if since := d.Now.Sub(starts.Last); since < 0 || since > startsInARow || stored.Latest(d.Intent.Changed, d.Intent.Retried).After(starts.Last) {
		starts = stored.Starts{}
	}
	if due := starts.Last.Add(startPauses[min(starts.Count, len(startPauses)-1)]); d.Now.Before(due) {
		return step.Wait(status.Unhealthy, "look at its console; to start it at once: "+d.Command("retry"),
			"%s has stopped after each of its last %d starts, and the next is at %s", d.Have, starts.Count, due.Format("15:04:05 MST")).Until(due)
	}
	mounts, next := len(d.Mounting.Mounts) > 0, stored.Starts{Count: starts.Count + 1, Last: d.Stamp()}
	return step.Run(step.Start{On: d.On()}, "start %s", d.Have).Then(func(s *stored.GuestState) { s.Unchecked, s.Starts = mounts, next })
}

// revive starts a guest whose shutdown timed out and took effect after all,
// unless it was a person who stopped it.
func revive(d *diff.Diff) *step.Outcome {
	failure := *d.Next.Failure
	failure.Revive = false
	history, query := d.PowerHistory(d.Have)
	if history.StoppedOnPurpose() {
		return cmp.Or(d.WouldApplyForeign(), d.With(func(m *mark.Mark) { m.Failure = &failure }).Record("record that someone stopped %s", d.Have))
	}
	return cmp.Or(query, operation.Begin(d, mark.Operation{Type: mark.Restart, Running: true, Stopped: true, Failure: &failure}))
}

// borrows refuses to make a template of a guest that uses others' volumes,
// since Proxmox would rename those too.
func borrows(g *cluster.Guest) *step.Outcome {
	return step.Each(g.Drives(), func(d cluster.Drive) *step.Outcome {
		return step.Refuse("state", status.Unsupported, "detach it first", "making a template would also take over %s in %s", d.Volume, d.Key).
			If(d.IsDisk() && d.Storage() != "" && !g.Owns(d.Volume))
	})
}

// Restart does one clean restart for the changes that need it.
func Restart(d *diff.Diff) *step.Outcome {
	w := work{Diff: d, activity: status.Restarting, asked: d.Asked(stored.Restart)}
	switch keys := strings.Join(d.AwaitingRestart(), ", "); {
	case w.asked && !d.Have.Running:
		return d.Decline("start it in Proxmox, or set state: running", "%s does not run", d.Have)
	case w.asked:
		w.why = "someone asked for a restart"
	case !d.Have.Running || d.Stalled():
		return nil
	case d.NewMedium != nil:
		w.why = "there is a new ISO to boot from"
	case keys == "":
		return nil
	case isEvicted(d):
		w.why, w.asked = "it moves to "+d.Want.Node+", for the drain of "+drainedNode(d), true
	case d.Want.Restart == spec.RestartAuto:
		w.why = "changes of " + keys + " need a restart"
	default:
		return step.Wait(status.RestartNeeded, d.Command("restart"), "a restart is needed for %s", keys)
	}
	op := mark.Operation{Type: mark.Restart, Running: true}
	if medium := d.NewMedium; medium != nil {
		op.Slot, op.Old, op.New, w.replaced = medium.Slot, medium.Old, medium.New, []string{medium.Slot}
	}
	return w.report(cmp.Or(unstoppable(d), d.CannotMount(), d.StartWouldWipe(), w.beforeStop(func() *step.Outcome { return operation.Begin(d, op) })))
}

// Recheck starts and checks a guest again before its failure is forgotten, so
// that no other goes down on the strength of a retry alone.
func Recheck(d *diff.Diff) *step.Outcome {
	g, failure, asked := d.Have, d.Have.Mark.Failure, d.Asked(stored.Restart)
	if !failure.Unproven() || !d.MayRun() {
		return nil
	}
	if wasReset := d.Next.Failure == nil; !wasReset && (g.Running || (!asked && !d.Intent.Changed.After(failure.At))) {
		return nil
	}
	op := mark.Operation{Type: mark.Restart, Running: true, Stopped: g.Running}
	if !failure.Down && !asked {
		op = mark.Operation{Type: mark.Create, Running: true}
	}
	begin := operation.Begin(d.With(func(m *mark.Mark) { m.Failure = failure }), op)
	return cmp.Or(d.ForeignPending("starting the guest").If(!g.Running), begin).Because(status.Restarting, "it failed its last check, and gets another")
}

// A boot disk can be in its slot without having passed a check: a stopped guest gets
// it untried, and an abort leaves it unchecked. It gets that check at our next chance.

// checkOwed begins that check, with a start if the guest does not run.
func checkOwed(d *diff.Diff) *step.Outcome {
	if !d.Next.Boot.LacksCheck() {
		return nil
	}
	d = d.With(func(m *mark.Mark) { m.ChangeBoot(func(origin *mark.Origin) { origin.Unchecked = true }) })
	return operation.Begin(d, mark.Operation{Type: mark.Restart, Running: true, Stopped: true}).Because(status.Restarting, "its boot disk has yet to pass a check")
}

// CheckRunning is that check for a guest that runs already.
func CheckRunning(d *diff.Diff) *step.Outcome {
	return checkOwed(d).If(d.Have.Running && d.MayRun() && d.Next.Failure == nil)
}

// CheckMounts checks a VM whose mounts have not been seen. One that we started and
// that has powered off gets one more start, so that it fails and is not started for ever.
func CheckMounts(d *diff.Diff) *step.Outcome {
	starts := d.State.Unchecked && d.Want.State == spec.Running
	if !d.OwesMountCheck() || !d.MayRun() || (!d.Have.Running && !starts) || d.Next.Failure.Unproven() || d.Asked(stored.Restart) {
		return nil
	}
	check := operation.Begin(d, mark.Operation{Type: mark.Restart, Running: true, Stopped: true, Failure: d.Next.Failure})
	return cmp.Or(checkOwed(d), check.Because(status.Restarting, "its mounts have yet to pass a check"))
}
