package operation

import (
	"reflect"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
)

// An operation knows its boot disks by their ids. A migration renames local volumes,
// and Proxmox gives a freed key and id to the next volume. So a disk that is out of its
// slot, and has no serial, is ours to free only while all volumes keep their ids.

func (c Context) swapsDisks() bool { return c.Op.Slot != "" && c.Op.Type != mark.Restart }

// outlived is for an operation that a restore brought back, where the store cannot
// tell, having been lost, or where the restore came before the end.
func (c Context) outlived() *step.Outcome {
	g := c.Have
	if !c.swapsDisks() || c.Op.Generation == g.ComingGeneration() || g.Config["parent"] != "" {
		return nil
	}
	return c.lostTrack("%s was restored from a backup made during its %s, or got another vmgenid", g, c.Op.Type)
}

// lostTrack waits for an abort of an operation whose ids may name other volumes by now.
func (c Context) lostTrack(format string, args ...any) *step.Outcome {
	if c.Asked(stored.Abort) {
		return c.with(func(_ *mark.Mark, op *mark.Operation) { op.New.Volume = "" }).abandon()
	}
	return step.Wait(status.OriginMismatch, "to leave every volume where it is: "+c.Command("abort"), format, args...)
}

// followBootDisks records the ids that the operation's keys hold now. A disk that has a new
// id and no serial is data from then on, and so is one that lay detached while other ids changed.
func (c Context) followBootDisks() *step.Outcome {
	if !c.swapsDisks() {
		return nil
	}
	g, found := c.Have, *c.Op
	if stayed := c.Op.Node == g.Node || c.Op.Node == ""; (!stayed || !c.idsFit()) && (!c.IsShared(found.Old.Volume) || !c.IsShared(found.New.Volume)) {
		var sure bool
		if found, sure = c.findBootDisks(); !sure && !stayed {
			return c.lostTrack("%s was migrated during its %s, which renamed its volumes", g, c.Op.Type)
		} else if !sure || (stayed && g.IsContainer()) {
			found = *c.Op // The stages check the slot before they touch it.
		}
	}
	next := c.with(func(m *mark.Mark, op *mark.Operation) {
		renamed := map[*mark.Boot]bool{&op.Old: op.Old.Volume != found.Old.Volume, &op.New: op.New.Volume != found.New.Volume}
		op.Node, op.Old, op.New = g.Node, found.Old, found.New
		in, out := inAndOut(g, op)
		others := otherVolumes(g, op)
		changed := in != nil && op.Others != "" && op.Others != others
		if changed {
			op.Others = others
		}
		if renamed[in] && g.IsContainer() {
			markInferred(g, m, in)
		}
		if out != nil && (changed || renamed[out] || (out == &op.Old && op.Phase != mark.Commit && out.Origin != nil && !g.Has(out.Volume))) {
			markInferred(g, m, out)
		}
	})
	if reflect.DeepEqual(next.Op, c.Op) {
		return nil
	}
	return next.Record("record that the volumes of %s changed during its %s", g, c.Op.Type)
}

// idsFit reports whether the operation's ids are where its boot disks can be, and the one in the slot has its serial.
func (c Context) idsFit() bool {
	in, out := inAndOut(c.Have, c.Op)
	return in != nil && c.Have.InForce(c.Op.Slot).Value["serial"] == c.serialOf(in) && (out == nil || c.isSpare(out.Volume)) &&
		(c.Have.Config[c.Op.Inbox] == "" || slices.Contains([]string{"", c.Have.InForce(c.Op.Inbox).Volume}, c.Op.New.Volume))
}

func (c Context) serialOf(boot *mark.Boot) string {
	return cluster.ReadOption(c.Have.Type, c.Op.Slot, boot.Options)["serial"]
}

// spares returns the volumes that were detached since the operation began.
func (c Context) spares() []cluster.Drive {
	return slices.DeleteFunc(c.Have.OwnDisks(), func(d cluster.Drive) bool { return !d.IsUnused() || slices.Contains(c.Op.Unused, d.Key) })
}

