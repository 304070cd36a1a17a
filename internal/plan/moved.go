package plan

import (
	"slices"

	"pve-operator/internal/mark"
	"pve-operator/internal/status"
)

// followMove finds an operation's boot disks again after someone migrated the
// guest. A migration renames local volumes, so an id in the notes may now be
// that of a data disk. Their keys stay as they were.
func (p *guestPlanner) followMove(op *mark.Operation) bool {
	g := p.have
	if op.Node == "" || op.Node == g.Node || op.Slot == "" || op.Type == mark.Restart {
		return false
	}
	present, inbox := g.inForce(op.Slot).volume, g.inForce(op.Inbox).volume
	unused := slices.DeleteFunc(g.ownDisks(), func(d drive) bool { return !d.isUnused() })
	switch {
	case p.isShared(op.Old.Volume) && p.isShared(op.New.Volume):
	case inbox != "" || op.New.Volume == "":
		op.Old.Volume, op.New.Volume = present, inbox
	case op.Phase == mark.Commit:
		// The old disk may have left already. If not, it stays as any unused disk does.
		op.Old.Volume, op.New.Volume = "", present
	case op.Phase == mark.Forward && op.Inbox != "" && len(unused) == 1:
		op.Old.Volume, op.New.Volume = unused[0].volume, present
	case p.asked(Abort):
		op.New.Volume = ""
		return p.abandon(op)
	default:
		return p.wait(status.OriginMismatch, "to leave every volume where it is: "+p.command("abort"),
			"%s was migrated during its %s, which renamed its volumes", g, op.Type)
	}
	op.Node = g.Node
	return p.writeMark(g, p.next, "record that %s moved to %s", g, g.Node)
}

// isShared reports whether a volume, if there is one, keeps its id on any node.
func (p *guestPlanner) isShared(volume string) bool {
	storage, _ := p.Cluster.Storage(p.have.Node, drive{volume: volume}.storage())
	return volume == "" || storage.Shared
}
