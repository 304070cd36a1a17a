package rollout

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/base"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/parking"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/replication"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Rebuild does all that can fail early while the guest still serves, and then
// begins the operation that stops it.
func Rebuild(d *diff.Diff) *step.Outcome {
	b, failure, tainted := d.Boot, d.Next.Failure, d.Boot.Slot != "" && d.Next.Boot.IsTainted()
	w := work{Diff: d, activity: status.Rebuilding, asked: d.AskedToRebuild() || tainted}
	switch {
	case d.AskedToRebuild():
		w.why = "someone asked for a rebuild"
	case tainted:
		w.why = "the image file changed while it was being copied"
	case failure != nil && failure.Digest == b.Newest.Digest && d.Stalled():
		return nil
	case d.IsDue():
		w.why = "image " + b.Name + " is now " + d.NameOf(b.Best)
	case b.Slot != "" && d.Outdated && b.Follows:
		return d.Halted(b.Name, b.Newest)
	default:
		return nil
	}
	w.recreates = d.Asked(stored.Recreate) || (d.Want.OnNewImage == spec.Recreate && b.Slot != "" && !tainted)
	switch {
	case d.Have.IsTemplate():
		return d.Decline("for a new template, apply its document under another name", "%s is a template, whose volumes cannot change", d.Have)
	case b.Slot == "" && (!w.recreates || d.Have.IsContainer()):
		return d.Decline("add image: to its boot disk first", "the document of %s names no image to make a boot disk from", d.Ref)
	}
	w.staging = findStaged(d)
	o := w.report(w.rebuild())
	if b.Slot != "" && b.Best.Digest != "" && b.Best.Digest != b.Newest.Digest {
		return o.Noting("%s gets the older %s, since %s is blocked", d.Ref, d.NameOf(b.Best), d.NameOf(b.Newest))
	}
	return o
}

func (w work) rebuild() *step.Outcome {
	op := mark.Operation{Type: mark.Replace, Running: shouldServe(w.Diff)}
	if creation := w.Next.Operation; creation != nil {
		op.Running = creation.Running && w.MayRun()
	}
	destroys := w.recreates && w.NeedsCreation
	var refusal *step.Outcome
	if w.recreates {
		op.Type = mark.Recreate
		op.Reset, refusal = operation.PlanReset(w.Diff)
		if destroys {
			refusal = parking.Obstacle(w.Diff)
		} else {
			w.privileges = operation.ResetPrivileges(w.Have, op.Reset)
		}
	}
	if o := cmp.Or(unstoppable(w.Diff), w.WouldWipe("its rebuild"), w.CannotCheck(), w.cannotSnapshot(), base.Unsupported(&w.Context),
		w.awaitsMounts(), w.unfitImage(), refusal, operation.LacksRoom(w.Diff, op).If(!destroys)); o != nil {
		return o
	}
	o := w.foreseeDestroy(step.First(w.cannotReplace, w.stage, func() *step.Outcome { return w.begin(op, destroys) }))
	if discarded := operation.Discarded(w.Diff, op.Reset); len(discarded) > 0 {
		return o.Noting("a recreation discards what the document does not name: %s", strings.Join(discarded, ", "))
	}
	return o
}

// awaitsMounts keeps a rebuild from discarding what the boot disk holds at a new
// path. A restart copies that to its volume.
func (w work) awaitsMounts() *step.Outcome {
	const cause = "its mounts have changed, and must be in force before its boot disk is discarded"
	wait := step.Wait(status.RestartNeeded, w.Command("restart"), cause)
	if w.AskedToRebuild() {
		wait = w.Decline("first: "+w.Command("restart"), cause)
	}
	return cmp.Or(w.CannotMount(), wait.If(w.Remounts()))
}

// cannotReplace refuses a guest whose boot disk cannot be swapped.
func (w work) cannotReplace() *step.Outcome {
	g, slot := w.Have, w.Boot.Slot
	if slot == "" {
		return nil
	}
	if o := cmp.Or(w.CannotRename("config."+slot, g.Node, w.Want.Volumes[slot].Storage), w.Claimed(input.Is(g.Drive(slot).Volume)),
		w.staleEntry(), replication.CannotReceive(&w.Context, slot), preflight.MayMakeRoot(&w.Context).If(!g.IsUnprivileged())); o != nil || !g.IsContainer() {
		return o
	}
	lines, query := w.RawLXC(g)
	if slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, "lxc.idmap") }) {
		return step.Refuse("", status.Unsupported, "upgrade the container from inside; or remove the lxc.idmap lines, and give the files on its mount points their new owners",
			"%s has a custom idmap, so the files of a new root would have the wrong owners", g)
	}
	return query
}

// staleEntry waits while an unusedN names a volume that is gone, since Proxmox would give the new boot disk that id.
func (w work) staleEntry() *step.Outcome {
	g, storage := w.Have, w.Want.Volumes[w.Boot.Slot].Storage
	return step.Each(g.Drives(), func(d cluster.Drive) *step.Outcome {
		if !d.IsUnused() || d.Storage() != storage || !g.Owns(d.Volume) {
			return nil
		}
		volumes, query := w.VolumesOf(g, storage)
		gone := step.Wait(status.VolumeMissing, "to take that entry out: pvectl delete volume "+d.Volume, "%s in %s is gone, and a new boot disk could get its id", d.Volume, d.Key)
		return cmp.Or(query, gone.Polling().If(!cluster.HasVolume(volumes, d.Volume)))
	})
}

