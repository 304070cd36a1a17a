package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/lifecycle"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/parking"
	"pve-operator/internal/plan/replication"
	"pve-operator/internal/plan/rollout"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/plan/volume"
)

// rule is one thing that may have to be done to a guest that is in no operation.
type rule struct {
	next func(*diff.Diff) *step.Outcome
	// yields is true if its wait stops only its own work, so that later rules have their say.
	yields bool
}

// rules are asked in order, and the first step wins.
var rules = []rule{
	{next: lifecycle.SettleKept},
	{next: lifecycle.Leave},
	{next: func(d *diff.Diff) *step.Outcome { return d.Unreachable(d.Have.Node) }},
	{next: rollout.Abort},
	{next: rollout.DeclineRewind},
	{next: func(d *diff.Diff) *step.Outcome { return d.Blocker }},
	{next: rollout.FreeGivenUp},
	{next: rollout.Recheck},
	{next: rollout.Soak},
	{next: rollout.UndoFirstStart},
	{next: rollout.Converge},
	{next: rollout.WithdrawUntried, yields: true},
	{next: rollout.ScaleOut, yields: true},
	{next: rollout.CheckMounts, yields: true},
	{next: rollout.Power, yields: true},
	{next: rollout.ReportOrphans, yields: true},
	{next: rollout.RollBack, yields: true},
	{next: rollout.Rebuild, yields: true},
	{next: rollout.Restart, yields: true},
	{next: rollout.CheckRunning, yields: true},
	{next: rollout.Undrain, yields: true},
	{next: func(d *diff.Diff) *step.Outcome { return replication.Watch(&d.Context) }, yields: true},
	{next: rollout.ExpireSnapshots},
	{next: rollout.Tidy},
}

func computeGuest(c guest.Context) (p Plan) {
	d, o := locate(c)
	if d.Have != nil && d.Next != nil && o == nil && d.Asked(stored.Delete, stored.Release) {
		// How it differs from its document no longer matters.
		d.Report, d.Refusals, d.Holds = step.Report{}, nil, nil
	}
	p.State = d.State
	p.add(d.Now, &step.Outcome{Report: d.Report})
	for _, refusal := range d.Refusals {
		p.refuse(refusal)
	}
	if o == nil {
		o = p.applyRules(d)
	}
	if o == nil {
		o, p.FailedAt = rest(d)
	}
	p.decide(d.Input, o.Because(status.Updating, "the guest differs from its document"))
	phase := p.Reason.Phase()
	p.State.Waits = (phase == status.Waiting || phase == status.Failed) && d.Have != nil &&
		d.Have.Mark.FindRecord(func(record mark.Volume) bool { return strings.HasPrefix(record.Name, mark.DiskPrefix) }) != nil
	d.State = p.State
	p.State.Root = volume.RememberRoot(&d.Context, p.Step)
	p.GoingBack = p.GoingBack || p.holdsVerdict(d, cmp.Or(o.Mark, d.Next))
	p.report(d)
	return p
}

// locate compares the guest with its document. It has an outcome unless the guest
// exists and is in no operation.
func locate(c guest.Context) (*diff.Diff, *step.Outcome) {
	if o := parking.Unreadable(&c); o != nil {
		return diff.None(c), o
	}
	if c.State.Parking = 0; c.Parking != nil {
		// Its volumes get other ids, which only its own notes will have.
		c.State.Parking, c.State.Seen, c.State.Revision, c.State.Ambiguity, c.State.Open = c.Parking.VMID, stored.Sighting{}, 0, stored.Ambiguity{}, nil
		d := diff.None(c)
		if c.Have != nil {
			d = diff.Compare(c)
		}
		return d, parking.Continue(d)
	}
	if c.Have == nil {
		return lifecycle.Absent(c)
	}
	unreadable := step.Wait(status.Forbidden, "put it back in a pool of the token's, or see: pvectl doctor", "the token may no longer read %s", c.Have).Polling()
	if o := cmp.Or(unreadable.If(c.Have.Forbidden), lifecycle.Twins(&c)); o != nil {
		return diff.None(c), o
	}
	if query := volume.ReadMigrations(c); query != nil {
		if d := diff.None(c.WithNext()); d.Next.Operation != nil {
			query = query.With(operation.Context{Diff: d, Op: d.Next.Operation}.Describe())
		}
		return diff.None(c), query
	}
	c.State = lifecycle.Seen(&c)
	d := diff.Compare(c)
	if d.Next.Operation == nil {
		return d, nil
	}
	o := operation.Continue(d)
	if !o.Decides() { // A new guest has never run, so a replace now costs nothing.
		o = rollout.Rebuild(d).With(o.Report)
	}
	return d, o
}

