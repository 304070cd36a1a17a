package operation

import (
	"slices"
	"strings"
	"time"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/status"
)

// An operation knows its boot disks by their ids. A migration renames local volumes,
// and Proxmox gives a freed key and id to the next volume. So a disk that is out of its
// slot, and has no serial, is ours to free only while all volumes keep their ids.

// clockSkew is how far a node's clock may lag behind ours.
const clockSkew = time.Minute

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

// followMigration finds the boot disks again after someone migrated the guest.
func (c Context) followMigration() *step.Outcome {
	g, op := c.Have, c.Op
	if op.Node == "" || !c.swapsDisks() {
		return nil
	}
	found, sure := *op, true
	if !c.IsShared(op.Old.Volume) || !c.IsShared(op.New.Volume) {
		found, sure = c.findBootDisks()
	}
	renamed := found.Old.Volume != op.Old.Volume || found.New.Volume != op.New.Volume
	if op.Node == g.Node && (g.IsContainer() || (sure && !renamed) || (!sure && c.idsFit() && len(c.spares()) < 2)) {
		return nil
	}
	o := c.lostTrack("%s was migrated during its %s, which renamed its volumes", g, op.Type)
	if sure {
		o = c.with(func(m *mark.Mark, _ *mark.Operation) { takeIDs(g, m, found) }).Record("record the boot disks of %s after its move to %s", g, g.Node)
	}
	if op.Node != g.Node {
		return o
	}
	return c.IfWasAway(o)
}

// IfWasAway returns an outcome if the guest migrated away and back, which keeps keys
// and changes ids. A change by hand does the reverse.
func (c Context) IfWasAway(o *step.Outcome) *step.Outcome {
	history, query := c.PowerHistory(c.Have)
	if !history.Migrated.After(c.Op.Started.Add(-clockSkew)) {
		return query
	}
	return o.Remembering(func(s *stored.GuestState) { s.Seen.Node = stored.AnotherNode })
}

// idsFit reports whether the operation's ids are in keys where its boot disks can be.
func (c Context) idsFit() bool {
	ids := []string{c.Op.Old.Volume, c.Op.New.Volume}
	return slices.Contains(ids, c.Have.InForce(c.Op.Slot).Volume) && !slices.ContainsFunc(ids, func(id string) bool { return c.Have.Has(id) && !c.isSpare(id) })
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
	serial := func(boot *mark.Boot) string { return cluster.ReadOption(g.Type, op.Slot, boot.Options)["serial"] }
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

// takeIDs gives a mark the ids that findBootDisks found. Without a serial, a new id is only an inference.
func takeIDs(g *cluster.Guest, m *mark.Mark, found mark.Operation) {
	op := m.Operation
	renamed := map[*mark.Boot]bool{&op.Old: op.Old.Volume != found.Old.Volume, &op.New: op.New.Volume != found.New.Volume}
	op.Node, op.Old, op.New = g.Node, found.Old, found.New
	in, out := inAndOut(g, op)
	if renamed[in] && g.IsContainer() {
		markInferred(g, m, in)
	}
	if renamed[out] {
		markInferred(g, m, out)
	}
	trackOthers(g, m)
}

// recordChangedVolumes writes down that someone made, freed or moved a volume.
func (c Context) recordChangedVolumes() *step.Outcome {
	if !c.swapsDisks() {
		return nil
	}
	g := c.Have
	next := c.with(func(m *mark.Mark, op *mark.Operation) {
		trackOthers(g, m)
		if _, out := inAndOut(g, op); out == &op.Old && op.Phase != mark.Commit && out.Origin != nil && !out.Inferred && !g.Has(out.Volume) {
			markInferred(g, m, out)
		}
	})
	if next.Next.Equal(c.Next) {
		return nil
	}
	return next.Record("record that someone changed the volumes of %s during its %s", g, c.Op.Type)
}

func trackOthers(g *cluster.Guest, m *mark.Mark) {
	op := m.Operation
	in, out := inAndOut(g, op)
	if others := otherVolumes(g, op); op.Others != "" && op.Others != others && in != nil {
		if op.Others = others; out != nil {
			markInferred(g, m, out)
		}
	}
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