// begin completes the operation for an OCI image, which may turn it into a destroy.
func (w work) begin(op mark.Operation, destroys bool) *step.Outcome {
	op, query := w.withRoots(op)
	if query != nil {
		return query
	}
	cause, obstacle := w.planOCI(op, destroys)
	return cmp.Or(obstacle, w.noting(w.beginAs(op, destroys || cause != ""), op, cause))
}

// beginAs writes the operation down: in the parking guest if it destroys the guest, and else in the guest.
func (w work) beginAs(op mark.Operation, destroys bool) *step.Outcome {
	if w.replaced = []string{w.Boot.Slot}; op.Reset != nil {
		w.replaced = append(w.replaced, option.Keys(op.Reset.To)...)
	}
	if w.Boot.Slot != "" {
		if wait := replication.BeforeSwap(&w.Context); wait != nil {
			return wait
		}
		op.Replicated = w.IsReplicated(w.Have.VMID)
		w.replicated = op.Replicated
	}
	if destroys {
		if confirm := w.Once(parking.Reconfirm(w.staging.Mark.Staged.Source)); confirm != nil {
			// A silent agent must not hold up the guests of other nodes.
			return w.withPermit(step.Disrupt, func() *step.Outcome { return confirm.Holding(step.Permit{}) })
		}
	}
	return w.beforeStop(func() *step.Outcome {
		d := w.Diff
		if d.Previous() != nil {
			var query *step.Outcome
			if d, query = askIfTried(d); query != nil {
				return query
			}
		}
		if slot := d.Boot.Slot; slot != "" {
			if op.Slot, op.Old.Origin = slot, d.Next.Boot; !op.InvolvesOCI() {
				op.Old, op.New = presentBoot(d), w.stagedBoot()
			}
			op.Staging, op.Inbox, op.Snapshot = w.staging.VMID, d.Have.FreeUnused(), snapshotBefore(d, op.Old)
			if op.Type == mark.Recreate && op.New.Settings[guest.UpgradeKey] != "" && !d.Want.HasCloudInit() {
				op.New.Settings[guest.UpgradeKey] = "" // The reset takes its cloud-init drive away.
			}
		}
		if destroys {
			op.Reset = nil
			return parking.Begin(d, op, w.staging)
		}
		return operation.Begin(d, op)
	})
}

// askIfTried looks for a start that came and went between two reads, before we give up an untried disk.
func askIfTried(d *diff.Diff) (*diff.Diff, *step.Outcome) {
	if !d.IsUntried() {
		return d, nil
	}
	history, query := d.RequirePowerHistory(d.Have)
	// A node tells nothing of what the guest did while it was on another.
	if since := d.Next.Boot.Since; query == nil && (!history.Started.Before(since) || !history.Migrated.Before(since)) {
		d = d.With(func(m *mark.Mark) {
			m.ChangeBoot(func(origin *mark.Origin) { origin.Untried, origin.Unchecked = false, true })
		})
	}
	return d, query
}

// bootSettings adds ciupgrade, where that is ours to choose. It is part of cloud-init's
// instance id, so a disk that came back under another value would run its first boot again.
func bootSettings(d *diff.Diff, g *cluster.Guest, upgrade string) map[string]string {
	settings := d.Type.BootSettings(g)
	if d.ImageDefaults()[guest.UpgradeKey] != "" {
		settings[guest.UpgradeKey] = upgrade
	}
	return settings
}

// presentBoot describes the boot disk that the guest has, which may be none.
// That of a new guest has never run, and so holds no data.
func presentBoot(d *diff.Diff) mark.Boot {
	g, drive := d.Have, d.Have.InForce(d.Boot.Slot)
	if !drive.IsDisk() {
		return mark.Boot{}
	}
	return mark.Boot{Volume: drive.Volume, Options: drive.Option.Format(drive.Options()), Settings: bootSettings(d, g, g.Config[guest.UpgradeKey]),
		OCI: d.Next.OCI, Origin: d.Next.Boot, Kept: d.KeepsReplacedDisk() && !d.IsCreating()}
}

// stagedBoot describes the staged disk as it is to stand in the guest: with the
// options of the disk that it replaces.
func (w work) stagedBoot() mark.Boot {
	g, want, origin := w.Have, w.BootVolume(), w.staging.Mark.Staged.Origin
	origin.Since = w.Now
	o := w.Option(w.Boot.Slot)
	options := o.Merge(g.Drive(w.Boot.Slot).Options(), want.Options, g.Config).With("format", "")
	settings := bootSettings(w.Diff, w.staging, "0")
	maps.DeleteFunc(settings, func(key, _ string) bool { return w.Names(key) })
	return mark.Boot{Origin: &origin, Settings: settings, Options: o.Format(w.Type.BootOptions(options, want.Size, origin))}
}
