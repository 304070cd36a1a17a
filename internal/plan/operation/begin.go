package operation

import (
	"cmp"
	"time"
	"unicode/utf8"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
)

// Begin writes an operation down.
func Begin(d *diff.Diff, op mark.Operation) *step.Outcome {
	var query *step.Outcome
	if s := d.Cluster.Guest(op.Staging); s != nil {
		op.Unlisted, query = d.Unlisted(d.Have, option.StorageOf(s.Offered()))
	}
	return cmp.Or(query, step.WriteMark(d.Have, Open(d, op), "begin the %s of %s", op.Type, d.Have))
}

// Open returns the next mark with an operation in it, and all that must be put back after that.
func Open(d *diff.Diff, op mark.Operation) *mark.Mark {
	g, m := d.Have, d.Next.Clone()
	op.Phase, op.Started, op.Node, op.Generation = mark.Forward, d.Now, g.Node, g.ComingGeneration()
	if latest := d.State.Latest.Started; !op.Started.After(latest) {
		op.Started = latest.Add(time.Nanosecond) // Or, after a step of the clock, it would pass for an old one.
	}
	if g.HA != nil && g.HA.State != cluster.HAIgnored {
		op.HAState = g.HA.State
	}
	for _, drive := range g.Drives() {
		if op.Slot != "" && drive.IsUnused() && drive.Volume != op.New.Volume {
			op.Unused = append(op.Unused, drive.Key)
		}
	}
	op.Others = otherVolumes(g, &op)
	op.Protected = g.IsProtected() && ((g.IsContainer() && op.Slot != "") || op.Rewind != nil || removesDrive(g, op.Reset))
	m.Operation, m.Soak = &op, soakAfter(d, &op)
	if op.Snapshot != "" {
		m.Snapshots = append(m.Snapshots, mark.Snapshot{Name: op.Snapshot, Taken: op.Started, Disk: op.Old.Volume, Kept: op.Old.IsData()})
	}
	if m.Operations++; op.Failure == nil && (d.Asked(requestsServedBy[op.Type]...) || op.Rewind != nil) {
		m.Served = d.Intent.Request.At
	}
	return m
}

var requestsServedBy = map[mark.OperationType][]stored.RequestType{
	mark.Restart:  {stored.Restart},
	mark.Replace:  {stored.Restart, stored.Rebuild},
	mark.Recreate: {stored.Restart, stored.Rebuild, stored.Recreate},
	mark.Rollback: {stored.Rollback},
}

// soakAfter returns the soak that is to follow an operation. A restart does not
// end that of a rebuild, and one that someone asked for begins none.
func soakAfter(d *diff.Diff, op *mark.Operation) *mark.Soak {
	switch {
	case d.SoakTime() == 0:
		return nil
	case op.Type == mark.Replace || op.Type == mark.Recreate:
		return &mark.Soak{Rebuilt: op.Slot != ""}
	case op.Type != mark.Restart:
		return nil
	case d.Next.Boot.LacksCheck():
		return &mark.Soak{Rebuilt: d.WayBack() != nil}
	case d.Next.Soak != nil || d.Asked(stored.Restart) || op.Rewind != nil || (op.Stopped && d.OwesMountCheck()):
		return d.Next.Soak
	}
	return &mark.Soak{}
}

var (
	finish = Stage{Name: "finish", Next: func(c Context) *step.Outcome { return c.Checked().Finish(nil) }}

	finishCommit = Stage{Name: "finishCommit", Next: func(c Context) *step.Outcome {
		return c.keepingIfLeft(c.Op.Old, c.discardsOld()).Finish(c.Op.Failure)
	}}
)

// Finish puts back what the operation set aside, and takes it out of the notes.
func (c Context) Finish(failure *mark.Failure) *step.Outcome {
	op, m := c.Op, c.Next.Clone()
	if op.Rewound != "" && failure != nil {
		failure = adding(failure, "its data was rewound to snapshot "+op.Rewound)
	}
	if failure == nil || op.Snapshot != "" { // After a rollback that failed, someone may ask again.
		m.Spend(op.Rewound)
	}
	m.Operation, m.Failure = nil, failure
	served := op.Running && op.Type != mark.Create
	if failure == nil && served && op.Type != mark.Rollback {
		m.Returned = c.Now
	} else {
		m.Soak = nil
	}
	if c.Asked(stored.Abort) {
		m.Served = c.Intent.Request.At
	}
	if op.Phase != mark.Undo && failure == op.Failure {
		failure = nil // A rollback or a start that answers a failure has itself succeeded.
	}
	result := step.Result{Type: op.Type, Started: op.Started, Digest: op.Digest(), Served: served, Failure: failure}
	return cmp.Or(c.resumeHA(), step.Protect(c.Have).If(op.Protected), step.WriteMark(c.Have, m, "end the %s of %s", op.Type, c.Have).Ending(result))
}

func (c Context) resumeHA() *step.Outcome {
	g := c.Have
	if g.HA == nil || c.Op.HAState == "" || g.HA.State != cluster.HAIgnored {
		return nil
	}
	state := c.Op.HAState
	if c.Op.Type == mark.Stop && state == cluster.HAStarted && !g.Running { // HA would cut the power of one that still runs.
		state = cluster.HAStopped
	}
	return step.Run(step.SetHA{On: c.On(), HA: cluster.HA{State: state, Group: g.HA.Group}}, "give %s back to HA", g)
}

// notesReserve is the room that an operation's notes grow by: two boot disks, a failure and a block.
const notesReserve = 2000

// LacksRoom refuses an operation that might find no room in the notes to record its undo.
func LacksRoom(d *diff.Diff, op mark.Operation) *step.Outcome {
	length, next := utf8.RuneCountInString(mark.Join(d.Have.Notes, Open(d, op)))+notesReserve, "shorten its notes"
	if op.Reset != nil {
		next += ", or remove the longest options that its document does not name"
	}
	return step.Refuse("onNewImage", status.Unsupported, next, "with all that an undo of its %s needs, the notes of %s could grow to %d characters, and Proxmox stores %d",
		op.Type, d.Have, length, mark.MaxNotes).If(length > mark.MaxNotes)
}
