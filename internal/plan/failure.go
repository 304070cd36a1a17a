package plan

import (
	"slices"
	"time"

	"pve-operator/internal/mark"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// What the failure of an earlier operation means for a guest now.

// stalled reports whether a stop or a restart would only fail as the last did.
// The failure of a blocked image says nothing of the disk that the guest is back on.
func (p *guestPlanner) stalled() bool {
	failure := p.next.Failure
	return failure != nil && !p.superseded(failure) && !p.Intent.Changed.After(failure.At) && (failure.Down || !p.blocks(failure))
}

func (p *guestPlanner) blocks(failure *mark.Failure) bool {
	return slices.ContainsFunc(p.next.Blocked, func(block mark.Block) bool { return block.Digest == failure.Digest })
}

// isUnproven reports whether a guest failed the last start or check that we gave it.
func isUnproven(failure *mark.Failure) bool {
	return failure != nil && (failure.Down || failure.Reason == status.Unhealthy)
}

func (p *guestPlanner) mayRun() bool { return p.want.State == "" || p.want.State == spec.Running }

// shouldServe reports whether an operation is to end with the guest running. One
// that is down through a failure was not stopped by anyone's choice.
func (p *guestPlanner) shouldServe() bool {
	return p.have.Running || (isUnproven(p.next.Failure) && p.mayRun())
}

// recheck starts and checks a guest again before its failure is forgotten, so
// that no other goes down on the strength of a retry alone.
func (p *guestPlanner) recheck() bool {
	g, failure := p.have, p.have.Mark.Failure
	if !isUnproven(failure) || !p.mayRun() {
		return false
	}
	forgiven := p.next.Failure == nil
	if !forgiven && (g.Running || (!p.asked(Restart) && !p.Intent.Changed.After(failure.At))) {
		return false
	}
	p.activity, p.why = status.Restarting, "it failed its last check, and gets another"
	p.next.Failure = failure
	if !g.Running && p.foreignPending("starting the guest") {
		return true
	}
	if !failure.Down && !p.asked(Restart) {
		return p.begin(&mark.Operation{Type: mark.Create, Running: true})
	}
	return p.begin(&mark.Operation{Type: mark.Restart, Running: true, Stopped: g.Running})
}

// remedy says what a person can do about a failure.
func (p *guestPlanner) remedy(failure *mark.Failure) string {
	switch {
	case failure.Reason == status.ShutdownTimeout && p.blocks(failure) && failure.Digest == p.boot.running(p.next):
		return "allow shutdown.force in its document, or stop the guest; then ask again: " + p.command("rollback")
	case failure.Reason == status.ShutdownTimeout:
		return "allow shutdown.force in its document; or mend the guest, and: " + p.command("retry")
	case failure.Reason == status.SnippetFormats:
		return p.mendSnippet()
	case isUnproven(failure):
		return "mend the guest, and to have it checked again: " + p.command("retry")
	case failure.Reason == status.RolledBack && failure.Digest != "":
		return "add a newer image, or: " + p.command("retry")
	}
	return p.command("retry")
}

// forgive drops the blocks and the failure that no longer hold.
func (p *guestPlanner) forgive() {
	retried := p.Intent.Retried
	if at := p.Images.Intent(p.boot.name).Retried; at.After(retried) {
		retried = at
	}
	p.next.Blocked = slices.DeleteFunc(p.next.Blocked, func(block mark.Block) bool { return retried.After(block.At) })

	failure := p.next.Failure
	if failure == nil {
		return
	}
	if retried.After(failure.At) || (p.isPast(failure) && !p.mayRevive(failure)) {
		p.next.Failure = nil
	}
}

// isPast reports whether a newer image, or a change of the document, has outdated a failure.
func (p *guestPlanner) isPast(failure *mark.Failure) bool {
	return p.superseded(failure) || (p.Intent.Changed.After(failure.At) && !p.blocks(failure) && !failure.Down)
}

// superseded reports whether a failure is about an image that is not wanted any more.
func (p *guestPlanner) superseded(failure *mark.Failure) bool {
	newest := p.boot.newest.Digest
	return failure.Digest != "" && newest != "" && failure.Digest != newest && failure.Digest != p.boot.running(p.next) && !failure.Down
}

// reviveWithin is how long after a shutdown timed out a stop is still our doing.
const reviveWithin = 10 * time.Minute

func (p *guestPlanner) mayRevive(failure *mark.Failure) bool {
	return failure != nil && failure.Revive && p.Now.Before(failure.At.Add(reviveWithin))
}
