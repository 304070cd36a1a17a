package plan

import (
	"slices"
	"strings"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// freesAnother is the last check before any step, on the read whose digest the
// write carries. Deleting an unusedN frees the volume in force there, and on a
// running guest that is still the old one after the entry was overwritten.
func (p *planner) freesAnother(step Step) bool {
	update, ok := step.Action.(Update)
	return ok && slices.ContainsFunc(update.Delete, func(key string) bool {
		g := update.Guest
		if !isUnusedKey(key) {
			return false
		}
		if g.isPending(key) {
			return p.wait(status.PendingChanges, "revert that change in Proxmox, or stop and start the guest",
				"a change of %s is pending on %s, so deleting that entry would free %s", key, g, g.inForce(key).volume)
		}
		return p.inUse(g.inForce(key).volume, g)
	})
}

// ownerInDoubt refuses to hand over a volume that may be another guest's.
func (p *planner) ownerInDoubt(field, volume string) bool {
	return option.OwnerIsUnknown(volume) && p.refuse(field, status.Unsupported, "move the volume to another storage first",
		"the name of %s does not show which guest owns it, so it is not handed to another", volume)
}

// hasHiddenData refuses to destroy a guest that has a volume in an option of a later Proxmox.
func (p *planner) hasHiddenData(field string, g *Guest, next string) bool {
	for _, options := range []map[string]string{g.Config, g.Pending} {
		for _, key := range sortedKeys(options) {
			if _, known := option.For(g.Type).Lookup(key); known {
				continue
			}
			for part := range strings.SplitSeq(options[key], ",") {
				id := part[strings.Index(part, "=")+1:]
				if owner, _ := option.OwnerOf(id); owner == g.VMID {
					return p.refuse(field, status.VolumeConflict, "detach it in Proxmox"+next, "%s has %s in %s, an option that this release does not know", g, id, key)
				}
			}
		}
	}
	return false
}
