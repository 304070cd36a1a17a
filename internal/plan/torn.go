package plan

import (
	"fmt"
	"slices"

	"pve-operator/internal/pve/option"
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

// findStray looks for the boot disk of a handover that wrote only the giver's
// config, and reports whether it has yet to look. The guest then owns the disk
// unlisted. It may own data that way too, so the disk is named and never used.
func (p *guestPlanner) findStray(giver *Guest) bool {
	var storage string
	var size option.Size
	switch {
	case giver == nil || giver.Mark == nil:
	case giver.Mark.Previous != nil:
		storage, size = option.StorageOf(giver.Mark.Previous.Volume), readBootSize(giver, giver.Mark.Previous.Boot)
	case giver.Mark.Staged != nil:
		storage, size = giver.Mark.Staged.Storage, option.Size(giver.Mark.Staged.SizeBytes)
	}
	if storage == "" {
		return false
	}
	strays, known := p.unlisted(p.have, storage)
	if !known || len(strays) != 1 || (size != 0 && (strays[0].Size < size || strays[0].Size >= size+rounding)) {
		return !known
	}
	p.next.Stray = strays[0].ID
	return false
}

// reportStray names a stray boot disk for as long as it is there.
func (p *guestPlanner) reportStray() bool {
	g, id := p.have, p.next.Stray
	if id == "" {
		return false
	}
	strays, known := p.unlisted(g, option.StorageOf(id))
	if known && !slices.ContainsFunc(strays, func(v StoredVolume) bool { return v.ID == id }) {
		p.next.Stray = ""
		return (!g.Running && p.foreignPending("writing to the stopped guest")) || p.writeMark(g, p.next, "forget the stray volume %s", id)
	}
	p.notef("a handover broke off and left a boot disk in no config; to free it, run on %s: pvesm free %s", g.Node, id)
	return !known
}
