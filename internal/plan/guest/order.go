package guest

import (
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
)

// An Image's guests take a new file in the order of spec.Set.Followers: the canaries first.

// AwaitCanaries holds a guest back until each canary that runs has the file, and has ended its soak.
func (c *Context) AwaitCanaries() *step.Outcome {
	for _, ref := range c.Set.Followers[c.Boot.Name] {
		if c.Want.IsCanary() || !c.Set.Guests[ref].IsCanary() {
			break
		}
		if p := c.Peer(ref); p.Reason == status.Outdated && p.Running && p.Newest == c.Boot.Best.Digest {
			return step.Wait(status.RolloutHalted, c.Set.Images[c.Boot.Name].OtherFile()+", or: pvectl retry "+ref.String(),
				"the canary %s was rolled back from %s", ref, c.Boot.Best.File).With(step.Report{Awaits: ref})
		}
		o := c.await(ref, "the canary %s goes first", func(p input.Peer) bool {
			return (p.Running || p.Busy) && (p.Digest != c.Boot.Best.Digest || p.Busy || p.Soaks)
		})
		if o != nil {
			return o
		}
	}
	return nil
}

// AwaitEarlier lets the guest before it in the order have a permit first. One that waits for something else is passed.
func (c *Context) AwaitEarlier(level step.Level) *step.Outcome {
	order := c.Set.Followers[c.Boot.Name]
	for _, ref := range slices.Backward(order[:c.Set.PlaceOf(c.Boot.Name, c.Want)]) {
		p := c.Peer(ref)
		switch phase := p.Reason.Phase(); {
		case p.Digest == c.Boot.Best.Digest || p.Held >= level:
			return nil
		case level == step.Disrupt && (p.Held < step.Prepare || phase != status.Working):
		case (phase == status.Ready && p.Newest != c.Boot.Newest.Digest), p.Reason == status.Queued, p.Reason == status.Rebuilding, p.Reason == status.AwaitingTurn && p.Outdated:
			return step.Wait(status.AwaitingTurn, "pvectl describe image "+c.Boot.Name, "other guests of image %s go first, such as %s", c.Boot.Name, ref).With(step.Report{Awaits: ref})
		}
		if level == step.Disrupt {
			return nil
		}
	}
	return nil
}
