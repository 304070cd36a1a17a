package rollout

import (
	"cmp"

	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/snapshot"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
)

// snapshotBefore names the snapshot that a rebuild takes, or is "". A boot disk that has never
// served yields to the one before it, whose snapshot stays the one to go back to.
func snapshotBefore(d *diff.Diff, old mark.Boot) string {
	if !d.Want.Snapshot.Takes() || old.Volume == "" || d.IsCreating() || old.Origin.IsTainted() || (d.IsUntried() && d.Previous() != nil) {
		return ""
	}
	return snapshot.Name(d.Next, d.Now)
}

func (w work) cannotSnapshot() *step.Outcome {
	return cmp.Or(snapshot.Unsupported(&w.Context), preflight.MaySnapshot(&w.Context))
}

// planRewind returns the operation for a rollback of the data. The boot disk of that time comes back with it, unless it is back already.
func planRewind(d *diff.Diff) (mark.Operation, *step.Outcome) {
	g, name, latest := d.Have, d.Intent.Request.Snapshot, d.Next.LatestSnapshot()
	op, boot := mark.Operation{Type: mark.Restart, Running: shouldServe(d)}, g.InForce(d.Boot.Slot).Volume
	snapshots, query := d.Snapshots(g)
	if previous := d.WayBack(); previous != nil && previous.Holder == g && previous.ID == snapshots.Guest(g.Type, name).InForce(d.Boot.Slot).Volume {
		op, boot = rollbackTo(d, previous), previous.ID
	}
	cause := snapshot.Obstacle(&d.Context, snapshots, name, d.Boot.Slot, boot)
	if latest == nil || latest.Name != name {
		cause = "snapshot " + name + " is no longer the one to go back to"
	}
	op.Rewind = &mark.Rewind{Snapshot: name, Keep: snapshot.Changed(g, snapshots[name])}
	for key := range op.New.Settings {
		delete(op.Rewind.Keep, key)
	}
	declined := d.Decline("mend that, and ask again; or for the boot disk alone: "+d.Command("rollback"), "the data of %s is not rewound, since %s", d.Ref, cause)
	return op, cmp.Or(query, declined.If(cause != ""))
}

// DeclineRewind comes before any write, so that the command itself is refused.
func DeclineRewind(d *diff.Diff) *step.Outcome {
	if !d.Asked(stored.Rollback) || d.Intent.Request.Snapshot == "" {
		return nil
	}
	_, o := planRewind(d)
	return o
}

func (w work) rewind() *step.Outcome {
	op, o := planRewind(w.Diff)
	w.replaced, w.privileges = []string{op.Slot}, []string{"VM.Snapshot"}
	return cmp.Or(o, unstoppable(w.Diff), w.WouldWipe("its rollback"), w.beforeStop(func() *step.Outcome { return operation.Begin(givingUp(w.Diff, op), op) }))
}

// FreeGivenUp comes before any edit, which would change the ids that it goes by.
func FreeGivenUp(d *diff.Diff) *step.Outcome { return tidying(d, snapshot.Free(&d.Context)) }

// ExpireSnapshots deletes those whose time is up.
func ExpireSnapshots(d *diff.Diff) *step.Outcome {
	o := tidying(d, snapshot.Expire(&d.Context))
	for _, s := range d.Next.Snapshots {
		if until := snapshot.Until(&d.Context, s); until.After(d.Now) {
			o = cmp.Or(o, step.Pass()).With(step.Report{Wake: until})
		}
	}
	return o
}

// tidying makes a note of a wait, which must not keep the guest from being ready. A lock that a task of ours left does.
func tidying(d *diff.Diff, o *step.Outcome) *step.Outcome {
	if o = d.Admit(o.Because(status.Updating, "tidying up after a rebuild")); !o.Decides() || o.Runs() || d.Have.Config["lock"] == "snapshot-delete" {
		return o
	}
	return (&step.Outcome{Report: o.Report}).Noting("a snapshot or its boot disk is not tidied up yet: %s", o.Message)
}
