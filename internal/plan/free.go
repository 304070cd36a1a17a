package plan

import (
	"slices"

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
