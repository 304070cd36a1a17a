// Package step defines what the planner decides: a step to take, or a reason to wait.
package step

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/fitting"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// Outcome is what a function of the planner decided. Nil means that it has nothing
// to do, so the next one has its say; every method leaves nil as it is.
type Outcome struct {
	// Step is nil for a wait, which has a Condition.
	Step *Step
	status.Condition
	// Refusal is set for a wait that no waiting could end, which makes an apply fail.
	Refusal *Refusal
	Report
}

// Step is one thing for the executor to do.
type Step struct {
	ID ID
	// Summary and Why are for people.
	Summary, Why string
	Action       Action
	// Frees proves, for each volume that the action frees, that it may go.
	Frees []proof.Disposable `json:"-"`
	// Then records what Proxmox cannot, once the step has succeeded. Warned follows if Proxmox warned.
	Then, Warned func(*stored.GuestState) `json:"-"`
	// Exclusive names something that documents share, and that only one may work on at a time.
	Exclusive string `json:",omitempty"`
	// Ends is set on the last step of an operation.
	Ends *Result
}

// Result is how an operation ended.
type Result struct {
	Type    mark.OperationType
	Started time.Time
	Digest  image.Digest
	// Served is true if the guest ran when the operation began.
	Served  bool
	Failure *mark.Failure
}

// Refusal names the field for which an apply is refused.
type Refusal struct{ Field, Message string }

// Report is what an Outcome says beside its decision.
type Report struct {
	// Activity is the reason that status gives while the step runs, and Why the
	// cause that the audit trail gives.
	Activity status.Reason
	Why      string
	// Unpausable is true for work that a pause must not hold up.
	Unpausable bool
	// Operation and Stage are what the outcome is part of.
	Operation *mark.Operation
	Stage     string

	// Mark is the one that the step writes.
	Mark    *mark.Mark
	Changes []status.Change
	Notes   []string
	// Needs are the images that agents should get to the guest's node.
	Needs []supply.Need
	// Wake is when to plan again. Polls is for a wait that no event would end.
	Wake  time.Time
	Polls bool

	// Permit, if set, is what the guest holds from now on, and Asks what it waits for.
	Permit *Permit
	Asks   Permit
	// Awaits is the guest whose next status may end the wait.
	Awaits spec.Ref
	// Staging is the staging guest that the work counts on.
	Staging      *cluster.Guest
	FailedDigest image.Digest
	// Down is true for a guest that served until we stopped it.
	Down bool
	// Creates and Adopts say that the guest or Disk is not ours yet.
	Creates, Adopts bool
	// Remember changes the state that is stored before the step is taken.
	Remember []func(*stored.GuestState)
}

// Permit is a guest's place in the pace of its Image and group.
type Permit struct {
	Level Level
	Image string
	Group string
	// Urgent does not wait for a soak.
	Urgent bool
	// Failed marks the permit that a failed guest keeps. Passing does not wait for such a one.
	Failed, Passing bool
}

// Level says how far a Permit lets a guest go.
type Level int

// The levels.
const (
	NoPermit Level = iota
	Prepare        // may copy the image
	Disrupt        // may be down
)

// Run decides on an action.
func Run(action Action, format string, args ...any) *Outcome {
	id := ID{Action: action.Name(), Subject: action.subject()}
	return &Outcome{Step: &Step{ID: id, Summary: fmt.Sprintf(format, args...), Action: action}}
}

// Wait decides to wait, and says what a person can do next.
func Wait(reason status.Reason, next, format string, args ...any) *Outcome {
	return WaitFor(status.Condition{Reason: reason, Message: fmt.Sprintf(format, args...), Next: next})
}

// WaitFor is Wait for a condition that is worded already.
func WaitFor(condition status.Condition) *Outcome { return &Outcome{Condition: condition} }

// Refuse is Wait for what an apply should not store in the first place.
func Refuse(field string, reason status.Reason, next, format string, args ...any) *Outcome {
	o := Wait(reason, next, format, args...)
	o.Refusal = &Refusal{Field: field, Message: o.Message + "; " + next}
	return o
}

// Pass decides nothing, and is for a rule that has only something to report.
func Pass() *Outcome { return &Outcome{} }

// First returns the outcome of the first function that has one. Where all of
// them are cheap and independent, cmp.Or does the same.
func First(functions ...func() *Outcome) *Outcome {
	return Each(functions, func(function func() *Outcome) *Outcome { return function() })
}

// Each returns the first outcome that a function has for one of some items.
func Each[T any](items []T, decide func(T) *Outcome) *Outcome {
	for _, item := range items {
		if o := decide(item); o != nil {
			return o
		}
	}
	return nil
}

// Decides reports whether the outcome is a step or a wait.
func (o *Outcome) Decides() bool { return o != nil && (o.Step != nil || o.Reason != "") }

// Runs reports whether the outcome is a step.
func (o *Outcome) Runs() bool { return o != nil && o.Step != nil }

