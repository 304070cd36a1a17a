// Package parking destroys a guest and makes it again, for a change that Proxmox
// takes only at creation. Meanwhile a protected parking guest owns its volumes, and
// its notes hold all that it takes to go on, or to make the old guest again.
//
// Only a container has such changes. What is here for a VM finishes a recreation
// that an earlier release began.
package parking

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
)

// recreation is a guest, which may be gone, with its parking guest's notes.
type recreation struct {
	operation.Context
	r *mark.Recreation
}

func stage(name string, next func(recreation) *step.Outcome) operation.Stage {
	return operation.Stage{Name: name, Next: func(c operation.Context) *step.Outcome { return next(within(c)) }}
}

func within(c operation.Context) recreation { return recreation{c, c.Parking.Mark.Recreation} }

var (
	parkVolumes    = stage("parkVolumes", recreation.parkVolumes)
	destroyGuest   = stage("destroyGuest", recreation.destroyGuest).While(exists)
	unprotect      = stage("unprotect", recreation.unprotect).While(isFilling)
	takeBack       = stage("takeBack", recreation.takeBack).While(isFilling)
	freeStandIn    = stage("freeStandIn", recreation.freeStandIn).While(isFilling)
	attachBorrowed = stage("attachBorrowed", recreation.attachBorrowed).While(isFilling)
	imageOptions   = stage("takeImageOptions", recreation.takeImageOptions).While(isFilling)
	restoreOrder   = stage("restoreBootOrder", recreation.restoreBootOrder).While(isFilling)
	restoreRoot    = stage("restoreRootOnly", recreation.restoreRootOnly).While(isFilling)
	recordFilled   = stage("recordFilled", recreation.recordFilled).While(isFilling)
	rejoinHA       = stage("rejoinHA", recreation.rejoinHA)
	stop           = stage("stop", recreation.stop).While(exists)
)

var phases = map[mark.RecreationPhase][]operation.Stage{
	mark.Park: {
		stage("checkGuest", recreation.checkGuest),
		stop.OnFail(failUnstarted),
		parkVolumes.OnFail(failStep),
		destroyGuest.OnFail(failStep),
		enter(mark.Build),
	},
	mark.Build: {
		stage("checkSnippets", recreation.checkSnippets),
		stage("makeNewGuest", recreation.makeNewGuest).OnFail(failBuild),
		unprotect,
		takeBack.OnFail(failBuild),
		freeStandIn,
		stage("takeBootDisk", recreation.takeBootDisk).While(isFilling).OnFail(failBuild),
		restoreRoot.OnFail(failBuild),
		attachBorrowed.While(keepsOptions).OnFail(failBuild),
		imageOptions.OnFail(failBuild),
		restoreOrder,
		recordFilled,
		stage("complete", recreation.complete),
		operation.Start.OnFail(failImage),
		operation.CheckHealth.OnFail(failImage),
		operation.AfterStart.OnFail(failImage),
		rejoinHA,
		stage("finish", func(p recreation) *step.Outcome { return p.Checked().Finish(p.Op.Failure) }),
	},
	// The last two undo the first two.
	mark.Repark: {stop.OnFail(operation.Stuck), parkVolumes, destroyGuest, enter(mark.Restore)},
	mark.Restore: {
		stage("makeOldGuest", recreation.makeOldGuest),
		unprotect,
		takeBack,
		freeStandIn,
		restoreRoot,
		attachBorrowed,
		imageOptions,
		restoreOrder,
		recordFilled,
		stage("restorePassword", recreation.MissingPassword).OnFail(operation.GoOn),
		operation.Start.OnFail(operation.GoOn),
		operation.CheckHealth.While(wasStopped).OnFail(operation.GoOn),
		operation.AfterStart.OnFail(operation.GoOn),
		rejoinHA,
		stage("finishUndo", func(p recreation) *step.Outcome {
			return p.Checked().Finish(p.FailingToo(*p.r.Guest.Operation.Failure, "the old disk"))
		}),
	},
}

func exists(c operation.Context) bool    { return c.Have != nil }
func isFilling(c operation.Context) bool { return c.Next.Operation == nil || !c.Op.Stopped }

// keepsOptions is true for a container that is destroyed only for the raw lines of an image.
func keepsOptions(c operation.Context) bool { return c.Op.Type != mark.Recreate }

func wasStopped(c operation.Context) bool {
	return within(c).r.Guest.Operation.Failure.Reason != status.ShutdownTimeout
}

func enter(phase mark.RecreationPhase) operation.Stage {
	return stage("enter "+string(phase), func(p recreation) *step.Outcome {
		return p.update(func(r *mark.Recreation) { r.Phase = phase }, "go on to the %s phase of the recreation", phase)
	})
}

