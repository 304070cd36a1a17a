package guest

import (
	"slices"
	"time"

	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/stored"
)

// What earlier operations have left in the notes, and what of that still holds.

// WithNext returns the context with a Next that has only what still holds.
func (c Context) WithNext() Context {
	c.Next = c.Have.Mark.Clone()
	if c.HasOldNotes() {
		if c.Next.Revision = max(c.Next.Revision, c.Stored.Revision); c.Next.Operation == nil {
			c.Next.Soak = nil
		}
	}
	c.resetFailures()
	c.trackOperation()
	c.trackUntried()
	return c
}

// HasOldNotes reports whether we have seen later notes than the guest has, as after a restore.
func (c *Context) HasOldNotes() bool {
	m, s := c.Have.Mark, c.Stored
	return s.VMID == c.Have.VMID && c.Parking == nil && (m.Revision < s.Revision || m.Operations < s.Operations)
}

// IsPast reports whether a newer image, or a change of the document, has outdated a failure.
func (c *Context) IsPast(failure *mark.Failure) bool {
	return c.superseded(failure) || (c.Intent.Changed.After(failure.At) && !c.Next.Blocks(failure.Digest) && !failure.Down)
}

// superseded reports whether a failure is about an image that is not wanted any more.
func (c *Context) superseded(failure *mark.Failure) bool {
	newest := c.Boot.Newest.Digest
	return failure.Digest != "" && newest != "" && failure.Digest != newest && failure.Digest != c.Running() && !failure.Down
}

// Stalled reports whether a stop or a restart would only fail as the last did.
// The failure of a blocked image says nothing of the disk that the guest is back on.
func (c *Context) Stalled() bool {
	failure := c.Next.Failure
	return failure != nil && !c.superseded(failure) && !c.Intent.Changed.After(failure.At) && (failure.Down || !c.Next.Blocks(failure.Digest))
}

// ReviveWithin is how long after a shutdown timed out a stop is still our doing.
const ReviveWithin = 10 * time.Minute

// MayRevive reports whether a shutdown of ours may still take effect.
func (c *Context) MayRevive() bool {
	failure := c.Next.Failure
	return failure != nil && failure.Revive && c.Now.Before(failure.At.Add(ReviveWithin))
}

// IsUntried reports whether the guest got its boot disk while stopped, and has not been seen to run on it.
func (c *Context) IsUntried() bool { return c.Next.Boot != nil && c.Next.Boot.Untried }

// IsCreating reports whether the guest is on its way to its first start.
func (c *Context) IsCreating() bool {
	return c.Next.Operation != nil && c.Next.Operation.Type == mark.Create
}

// Running returns the digest that the guest runs, or "".
func (c *Context) Running() image.Digest { return c.Boot.Running(c.Next) }

// resetFailures drops the blocks and the failure that no longer hold.
func (c *Context) resetFailures() {
	retried := c.retried(c.Boot.Name)
	c.Next.Blocked = slices.DeleteFunc(c.Next.Blocked, func(block mark.Block) bool { return retried.After(block.At) })
	if failure := c.Next.Failure; failure != nil && (retried.After(failure.At) || (c.IsPast(failure) && !c.MayRevive())) {
		c.Next.Failure = nil
	}
}

// trackOperation drops an operation that we have seen end, and remembers any other.
// A backup that is made during an operation has that operation in its notes, and a
// restore brings it back, maybe months later. Its ids may then be those of data.
func (c *Context) trackOperation() {
	op, latest := c.Next.Operation, &c.State.Latest
	if c.Parking != nil {
		op = c.Parking.Mark.Recreation.Guest.Operation
	}
	switch {
	case op == nil || op.Type == mark.Create:
		latest.Ended = !latest.Started.IsZero()
	case op.Started.After(latest.Started) || c.Parking != nil:
		*latest = stored.Operation{Started: op.Started}
	case latest.Ended || op.Started.Before(latest.Started):
		c.Next.Operation, c.Next.Soak, latest.Ended = nil, nil, true
		if op.Slot != "" && (op.New.Origin == nil || op.New.Inferred) {
			c.Next.Boot = nil // The slot may hold the original, which is data.
		}
	}
}

// trackUntried notices that someone else has started the guest, which then owes its check.
func (c *Context) trackUntried() {
	if c.IsUntried() && !c.Next.Boot.Unchecked && c.Have.Running && c.Next.Operation == nil {
		c.Next.ChangeBoot(func(origin *mark.Origin) { origin.Untried, origin.Unchecked = false, true })
	}
}
