package plan

import (
	"slices"
	"time"

	"pve-operator/internal/mark"
	"pve-operator/internal/status"
)

// A migration renames local volumes, so an id that an operation recorded may now
// be that of a data disk, even with the guest back on its node. Keys stay as they were.

// anotherNode is the node in Known.Seen of a guest that has been away, wherever it is now.
const anotherNode = "(another)"

// clockSkew is how far a node's clock may lag behind ours.
const clockSkew = time.Minute

// followMove finds an operation's boot disks again after someone migrated the guest.
func (p *guestPlanner) followMove(op *mark.Operation) bool {
	g := p.have
	if op.Node == "" || op.Slot == "" || op.Type == mark.Restart {
		return false
	}
	found := *op
	sure := (p.isShared(op.Old.Volume) && p.isShared(op.New.Volume)) || p.findBootDisks(&found)
	if op.Node == g.Node {
		renamed := found.Old.Volume != op.Old.Volume || found.New.Volume != op.New.Volume
		if g.isContainer() || (sure && !renamed) || (!sure && p.idsFit(op) && len(p.spares(op)) < 2) {
			return false
		}
		if away, known := p.wasAway(op); !away {
			return !known
		}
	}
	if sure {
		p.takeIDs(op, found)
		return p.writeMark(g, p.next, "record the boot disks of %s after its move to %s", g, g.Node)
	}
	return p.lostTrack(op, "%s was migrated during its %s, which renamed its volumes", g, op.Type)
}

// takeIDs gives an operation the ids that findBootDisks found. Without a serial, a new id is only an inference.
func (p *guestPlanner) takeIDs(op *mark.Operation, found mark.Operation) {
	renamed := map[*mark.Boot]bool{&op.Old: op.Old.Volume != found.Old.Volume, &op.New: op.New.Volume != found.New.Volume}
	op.Node, op.Old, op.New = p.have.Node, found.Old, found.New
	in, out := p.inAndOut(op)
	if renamed[in] && p.have.isContainer() {
		p.markInferred(op, in)
	}
	if renamed[out] {
		p.markInferred(op, out)
	}
	p.doubtOthers(op)
}

// lostTrack waits for an abort of an operation whose ids may name other volumes by now.
func (p *guestPlanner) lostTrack(op *mark.Operation, format string, args ...any) bool {
	if p.asked(Abort) {
		op.New.Volume = ""
		return p.abandon(op)
	}
	return p.wait(status.OriginMismatch, "to leave every volume where it is: "+p.command("abort"), format, args...)
}

// wasAway tells a migration there and back from a change by hand, which keeps ids
// and changes keys. Unless it is known, it has chosen to look.
func (p *guestPlanner) wasAway(op *mark.Operation) (away, known bool) {
	history, known := p.powerHistory()
	if away = history.Migrated.After(op.Started.Add(-clockSkew)); away {
		p.Known.Seen.Node = anotherNode
	}
	return away, known
}

// idsFit reports whether an operation's ids are in keys where its boot disks can be.
func (p *guestPlanner) idsFit(op *mark.Operation) bool {
	ids := []string{op.Old.Volume, op.New.Volume}
	return slices.Contains(ids, p.have.inForce(op.Slot).volume) && !slices.ContainsFunc(ids, func(id string) bool {
		d, listed := p.have.find(id)
		return listed && d.key != op.Slot && (!d.isUnused() || slices.Contains(op.Unused, d.key))
	})
}

// findBootDisks gives an operation the ids that its keys hold now, and reports
// whether there is only one answer.
func (p *guestPlanner) findBootDisks(op *mark.Operation) bool {
	g := p.have
	present, inbox := g.inForce(op.Slot), g.inForce(op.Inbox).volume
	serial := func(boot *mark.Boot) string { return readOption(g.Type, op.Slot, boot.Options)["serial"] }
	in, out := &op.New, &op.Old
	switch {
	case inbox != "" && op.New.Volume == "": // It is yet to be recorded.
		op.Old.Volume = present.volume
		return present.value["serial"] == serial(&op.Old)
	case inbox != "" || op.New.Volume == "":
		op.Old.Volume, op.New.Volume = present.volume, inbox
		return present.value["serial"] == serial(&op.Old)
	case op.Phase == mark.Commit || (op.Phase == mark.Forward && op.Inbox != ""):
	case serial(in) == serial(out):
		return false
	case present.value["serial"] == serial(out):
		in, out = out, in
	}
	if present.value["serial"] != serial(in) {
		return false
	}
	in.Volume = present.volume

	_, listed := g.find(out.Volume)
	spares := p.spares(op)
	staging := p.Cluster.Guest(op.Staging)
	retired := staging != nil && staging.Config[stagingSlot(g.Type)] != ""
	switch {
	case !g.owns(out.Volume) || (retired && !listed) || (listed && p.isShared(out.Volume)):
	case !retired && len(spares) == 1 && !p.mayBeData(spares[0]):
		out.Volume = spares[0].volume
	case op.Phase == mark.Commit || (op.Phase == mark.Undo && in == &op.Old):
		out.Volume = "" // If it has not left, it stays as any unused disk does.
	default:
		return false
	}
	return true
}

// otherUnused returns the unused keys that hold none of an operation's boot disks.
func (p *guestPlanner) otherUnused(op *mark.Operation) (keys []string) {
	for _, d := range p.have.drives() {
		if op.Slot != "" && d.isUnused() && d.volume != op.New.Volume {
			keys = append(keys, d.key)
		}
	}
	return keys
}

// followParked gives the volumes that a new VM is to give up again the ids that
// their keys hold now.
func (p *guestPlanner) followParked(r *mark.Recreation) bool {
	parked := slices.Clone(r.Parked)
	for i, v := range parked {
		d := p.have.inForce(p.arrivalKey(v))
		if d.volume == "" {
			d = p.have.inForce(v.Key)
		}
		if p.parking.Config[v.At] == "" && d.isDisk() && !p.have.isContainer() {
			parked[i].Volume = d.volume
		}
	}
	if slices.Equal(parked, r.Parked) {
		return false
	}
	if away, known := p.wasAway(r.Guest.Operation); !away {
		return !known
	}
	return p.updateParking(func(r *mark.Recreation) { r.Parked = parked }, "record the ids that the volumes of %s have now", p.have)
}

// isShared reports whether a volume, if there is one, keeps its id on any node.
func (p *guestPlanner) isShared(volume string) bool {
	storage, _ := p.Cluster.Storage(p.have.Node, drive{volume: volume}.storage())
	return volume == "" || storage.Shared
}