// madeAnew are the options that Proxmox writes by itself.
var madeAnew = []string{"digest", "meta", "vmgenid", "parent", "lock", "template", cluster.PasswordKey}

// Begin makes the staging guest the parking guest.
func Begin(d *diff.Diff, op mark.Operation, staging *cluster.Guest) *step.Outcome {
	g := d.Have
	for _, drive := range g.OwnDisks() {
		unlisted, query := d.Unlisted(g, drive.Storage())
		if query != nil {
			return query
		}
		op.Unlisted = append(op.Unlisted, unlisted...)
	}
	return step.WriteMark(staging, parkingMark(d, op, staging), "begin the recreation of %s", g)
}

func parkingMark(d *diff.Diff, op mark.Operation, staging *cluster.Guest) *mark.Mark {
	g, m := d.Have, staging.Mark.Clone()
	r := &mark.Recreation{Phase: mark.Park, Guest: operation.Open(d, op), Notes: g.Notes, Config: maps.Clone(g.Config), Pool: g.Pool,
		Parked: assignKeys(g, staging, nil, op.Slot)}
	if r.Guest.Operation.Others = ""; g.HA != nil {
		r.Guest.Operation.HAState, r.HAGroup = g.HA.State, g.HA.Group
	}
	maps.DeleteFunc(r.Config, func(key, _ string) bool { return slices.Contains(madeAnew, key) })
	addOCI(d, r, staging)
	m.Role, m.Recreation, m.Previous = mark.RoleParking, r, nil
	return m
}

// Continue goes on with the recreation in the parking guest's notes.
func Continue(d *diff.Diff) *step.Outcome {
	g, r := d.Have, d.Parking.Mark.Recreation
	p := within(operation.Context{Diff: d, Op: r.Guest.Operation})
	down := step.Report{Down: p.Op.Running && (g == nil || !g.Running)}
	switch {
	case g != nil && d.Next.Operation == nil && d.Next.Operations >= r.Guest.Operations:
		return p.close().Because(status.Updating, "the recreation has ended").EvenIfPaused().With(down)
	case g != nil && d.Next.Operation != nil && (r.Phase == mark.Build || r.Phase == mark.Restore):
		p.Op = d.Next.Operation
	}
	moved := g != nil && g.Node != d.Parking.Node
	if r.Phase == mark.Repark || r.Phase == mark.Restore || p.Op.Type == mark.Rollback {
		down.Activity = status.RollingBack
	}
	o := p.next(moved)
	if !p.needsUnprotected(o) {
		o = cmp.Or(p.Unreachable(p.Parking.Node), step.Protect(p.Parking), o)
	}
	return o.With(down).With(p.Describe())
}

// needsUnprotected is true on the way to deleting a stale entry of the parking guest.
func (p recreation) needsUnprotected(o *step.Outcome) bool {
	if !o.Runs() {
		return false
	}
	_, lists := o.Step.Action.(step.ReadVolumes)
	update, _ := o.Step.Action.(step.Update)
	return lists || (update.Guest == p.Parking && len(o.Step.Frees) > 0)
}

func (p recreation) next(moved bool) *step.Outcome {
	r := p.r
	if o := p.stranger(); o != nil {
		return o
	}
	holds := slices.ContainsFunc(r.Parked, func(v mark.Parked) bool { return p.isParked(v) && (!v.Incoming || r.Phase == mark.Build) })
	switch reason, message := p.CalledOff(); {
	case r.Phase == mark.Park && ((moved && !holds) || p.exchanged()):
		return p.fail(status.StepFailed, fmt.Sprintf("someone moved %s or one of its volumes during its recreation", p.Have))
	case moved && (holds || r.Phase != mark.Restore):
		return step.Wait(status.Unsupported, "migrate it back to "+p.Parking.Node, "%s was moved in the middle of its recreation", p.Have)
	case reason != "" && (r.Phase == mark.Park || r.Phase == mark.Build):
		return p.fail(reason, message)
	}
	return p.Run(phases[r.Phase]...)
}

func (p recreation) isParked(v mark.Parked) bool { return p.Parking.Config[v.At] != "" }

// exchanged reports whether a slot that is yet to be parked holds another volume
// than it did, as after a move. The recorded ids then mean nothing.
func (p recreation) exchanged() bool {
	return p.Have != nil && slices.ContainsFunc(p.r.Parked, func(v mark.Parked) bool {
		d := p.Have.InForce(v.Key)
		return !p.isParked(v) && d.IsDisk() && !d.IsUnused() && !d.IsPlaceholder() && d.Volume != v.Volume
	})
}

