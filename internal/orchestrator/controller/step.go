package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"pve-operator/api"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/health"
	"pve-operator/internal/orchestrator/host"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
)

// maxRepeats is how often one pass takes a step that succeeds and changes nothing.
const maxRepeats = 8

var errNoEffect = errors.New("Proxmox accepts the change, but does not show it afterwards") //nolint:staticcheck // Proxmox is a name.

// take takes the plan's step, and reports whether the document is still there.
func (p *pass) take(ctx context.Context, next plan.Plan) bool {
	s := next.Step
	p.holdsDown = next.Operating && next.Down
	switch action := s.Action.(type) {
	case step.TakePermit:
		p.answers.Denied = p.permits.Take(p.Ref, action.Permit)
		return true
	case step.Query:
		if err := p.executor.Look(ctx, action, &p.answers); err != nil && ctx.Err() == nil {
			p.recordFailure(s, err)
		}
		return true
	}

	began := time.Now()
	progress := api.StepStatus{Summary: s.Summary, Since: began}
	p.showStep(next, progress)
	err := errNoEffect
	if p.taken[s.ID]++; p.taken[s.ID] <= p.repeatsFor(s.ID) {
		err = p.act(pve.WithTaskStarted(ctx, func(task pve.UPID) {
			progress.Task = string(task)
			p.showStep(next, progress)
		}), next, &progress)
	}
	if ctx.Err() != nil || errors.Is(err, context.Canceled) {
		return true
	}
	if _, reserves := s.Action.(step.Reserve); !reserves {
		p.slots.Release(p.Ref)
		p.outdateReads(s.Action, err)
	}
	p.metrics.Step(s.Action.Name(), resultOf(err), time.Since(began))
	if err != nil {
		p.outwaitPostStop(ctx, s.Action)
		p.recordFailure(s, err)
		return true
	}
	if _, forgotten := s.Action.(step.Forget); forgotten {
		return false
	}
	p.succeeded(ctx, next, began)
	return true
}

// showStep leaves our bookkeeping to the audit trail, and shows what it is for.
func (p *pass) showStep(next plan.Plan, progress api.StepStatus) {
	if !step.IsBookkeeping(next.Step.Action) {
		p.show(next, &progress)
		return
	}
	next.Message = cmp.Or(next.Step.Why, next.Message)
	p.show(next, nil)
}

// repeatsFor gives a step that had no effect before one try for each retry.
func (p *pass) repeatsFor(id step.ID) int {
	if p.work.attempts[id].Futile {
		return 1
	}
	return maxRepeats
}

func resultOf(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, health.ErrUnhealthy):
		return "unhealthy"
	}
	return string(pve.KindOf(err))
}

func (p *pass) act(ctx context.Context, next plan.Plan, progress *api.StepStatus) error {
	switch action := next.Step.Action.(type) {
	case step.Write:
		return p.write(ctx, next, action, progress)
	case step.Reserve:
		vmid, err := p.reserve(ctx, action)
		p.vmids.release(p.work.reserved.VMID)
		p.work.reserved = input.Reservation{Role: action.Role, VMID: vmid}
		p.answers.Reserved = p.work.reserved
		return err
	case step.Confirm:
		return p.catalog.Confirm(ctx, supply.Location{Volume: action.Source.Volume, Stamp: action.Source.Stamp, Witness: action.Source.Witness})
	case step.CheckHealth:
		return p.checkHealth(ctx, action)
	case step.RunHook:
		return p.runHook(ctx, action)
	case step.WriteSnippets:
		return p.writeSnippets(ctx, action)
	case step.StoreDisk:
		return p.storeDisk(ctx, action.Disk, p.Ref)
	case step.Forget:
		return p.forget(ctx, p.Resource)
	}
	return fmt.Errorf("no way is known to %s", next.Step.Summary)
}

// write sends one write to Proxmox, and puts it in the audit trail.
func (p *pass) write(ctx context.Context, next plan.Plan, write step.Write, progress *api.StepStatus) error {
	guests := write.Touches()
	switch write.(type) {
	case step.Start:
		if !next.Operating {
			if err := p.executor.MayStartOn(ctx, guests[0].Node); err != nil {
				return err
			}
		}
	case step.Shutdown:
		if p.work.stoppedAt = time.Now(); p.work.downSince.IsZero() {
			p.work.downSince = p.work.stoppedAt
		}
		defer p.queue.aside()()
	case step.Create, step.Clone:
		defer p.vmids.release(p.work.reserved.VMID)
		p.answers.Reserved, p.work.reserved = input.Reservation{}, input.Reservation{}
	}
	if p.drifted && len(next.Changes) > 0 && !next.Outdated {
		p.metrics.Drift(p.Ref.Kind)
	}
	p.drifted = false

	done := func(error) {}
	if create, ok := write.(step.Create); ok {
		defer p.catalog.Importing(guests[0].Node, create.Params)()
		var err error
		if write, done, err = p.fit(ctx, create); err != nil {
			return err
		}
	}
	result, err := p.executor.Write(ctx, write)
	done(err)
	p.answers, p.warned = input.Answers{Reserved: p.answers.Reserved}, len(result.Warnings) > 0
	if err != nil || p.warned {
		p.findLeaks(ctx, write, err)
	}
	p.rereadAfter(next, write, err)
	if err != nil && pve.MayHaveActed(err) {
		p.work.unsettled = append(p.work.unsettled, observer.AddressOf(guests[0]))
		if clone, ok := write.(step.Clone); ok {
			p.work.unsettled = append(p.work.unsettled, observer.AddressOf(clone.Source))
		}
	}
	for _, warning := range result.Warnings {
		const kept = 5
		p.cfg.Log.Warn(warning, "resource", p.Ref.String(), "step", next.Step.Summary)
		p.work.warnings = append(p.work.warnings[max(0, len(p.work.warnings)-kept+1):], "Proxmox warned, at \""+next.Step.Summary+"\": "+warning)
	}

	audit := api.Audit{Type: api.AuditWrite, Kind: p.Ref.Kind, Name: p.Ref.Name, Message: next.Step.Summary, Why: next.Step.Why,
		VMID: guests[0].VMID, Node: guests[0].Node, Task: progress.Task}
	if err != nil {
		audit.Error = err.Error()
	} else {
		p.cfg.Log.Info(audit.Message, "resource", p.Ref.String(), "why", audit.Why)
	}
	p.store.History().Record(audit)
	return err
}

