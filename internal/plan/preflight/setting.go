package preflight

import (
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
)

// Settings that a guest cannot take.

// NotInRelease refuses an option, or a part of one, that this release of Proxmox lacks.
func NotInRelease(c *guest.Context, key string, want option.Value) *step.Outcome {
	lacked := c.Option(key).Unsupported(want, c.Site.Release)
	if len(want) == 0 || lacked == "" {
		return nil
	}
	return step.Refuse("config."+key, status.Unsupported, "take it out of the document", "Proxmox VE %d has no %s", c.Site.Release, lacked)
}

// NotInPlace waits for a change that neither a token nor the guest's node makes in place.
func NotInPlace(c *guest.Context, key string, have, want option.Value, effect option.Effect) *step.Outcome {
	g, o := c.Have, c.Option(key)
	switch {
	case effect == option.CreateOnly && o.Role == option.Setting && c.Asked(stored.Recreate):
		return step.Wait(status.RecreateNeeded, "the recreation that was asked for sets it", "%s is fixed when a guest is made", key)
	case effect == option.CreateOnly && o.Role == option.Setting:
		return step.Wait(status.RecreateNeeded, c.Command("rebuild")+" --recreate", "%s is fixed when a guest is made", key)
	case effect == option.CreateOnly:
		rename := "give the volume another name"
		if c.Want.Volumes[key].Name == "" { // A first name goes to the volume that is there.
			rename = "give the volume a name; once that is applied, give it another"
		}
		return step.Wait(status.Unsupported, rename+", which makes a new one and keeps the old one detached",
			"the type of %s is fixed when its volume is made", key)
	case !o.NeedsRoot(have, want, g.Config):
		return nil
	}
	return c.RootNeeded(g, key, want)
}

// BootsFromNothing refuses an order with a device that the guest will not have.
// An order that is there already may name one, as Proxmox leaves some behind.
func BootsFromNothing(c *guest.Context) *step.Outcome {
	for _, key := range cluster.BootDevices(c.Want.Settings["boot"]) {
		g := c.Have
		stays := g != nil && !g.Mark.Managed.Has(key) &&
			(g.Coming(key) != nil || slices.Equal(g.BootOrder(), cluster.BootDevices(c.Want.Settings["boot"])))
		if !c.Names(key) && !stays {
			return step.Refuse("config.boot", status.Unsupported, "add that device, or take it out of the order", "the boot order has %s, and the guest will not", key)
		}
	}
	return nil
}