// stranger waits when the vmid is taken by a guest without the mark.
func (p recreation) stranger() *step.Outcome {
	vmid := p.r.Guest.VMID
	switch g := p.Cluster.Guest(vmid); {
	case p.Have != nil || !p.Cluster.Taken(vmid):
		return nil
	case g == nil:
		return step.Unread(vmid)
	default:
		return cmp.Or(step.Locked(g), step.Wait(status.MarkLost, "put our block back in its notes, or free the vmid",
			"%s does not bear our mark, so its recreation waits; its volumes are safe in %s", g, p.Parking))
	}
}

// Unreadable waits while the parking guest is there and its notes cannot be
// read. The guest and the parked volumes would otherwise pass for gone.
func Unreadable(c *guest.Context) *step.Outcome {
	vmid := c.State.Parking
	if vmid == 0 || c.Parking != nil || !c.Cluster.Taken(vmid) || c.Asked(stored.Release) {
		return nil
	}
	g := c.Cluster.Guest(vmid)
	if g == nil {
		return step.Unread(vmid)
	}
	return guest.MarkLost(g, fmt.Sprintf("put the block back, or %s and take its volumes from %s by hand", c.Command("release"), g)).Polling().If(g.Mark == nil)
}

// update writes a changed copy of the recreation.
func (p recreation) update(change func(*mark.Recreation), format string, args ...any) *step.Outcome {
	return step.ChangeMark(p.Parking, func(m *mark.Mark) {
		m.Recreation = new(*p.r)
		m.Recreation.Guest, m.Recreation.Parked = p.r.Guest.Clone(), slices.Clone(p.r.Parked)
		change(m.Recreation)
	}, format, args...)
}

func failUnstarted(c operation.Context, failed *step.Outcome) *step.Outcome {
	return within(c).fail(c.StopFailure(failed), c.Cause(failed))
}

// failStep has a step tried on that only lacks a privilege or room.
func failStep(c operation.Context, failed *step.Outcome) *step.Outcome {
	if admitted := c.Admit(failed.EvenIfPaused()); admitted.Reason.Phase() == status.Failed {
		return within(c).fail(status.StepFailed, admitted.Message)
	}
	return failed
}

func failBuild(c operation.Context, failed *step.Outcome) *step.Outcome {
	return within(c).cannotBuild(c.Cause(failed))
}

func failImage(c operation.Context, failed *step.Outcome) *step.Outcome {
	if c.Op.Type == mark.Rollback {
		return within(c).fail(status.RollbackFailed, c.RolledBack(failed))
	}
	return within(c).fail(status.RolledBack, c.RolledBack(failed))
}

func (p recreation) cannotBuild(cause string) *step.Outcome {
	return p.fail(status.StepFailed, "the new guest could not be made: "+cause)
}

// fail turns a recreation back, once no reassignment is left half done.
func (p recreation) fail(reason status.Reason, message string) *step.Outcome {
	return cmp.Or(p.settle(), p.update(func(r *mark.Recreation) {
		p.Fail(r.Guest, reason, message)
		if asked, _ := p.CalledOff(); asked != "" {
			r.Guest.Served = p.Intent.Request.At
		}
		if r.Phase == mark.Park {
			r.Phase = mark.Restore // The old guest is still there, with some of its volumes.
		} else if r.Phase = mark.Repark; p.Have != nil {
			r.Parked = p.reparked()
		}
	}, "record that the recreation is undone"))
}

// close makes the parking guest a staging guest again, which holds the old boot
// disk, or the new one if that was never used. Ordinary tidying does the rest.
func (p recreation) close() *step.Outcome {
	s, op, m := p.Parking, p.Op, p.Parking.Mark.Clone()
	m.Role, m.Recreation = mark.RoleStaging, nil
	if p.r.Phase == mark.Build && op.Old.Volume != "" {
		if staged, _ := s.Find(cmp.Or(m.Staged, &mark.Staged{}).Volume); staged.IsUnused() && s.IsContainer() {
			// This root only proved that the template unpacks.
			return cmp.Or(step.Unprotect(s), step.Remove(s, staged.Key, "free the trial root %s", staged.Volume).Freeing(proof.Staged(s)...))
		}
		m.Staged, m.Previous = nil, &mark.Previous{Boot: op.Old, Since: op.Started, Discarded: p.YieldsToPrevious(op.Old) || (op.Type == mark.Rollback && op.Old.Origin != nil)}
		for _, v := range p.r.Parked {
			if v.Stays {
				m.Previous.Volume = s.InForce(v.At).Volume
			}
		}
	}
	if m.Previous = cmp.Or(m.Previous, p.incoming()); m.Staged == nil && m.Previous == nil {
		m.Previous = &mark.Previous{Since: op.Started, Discarded: true}
	}
	return step.WriteMark(s, m, "end the parking of the volumes of %s", p.Have)
}
