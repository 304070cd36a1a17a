package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/snapshot"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
)

// report fills in what status shows of a guest whatever was decided.
func (p *Plan) report(d *diff.Diff) {
	p.Guest, p.Image, p.Follows, p.Outdated, p.AtRebuild = d.Have, d.Boot.Name, d.Boot.Follows, d.Outdated, d.AtRebuild()
	p.Newest = d.Boot.Newest.Digest
	// Whoever looks may not be the one who gave a command.
	if request := d.Intent.Request; d.Asked(request.Type) {
		if p.Requested = request.Type; request.Leaves() && p.Operating {
			p.notef("someone asked for a %s, which follows this %s; to cancel it: %s", request.Type, p.Operation, d.Command("abort"))
		}
	}
	if p.Creates && p.Reason == status.StepFailed {
		p.FailedDigest = d.Boot.Best.Digest
	}
	if d.Next == nil {
		return
	}
	if p.Previous, p.Snapshot = d.Previous(), d.Next.LatestSnapshot(); p.Snapshot != nil {
		p.SnapshotUntil = snapshot.Until(&d.Context, *p.Snapshot)
	}
	p.Follows = p.Follows || slices.ContainsFunc(d.Holds, func(c status.Condition) bool { return c.Reason == status.RebuildNeeded })
	p.reportImage(d)
	p.reportFailure(d)
	p.reportSoak(d)
	p.reportHalt(d)
	told := p.Reason == status.SnippetFormats || slices.ContainsFunc(d.Holds, func(c status.Condition) bool { return c.Reason == status.SnippetFormats })
	if wiping := d.Wiping("any rebuild"); wiping != nil && !told {
		p.notef("%s; %s", wiping.Message, wiping.Next)
	}
	if !d.Have.Running || d.Have.Started.After(p.State.UnseenSince) {
		p.State.Unseen, p.State.UnseenSince = nil, time.Time{}
	}
	if unseen := slices.DeleteFunc(slices.Clone(p.State.Unseen), d.Have.IsPending); len(unseen) > 0 {
		p.notef("the guest sees the new %s at its next start", strings.Join(unseen, ", "))
	}
	for _, hold := range d.Holds {
		if hold != p.Condition {
			p.notef("%s; %s", hold.Message, hold.Next)
		}
	}
}

func (p *Plan) reportImage(d *diff.Diff) {
	m := d.Next
	if p.Origin = m.Media[d.Boot.Medium]; m.Boot != nil {
		p.Origin = *m.Boot
	}
	if op := m.Operation; op != nil && p.Reason == status.RollbackFailed && op.New.Origin != nil && d.Have.InForce(op.Slot).Volume == op.New.Volume {
		p.Origin = *op.New.Origin // The undo is stuck on the disk that it is to take out.
		p.Outdated = p.Outdated && p.Origin.Digest != d.Boot.Newest.Digest
	}
	for _, block := range m.Blocked {
		p.Blocked = append(p.Blocked, block.Digest)
	}
}

func (p *Plan) reportFailure(d *diff.Diff) {
	if op := d.Next.Operation; op != nil && op.Running && op.Type != mark.Create && !d.Have.Running {
		p.Down = true
	}
	failure := d.Next.Failure
	if failure == nil {
		return
	}
	if p.FailedDigest = cmp.Or(p.FailedDigest, failure.Digest); p.Origin.Unchecked {
		p.FailedDigest = cmp.Or(p.FailedDigest, p.Origin.Digest)
	}
	if d.MayRevive() {
		p.wakeAt(d.Now, failure.At.Add(guest.ReviveWithin))
	}
	if failure.Down && (d.Have.Running || !d.Want.Replica.Spare) {
		// A guest that we broke keeps its permit, so that the damage does not spread.
		p.Down, p.Permit = true, d.PermitAt(step.Disrupt)
		p.Permit.Failed = !p.Operating
	}
}

// reportSoak goes by the notes as they are, so that the guest keeps its place
// until its verdict has been written.
func (p *Plan) reportSoak(d *diff.Diff) {
	m := d.Have.Mark
	if p.Soaks = m.Soak != nil && !d.Intent.Request.Leaves(); !p.Soaks || m.Operation != nil || m.Soak.Failure != "" {
		return
	}
	end := m.Returned.Add(d.SoakTime())
	if m.Soak.Rebuilt {
		p.SoaksUntil = end
	}
	if d.Now.Before(end) && !d.Asked(stored.Rollback) {
		p.notef("it soaks until %s, and is then checked again", end.Format("2006-01-02 15:04:05 MST"))
	}
}

// reportHalt is for a guest that has an image which failed on another.
func (p *Plan) reportHalt(d *diff.Diff) {
	failedOn := d.Images.HaltedBy(d.Boot.Name, p.Origin.Digest)
	if failedOn == "" || d.Boot.Slot == "" || p.Operating || d.Asked(stored.Rollback, stored.Rebuild, stored.Recreate) {
		return
	}
	next := "to go back here too: " + d.Command("rollback")
	if d.WayBack() == nil {
		next = "for a disk from the newest file that is not blocked: " + d.Command("rebuild")
	}
	p.notef("its %s %s; %s", p.Origin.File, guest.HaltCause(failedOn), next)
}

// holdsVerdict reports whether a mark holds a verdict against a boot disk that is yet to be
// acted on. Others hear of a block once it is written, and must not take the way back for ended.
func (p *Plan) holdsVerdict(d *diff.Diff, m *mark.Mark) bool {
	if m != nil && m.Recreation != nil {
		m = m.Recreation.Guest
	}
	return m != nil && ((m.Soak != nil && m.Soak.Failure != "") || slices.ContainsFunc(m.Blocked, func(block mark.Block) bool {
		written := d.Have != nil && slices.ContainsFunc(d.Have.Mark.Blocked, func(old mark.Block) bool { return old.At.Equal(block.At) })
		return !written && (block.Halts || p.Operating)
	}))
}
