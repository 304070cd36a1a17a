package rollout

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/parking"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
)

// Proxmox makes raw lxc.* lines of an OCI image's user, folder and stop signal, and no
// token can change them. A root that needs other lines therefore needs a new container.

const destroyNote = "%s, which Proxmox takes only at creation, so the container is destroyed and made again; its mount points are kept"

// unfitImage keeps a container from an image that it cannot run, or that would lose data.
func (w work) unfitImage() *step.Outcome {
	if !w.Have.IsContainer() {
		return nil
	}
	return w.declining(cmp.Or(w.DataOnRoot().If(!w.KeepsReplacedDisk()), w.CannotRunOCI(), w.AwaitsMounts()))
}

// declining has a refusal end the command that met it, unless that was accepted before its root was staged.
// Anything else waits, and stands in the way of no apply and no other command.
func (w work) declining(o *step.Outcome) *step.Outcome {
	switch {
	case o == nil || o.Refusal == nil:
		return o
	case (w.activity == status.Rebuilding && w.AskedToRebuild() && !w.isStaged()) || (w.activity == status.RollingBack && w.Asked(stored.Rollback)):
		return w.Decline(o.Next, "%s", o.Message)
	}
	return step.WaitFor(o.Condition).Polling()
}

// foreseeDestroy tells of a destroy, and of what is in its way, until the staging container shows for sure.
func (w work) foreseeDestroy(o *step.Outcome) *step.Outcome {
	cause := w.ForeseenDestroy()
	if cause == "" || w.isStaged() {
		return o
	}
	old, query := presentRoot(w.Diff)
	obstacle := cmp.Or(query, destroyObstacle(w.Diff, cause, "", old, mark.Boot{OCI: mark.NewOCI(w.NextOCI(), nil)}))
	if obstacle.Runs() {
		return obstacle
	} else if o = o.Noting(destroyNote, cause); obstacle != nil {
		return o.Noting("it will wait before its stop: %s; %s", obstacle.Message, obstacle.Next).With(step.Report{Needs: obstacle.Needs})
	}
	return o
}

func (w work) isStaged() bool { return w.staging != nil && w.staging.Mark.Staged.Volume != "" }

// presentRoot is presentBoot, with a record from the config for an OCI container whose file is unknown.
func presentRoot(d *diff.Diff) (mark.Boot, *step.Outcome) {
	root, program := presentBoot(d), d.Have.Config["entrypoint"]
	if root.OCI != nil || (root.Origin != nil && d.NextOCI() == nil) || program == "" {
		return root, nil
	}
	lines, query := d.RawLXC(d.Have)
	if lines = guest.ImageLines(lines); len(lines) > 0 {
		root.OCI = mark.NewOCI(&image.OCI{Program: strings.Fields(program)[0]}, lines)
	}
	return root, query
}

// withRoots returns a rebuild with both of a container's roots, or as it is if neither is from an OCI image.
func (w work) withRoots(op mark.Operation) (mark.Operation, *step.Outcome) {
	s, described := w.staging, w.NextOCI()
	if !w.Have.IsContainer() {
		return op, nil
	}
	old, query := presentRoot(w.Diff)
	switch {
	case described == nil && s.Config["entrypoint"]+s.Config[guest.EnvKey] != "":
		return op, step.Wait(status.AgentSilent, "upgrade or start the agent of a node that has the file", "%s is an OCI image, and no agent says which volumes it declares", w.Boot.Best.File)
	case query != nil || (old.OCI == nil && described == nil):
		return op, query
	}
	lines, query := w.RawLXC(s)
	op.Old, op.New = withImageOptions(old, w.BeneathDocument), withImageOptions(w.stagedBoot(), s.Value)
	op.New.OCI = mark.NewOCI(described, guest.ImageLines(lines))
	return op, query
}

func withImageOptions(root mark.Boot, value func(key string) option.Value) mark.Boot {
	settings := map[string]string{}
	maps.Copy(settings, root.Settings)
	for _, key := range guest.ImageKeys {
		o, _ := option.For(option.Container).Lookup(key)
		settings[key] = o.Format(value(key))
	}
	root.Settings = settings
	return root
}

// needsNewContainer says why an operation's new root does not suit the container, or is "". Lines
// that root has changed by hand stay while the image's do not change, and suit an image that has them.
func needsNewContainer(d *diff.Diff, op mark.Operation) (cause string, query *step.Outcome) {
	if !op.InvolvesOCI() {
		return "", nil
	}
	lines, query := d.RawLXC(d.Have)
	if lines = guest.ImageLines(lines); query != nil || slices.Equal(lines, op.New.OCI.Lines()) || (len(lines) > 0 && op.Old.OCI.HasLinesOf(op.New.OCI)) {
		return "", query
	}
	return op.NewName() + " " + cmp.Or(guest.FixedChange(op.Old.OCI.Image(), op.New.OCI.Image()), "has other ids for its user"), nil
}

