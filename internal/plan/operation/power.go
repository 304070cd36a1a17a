package operation

import (
	"cmp"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
)

// The stages that stop a guest, and bring it up again.
var (
	Stop        = Stage{Name: "stop", Next: Context.stop}
	Start       = Stage{Name: "start", Next: Context.start}.While(endsRunning)
	CheckHealth = Stage{Name: "checkHealth", Next: func(c Context) *step.Outcome { return c.Once(c.check()) }}.While(endsRunning)
	AfterStart  = Stage{Name: "afterStart", Next: Context.afterStart}.While(endsRunning)

	// recordStopped is for an operation with no boot disk to show that it is past its stop.
	recordStopped = Stage{Name: "recordStopped", Next: func(c Context) *step.Outcome {
		return c.with(func(_ *mark.Mark, op *mark.Operation) { op.Stopped = true }).Record("record that %s has stopped", c.Have)
	}}.While(func(c Context) bool { return !c.Op.Stopped })
)

func isRunning(c Context) bool   { return c.Have.Running }
func endsRunning(c Context) bool { return c.Op.Running }
func hasNoSlot(c Context) bool   { return c.Op.Slot == "" }

// mustStop reports whether work is left that needs the guest stopped.
func mustStop(c Context) bool {
	if c.Op.Phase == mark.Forward && (c.Op.Slot == "" || c.Op.Type == mark.Restart) {
		return !c.Op.Stopped
	}
	in, _ := c.direction()
	return c.Have.InForce(c.Op.Slot).Volume != in.Volume || (c.Op.Phase == mark.Undo && c.restoreOptions() != nil)
}

// stop shuts the guest down, with HA told to keep its hands off.
func (c Context) stop() *step.Outcome {
	g, op := c.Have, c.Op
	forward := g.Running && op.Phase == mark.Forward
	switch {
	case g.Running && !op.Running && op.Type != mark.Stop:
		return c.with(func(_ *mark.Mark, op *mark.Operation) { op.Running = true }).Record("record that someone started %s", g)
	case forward && op.Type != mark.Rollback && c.Paused:
		return cmp.Or(c.resumeHA(), step.Wait(status.Paused, c.ResumeCommand(), "paused before the guest is stopped for its %s", op.Type))
	}
	var suspendHA *step.Outcome
	if g.HA != nil && g.HA.State != cluster.HAIgnored && op.HAState != "" {
		suspendHA = step.Run(step.SetHA{On: c.On(), HA: cluster.HA{State: cluster.HAIgnored, Group: g.HA.Group}}, "have HA ignore %s for now", g)
	}
	purpose := ""
	if op.Phase == mark.Undo {
		purpose = " to undo the change"
	}
	shutDown := step.Run(step.Shutdown{On: c.On(), Timeout: c.Want.ShutdownTimeout(), Force: c.mayForce()}, "shut down %s%s", g, purpose).In(c.round())
	return cmp.Or(c.ForeignPending("stopping the guest").If(forward), suspendHA, shutDown.If(g.Running))
}

// mayForce reports whether a stop ends in a power cut at its timeout. A guest that
// has failed its check may hang, and would otherwise stay on its bad disk for good.
func (c Context) mayForce() bool {
	op := c.Op
	answersFailure := op.Type == mark.Rollback && op.Phase == mark.Forward && op.Failure != nil
	if op.FailedCheck || answersFailure || ((op.Slot != "" || op.Rewind != nil) && c.Next.Failure.Unproven()) {
		return c.Want.MayForceFailed()
	}
	return c.Want.MayForce()
}

func (c Context) firstStart() *step.Outcome {
	return step.Run(step.Start{On: c.On()}, "start %s, after the %s", c.Have, c.round()).In(c.round())
}

// HasStarted reports whether this orchestrator has started the guest in this round.
func (c Context) HasStarted() bool { return c.Attempt(c.firstStart()).Done }

func (c Context) start() *step.Outcome {
	// A guest that stopped while we could not see it may have gone down with its node.
	check := c.Attempt(c.check())
	again := step.Run(step.Start{On: c.On()}, "start %s again, after the %s", c.Have, c.round()).In(c.round() + " again")
	return cmp.Or(c.Once(c.firstStart()), c.Once(again).If(check.Failures > 0 && !check.Final)).If(!c.Have.Running)
}

func (c Context) check() *step.Outcome {
	check := HealthCheck(c.Diff)
	return step.Run(check, "await %s, after the %s", Awaited(check), c.round()).In(c.round())
}

func (c Context) afterStart() *step.Outcome {
	program := c.Want.Hooks.AfterStart
	hook := c.Hook("afterStart", program, c.hookCause())
	return c.Once(step.Run(hook, "run the afterStart hook %s, after the %s", program, c.round()).In(c.round())).If(program != "")
}

func (c Context) hookCause() step.Cause {
	if c.Op.Phase == mark.Undo {
		return step.ForRollback
	}
	return hookCauses[c.Op.Type]
}

var hookCauses = map[mark.OperationType]step.Cause{
	mark.Create: step.ForCreate, mark.Restart: step.ForRestart, mark.Stop: step.ForStop,
	mark.Replace: step.ForRebuild, mark.Rollback: step.ForRollback, mark.Recreate: step.ForRecreate,
}

// Checked returns the context with what a passed check has shown, if there was one.
func (c Context) Checked() Context {
	check := c.check()
	if !c.Attempt(check).Done {
		return c
	}
	return c.with(func(m *mark.Mark, op *mark.Operation) {
		for _, mount := range HealthCheck(c.Diff).Mounts {
			if record := m.Record(mark.RecordName(mount.Slot, c.Want.Volumes[mount.Slot])); record != nil {
				record.Mounted = true
			}
			m.Mounts = c.Mounting.ID()
		}
		if op.Slot == "" && m.Boot.LacksCheck() {
			m.ChangeBoot(func(origin *mark.Origin) { origin.Untried, origin.Unchecked = false, false })
		}
	})
}

// FailingToo returns an undo's failure, with what went wrong as the old system came up.
func (c Context) FailingToo(failure mark.Failure, old string) *mark.Failure {
	for _, stage := range []Stage{Start, CheckHealth, AfterStart} {
		if o := stage.Next(c); c.Attempt(o).GaveUp() {
			failure.Reason, failure.Down = status.RollbackFailed, true
			failure.Message += "; " + old + " is back, and fails too: " + c.Cause(o)
		}
	}
	return &failure
}
