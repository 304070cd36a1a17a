package plan

import (
	"fmt"

	"pve-operator/internal/mark"
	"pve-operator/internal/status"
)

// A stopped guest gets its boot disk with no check. That check comes at our first
// start of it, unless the image fails elsewhere before.

func (p *guestPlanner) isUntried() bool { return p.next.Boot != nil && p.next.Boot.Untried }

func (p *guestPlanner) markTried() {
	p.next.Boot = new(*p.next.Boot)
	p.next.Boot.Untried = false
}

// trackUntried notices that the guest runs, and has failed no check of ours.
func (p *guestPlanner) trackUntried() {
	if p.isUntried() && p.have.Running && p.next.Operation == nil && !isUnproven(p.next.Failure) {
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

// yieldsToPrevious reports whether the disk that an operation replaced is freed at once, so
// that an earlier one stays the disk to go back to.
func (p *guestPlanner) yieldsToPrevious(old mark.Boot) bool {
	return old.Origin != nil && old.Origin.Untried && p.previous() != nil
}

// withdrawUntried puts the previous disk back in place of an untried one that has failed.
func (p *guestPlanner) withdrawUntried() bool {
	if !p.isUntried() {
		return false
	}
	origin, failure, previous := p.next.Boot, p.next.Failure, p.wayBack()
	guest := p.Images.HaltedBy(p.boot.name, origin.Digest)
	switch {
	case previous == nil || p.isBlocked(p.boot.name, previous.Digest):
		return false
	case failure != nil && failure.Reason == status.Unhealthy && p.blocks(failure):
		return p.goBack(previous, "it failed at its first start", failure.Message)
	case failure != nil || guest == "" || guest == ByRequest || !p.Follows || previous.Digest == "":
		return false
	}
	if looks := p.askIfTried(); looks || !p.isUntried() {
		return looks
	}
	p.activity, p.keep = status.RollingBack, previous.holder
	p.why = fmt.Sprintf("it has never run %s, which %s", origin.File, HaltCause(guest))
	return p.unstoppable() || p.unprivileged() || p.begin(p.rollbackTo(previous))
}

// failFirstStart ends the start of an untried disk. With a disk to go back to, the
// image is to blame, as after any rebuild; without one, the document may be.
func (p *guestPlanner) failFirstStart(op *mark.Operation, cause string) bool {
	if p.wayBack() != nil {
		p.blockRunning()
	}
	return p.finish(op, &mark.Failure{Reason: status.Unhealthy, Message: cause, At: p.Now, Digest: p.next.Boot.Digest})
}
