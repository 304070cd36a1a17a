package rollout

import (
	"cmp"

	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/snapshot"
	"pve-operator/internal/plan/step"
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

// rewind begins a rollback of the data. The boot disk of that time comes back with it, unless it is back already.
func (w work) rewind(name string) *step.Outcome {
	d, g, latest := w.Diff, w.Have, w.Next.LatestSnapshot()
	snapshots, query := d.Snapshots(g)
	if query != nil {
		return query
	}
	op, boot := mark.Operation{Type: mark.Restart, Running: shouldServe(d)}, g.InForce(d.Boot.Slot).Volume
	if previous := d.WayBack(); previous != nil && previous.Holder == g && latest != nil && previous.Since.Equal(latest.Taken) {
		op, boot, w.replaced = rollbackTo(d, previous), previous.ID, []string{d.Boot.Slot}
	}
	cause := snapshot.Obstacle(&d.Context, snapshots, name, d.Boot.Slot, boot)
	if latest == nil || latest.Name != name {
		cause = "snapshot " + name + " is no longer the one to go back to"
	}
	if cause != "" {
		return d.Decline("mend that, and ask again; or for the boot disk alone: "+d.Command("rollback"), "the data of %s is not rewound, since %s", d.Ref, cause)
	}
	op.Rewind, w.privileges = &mark.Rewind{Snapshot: name, Keep: snapshot.Changed(g, snapshots[name])}, []string{"VM.Snapshot"}
	for key := range op.New.Settings {
		delete(op.Rewind.Keep, key)
	}
	return cmp.Or(unstoppable(d), d.WouldWipe("its rollback"), w.beforeStop(func() *step.Outcome { return beginRollback(d, op) }))
}

// FreeGivenUp comes before any edit, which would change the ids that it goes by.
func FreeGivenUp(d *diff.Diff) *step.Outcome { return tidying(d, snapshot.Free(&d.Context)) }

// ExpireSnapshots deletes those whose time is up.
func ExpireSnapshots(d *diff.Diff) *step.Outcome {
	o := tidying(d, snapshot.Expire(&d.Context))
	for _, s := range d.Next.Snapshots {
		o = cmp.Or(o, step.Pass()).Until(snapshot.Until(&d.Context, s))
	}
	return o
}

// tidying makes a note of a wait, which must not keep the guest from being ready.
func tidying(d *diff.Diff, o *step.Outcome) *step.Outcome {
	if o = d.Admit(o.Because(status.Updating, "tidying up after a rebuild")); !o.Decides() || o.Runs() {
		return o
	}
	return (&step.Outcome{Report: o.Report}).Noting("a snapshot or its boot disk is not tidied up yet: %s", o.Message)
}
