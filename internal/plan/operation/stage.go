package operation

import (
	"cmp"

	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
)

// Context is a guest with the operation that it is in.
type Context struct {
	*diff.Diff
	Op *mark.Operation
}

// Stage is one part of an operation.
type Stage struct {
	Name string
	// Next returns nil once Proxmox shows that the stage's work is done.
	Next func(Context) *step.Outcome
	fail Failure
}

// Failure decides once a stage's step has failed for good. It returns that step to
// have it tried on, and nil to go on to the next stage.
type Failure func(c Context, failed *step.Outcome) *step.Outcome

// GoOn is the Failure of a stage that an operation can do without.
func GoOn(Context, *step.Outcome) *step.Outcome { return nil }

// OnFail returns the stage with a Failure. Without one, its step is tried for ever.
func (s Stage) OnFail(fail Failure) Stage {
	s.fail = fail
	return s
}

// While returns a stage that is skipped unless a condition holds.
func (s Stage) While(holds func(Context) bool) Stage {
	next := s.Next
	s.Next = func(c Context) *step.Outcome {
		if !holds(c) {
			return nil
		}
		return next(c)
	}
	return s
}

// Run returns the outcome of the first stage that has work left.
func (c Context) Run(stages ...Stage) *step.Outcome {
	return step.Each(stages, func(s Stage) *step.Outcome {
		o := s.Next(c)
		if s.fail != nil && c.Attempt(o).GaveUp() {
			o = s.fail(c, o)
		}
		return o.With(step.Report{Stage: s.Name})
	})
}

// Cause returns how a step failed.
func (c Context) Cause(failed *step.Outcome) string { return c.Attempt(failed).Condition.Message }

// Continue goes on with the operation in the guest's notes. It passes for a new
// guest whose boot disk has to be replaced before its first start.
func Continue(d *diff.Diff) *step.Outcome {
	c := Context{d, d.Next.Operation}
	if c.Op.Type == mark.Create {
		return c.Run(create.Forward...).With(step.Report{Activity: status.Creating, Why: "the guest is new", Operation: c.Op})
	}
	o := step.First(func() *step.Outcome { return c.Unreachable(c.Have.Node) }, c.outlived, c.followBootDisks, c.runPhase)
	return o.With(c.Describe())
}

func (c Context) runPhase() *step.Outcome {
	definition := definitions[c.Op.Type]
	switch reason, message := c.CalledOff(); {
	case c.Op.Phase == mark.Commit:
		return c.Run(definition.Commit...)
	case c.Op.Phase == mark.Undo && c.Op.Failure == nil: // Notes that lack the cause must not leave the guest down.
		return c.turnBack(status.Aborted, "its notes do not say why the "+string(c.Op.Type)+" is undone")
	case c.Op.Phase == mark.Undo:
		return c.abandonIfStuck(c.Run(definition.Undo...))
	case reason != "":
		return cmp.Or(c.settleReceipt(), c.callOff(reason, message))
	case c.Asked(stored.Delete) && !hasServed(c) && c.swapsDisks():
		return cmp.Or(c.settleReceipt(), c.turnBack(status.StepFailed, "the "+string(c.Op.Type)+" gave way to a delete"))
	}
	return c.Run(definition.Forward...)
}

// Describe returns what each step of the operation reports.
func (c Context) Describe() step.Report {
	op, permit := c.Op, c.PermitAt(step.Disrupt)
	r := step.Report{Activity: status.Rebuilding, Why: "the " + string(op.Type) + " begun at " + op.Started.Format("2006-01-02 15:04:05 MST"),
		Unpausable: true, Operation: op, Permit: &permit, Polls: true}
	if op.Running { // The operation runs afterStart itself.
		r.Remember = append(r.Remember, func(s *stored.GuestState) { s.Drained = false })
	}
	switch {
	case op.Type == mark.Stop:
		r.Activity, r.Permit = status.Updating, &step.Permit{}
		if c.Want.Group != "" {
			r.Permit = &step.Permit{Level: step.Disrupt, Group: c.Want.Group}
		}
	case op.Phase == mark.Undo || op.Type == mark.Rollback:
		r.Activity = status.RollingBack
	case op.Type == mark.Restart:
		r.Activity = status.Restarting
	}
	return r
}

// with returns the context with a changed copy of the mark and its operation.
func (c Context) with(change func(m *mark.Mark, op *mark.Operation)) Context {
	d := c.With(func(m *mark.Mark) {
		m.Operation = new(*c.Op)
		change(m, m.Operation)
	})
	return Context{d, d.Next.Operation}
}

// round tells the steps of one direction of an operation from those of the other.
func (c Context) round() string {
	if c.Op.Phase == mark.Undo {
		return "undo"
	}
	return string(c.Op.Type)
}