// If returns the outcome if a condition holds, and otherwise nil.
func (o *Outcome) If(condition bool) *Outcome {
	if !condition {
		return nil
	}
	return o
}

// With returns a copy that also reports r. What the outcome says already wins,
// since it was decided closer to the step.
func (o *Outcome) With(r Report) *Outcome {
	if o == nil {
		return nil
	}
	c := *o
	c.Activity, c.Why, c.Operation = cmp.Or(c.Activity, r.Activity), cmp.Or(c.Why, r.Why), cmp.Or(c.Operation, r.Operation)
	c.Permit, c.Asks, c.Staging = cmp.Or(c.Permit, r.Permit), cmp.Or(c.Asks, r.Asks), cmp.Or(c.Staging, r.Staging)
	c.Changes, c.Notes, c.Needs = slices.Concat(r.Changes, c.Changes), slices.Concat(r.Notes, c.Notes), slices.Concat(r.Needs, c.Needs)
	c.Unpausable, c.Polls, c.Down = c.Unpausable || r.Unpausable, c.Polls || r.Polls, c.Down || r.Down
	c.Creates, c.Adopts, c.Stage = c.Creates || r.Creates, c.Adopts || r.Adopts, cmp.Or(c.Stage, r.Stage)
	c.Mark, c.Awaits = cmp.Or(c.Mark, r.Mark), cmp.Or(c.Awaits, r.Awaits)
	c.Wake, c.FailedDigest, c.Remember = Earlier(c.Wake, r.Wake), cmp.Or(c.FailedDigest, r.FailedDigest), slices.Concat(r.Remember, c.Remember)
	return &c
}

// Earlier returns the earlier of two times, where zero is never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// Because says what the guest is doing, and why.
func (o *Outcome) Because(activity status.Reason, why string) *Outcome {
	return o.With(Report{Activity: activity, Why: why})
}

// EvenIfPaused is for work that a pause must not hold up.
func (o *Outcome) EvenIfPaused() *Outcome { return o.With(Report{Unpausable: true}) }

// Polling is for a wait that no event would end.
func (o *Outcome) Polling() *Outcome { return o.With(Report{Polls: true}) }

// Until plans again at a time.
func (o *Outcome) Until(t time.Time) *Outcome { return o.With(Report{Wake: t}) }

// Holding keeps a permit, or with the zero Permit gives it up.
func (o *Outcome) Holding(permit Permit) *Outcome { return o.With(Report{Permit: &permit}) }

// Noting adds a note.
func (o *Outcome) Noting(format string, args ...any) *Outcome {
	return o.With(Report{Notes: []string{fmt.Sprintf(format, args...)}})
}

// Remembering changes the stored state before the step is taken.
func (o *Outcome) Remembering(change func(*stored.GuestState)) *Outcome {
	return o.With(Report{Remember: []func(*stored.GuestState){change}})
}

// Then changes the stored state once the step has succeeded.
func (o *Outcome) Then(change func(*stored.GuestState)) *Outcome {
	return o.changeStep(func(s *Step) { s.Then = change })
}

// IfWarned changes the stored state once the step has succeeded with a warning.
func (o *Outcome) IfWarned(change func(*stored.GuestState)) *Outcome {
	return o.changeStep(func(s *Step) { s.Warned = change })
}

// In gives the step retries of its own in each round of an operation.
func (o *Outcome) In(round string) *Outcome {
	return o.changeStep(func(s *Step) { s.ID.Round = round })
}

// About has steps share their retries although their actions differ.
func (o *Outcome) About(subject string) *Outcome {
	return o.changeStep(func(s *Step) { s.ID.Subject = subject })
}

// Exclusive has the step wait until no other document works on something.
func (o *Outcome) Exclusive(shared string) *Outcome {
	return o.changeStep(func(s *Step) { s.Exclusive = shared })
}

// Setting has an Update set some more options in the same write.
func (o *Outcome) Setting(options map[string]string) *Outcome {
	return o.changeStep(func(s *Step) {
		if update, ok := s.Action.(Update); ok {
			update.Set = maps.Clone(update.Set)
			maps.Copy(update.Set, options)
			s.Action = update
		}
	})
}

// Fitting has the template of a Create fitted for a container.
func (o *Outcome) Fitting(fit *fitting.Container) *Outcome {
	return o.changeStep(func(s *Step) {
		if create, ok := s.Action.(Create); ok {
			create.Fit = fit
			s.Action = create
		}
	})
}

// Freeing gives the step its proofs.
func (o *Outcome) Freeing(proofs ...proof.Disposable) *Outcome {
	return o.changeStep(func(s *Step) { s.Frees = proofs })
}

// Ending makes the step the last of an operation.
func (o *Outcome) Ending(result Result) *Outcome {
	return o.changeStep(func(s *Step) { s.Ends = &result })
}

func (o *Outcome) changeStep(change func(*Step)) *Outcome {
	if !o.Runs() {
		return o
	}
	c := *o
	c.Step = new(*c.Step)
	change(c.Step)
	return &c
}
