package preflight

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
)

// BeforeStop waits while a running guest would not start again. It leaves out the options
// that the operation replaces.
func BeforeStop(c *guest.Context, replaced []string) *step.Outcome {
	g := c.Have
	if !g.Running {
		return nil
	}
	o := step.Each(slices.Concat(option.Keys(g.Config), option.Keys(g.Pending)), func(key string) *step.Outcome {
		value := g.Coming(key)
		switch family, _, _ := option.SplitKey(key); {
		case value == nil || slices.Contains(replaced, key):
			return nil
		case family == "net":
			return bridge(c, g.Node, key, value["bridge"])
		case key == "cicustom" || key == "hookscript":
			return step.Each(option.Keys(value), func(part string) *step.Outcome { return snippet(c, key, value[part]) }).
				If(key == "hookscript" || g.HasCloudInit())
		}
		return drive(c, g.Drive(key))
	})
	if o = cmp.Or(o, TooManyCPUs(c, g.Node)); o != nil && !o.Runs() {
		o.Message = fmt.Sprintf("%s is not stopped, since it would not start again: %s", g, o.Message)
	}
	return cmp.Or(o, Hooks(c))
}

func snippet(c *guest.Context, key, id string) *step.Outcome {
	return c.Require(step.Find{Kind: step.Snippet, At: c.Have.Node, What: id}, func(cause string) *step.Outcome {
		// Ours are then written again.
		return step.Wait(status.VolumeMissing, "put the file back, or take it out of "+key, "%s", cause).Remembering(func(s *stored.GuestState) { s.Snippets = "" })
	})
}

func drive(c *guest.Context, d cluster.Drive) *step.Outcome {
	g := c.Have
	owner, _ := option.OwnerOf(d.Volume)
	switch {
	case d.IsCDROM() && d.Storage() != "":
		return c.Require(step.Find{Kind: step.ISO, At: g.Node, What: d.Volume}, func(cause string) *step.Outcome {
			return step.Wait(status.VolumeMissing, "put the file back, or empty the drive "+d.Key, "%s", cause)
		})
	case !d.IsDisk() || d.IsUnused() || (owner != g.VMID && !c.IsDiskVolume(d.Volume)):
		return nil // A token that is limited to pools may not see the volumes of other guests.
	}
	volumes, query := c.VolumesOf(&cluster.Guest{VMID: owner, Node: g.Node, Digest: g.Digest}, d.Storage())
	gone := step.Wait(status.VolumeMissing, "copy what the guest can still read of it; then put the volume back, or take "+d.Key+" out of its document", "%s in %s is gone", d.Volume, d.Key)
	return cmp.Or(c.Unusable(g.Type, g.Node, d.Storage(), 0), query, gone.Polling().If(!cluster.HasVolume(volumes, d.Volume)))
}