func (p *pass) runHook(ctx context.Context, hook step.RunHook) error {
	defer p.queue.aside()()
	g := hook.Guest
	env := []string{"PVE_KIND=" + p.Ref.Kind.Word(), "PVE_NAME=" + p.Ref.Name, "PVE_VMID=" + strconv.Itoa(g.VMID), "PVE_NODE=" + g.Node, "PVE_HOOK=" + hook.Hook,
		"PVE_CAUSE=" + string(hook.Cause), "PVE_ADDRESSES=" + p.addressesForHook(ctx, g)}
	err := host.RunHook(ctx, p.cfg.HooksDir, hook.Program, env, p.cfg.Timing.Hook)
	audit := api.Audit{Type: api.AuditHook, Kind: p.Ref.Kind, Name: p.Ref.Name, VMID: g.VMID, Node: g.Node, Message: fmt.Sprintf("ran the %s hook %s", hook.Hook, hook.Program)}
	if err != nil {
		audit.Error = err.Error()
	}
	p.store.History().Record(audit)
	return err
}

func (p *pass) checkHealth(ctx context.Context, check step.CheckHealth) error {
	defer p.queue.aside()()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer p.state.SetInterrupt(p.Resource, p.version, nil) // Through its context it would hold on to the whole plan.
	if overtaken := p.state.SetInterrupt(p.Resource, p.version, cancel); overtaken {
		return context.Canceled
	}
	err := health.Await(ctx, p.client, health.Check{
		Guest: observer.AddressOf(check.Guest), MACs: check.Guest.MACs(), Agent: check.Agent,
		Life: check.Life, Mounts: check.Mounts, HasAgent: check.Guest.HasAgent(),
		Health: check.Want.Health, Timeout: check.Want.HealthTimeout(), StayUp: p.cfg.StayUp, Probe: p.cfg.Timing.Probe,
	})
	p.work.reread(observer.Whole, observer.AddressOf(check.Guest))
	if ctx.Err() != nil {
		return context.Canceled
	}
	return err
}

func (p *pass) succeeded(ctx context.Context, next plan.Plan, began time.Time) {
	s, w := next.Step, p.work
	if w.attempts == nil {
		w.attempts = map[step.ID]input.Attempt{}
	}
	// That a futile step succeeds is no news, so its failures keep counting.
	if !w.attempts[s.ID].Futile {
		w.attempts[s.ID] = input.Attempt{Done: true}
	}
	if w.failedID == s.ID {
		w.failed = nil
	}
	if s.Then != nil {
		remembered := next.State
		if s.Then(&remembered); p.warned && s.Warned != nil {
			s.Warned(&remembered)
		}
		if err := p.state.Remember(ctx, p.Resource, remembered); err != nil {
			p.cfg.Log.Warn("the step may be repeated", "resource", p.Ref.String(), "step", s.Summary, "error", p.StoreFailed(err))
		}
	}
	if _, starts := s.Action.(step.Start); starts && next.Operating && !w.stoppedAt.IsZero() {
		w.downtime, w.outage, w.stoppedAt = time.Since(w.stoppedAt), 0, time.Time{}
		p.metrics.Downtime(p.Ref.Kind, string(next.Operation), w.downtime)
	}
	if _, checks := s.Action.(step.CheckHealth); checks && next.Operating && !w.downSince.IsZero() {
		w.outage, w.downSince = time.Since(w.downSince), time.Time{}
		p.metrics.Outage(p.Ref.Kind, string(next.Operation), w.outage)
	}
	if outcome := s.Ends; outcome != nil {
		p.ended(next, outcome, began)
	}
}

// ended tells of an operation's end, and lets the next guest go.
func (p *pass) ended(next plan.Plan, outcome *step.Result, at time.Time) {
	audit := api.Audit{Type: api.AuditOutcome, Kind: p.Ref.Kind, Name: p.Ref.Name, VMID: next.Guest.VMID, Node: next.Guest.Node,
		Message: fmt.Sprintf("the %s succeeded", outcome.Type)}
	result := "ok"
	if failure := outcome.Failure; failure != nil {
		result, audit.Message, audit.Error = string(failure.Reason), fmt.Sprintf("the %s failed", outcome.Type), failure.Message
		p.cfg.Log.Warn(audit.Message, "resource", p.Ref.String(), "error", failure.Message)
	} else if outcome.Served && outcome.Type != mark.Rollback {
		p.permits.Finished(p.Ref, next.Image, at)
	}
	p.store.History().Record(audit)
	p.metrics.Operation(p.Ref.Kind, string(outcome.Type), result, at.Sub(outcome.Started))
	p.leaveOperation()
	if outcome.Failure == nil || !outcome.Failure.Down {
		p.permits.Rest(p.Ref, step.Permit{}, step.Permit{})
	}
}
