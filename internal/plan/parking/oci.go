package parking

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// A container that is made anew for the raw lines of an OCI image. A replace or a rollback
// does that too, and then keeps the options that no document names.

// TemplateFor returns a file that makes a container with the raw lines of a root. Other is the operation's other root.
func TemplateFor(d *diff.Diff, root, other mark.Boot) (string, *step.Outcome) {
	var digests []image.Digest
	for _, boot := range []mark.Boot{root, other} {
		if boot.Origin != nil && boot.Origin.Digest != "" && boot.OCI.HasLinesOf(root.OCI) {
			digests = append(digests, boot.Origin.Digest)
		}
	}
	for _, candidate := range d.Boot.Choice.Candidates {
		if root.OCI == nil && candidate.Usable && d.Images.OCI(candidate.Digest) == nil {
			digests = append(digests, candidate.Digest)
		}
	}
	var first *step.Outcome
	for _, digest := range digests {
		file, wait := d.Locate(supply.Candidate{Digest: digest}, cmp.Or(d.Parking, d.Have).Node, image.UseTemplate)
		if wait == nil {
			return file.Volume, nil
		} else if first == nil || (wait.Reason == status.ImagePreparing && first.Reason != status.ImagePreparing) {
			first = wait
		}
	}
	if first != nil && first.Reason == status.ImageMissing {
		first.Next = "put that file back"
	}
	return "", cmp.Or(first, step.Wait(status.Unsupported, "make a container of another name for it", "no file is on record for %s", root.Name()))
}

// templateOf falls back on the file that served when the recreation began, since its agent may only be silent.
func (p recreation) templateOf(root, other mark.Boot, recorded string) func() (string, []supply.Need) {
	return func() (string, []supply.Need) {
		file, wait := TemplateFor(p.Diff, root, other)
		if wait != nil {
			return recorded, wait.Needs
		}
		return file, nil
	}
}

// addOCI adds to a recreation what it takes to make either container.
func addOCI(d *diff.Diff, r *mark.Recreation, staging *cluster.Guest) {
	op := r.Guest.Operation
	if !op.InvolvesOCI() {
		return
	}
	for _, key := range guest.ImageKeys {
		delete(r.Config, key) // The operation has them.
	}
	if r.OldTemplate, _ = TemplateFor(d, op.Old, op.New); op.Type == mark.Rollback {
		previous := staging.PreviousDrive()
		r.NewTemplate, _ = TemplateFor(d, op.New, op.Old)
		r.Parked = append(r.Parked, mark.Parked{Key: op.Slot, Volume: previous.Volume, At: previous.Key, Incoming: true})
	}
}

// failureReserve is the room that a parking guest's notes grow by: a failure, a block and the volumes' new ids.
const failureReserve = 1200

// LacksRoom refuses a recreation that might find no room in the notes to record its undo.
func LacksRoom(d *diff.Diff, op mark.Operation, staging *cluster.Guest) *step.Outcome {
	length := utf8.RuneCountInString(mark.Join(staging.Notes, parkingMark(d, op, staging))) + failureReserve
	return step.Refuse("onNewImage", status.Unsupported, "shorten its notes, or its image's environment",
		"with all that an undo needs, the notes of %s could grow to %d characters, and Proxmox stores %d", staging, length, mark.MaxNotes).If(length > mark.MaxNotes)
}

// remakeContainer makes the new container with the options of the old one.
func (p recreation) remakeContainer() *step.Outcome {
	params := p.oldParams()
	if delete(params, "arch"); params["ostype"] != "unmanaged" {
		delete(params, "ostype")
	}
	if p.Op.Type == mark.Rollback {
		return p.makeGuest(params, p.templateOf(p.Op.New, p.Op.Old, p.r.NewTemplate))
	}
	return p.makeGuest(params, p.stagedTemplate).Fitting(p.Fit(p.r.Guest.VMID, false))
}

// takeImageOptions gives the container the options of the root that it is to run, with the document's over them.
func (p recreation) takeImageOptions() *step.Outcome {
	g, op := p.Have, p.Op
	if !op.InvolvesOCI() || g.Running {
		return nil
	}
	options := p.OptionsWith(op.Old)
	if p.r.Phase == mark.Build {
		options = p.NICsWith(op.New, op.Old)
		maps.Copy(options, p.OptionsWith(op.New))
	}
	return step.Run(step.Writing(g, options), "set %s on %s, for its image", strings.Join(option.Keys(options), ", "), g).In(string(p.r.Phase)).If(len(options) > 0)
}

// hasStandIn reports whether the container is made with a root that another then takes the place of.
func (p recreation) hasStandIn() bool {
	return p.r.Phase == mark.Restore || (p.r.Phase == mark.Build && p.Op.Type == mark.Rollback)
}

// incoming returns the previous root of a rollback, as the parking guest is to keep it once that is undone.
func (p recreation) incoming() *mark.Previous {
	i := slices.IndexFunc(p.r.Parked, func(v mark.Parked) bool { return v.Incoming })
	if i < 0 {
		return nil
	}
	previous := &mark.Previous{Boot: p.Op.New, Since: p.Op.Started}
	previous.Volume = p.Parking.InForce(p.r.Parked[i].At).Volume
	return previous
}
