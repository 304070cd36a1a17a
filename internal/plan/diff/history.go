package diff

import (
	"slices"
	"time"

	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// What earlier operations have left in the notes, and what of that still holds.

// resetFailures drops the blocks and the failure that no longer hold.
func (p *builder) resetFailures() {
	retried := p.Intent.Retried
	if at := p.Images.Intent(p.Boot.Name).Retried; at.After(retried) {
		retried = at
	}
	p.Next.Blocked = slices.DeleteFunc(p.Next.Blocked, func(block mark.Block) bool { return retried.After(block.At) })
	if failure := p.Next.Failure; failure != nil && (retried.After(failure.At) || (p.IsPast(failure) && !p.MayRevive())) {
		p.Next.Failure = nil
	}
}

// IsPast reports whether a newer image, or a change of the document, has outdated a failure.
func (p *Diff) IsPast(failure *mark.Failure) bool {
	return p.superseded(failure) || (p.Intent.Changed.After(failure.At) && !p.Next.Blocks(failure.Digest) && !failure.Down)
}

// superseded reports whether a failure is about an image that is not wanted any more.
func (p *Diff) superseded(failure *mark.Failure) bool {
	newest := p.Boot.Newest.Digest
	return failure.Digest != "" && newest != "" && failure.Digest != newest && failure.Digest != p.Running() && !failure.Down
}

// Stalled reports whether a stop or a restart would only fail as the last did.
// The failure of a blocked image says nothing of the disk that the guest is back on.
func (p *Diff) Stalled() bool {
	failure := p.Next.Failure
	return failure != nil && !p.superseded(failure) && !p.Intent.Changed.After(failure.At) && (failure.Down || !p.Next.Blocks(failure.Digest))
}

// ReviveWithin is how long after a shutdown timed out a stop is still our doing.
const ReviveWithin = 10 * time.Minute

// MayRevive reports whether a shutdown of ours may still take effect.
func (p *Diff) MayRevive() bool {
	failure := p.Next.Failure
	return failure != nil && failure.Revive && p.Now.Before(failure.At.Add(ReviveWithin))
}

// trackOperation drops an operation that we have seen end, and remembers any other.
// A backup that is made during an operation has that operation in its notes, and a
// restore brings it back, maybe months later. Its ids may then be those of data.
func (p *builder) trackOperation() {
	op, latest := p.Next.Operation, &p.State.Latest
	if p.Parking != nil {
		op = p.Parking.Mark.Recreation.Guest.Operation
	}
	switch {
	case op == nil || op.Type == mark.Create:
		latest.Ended = !latest.Started.IsZero()
	case op.Started.After(latest.Started) || p.Parking != nil:
		*latest = stored.Operation{Started: op.Started}
	case latest.Ended || op.Started.Before(latest.Started):
		p.Next.Operation, p.Next.Soak, latest.Ended = nil, nil, true
		if op.Slot != "" && (op.New.Origin == nil || op.New.Inferred) {
			p.Next.Boot = nil // The slot may hold the original, which is data.
		}
	}
}

// IsUntried reports whether the guest got its boot disk while stopped, and has not been seen to run on it.
func (p *Diff) IsUntried() bool { return p.Next.Boot != nil && p.Next.Boot.Untried }

// trackUntried notices that someone else has started the guest.
func (p *builder) trackUntried() {
	if p.IsUntried() && !p.Next.Boot.Unchecked && p.Have.Running && p.Next.Operation == nil {
		p.Next.ChangeBoot(func(origin *mark.Origin) { origin.Untried = false })
	}
}

// IsCreating reports whether the guest is on its way to its first start.
func (p *Diff) IsCreating() bool {
	return p.Next.Operation != nil && p.Next.Operation.Type == mark.Create
}

// Running returns the digest that the guest runs, or "".
func (p *Diff) Running() image.Digest { return p.Boot.Running(p.Next) }

// compareImage only describes: the rollout takes the steps.
func (p *builder) compareImage() {
	switch b, origin := p.Boot, p.Next.Boot; {
	case b.Slot == "":
	case origin == nil:
		if !p.AskedToRebuild() {
			p.notef("its boot disk is not on record as made from image %s, so it counts as data and stays until: %s", b.Name, p.Command("rebuild"))
		}
	case p.WouldDowngrade(origin):
		p.Boot.Follows = false
		p.notef("it stays on %s, which is newer than any file that the agents report", origin.File)
	case b.Newest.Digest != "" && b.Newest.Digest != origin.Digest:
		effect := status.Rebuild
		if p.Want.OnNewImage == spec.Recreate {
			effect = status.Recreate
		}
		if p.Outdated = true; p.IsDue() {
			p.change(b.Slot, origin.File, b.Best.File, effect, "a new boot disk; data volumes are kept")
		}
	}
}

// IsDue reports whether the guest is to get the newest image without being asked.
func (p *Diff) IsDue() bool {
	b := p.Boot
	return b.Slot != "" && p.Outdated && b.Follows && b.Best.Digest == b.Newest.Digest && !p.Have.IsTemplate()
}
