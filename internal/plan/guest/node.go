package guest

import (
	"cmp"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/spec"
)

// wanted returns the document with its secrets, and with the node that the guest is to be on
// now. A guest that has no place to go to stays where it is.
func (c *Context) wanted() (*spec.Guest, error) {
	want, err := c.Want.WithSecrets(c.Secret)
	node := c.Intent.Placement.Target(want.Node)
	if c.Have != nil && (node == "" || (c.IsDrained(node) && node != c.Have.Node)) {
		node = cmp.Or(c.Have.Mark.Home, c.Have.Node)
	}
	if node != want.Node {
		want = new(*want)
		want.Node = node
	}
	return want, err
}

// Unplaced waits while the guest has no node, or only one that is drained.
func (c *Context) Unplaced() *step.Outcome {
	placement := c.Intent.Placement
	node := placement.Target(c.Set.Guests[c.Ref].Node)
	switch {
	case c.Have != nil && c.IsDrained(c.Have.Node) && (placement.From == "" || placement.Obstacle != "" || node == "" || c.IsDrained(node)):
		return c.unplaced("mend that, or: pvectl undrain "+c.Have.Node, "it cannot leave "+c.Have.Node+", which is drained")
	case node == "":
		return c.unplaced("mend that on one node, or name others in its document", "it fits on no node")
	case c.IsDrained(node) && c.Have == nil:
		return step.Wait(status.Unplaced, "name another node in its document, or: pvectl undrain "+node, "its node %s is drained", node)
	}
	return nil
}

func (c *Context) unplaced(next, message string) *step.Outcome {
	if c.Intent.Placement.Obstacle == "" {
		return step.Wait(status.Queued, "", "it is about to be given a node")
	}
	return step.Wait(status.Unplaced, next, "%s: %s", message, c.Intent.Placement.Obstacle)
}

// AwaitPredecessors holds back a first start until the guests that the document comes after are Ready.
func (c *Context) AwaitPredecessors() *step.Outcome {
	return step.Each(c.Set.Predecessors(c.Want), func(ref spec.Ref) *step.Outcome {
		if c.Set.Documents[ref] == nil {
			return step.Wait(status.Unsupported, "apply that document, or take it out of after", "it first starts after %s, which has no document", ref)
		}
		return c.await(ref, "it first starts once %s is Ready", func(p input.Peer) bool { return p.Reason.Phase() != status.Ready })
	})
}

// AwaitHigherSpares has a scale-in stop the highest replica first. One that gets nowhere holds up no other.
func (c *Context) AwaitHigherSpares() *step.Outcome {
	if !c.Want.Replica.Spare {
		return nil
	}
	members := c.Set.Fleets[c.Want.Fleet()].Members
	return step.Each(members[slices.Index(members, c.Ref)+1:], func(ref spec.Ref) *step.Outcome {
		return c.await(ref, "%s is stopped first", func(p input.Peer) bool {
			return p.Running && (p.Reason == status.AwaitingTurn || (p.Reason.Phase() == status.Working && p.Reason != status.Retrying))
		})
	})
}

func (c *Context) await(ref spec.Ref, format string, holdsUp func(input.Peer) bool) *step.Outcome {
	if !holdsUp(c.Peer(ref)) {
		return nil
	}
	return step.Wait(status.AwaitingTurn, "pvectl describe "+ref.String(), format, ref).With(step.Report{Awaits: ref})
}
