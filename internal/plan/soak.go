package plan

import (
	"fmt"
	"slices"
	"time"

	"pve-operator/internal/mark"
	"pve-operator/internal/status"
)

// A guest that has passed its check keeps its place in the rollout for the
// Image's soak, and must then pass once more. It is in no operation meanwhile,
// so it can be edited, migrated and watched by HA as any other.

// stopGrace is how long a soaking guest may be stopped: a container that reboots
// itself is stopped for a moment, with no task to show for it.
const stopGrace = 20 * time.Second

func (p *guestPlanner) soakTime() time.Duration {
	if image := p.Set.Images[p.boot.name]; image != nil {
		return image.Rollout.Soak
	}
	return 0
}

func (p *guestPlanner) soakEnd() time.Time { return p.next.Returned.Add(p.soakTime()) }

// soakAfter returns the soak that is to follow an operation. A restart does not
// end that of a rebuild, and one that someone asked for begins none.
func (p *guestPlanner) soakAfter(op *mark.Operation) *mark.Soak {
	switch {
	case p.soakTime() == 0:
	case op.Type == mark.Replace || op.Type == mark.Recreate:
		return &mark.Soak{Rebuilt: op.Slot != ""}
	case op.Type == mark.Restart && p.owesCheck():
		return &mark.Soak{Rebuilt: p.wayBack() != nil}
	case op.Type == mark.Restart && (p.next.Soak != nil || p.asked(Restart) || (op.Stopped && p.owesMountCheck())):
		return p.next.Soak
	case op.Type == mark.Restart:
		return &mark.Soak{}
	}
	return nil
}

// soak watches a soaking guest, and gives the verdict on it.
func (p *guestPlanner) soak() bool {
	g, soak := p.have, p.next.Soak
	if soak == nil || g.Running {
		p.Known.SeenStopped = time.Time{}
	}
	if soak == nil || p.asked(Rollback) {
		return false
	}
	activity := p.activity
	p.activity, p.why = status.Soaking, "it is to pass its check at the end of its soak"
	if p.judgeSoak(soak) {
		return true
	}
	p.activity, p.why = activity, ""
	return false
}

func (p *guestPlanner) judgeSoak(soak *mark.Soak) bool {
	g, end := p.have, p.soakEnd()
	health := p.secondCheck()
	check := stepf(health, "await %s, after the soak that ended at %s", p.awaited(health), end.Format(time.TimeOnly))
	attempt := p.Attempts[check.Summary]
	p.wakeAt(end)
	switch {
	case soak.Failure != "" && p.isBlocked(p.boot.name, p.boot.running(p.next)):
		return p.undoRebuild(soak.Failure)
	case soak.Failure != "":
		return p.soakAgain("someone asked for a retry")
	case p.soakTime() == 0 || !p.mayRun():
		return p.endSoak("which its documents no longer call for")
	case !g.Running:
		return p.judgeStop()
	case p.Now.Before(end):
		return false
	case attempt.GaveUp():
		return p.judgeFailure(attempt.Condition.Message)
	}
	return p.locked(g) || p.once(check) || p.endSoak("since it passed its check again")
}

// judgeStop decides for a soaking guest that does not run.
func (p *guestPlanner) judgeStop() bool {
	g := p.have
	if p.locked(g) {
		return true
	}
	if p.Known.SeenStopped.IsZero() {
		p.Known.SeenStopped = p.Now
	}
	if until := p.Known.SeenStopped.Add(stopGrace); p.Now.Before(until) {
		p.wakeAt(until)
		return p.wait(status.Soaking, "", "%s stopped during its soak, and has %s to come back", g, stopGrace)
	}
	return p.judgeFailure(g.String() + " stopped")
}

// judgeFailure holds a failure against the guest, unless a person brought it about.
func (p *guestPlanner) judgeFailure(cause string) bool {
	g := p.have
	history, known := p.powerHistory()
	switch {
	case !known:
		return true
	case history.stoppedOnPurpose() || (g.HA != nil && slices.Contains([]string{haStopped, haDisabled}, g.HA.State)):
		return !p.Now.Before(p.soakEnd()) && p.endSoak("with no check, since someone stopped it")
	case g.Running && !history.Stopped.Before(p.soakEnd().Truncate(time.Second)):
		return p.soakAgain("someone restarted it during its check")
	case !g.Running && history.Started.IsZero():
		return p.failSoak(cause + "; it is left as it is, since Proxmox does not show whether someone stopped it")
	case !p.next.Soak.Rebuilt:
		return p.failSoak(cause)
	}
	// The block comes first, since it halts the rollout whatever the rollback has to wait for.
	p.next.Soak = &mark.Soak{Rebuilt: true, Failure: cause}
	p.blockRunning()
	return p.writeSoak("record that %s failed during its soak: %s", g, cause)
}

func (h PowerHistory) stoppedOnPurpose() bool {
	return !h.Stopped.IsZero() && !h.Stopped.Before(h.Started)
}

func (p *guestPlanner) undoRebuild(cause string) bool {
	previous := p.wayBack()
	if previous == nil || p.next.Boot == nil {
		return p.failSoak(fmt.Sprintf("%s; there is no previous boot disk on %s to go back to", cause, p.have.Node))
	}
	return p.goBack(previous, "it failed during its soak", cause)
}

// failSoak ends a soak whose failure nothing can undo. The guest keeps its turn.
func (p *guestPlanner) failSoak(cause string) bool {
	failure := &mark.Failure{Reason: status.Unhealthy, Message: "during its soak: " + cause, At: p.Now, Down: true}
	if p.next.Soak.Rebuilt {
		failure.Digest = p.boot.running(p.next)
		p.blockRunning()
	}
	p.next.Soak, p.next.Failure = nil, failure
	return p.writeSoak("record that %s failed during its soak: %s", p.have, cause)
}

func (p *guestPlanner) blockRunning() {
	p.blockDigest(mark.Block{Digest: p.boot.running(p.next), At: p.Now, Halts: true})
}

func (p *guestPlanner) soakAgain(why string) bool {
	p.next.Soak, p.next.Returned = &mark.Soak{Rebuilt: p.next.Soak.Rebuilt}, p.Now
	return p.writeSoak("begin the soak of %s again, since %s", p.have, why)
}

func (p *guestPlanner) endSoak(how string) bool {
	p.next.Soak = nil
	return p.writeSoak("end the soak of %s, %s", p.have, how)
}

func (p *guestPlanner) writeSoak(format string, args ...any) bool {
	return (!p.have.Running && p.foreignPending("writing to the stopped guest")) || p.writeMark(p.have, p.next, format, args...)
}

// reportSoak goes by the notes as they are, so that the guest keeps its place
// until its verdict has been written.
func (p *guestPlanner) reportSoak() {
	m := p.have.Mark
	if m.Soak == nil || p.Intent.Request.Leaves() {
		return
	}
	p.Soaks = true
	if m.Operation != nil || m.Soak.Failure != "" {
		return
	}
	end := m.Returned.Add(p.soakTime())
	if m.Soak.Rebuilt {
		p.SoaksUntil = end
	}
	if p.Now.Before(end) && !p.asked(Rollback) {
		p.notef("it soaks until %s, and is then checked again", end.Format("2006-01-02 15:04:05 MST"))
	}
}
