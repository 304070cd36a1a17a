package plan

import (
	"fmt"
	"slices"

	"pve-operator/internal/status"
)

// torn waits after a handover that renamed the volume and then wrote no config,
// as when quorum is lost just then. The giver still lists the old id, and the
// next volume to arrive there would get that id, and pass for the other one. So
// nothing may go on, or turn back. Only root can drop the entry: deleting it
// through the API would free whatever has the id.
func (p *planner) torn(step Step) bool {
	handover, ok := step.Action.(Reassign)
	if !ok || p.Attempts[step.Summary].Failures == 0 {
		return false
	}
	from, to, d := handover.Guest, handover.To, handover.Guest.inForce(handover.Slot)
	owned, known := p.stored(from.Node, d.storage(), from.VMID)
	if !known || slices.ContainsFunc(owned, func(v StoredVolume) bool { return v.ID == d.volume }) {
		return !known
	}
	arrived, known := p.unlisted(to, d.storage())
	if !known {
		return true
	}
	line := "the volume's new id"
	if len(arrived) == 1 {
		line = arrived[0].ID
		if !isUnusedKey(handover.ToSlot) {
			line = driveLine(to.Type, handover.ToSlot, line, d.options())
		}
	}
	p.wakeAt(p.Now.Add(lookAgain))
	next := fmt.Sprintf("as root on %s, remove the line %s from %d.conf, and add %q to %d.conf", from.Node, d.key, from.VMID, handover.ToSlot+": "+line, to.VMID)
	return p.wait(status.VolumeConflict, next, "%s still lists %s, which Proxmox renamed for %s before the handover broke off", from, d.volume, to)
}
