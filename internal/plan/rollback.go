package plan

import (
	"fmt"
	"slices"

	"pve-operator/internal/mark"
	"pve-operator/internal/status"
)

// What a rollback or an abort does.

// rollBack begins to put the previous boot disk back.
func (p *guestPlanner) rollBack() bool {
	if !p.asked(Rollback) {
		return false
	}
	p.activity, p.why, p.unpausable = status.RollingBack, "someone asked for a rollback", true
	if digest := p.Intent.Request.Digest; digest != "" && digest != p.boot.running(p.next) {
		return p.forestall(status.RolledBack, "someone rolled back")
	}
	g, previous := p.have, p.previous()
	switch {
	case previous == nil || p.boot.slot == "":
		return p.decline("pin the Image to the file that you want", "%s has no previous boot disk", p.Ref)
	case previous.holder.Node != g.Node:
		return p.decline("migrate the guest back to "+previous.holder.Node, "the previous boot disk is on %s, and the guest on %s", previous.holder.Node, g.Node)
	}
	p.keep = previous.holder
	p.notef("%s goes back to %s", p.Ref, bootName(previous.boot))
	if p.unstoppable() || p.wouldWipe("its rollback") || p.awaitStop(true) {
		return true
	}
	op := p.rollbackTo(previous)
	if origin, halts := op.Old.Origin, p.Intent.Request.Halts; origin != nil && (halts || !keepsImage(op)) {
		p.blockDigest(mark.Block{Digest: origin.Digest, At: p.Now, Halts: halts, Asked: halts})
	}
	return p.begin(op)
}

// keepsImage reports whether both of an operation's disks were made from one file. Giving up
// one of them on request must not block that file, or the next rebuild would take an older one.
func keepsImage(op *mark.Operation) bool {
	return op.Old.Origin != nil && op.Old.Origin.Digest == op.Digest()
}

// goBack answers a check that failed after its rebuild had ended. As on the way back
// from any failed check, it runs no beforeStop hook.
func (p *guestPlanner) goBack(previous *Previous, why, cause string) bool {
	p.activity, p.why, p.unpausable = status.RollingBack, why, true
	p.keep, p.FailedDigest = previous.holder, p.next.Boot.Digest
	if p.unstoppable() || (p.have.Running && p.awaitTurn(Disrupt, true)) {
		return true
	}
	op := p.rollbackTo(previous)
	op.Running = true
	op.Failure = &mark.Failure{Reason: status.RolledBack, At: p.Now, Digest: p.FailedDigest,
		Message: fmt.Sprintf("%s was rolled back, since %s: %s", bootName(op.Old), why, cause)}
	return p.begin(op)
}

func (p *guestPlanner) rollbackTo(previous *Previous) *mark.Operation {
	op := &mark.Operation{Type: mark.Rollback, Running: p.shouldServe(), Slot: p.boot.slot, Old: p.presentBoot(), New: previous.boot}
	if previous.holder != p.have {
		op.New.Volume, op.Staging, op.Inbox = "", previous.holder.VMID, p.have.freeUnused()
	}
	return op
}

func (p *guestPlanner) abort() bool {
	if !p.asked(Abort) {
		return false
	}
	p.unpausable, p.why = true, "someone asked for an abort"
	if p.forestall(status.Aborted, "someone aborted") {
		return true
	}
	p.unpausable, p.why = false, ""
	return false
}

// forestall ends a change of image for which no operation has begun.
func (p *guestPlanner) forestall(reason status.Reason, someoneDid string) bool {
	request, newest := p.Intent.Request, p.boot.newest
	if (!p.isDue() && p.boot.newMedium == nil) || (request.Digest != "" && request.Digest != newest.Digest) {
		p.Known.Served = request.At
		return false
	}
	p.next.Served = request.At
	p.next.Failure = &mark.Failure{Reason: reason, Message: someoneDid + " the change to " + newest.File, At: p.Now, Digest: newest.Digest}
	p.blockDigest(mark.Block{Digest: newest.Digest, At: p.Now})
	return p.writeMark(p.have, p.next, "record that the change to %s is off", newest.File)
}

// calledOff says how a request ends an operation that is on its way forward.
// A rollback then means the disk that the guest had, and not the one before it.
func (p *guestPlanner) calledOff(op *mark.Operation) (reason status.Reason, message string) {
	digest := p.Intent.Request.Digest
	switch {
	case digest != "" && (digest != op.Digest() || op.Type == mark.Rollback):
	case p.asked(Abort):
		return status.Aborted, "someone aborted the " + string(op.Type)
	case p.asked(Rollback) && digest != "":
		return status.RolledBack, "someone rolled back the change to " + bootName(op.New)
	}
	return "", ""
}

// maxBlocks bounds the blocks in a guest's notes. Older ones are of images that
// newer ones have long since outranked.
const maxBlocks = 8

func (p *guestPlanner) blockDigest(block mark.Block) {
	if block.Digest == "" {
		return
	}
	blocks := slices.DeleteFunc(p.next.Blocked, func(old mark.Block) bool { return old.Digest == block.Digest })
	blocks = append(blocks, block)
	p.next.Blocked = blocks[max(0, len(blocks)-maxBlocks):]
}
