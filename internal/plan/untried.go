package plan

import (
	"fmt"

	"pve-operator/internal/mark"
	"pve-operator/internal/status"
)

// A boot disk can be in its slot without having passed a check: a stopped guest gets
// it untried, and an abort leaves it unchecked. It gets that check at our next
// chance, unless its image fails elsewhere before the guest has run.

func (p *guestPlanner) isUntried() bool { return p.next.Boot != nil && p.next.Boot.Untried }

func (p *guestPlanner) owesCheck() bool { return lacksCheck(p.next.Boot) }

func lacksCheck(origin *mark.Origin) bool {
	return origin != nil && (origin.Untried || origin.Unchecked)
}

func (p *guestPlanner) changeOrigin(change func(*mark.Origin)) {
	p.next.Boot = new(*p.next.Boot)
	change(p.next.Boot)
}

func (p *guestPlanner) markTried() {
	p.changeOrigin(func(origin *mark.Origin) { origin.Untried = false })
}

// trackUntried notices that someone else has started the guest.
func (p *guestPlanner) trackUntried() {
	if p.isUntried() && !p.next.Boot.Unchecked && p.have.Running && p.next.Operation == nil {
		p.markTried()
	}
}

// askIfTried is for a start that came and went between two looks, before we give
// such a disk up. It reports whether it has yet to look.
func (p *guestPlanner) askIfTried() bool {
	if !p.isUntried() {
		return false
	}
	history, known := p.powerHistory()
	// A node tells nothing of what the guest did while it was on another.
	if since := p.next.Boot.Since; known && (!history.Started.Before(since) || !history.Migrated.Before(since)) {
		p.markTried()
	}
	return !known
}

// yieldsToPrevious reports whether the disk that an operation replaced is freed at
// once, so that an earlier one stays the disk to go back to.
func (p *guestPlanner) yieldsToPrevious(old mark.Boot) bool {
	return lacksCheck(old.Origin) && p.previous() != nil
}

// checkOwed begins that check, with a start if the guest does not run.
func (p *guestPlanner) checkOwed() bool {
	if !p.owesCheck() {
		return false
	}
	p.activity, p.why = status.Restarting, "its boot disk has yet to pass a check"
	p.changeOrigin(func(origin *mark.Origin) { origin.Unchecked = true })
	return p.begin(&mark.Operation{Type: mark.Restart, Running: true, Stopped: true})
}

func (p *guestPlanner) checkRunning() bool {
	return p.have.Running && p.mayRun() && p.next.Failure == nil && p.checkOwed()
}

// failOwedCheck blames the image if there is a disk to go back to, as after any
// rebuild. Without one, the document may be at fault.
func (p *guestPlanner) failOwedCheck(op *mark.Operation, cause string) bool {
	if p.wayBack() != nil {
		p.blockRunning()
	}
	return p.finish(op, &mark.Failure{Reason: status.Unhealthy, Message: cause, At: p.Now, Digest: p.next.Boot.Digest})
}

// soundWayBack is wayBack, unless that disk has failed too.
func (p *guestPlanner) soundWayBack() *Previous {
	if previous := p.wayBack(); previous != nil && !p.isBlocked(p.boot.name, previous.Digest) {
		return previous
	}
	return nil
}

// undoFirstStart puts the previous disk back once an untried one has failed its check.
func (p *guestPlanner) undoFirstStart() bool {
	failure := p.next.Failure
	if !p.isUntried() || failure == nil || failure.Reason != status.Unhealthy || !p.blocks(failure) {
		return false
	}
	previous := p.soundWayBack()
	return previous != nil && p.goBack(previous, "it failed at its first start", failure.Message)
}

// withdrawUntried does so for a stopped guest, once its image has failed on another.
func (p *guestPlanner) withdrawUntried() bool {
	if !p.isUntried() || p.have.Running || p.next.Failure != nil || !p.Follows {
		return false
	}
	origin, previous := p.next.Boot, p.soundWayBack()
	guest := p.Images.HaltedBy(p.boot.name, origin.Digest)
	if guest == "" || guest == ByRequest || previous == nil || previous.Digest == "" {
		return false
	}
	if looks := p.askIfTried(); looks || !p.isUntried() {
		return looks
	}
	p.activity, p.keep = status.RollingBack, previous.holder
	p.why = fmt.Sprintf("it has never run %s, which %s", origin.File, HaltCause(guest))
	return p.unstoppable() || p.unprivileged() || p.begin(p.rollbackTo(previous))
}
