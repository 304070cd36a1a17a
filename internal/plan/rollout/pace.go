// Package rollout decides when a guest that is in no operation begins one: to be
// started, stopped, restarted, rebuilt or rolled back. Each exported function is a rule.
package rollout

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
)

// work is something that a rule wants done to a guest.
type work struct {
	*diff.Diff
	activity status.Reason
	why      string
	// asked is true for what someone asked for by name, which waits for no window and no soak.
	asked bool
	// unpausable is true for a way back.
	unpausable bool
	// passing is true for what takes no guest that should serve down, and so waits for no failed sibling.
	passing bool
	staging *cluster.Guest
	// privileges are what it needs on the guest, beyond those of any stop.
	privileges []string
	// replaced are the options that the guest will not start with as they are.
	replaced []string
	// replicated is true if the operation has a replication to await, and so drains the guest itself.
	replicated bool
	// recreates is true for a rebuild that also resets the guest.
	recreates bool
}

func (w work) report(o *step.Outcome) *step.Outcome {
	return o.With(step.Report{Activity: w.activity, Why: w.why, Unpausable: w.unpausable, Staging: w.staging})
}

// unstoppable waits while stopping the guest would do more than we mean to.
func unstoppable(d *diff.Diff) *step.Outcome {
	const next, cause = "restart or upgrade it yourself, or run the orchestrator elsewhere", "the orchestrator runs in %s, and never stops it"
	switch {
	case d.Have.VMID != d.Site.Self:
		return cmp.Or(step.Locked(d.Have), d.ForeignPending("stopping the guest"))
	case d.Asked(stored.Restart, stored.Rebuild, stored.Recreate, stored.Rollback):
		return d.Decline(next, cause, d.Have)
	}
	return step.Wait(status.Unsupported, next, cause, d.Have)
}

// beforeStop is the last of what comes before an operation that stops the guest.
func (w work) beforeStop(begin func() *step.Outcome) *step.Outcome {
	return w.withPermit(step.Disrupt, func() *step.Outcome {
		if o := cmp.Or(w.unprivileged(), preflight.BeforeStop(&w.Context, w.replaced), Drain(w.Diff, w.cause()).If(!w.replicated)); o != nil {
			return o.Holding(step.Permit{})
		}
		return begin()
	})
}

// InTurn has the guests of one group go down one at a time, also for good.
func InTurn(d *diff.Diff, next *step.Outcome) *step.Outcome {
	return inTurn(d, "it is to be stopped", d.Want.Replica.Spare, next)
}

func inTurn(d *diff.Diff, why string, passing bool, next *step.Outcome) *step.Outcome {
	if d.Want.Group == "" {
		return next
	}
	alone := *d
	alone.Boot = guest.BootImage{} // Its Image's pace and pause are about rebuilds.
	return work{Diff: &alone, asked: true, passing: passing, why: why}.withPermit(step.Disrupt, func() *step.Outcome { return next })
}

// withPermit keeps to the pace of the guest's Image and group.
func (w work) withPermit(level step.Level, next func() *step.Outcome) *step.Outcome {
	permit := w.PermitAt(level)
	permit.Urgent, permit.Passing = w.asked, w.passing
	if paused := w.imagePaused(); paused != nil {
		return paused.Holding(step.Permit{})
	}
	wait := w.windowClosed().If(level == step.Disrupt)
	switch {
	case wait != nil:
	case w.Paused && !w.unpausable:
		return step.Wait(status.Paused, w.ResumeCommand(), "paused, although %s", w.why).Holding(step.Permit{})
	case w.Held >= level:
		return next().Holding(permit)
	default:
		wait = cmp.Or(w.inOrder(level), w.askFor(permit))
	}
	if cmp.Or(w.staging, w.Staging) != nil && w.Held >= step.Prepare {
		return wait.Holding(w.PermitAt(step.Prepare))
	}
	return wait
}

func (w work) askFor(permit step.Permit) *step.Outcome {
	if denied := w.Answers.Denied; denied != nil {
		return step.WaitFor(*denied).With(step.Report{Asks: permit})
	}
	return step.Run(step.TakePermit{Permit: permit}, "ask for its turn").With(step.Report{Asks: permit})
}

// inOrder keeps a rollout to its order. What someone asks for goes at once.
func (w work) inOrder(level step.Level) *step.Outcome {
	if w.asked || w.activity != status.Rebuilding {
		return nil
	}
	return cmp.Or(w.AwaitCanaries(), w.AwaitEarlier(level))
}

func (w work) imagePaused() *step.Outcome {
	name := w.Boot.Name
	return step.Wait(status.Paused, "pvectl resume image "+name, "image %s is paused", name).
		If(w.Set.Images[name] != nil && w.Images.Intent(name).Paused && (!w.asked || (w.activity == status.Rebuilding && w.AskedToRebuild())))
}