// mayBeData reports whether a data volume has left its slot, and so may be a spare.
func (c Context) mayBeData(spare cluster.Drive) bool {
	return slices.ContainsFunc(c.Have.Mark.Volumes, func(record mark.Volume) bool {
		left := record.Unused == "" && record.Slot != "" && !c.Have.Drive(record.Slot).IsDisk()
		return mark.IsOwnData(record.Name) && (left || record.Unused == spare.Key)
	})
}

// findBootDisks returns the operation with the ids that its keys hold now, and
// whether there is only one answer.
func (c Context) findBootDisks() (op mark.Operation, sure bool) {
	op = *c.Op
	g, in, out := c.Have, &op.New, &op.Old
	present, inbox := g.InForce(op.Slot), g.InForce(op.Inbox).Volume
	serial := c.serialOf
	switch {
	case inbox != "" || op.New.Volume == "":
		if op.Old.Volume = present.Volume; op.New.Volume != "" { // Or it is yet to be recorded.
			op.New.Volume = inbox
		}
		return op, present.Value["serial"] == serial(&op.Old)
	case op.Phase == mark.Commit || (op.Phase == mark.Forward && op.Inbox != ""):
	case serial(in) == serial(out):
		return op, false
	case present.Value["serial"] == serial(out):
		in, out = out, in
	}
	if present.Value["serial"] != serial(in) {
		return op, false
	}
	in.Volume = present.Volume

	listed, spares, staging := g.Has(out.Volume), c.spares(), c.Cluster.Guest(op.Staging)
	retired := staging != nil && staging.Config[g.StagingSlot()] != ""
	switch {
	case !g.Owns(out.Volume) || (retired && !listed) || (listed && c.IsShared(out.Volume)):
	case !retired && len(spares) == 1 && !c.mayBeData(spares[0]):
		out.Volume = spares[0].Volume
	case op.Phase == mark.Commit || (op.Phase == mark.Undo && in == &op.Old):
		out.Volume = "" // If it has not left, it stays as any unused disk does.
	default:
		return op, false
	}
	return op, true
}

// otherVolumes changes when a volume that is not one of an operation's boot disks is made, freed or moved.
func otherVolumes(g *cluster.Guest, op *mark.Operation) string {
	if op.Slot == "" || op.Type == mark.Restart {
		return ""
	}
	var ids []string
	for _, d := range g.OwnDisks() {
		if d.Volume != op.Old.Volume && d.Volume != op.New.Volume && d.Key != op.Inbox {
			ids = append(ids, d.Volume)
		}
	}
	slices.Sort(ids)
	return stored.Fingerprint(strings.Join(ids, " "))[:8]
}

// inAndOut returns the boot disk that is in the slot, and the one that only its id
// vouches for. Either may be nil.
func inAndOut(g *cluster.Guest, op *mark.Operation) (in, out *mark.Boot) {
	switch g.InForce(op.Slot).Volume {
	case op.Old.Volume:
		in, out = &op.Old, &op.New
	case op.New.Volume:
		in, out = &op.New, &op.Old
	default:
		return nil, nil
	}
	if out.Volume == "" || g.InForce(op.Inbox).Volume == out.Volume {
		return in, nil
	}
	return in, out
}

// markInferred makes one of an operation's disks data for good. It may still be
// put in the slot, but not with our serial.
func markInferred(g *cluster.Guest, m *mark.Mark, boot *mark.Boot) {
	op := m.Operation
	boot.Inferred = true
	if d, ok := cluster.ReadDrive(g.Type, op.Slot, boot.Volume+","+boot.Options); ok && boot.Origin != nil {
		boot.Options = d.Option.Format(d.Options().With("serial", ""))
	}
	if (boot == &op.New) == (op.Phase == mark.Commit) {
		m.Boot = nil // It is the disk that the notes describe.
	}
}