// destroyObstacle is what keeps a container from being made anew, and from being made again as it is.
func destroyObstacle(d *diff.Diff, cause, byHand string, old, next mark.Boot) *step.Outcome {
	anew := *d
	anew.Destroying = cause
	_, lacksFile := parking.TemplateFor(d, old, next)
	if lacksFile != nil {
		lacksFile.Message = cause + ", which takes a new container, and the present one could not be made again if that failed: " + lacksFile.Message
	}
	o := cmp.Or(parking.Obstacle(&anew), lacksFile)
	if !o.Runs() && o != nil && o.Reason != status.ImagePreparing {
		o.Next += byHand
	}
	return o
}

// linesByHand is the way past any obstacle to a destroy.
func linesByHand(d *diff.Diff, op mark.Operation) string {
	lines := "no lxc.init.* and lxc.signal.halt lines"
	if op.New.OCI != nil {
		lines = "just these lxc.init.* and lxc.signal.halt lines: " + strings.Join(op.New.OCI.RawLXC, " | ")
	}
	return "; or, so that it need not be destroyed, as root give " + d.Have.ConfigFile() + " " + lines
}

// planOCI decides whether an operation destroys the container for its raw lines, and finds what is in its way.
func (w work) planOCI(op mark.Operation, destroysAnyway bool) (cause string, o *step.Outcome) {
	if cause, o = needsNewContainer(w.Diff, op); o != nil || !op.InvolvesOCI() {
		return "", o
	}
	switch {
	case cause != "":
		o = destroyObstacle(w.Diff, cause, linesByHand(w.Diff, op), op.Old, op.New)
	case destroysAnyway:
		_, o = parking.TemplateFor(w.Diff, op.Old, op.New)
	default:
		return "", w.declining(operation.LacksRoom(w.Diff, op))
	}
	return cause, w.declining(cmp.Or(o, parking.LacksRoom(w.Diff, op, w.staging)))
}

// noting tells what an operation does beyond the change of root.
func (w work) noting(o *step.Outcome, op mark.Operation, cause string) *step.Outcome {
	if cause != "" {
		return w.notingDestroy(o, op, cause)
	}
	if _, leftOut := guest.Writable(guest.EnvKey, w.Option(guest.EnvKey).Read(op.New.Settings[guest.EnvKey])); len(leftOut) > 0 {
		o = o.Noting("%s", diff.UnwritableNote(leftOut))
	}
	return o
}

func (w work) notingDestroy(o *step.Outcome, op mark.Operation, cause string) *step.Outcome {
	if change := w.OwnerChange(op.Old.OCI, op.New.OCI); change != "" {
		return o.Noting(destroyNote, cause).Noting("with %s %s", op.NewName(), change)
	}
	return o.Noting(destroyNote, cause)
}

// wayBack has a rollback begin as the previous root needs. Its gate is all that comes just before a stop.
func (w work) wayBack(op mark.Operation, gate func(begin func() *step.Outcome) *step.Outcome) *step.Outcome {
	cause, o := w.planOCI(op, false)
	if cause == "" {
		return cmp.Or(o, gate(func() *step.Outcome { return operation.Begin(w.Diff, op) }))
	}
	_, lacksFile := parking.TemplateFor(w.Diff, op.New, op.Old)
	if w.staging == w.Have {
		lacksFile = step.Refuse("", status.Unsupported, "pin the Image to that file", "that root could not leave the container")
	}
	if o == nil && lacksFile != nil {
		if o = step.WaitFor(lacksFile.Condition).With(step.Report{Needs: lacksFile.Needs, Polls: true}); o.Reason != status.ImagePreparing {
			o = w.declining(step.Refuse("", o.Reason, o.Next+linesByHand(w.Diff, op), "%s, which takes a new container, and %s", cause, o.Message))
		}
	}
	return cmp.Or(o, w.notingDestroy(gate(func() *step.Outcome { return parking.Begin(w.Diff, op, w.staging) }), op, cause))
}

// withPreviousRoot completes a rollback between roots of which one is from an OCI image.
func withPreviousRoot(d *diff.Diff, op mark.Operation) mark.Operation {
	if origin := op.New.Origin; op.New.OCI == nil && op.Old.OCI != nil && origin != nil {
		// A root of an OCI image with no record ran under the lines that the container has now.
		op.New.OCI = mark.NewOCI(d.Images.OCI(origin.Digest), op.Old.OCI.RawLXC)
	}
	if op.InvolvesOCI() {
		op.Old = withImageOptions(op.Old, d.BeneathDocument)
	}
	return op
}