func (w work) windowClosed() *step.Outcome {
	doc, begun := w.Set.Images[w.Boot.Name], w.State.Drained && w.Held >= step.Disrupt
	if doc == nil || w.asked || begun || doc.Rollout.Window.Open(w.Now) {
		return nil
	}
	command, opens := "rebuild", doc.Rollout.Window.NextOpen(w.Now)
	if w.activity == status.Restarting {
		command = "restart"
	}
	return step.Wait(status.WindowClosed, "to go ahead now: "+w.Command(command), "the window %q opens at %s",
		doc.Rollout.Window, opens.Format("2006-01-02 15:04 MST")).Until(opens)
}

// The privileges on a guest agent, since Proxmox VE 9.
const (
	agentAudit        = "VM.GuestAgent.Audit"
	agentUnrestricted = "VM.GuestAgent.Unrestricted"
)

// unprivileged waits while the token could begin an operation and not finish it.
func (w work) unprivileged() *step.Outcome {
	g := w.Have
	held, query := w.HeldPrivileges(g)
	needed := slices.Clone(w.privileges)
	if w.activity != status.Restarting {
		needed = append(needed, "VM.Config.Disk")
	}
	if shouldServe(w.Diff) {
		needed = slices.Concat(needed, []string{"VM.PowerMgmt"}, checkPrivileges(w.Diff))
	}
	missing := slices.DeleteFunc(needed, func(privilege string) bool {
		return slices.Contains(held, privilege) || (privilege == agentAudit && slices.Contains(held, agentUnrestricted))
	})
	return cmp.Or(query, step.Wait(status.Forbidden, "pvectl doctor", "%s is not stopped, since the token lacks %s on it", g, strings.Join(missing, " and ")).
		Until(w.Now.Add(time.Minute))).If(len(missing) > 0)
}

// checkPrivileges returns what the token needs for the guest's health check.
func checkPrivileges(d *diff.Diff) []string {
	health := d.Want.Health
	needsAddress := (health.TCP != nil && health.TCP.Host == "") || (health.HTTP != nil && health.HTTP.Host == "")
	switch {
	case d.Have.IsContainer() || (!operation.HealthCheck(d).Agent && !needsAddress && len(health.Exec) == 0):
		return nil
	case d.Site.Release == 8:
		return []string{"VM.Monitor"}
	case len(health.Exec) > 0:
		return []string{agentUnrestricted}
	}
	return []string{agentAudit}
}

// shouldServe reports whether an operation is to end with the guest running. One
// that is down through a failure was not stopped by anyone's choice.
func shouldServe(d *diff.Diff) bool {
	return d.Have.Running || (d.Next.Failure.Unproven() && d.MayRun())
}

func (w work) cause() step.Cause {
	switch {
	case w.activity == status.Restarting && isEvicted(w.Diff):
		return step.ForDrain
	case w.activity == status.Restarting:
		return step.ForRestart
	case w.activity == status.RollingBack:
		return step.ForRollback
	case w.recreates:
		return step.ForRecreate
	}
	return step.ForRebuild
}

func hook(d *diff.Diff, name, program string, cause step.Cause, drains bool) *step.Outcome {
	return step.Run(d.Hook(name, program, cause), "run the %s hook %s", name, program).
		Then(func(s *stored.GuestState) { s.Drained = drains })
}

// Drain runs the beforeStop hook. It comes before the operation is written
// down, so a hook that fails postpones it and holds no permit.
func Drain(d *diff.Diff, cause step.Cause) *step.Outcome {
	program := d.Want.Hooks.BeforeStop
	if program == "" || !d.Have.Running {
		return nil
	}
	o := hook(d, "beforeStop", program, cause, true)
	if d.Want.Tests != "" && d.Attempt(o).Failures > 0 {
		return nil // Nothing keeps a test guest.
	}
	return o.Holding(step.Permit{}).If(!d.State.Drained || !d.Attempt(o).Done)
}

// Undrain runs the afterStart hook for a guest that serves although beforeStop
// was its last hook: the stop was called off, or a start came much later.
func Undrain(d *diff.Diff) *step.Outcome {
	switch program := d.Want.Hooks.AfterStart; {
	case !d.State.Drained || !d.Have.Running || (d.Permit != nil && d.Permit.Level == step.Disrupt):
		return nil
	case program == "":
		return step.Pass().Remembering(func(s *stored.GuestState) { s.Drained = false })
	default:
		return hook(d, "afterStart", program, step.ForResume, false).Because(status.Updating, "it serves, and its beforeStop hook has run").EvenIfPaused()
	}
}
