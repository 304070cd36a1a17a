package operation

import (
	"cmp"
	"strings"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// The stages of a restart, and of a guest's first start.
var (
	changeMedium = Stage{Name: "changeMedium", Next: func(c Context) *step.Outcome {
		in, _ := c.direction()
		if d := c.Have.InForce(c.Op.Slot); d.IsCDROM() && d.Volume != in.Volume {
			return c.ChangeMedium(d, in.Volume)
		}
		return nil
	}}

	// convergeStopped leaves out what is blocked, which must not keep the guest down.
	convergeStopped = Stage{Name: "convergeStopped", Next: func(c Context) *step.Outcome {
		if c.Blocker != nil {
			retries := c.AwaitsRetry() && c.Now.Sub(c.Op.Started) < c.Want.ShutdownTimeout()
			return c.Blocker.If(c.Blocker.Runs() || retries) // One failed read is not worth a second restart.
		}
		return c.Converge()
	}}

	finishRestart = Stage{Name: "finishRestart", Next: func(c Context) *step.Outcome {
		failure := c.Op.Failure
		if left := c.AwaitingRestart(); len(left) > 0 && failure == nil && !c.changedMeanwhile() {
			// Without this, restart: auto would go round for ever.
			failure = &mark.Failure{Reason: status.StepFailed, Message: "a restart did not bring about the change of " + strings.Join(left, ", "), At: c.Stamp()}
		}
		return c.Checked().Finish(failure)
	}}

	configureClone = Stage{Name: "configureClone", Next: Context.configureClone}.While(func(c Context) bool { return c.Op.Cloned })
	confirmCopy    = Stage{Name: "confirmCopy", Next: Context.confirmCopy}.While(func(c Context) bool { return c.Op.Source != mark.Source{} })

	convergeNew = Stage{Name: "convergeNew", Next: func(c Context) *step.Outcome {
		if o := cmp.Or(c.Blocker, c.Converge()); o != nil || len(c.Holds) == 0 || c.Have.Running {
			return o
		}
		return step.WaitFor(c.Holds[0])
	}}

	awaitPredecessors = Stage{Name: "awaitPredecessors", Next: func(c Context) *step.Outcome {
		return c.AwaitPredecessors().If(!c.Have.Running && !c.HasStarted())
	}}
	// yieldIfTainted leaves to a replace a disk whose file changed during the copy.
	yieldIfTainted = Stage{Name: "yieldIfTainted", Next: func(c Context) *step.Outcome {
		return step.Pass().If(c.Boot.Slot != "" && c.Next.Boot.IsTainted())
	}}
)

func isCalledOff(c Context) bool  { return c.Asked(stored.Delete, stored.Release, stored.Abort) }
func staysStopped(c Context) bool { return !c.Op.Running || !c.MayRun() }

func checksNewGuest(c Context) bool {
	return c.Next.Boot != nil || namesCheck(c.Want.Health) || len(c.Mounting.Mounts) > 0
}

// configureClone gives a clone of a base what a creation would have, and no comparison with its document does.
func (c Context) configureClone() *step.Outcome {
	g := c.Have
	// Proxmox adds a new CD drive to the boot order, even in a write that sets that, so the drives come first.
	for _, slot := range option.Keys(c.Want.Volumes) {
		if v := c.Want.Volumes[slot]; v.Source == spec.CDROM && g.Config[slot] == "" && !isCalledOff(c) {
			return step.Set(g, slot, guest.FirstMediumLine(slot, v), "give %s the CD drive %s", g, slot)
		}
	}
	boot := map[string]string{}
	if d := g.Drive(c.Boot.Slot); d.IsDisk() {
		boot[d.Key], boot["boot"] = d.Option.Format(d.Value.With("backup", "")), cluster.BootLine([]string{d.Key})
	}
	return c.with(func(_ *mark.Mark, op *mark.Operation) { op.Cloned = false }).
		Record("give %s the options of a new guest", g).Setting(c.ImageDefaults()).Setting(boot)
}

func (c Context) confirmCopy() *step.Outcome {
	confirm := step.ConfirmCopy(c.Op.Source)
	attempt := c.Attempt(confirm)
	if !attempt.Final && !attempt.Done {
		return confirm
	}
	return c.with(func(m *mark.Mark, op *mark.Operation) {
		if op.Source = (mark.Source{}); attempt.Final && m.Boot != nil {
			m.ChangeBoot(func(origin *mark.Origin) { origin.Digest = "" })
		}
	}).Record("record the boot disk's origin")
}

func failRestart(c Context, failed *step.Outcome) *step.Outcome {
	switch {
	case c.Op.Slot != "":
		return failImage(c, failed)
	case c.Next.Boot.LacksCheck():
		return failNew(c, failed)
	}
	return c.Finish(&mark.Failure{Reason: status.Unhealthy, Message: "after a restart: " + c.Cause(failed), At: c.Stamp(), Down: true})
}

// failNew blames the image of a disk that has never passed a check, if there is a
// disk to go back to. Without one, the document may be at fault.
func failNew(c Context, failed *step.Outcome) *step.Outcome {
	if c.Next.Boot.LacksCheck() && c.WayBack() != nil {
		c = c.with(func(m *mark.Mark, _ *mark.Operation) {
			m.Block(mark.Block{Digest: c.Running(), At: c.Stamp(), Halts: true})
		})
	}
	_, atStart := failed.Step.Action.(step.Start)
	return c.Finish(&mark.Failure{Reason: status.Unhealthy, Message: c.Cause(failed), At: c.Stamp(), Digest: c.Running(), Unstarted: atStart && !c.Have.IsContainer()})
}

// changedMeanwhile is false for a change that the clock has not reached, since it
// was set back. The restart would otherwise be repeated until then.
func (c Context) changedMeanwhile() bool {
	return c.Intent.Changed.After(c.Op.Started) && !c.Intent.Changed.After(c.Now.Add(time.Second))
}