// applyRules returns the outcome that decides, if one does, and adds what the others
// report to the plan. Each rule sees in d what those before it have left.
func (p *Plan) applyRules(d *diff.Diff) *step.Outcome {
	for _, r := range rules {
		o := d.Admit(r.next(d))
		switch {
		case o == nil:
			continue
		case o.Runs() || (o.Decides() && !r.yields):
			return o
		case o.Decides():
			d.Holds = append(d.Holds, o.Condition)
		}
		p.add(d.Now, o)
		d.State, d.Permit, d.Staging = p.State, &p.Permit, cmp.Or(o.Staging, d.Staging)
	}
	return nil
}

// rest says how a guest stands for which no step is left, and since when it has failed.
func rest(d *diff.Diff) (*step.Outcome, time.Time) {
	// A command that waits is news, and a failure from before it is not.
	queued := len(d.Holds) > 0 && d.Asked(stored.Rebuild, stored.Recreate, stored.Restart, stored.Rollback)
	switch failure := d.Next.Failure; {
	case d.Want.Replica.Spare && !d.Have.Running && len(d.Holds) == 0:
		return lifecycle.ScaledIn(&d.Context), time.Time{}
	case failure != nil && !d.IsPast(failure) && (failure.Down || !queued):
		return step.Wait(failure.Reason, remedy(d, failure), "%s", failure.Message), failure.At
	case len(d.Holds) > 0:
		// What holds up a recreation tells more than that one is needed.
		telling := slices.IndexFunc(d.Holds, func(hold status.Condition) bool { return hold.Reason != status.RecreateNeeded })
		return step.WaitFor(d.Holds[max(telling, 0)]), time.Time{}
	case d.Outdated:
		return step.Wait(status.Outdated, updateCommand(d), "%s is newer than what it runs", d.NameOf(d.Boot.Newest)), time.Time{}
	}
	if placement := d.Intent.Placement; placement.Refuge == d.Have.Node && placement.Refuge != placement.Home {
		return step.Wait(status.Converged, "", "as its document says, but on %s while %s is drained", placement.Refuge, placement.From), time.Time{}
	}
	if node := d.Have.Node; node != d.Want.Node {
		return step.Wait(status.Converged, "", "as its document says, but on %s, where someone or HA has moved it", node), time.Time{}
	}
	return converged(), time.Time{}
}

// remedy says what a person can do about a failure.
func remedy(d *diff.Diff, failure *mark.Failure) string {
	retry := d.Command("retry")
	switch wiping := d.Wiping(""); {
	case failure.Reason == status.ShutdownTimeout && d.Next.Blocks(failure.Digest) && failure.Digest == d.Running():
		return "allow shutdown.force in its document, or stop the guest; then ask again: " + d.Command("rollback")
	case failure.Reason == status.ShutdownTimeout:
		return "allow shutdown.force in its document; or mend the guest, and: " + retry
	case failure.Reason == status.SnippetFormats && wiping != nil:
		return wiping.Next
	case failure.Reason == status.RollbackFailed && d.Next.LatestSnapshot() != nil:
		return "to rewind its data to before the rebuild: " + d.Command("rollback") + " --data; or mend the guest, and: " + retry
	case failure.Unproven():
		return "mend the guest, and to have it checked again: " + retry
	case failure.Reason == status.RolledBack && failure.Digest != "":
		return d.Set.Images[d.Boot.Name].OtherFile() + ", or: " + retry
	}
	return retry
}

func updateCommand(d *diff.Diff) string {
	const blocked = "that image is blocked; to allow it again: "
	switch name, digest := d.Boot.Name, d.Boot.Newest.Digest; {
	case d.Images.HaltedBy(name, digest) != "":
		return blocked + "pvectl retry image " + name
	case d.IsBlocked(name, digest):
		return blocked + d.Command("retry")
	}
	return d.Command("rebuild")
}
