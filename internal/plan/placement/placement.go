// Package placement chooses a node for a guest whose document leaves that open, and for
// one whose node is drained.
package placement

import (
	"cmp"
	"fmt"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Misfit says why a guest cannot be made on a node, or moved to it. It is nil if it can, and
// may be a query. What is the same on every node is left to the guest's own plan.
func Misfit(c guest.Context, node string) *step.Outcome {
	c.Want = new(*c.Want)
	c.Want.Node = node
	switch {
	case !c.HasNode(node):
		return unfit("the cluster has no such node")
	case c.IsDrained(node):
		return unfit("it is drained")
	case !c.Cluster.Online(node):
		return unfit("it does not answer")
	case c.Have == nil:
		return step.First(func() *step.Outcome { return lacksVolumes(&c) }, func() *step.Outcome { return lacksDevices(&c) }, func() *step.Outcome { return lacksAgent(&c) })
	case c.Have.Node == node:
		return nil
	case c.Have.IsTemplate():
		return unfit("a template stays with its clones")
	}
	o := preflight.Migration(new(c.WithNext()), node)
	if o.Decides() && (o.Reason == status.Locked || o.Reason == status.Unreachable) {
		return nil // That passes, and the migration asks again.
	}
	return o
}

func lacksVolumes(c *guest.Context) *step.Outcome {
	g, needed := &cluster.Guest{VMID: c.VMID(), Node: c.Want.Node, Type: c.Want.Type()}, map[string]option.Size{}
	return step.Each(option.Keys(c.Want.Volumes), func(slot string) *step.Outcome {
		switch v := c.Want.Volumes[slot]; {
		case v.Source == spec.FromDisk:
			return lacksDisk(c, c.Set.Disks[v.Disk])
		case v.Source == spec.Existing && !option.IsPath(v.ID):
			return volume.Unattachable(c, g, slot, v.ID)
		case v.Source == spec.CDROM && option.StorageOf(v.ID) != "":
			return c.Require(step.Find{Kind: step.ISO, At: g.Node, What: v.ID}, unfit)
		case v.Storage != "":
			needed[v.Storage] += v.Size
			return c.Unusable(g.Type, g.Node, v.Storage, needed[v.Storage])
		}
		return nil
	})
}

func unfit(cause string) *step.Outcome { return step.Wait(status.Unplaced, "", "%s", cause) }

func lacksDisk(c *guest.Context, disk *spec.Disk) *step.Outcome {
	if storage, _ := c.Cluster.Storage(disk.Node, disk.Storage); !storage.Shared && disk.Node != c.Want.Node {
		return unfit(fmt.Sprintf("disk %s is on %s of %s", disk.Name, disk.Storage, disk.Node))
	}
	return c.Unusable(c.Want.Type(), c.Want.Node, disk.Storage, 0)
}

func lacksDevices(c *guest.Context) *step.Outcome {
	node := c.Want.Node
	memory := preflight.MemoryNote(c, node)
	return cmp.Or(preflight.TooManyCPUs(c, node), unfit(memory).If(memory != ""),
		c.Unusable(c.Want.Type(), node, c.Want.Create.Storage, 0).If(c.Want.Create.Storage != ""),
		step.Each(option.Keys(c.Want.Settings), func(key string) *step.Outcome { return preflight.OnNode(c, node, key, c.Want.Settings[key]) }))
}

// lacksAgent is for a node that the guest's image cannot reach.
func lacksAgent(c *guest.Context) *step.Outcome {
	if c.Boot.Slot == "" || c.Boot.Best.Digest == "" {
		return nil
	}
	_, wait := c.Locate(c.Boot.Best, c.Want.Node, c.Type.ImageUse())
	return wait.If(wait != nil && wait.Reason == status.AgentSilent)
}
