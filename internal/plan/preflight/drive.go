package preflight

import (
	"cmp"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// What keeps a drive or a mount point out of its slot, or off its storage.

// LacksBus refuses a new drive that would keep the VM from starting. On pc and
// q35 every slot works.
func LacksBus(c *guest.Context, slot string) *step.Outcome {
	return step.Refuse("config."+slot, status.Unsupported, "use a scsi slot", "the machine type virt has no IDE bus").If(strings.HasPrefix(slot, "ide") && c.IsARM())
}

// LacksSize refuses an own volume that has to be made, and whose document does not say how.
func LacksSize(c *guest.Context, slot string, v spec.Volume) *step.Outcome {
	if v.Source != spec.Own || (v.Storage != "" && (v.Size != 0 || c.Option(slot).Role == option.Firmware)) {
		return nil
	}
	return step.Refuse("config."+slot, status.Unsupported, "give it a storage and a size", "%s has to be made", slot)
}

// HasQuota refuses what Proxmox accepts, and then fails every start for. It takes
// what unprivileged is where the document does not say.
func HasQuota(c *guest.Context, unprivileged string) *step.Outcome {
	if cmp.Or(c.Want.Settings["unprivileged"][option.Scalar], unprivileged) != "1" {
		return nil
	}
	for _, slot := range option.Keys(c.Want.Volumes) {
		if c.Want.Volumes[slot].Options["quota"] == "1" {
			return step.Refuse("config."+slot+".quota", status.Unsupported, "leave quota out", "an unprivileged container cannot have quotas")
		}
	}
	return nil
}

// Occupied waits when a slot holds a volume that is not ours to take out.
// Anything else in it is on its way out already.
func Occupied(c *guest.Context, slot string) *step.Outcome {
	d := c.Have.Drive(slot)
	return step.Wait(status.VolumeConflict, "detach it in Proxmox, or use another slot", "%s holds %s, which the document does not mean", slot, d.Volume).
		If(d.IsDisk() && !c.IsLeaving(d))
}

func mountPath(c *guest.Context, slot string) string {
	return strings.TrimSuffix(c.Want.Volumes[slot].Options["mp"], "/")
}

// PathTaken refuses to mount over a mount point that the document does not name.
func PathTaken(c *guest.Context, slot string) *step.Outcome {
	path := mountPath(c, slot)
	return step.Each(option.Keys(c.Have.Config), func(key string) *step.Outcome {
		d := c.Have.Drive(key)
		if path == "" || strings.TrimSuffix(d.Value["mp"], "/") != path || c.Names(key) || c.IsLeaving(d) || c.Have.Mark.Managed.Has(key) {
			return nil
		}
		return step.Refuse("config."+slot+".mp", status.VolumeConflict, "describe that volume, as "+key+"; or detach it, or use another path",
			"%s has %s at %s already, and %s would hide it", key, d.Volume, path, slot)
	})
}

// WouldCover reports whether a new mount point would hide one that is mounted at
// or below its path.
func WouldCover(c *guest.Context, slot string) bool {
	path := mountPath(c, slot)
	return path != "" && slices.ContainsFunc(option.Keys(c.Have.Config), func(key string) bool {
		return strings.HasPrefix(c.Have.InForce(key).Value["mp"]+"/", path+"/")
	})
}

// Immovable waits when a move would free a volume that something else needs.
func Immovable(c *guest.Context, d cluster.Drive) *step.Outcome {
	g := c.Have
	if !g.Owns(d.Volume) {
		return step.Wait(status.Unsupported, "move it in Proxmox, or name its present storage", "%s is not owned by %s", d.Volume, g)
	}
	return cmp.Or(c.InUse(d.Volume, g), c.Claimed(input.Is(d.Volume)), c.Pinned(g, d.Volume, func(snapshot string) *step.Outcome {
		return step.Wait(status.Unsupported, "delete the snapshot, or name the present storage", "snapshot %s keeps %s on %s", snapshot, d.Key, d.Storage())
	}))
}
