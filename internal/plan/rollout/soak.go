package rollout

import (
	"cmp"
	"fmt"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
)

// A guest that has passed its check keeps its place in the rollout for the
// Image's soak, and must then pass once more. It is in no operation meanwhile,
// so it can be edited, migrated and watched by HA as any other.

// stopGrace is how long a soaking guest may be stopped: a container that reboots
// itself is stopped for a moment, with no task to show for it.
const stopGrace = 20 * time.Second

type soak struct {
	*diff.Diff
	end time.Time
}

// Soak watches a soaking guest, and gives the verdict on it.
func Soak(d *diff.Diff) *step.Outcome {
	var o *step.Outcome
	if s := (soak{d, d.Next.Returned.Add(d.SoakTime())}); d.Next.Soak != nil && !d.Asked(stored.Rollback) {
		o = cmp.Or(s.judge(), step.Pass()).Because(status.Soaking, "it is to pass its check at the end of its soak").Until(s.end)
	}
	if (d.Next.Soak == nil || d.Have.Running) && !d.State.SeenStopped.IsZero() {
		return cmp.Or(o, step.Pass()).Remembering(func(s *stored.GuestState) { s.SeenStopped = time.Time{} })
	}
	return o
}

func (s soak) judge() *step.Outcome {
	switch failure, check := s.Next.Soak.Failure, s.secondCheck(); {
	case failure != "" && s.IsBlocked(s.Boot.Name, s.Running()):
		if previous := s.WayBack(); previous != nil && s.Next.Boot != nil {
			return goBack(s.Diff, previous, "it failed during its soak", failure)
		}
		return s.fail(fmt.Sprintf("%s; there is no previous boot disk on %s to go back to", failure, s.Have.Node))
	case failure != "":
		return s.again("someone asked for a retry")
	case s.SoakTime() == 0 || !s.MayRun():
		return s.finish("which its documents no longer call for")
	case !s.Have.Running:
		return cmp.Or(step.Locked(s.Have), s.judgeStop())
	case s.Now.Before(s.end):
		return nil
	case s.Attempt(check).GaveUp():
		return s.judgeFailure(s.Attempt(check).Condition.Message)
	default:
		return cmp.Or(step.Locked(s.Have), s.Once(check), s.finish("since it passed its check again"))
	}
}

// secondCheck leaves the counters out. They still show what the first check saw,
// unless a migration has set them back, which would fail a guest that is idle.
func (s soak) secondCheck() *step.Outcome {
	check := operation.HealthCheck(s.Diff)
	if check.Life = nil; !check.Agent && len(s.Want.Health.Exec) == 0 {
		check.Mounts = nil
	}
	return step.Run(check, "await %s, after the soak that ended at %s", operation.Awaited(check), s.end.Format(time.TimeOnly)).In(fmt.Sprint("soak ", s.end.Unix()))
}

func (s soak) judgeStop() *step.Outcome {
	since := cmp.Or(s.State.SeenStopped, s.Now)
	until := since.Add(stopGrace)
	o := step.Wait(status.Soaking, "", "%s stopped during its soak, and has %s to come back", s.Have, stopGrace).Until(until)
	if !s.Now.Before(until) {
		o = s.judgeFailure(s.Have.String() + " stopped")
	}
	return o.Remembering(func(state *stored.GuestState) { state.SeenStopped = since })
}

// judgeFailure holds a failure against the guest, unless a person brought it about.
func (s soak) judgeFailure(cause string) *step.Outcome {
	g := s.Have
	switch history, query := s.PowerHistory(g); {
	case query != nil:
		return query
	case history.StoppedOnPurpose() || (g.HA != nil && (g.HA.State == cluster.HAStopped || g.HA.State == cluster.HADisabled)):
		return s.finish("with no check, since someone stopped it").If(!s.Now.Before(s.end))
	case g.Running && !history.Stopped.Before(s.end.Truncate(time.Second)):
		return s.again("someone restarted it during its check")
	case !g.Running && history.Started.IsZero():
		return s.fail(cause + "; it is left as it is, since Proxmox does not show whether someone stopped it")
	case !s.Next.Soak.Rebuilt:
		return s.fail(cause)
	}
	// The block comes first, since it halts the rollout whatever the rollback has to wait for.
	return s.record(func(m *mark.Mark) {
		m.Soak = &mark.Soak{Rebuilt: true, Failure: cause}
		m.Block(mark.Block{Digest: s.Running(), At: s.Stamp(), Halts: true})
	}, "record that %s failed during its soak: %s", g, cause)
}

// fail ends a soak whose failure nothing can undo. The guest keeps its permit.
func (s soak) fail(cause string) *step.Outcome {
	return s.record(func(m *mark.Mark) {
		m.Failure = &mark.Failure{Reason: status.Unhealthy, Message: "during its soak: " + cause, At: s.Stamp(), Down: true}
		if m.Soak.Rebuilt {
			m.Failure.Digest = s.Running()
			m.Block(mark.Block{Digest: s.Running(), At: s.Stamp(), Halts: true})
		}
		m.Soak = nil
	}, "record that %s failed during its soak: %s", s.Have, cause)
}

func (s soak) again(why string) *step.Outcome {
	return s.record(func(m *mark.Mark) { m.Soak, m.Returned = &mark.Soak{Rebuilt: m.Soak.Rebuilt}, s.Now }, "begin the soak of %s again, since %s", s.Have, why)
}

func (s soak) finish(how string) *step.Outcome {
	return s.record(func(m *mark.Mark) { m.Soak = nil }, "end the soak of %s, %s", s.Have, how)
}

func (s soak) record(change func(*mark.Mark), format string, args ...any) *step.Outcome {
	return cmp.Or(s.WouldApplyForeign(), s.With(change).Record(format, args...))
}
