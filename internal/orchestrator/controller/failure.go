package controller

import (
	"errors"
	"fmt"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/clock"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/orchestrator/execute"
	"pve-operator/internal/orchestrator/health"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
)

// verdict is what a failure means for the step that met it.
type verdict struct {
	reason status.Reason
	next   string
	weight weight
}

type weight int

const (
	overtaken weight = iota // the guest changed since we looked, so plan again at once
	passing                 // likely to pass by itself
	refusal                 // may be given up after a few tries
	final
)

// How many times Timing.Retry the pause after a failure may grow to.
const (
	passingBackoff = 16
	refusalBackoff = 256
)

const retried = "it is tried again by itself"

func judge(action step.Action, err error, ref string) verdict {
	const nameAPool = "if the token is limited to pools, name one as pool in the document; else: pvectl doctor"
	switch a := action.(type) {
	case step.CheckHealth:
		if errors.Is(err, health.ErrUnhealthy) {
			return verdict{status.Retrying, retried, final}
		}
		v := judge(nil, err, ref)
		v.weight = passing // Our trouble with Proxmox says nothing of the guest.
		return v
	case step.Confirm:
		if errors.Is(err, catalog.ErrChanged) {
			return verdict{status.Retrying, retried, final}
		}
		return verdict{status.AgentSilent, "check that pve-agent runs on that node", passing}
	case step.WriteSnippets:
		return verdict{status.AgentSilent, "check that pve-agent runs on each node", passing}
	case step.SetAsRoot:
		if errors.Is(err, execute.ErrRootSilent) {
			return verdict{status.AgentSilent, "check that pve-agent and pve-agent-root.socket run on " + a.Guest.Node, passing}
		}
	case step.RunHook:
		if a.Hook == "afterStart" {
			return verdict{status.Retrying, retried, final}
		}
		return verdict{status.HookFailed, "mend the hook; " + retried, refusal}
	case step.Start:
		if errors.Is(err, execute.ErrBulk) {
			return verdict{status.Locked, retried, passing}
		}
	case step.Create:
		if failure, ok := errors.AsType[fitError](err); ok {
			return failure.verdict()
		}
		if pve.KindOf(err) == pve.Forbidden && a.Params["pool"] == "" {
			return verdict{status.Forbidden, nameAPool, refusal}
		}
	case step.Clone:
		if pve.KindOf(err) == pve.Forbidden && a.Pool == "" {
			return verdict{status.Forbidden, nameAPool, refusal}
		}
	case step.Resize:
		if errors.Is(err, errNoEffect) { // The volume has that size already, and Proxmox then leaves the config alone.
			return verdict{status.RootNeeded, fmt.Sprintf("as root on %s, run: %s rescan --vmid %d", a.Guest.Node, a.Guest.Tool(), a.Guest.VMID), refusal}
		}
	case step.StoreDisk, step.Forget:
		return verdict{status.Retrying, retried, passing}
	case step.Update:
		if pve.KindOf(err) == pve.Hotplug && len(a.Delete) > 0 && a.Slow {
			return verdict{status.DetachPending, "unmount the disk in the guest, or: pvectl restart " + ref, passing}
		}
	}
	switch pve.KindOf(err) {
	case pve.StaleDigest, pve.Exists, pve.AlreadyRunning, pve.NotRunning:
		return verdict{status.Retrying, retried, overtaken}
	case pve.Locked, pve.Busy:
		return verdict{status.Locked, retried, passing}
	case pve.NoQuorum, pve.Unreachable, pve.Untrusted:
		return verdict{status.Unreachable, "check the node and its quorum; " + retried, passing}
	case pve.Unauthorized:
		return verdict{status.Forbidden, "pvectl doctor", passing}
	case pve.Forbidden:
		return verdict{status.Forbidden, "pvectl doctor", refusal}
	case pve.RootOnly:
		return verdict{status.RootNeeded, "make the change as root@pam", refusal}
	case pve.NoSpace:
		return verdict{status.StorageUnusable, "free some space; " + retried, refusal}
	case pve.Timeout:
		return verdict{status.ShutdownTimeout, "stop the guest yourself, or allow shutdown.force in its document", final}
	default:
		return verdict{status.Retrying, retried, refusal}
	}
}

// recordFailure notes a failure, for the planner to weigh and for status to show.
func (p *pass) recordFailure(s *step.Step, err error) input.Attempt {
	summary, action := s.Summary, s.Action
	v, attempt := judge(action, err, p.Ref.String()), p.work.attempts[s.ID]
	attempt.Done, attempt.Futile = false, errors.Is(err, errNoEffect)
	attempt.Failures++
	if write, ok := action.(step.Write); ok && attempt.Failures == 1 && pve.KindOf(err) == pve.Exists {
		attempt.Taken = write.Touches()[0].VMID
	}
	const freeTries = 3
	if v.weight == overtaken && attempt.Failures > freeTries {
		v.weight = passing
	}
	const outlastsRestart = 4
	if v.reason == status.AgentSilent && p.holdsDown && attempt.Failures > outlastsRestart {
		v.weight = refusal // The operation may then give up, and bring the guest back without the agent.
	}
	retry, pause := p.cfg.Timing.Retry, time.Duration(0)
	switch v.weight {
	case overtaken:
	case passing:
		pause = clock.Backoff(retry, passingBackoff*retry, attempt.Failures)
	case refusal:
		attempt.Refusals++
		pause = clock.Backoff(retry, refusalBackoff*retry, attempt.Failures)
	case final:
		attempt.Final, pause = true, refusalBackoff*retry
	}
	if v.reason == status.Retrying && v.weight == refusal && attempt.GaveUp() {
		v.reason, v.next = status.StepFailed, "mend the cause; to try again at once: pvectl retry "+p.Ref.String()
	}
	attempt.RetryAt = time.Now().Add(pause)
	attempt.Condition = status.Condition{Reason: v.reason, Message: err.Error(), Next: v.next}
	if v.reason == status.DetachPending {
		attempt.Condition.Message = "the guest has not let go of the disk: " + err.Error()
	}
	if p.work.attempts == nil {
		p.work.attempts = map[step.ID]input.Attempt{}
	}
	p.work.attempts[s.ID] = attempt
	if v.weight == overtaken {
		return attempt
	}

	failed := &api.StepStatus{Summary: summary, Since: time.Now(), Error: err.Error(), Failures: attempt.Failures}
	if before := p.work.failed; before != nil && p.work.failedID == s.ID {
		failed.Since = before.Since
	}
	if cause, ok := errors.AsType[*pve.Error](err); ok {
		failed.Task, failed.Log = string(cause.Task), cause.Log
	}
	p.work.failed, p.work.failedID = failed, s.ID
	p.cfg.Log.Warn("a step failed", "resource", p.Ref.String(), "step", summary, "failures", attempt.Failures, "error", err)
	return attempt
}
