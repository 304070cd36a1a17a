package diff

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/caveat"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Changes to a volume that is in a slot: its size, its options, its storage, and its leaving.

func restartIf(condition bool) option.Effect {
	if condition {
		return option.Restart
	}
	return option.Live
}

func (p *builder) compareSize(d cluster.Drive, want option.Size) {
	g := p.Have
	if growth, failed := p.State.Ungrown.Of(d.Key); failed && p.Intent.Retried.After(growth.At) {
		p.State.Ungrown = p.State.Ungrown.Without(d.Key)
	} else if failed {
		p.hold(step.Wait(status.SizeMismatch, "raise its size again, which has Proxmox try once more; or grow the file system yourself, and: "+p.Command("retry"),
			"Proxmox grew %s, and failed to grow its file system", d.Key))
	}
	if want == 0 || d.Size == 0 || d.Option.Role == option.Firmware {
		return
	}
	if p.block(step.Oversized("config."+d.Key+".size", d.Size, want)); d.Size >= want {
		return
	}
	// Proxmox would grow the drive in force, and the pending one would undo that.
	reverts := g.IsPending(d.Key) && p.onlyDropsKeepAttrs(d.Key, g.Coming(d.Key))
	offline := g.IsPending(d.Key) && !reverts
	p.change(d.Key+".size", d.Size.String(), want.String(), p.cost(restartIf(offline)), "")
	grow := step.Run(step.Resize{On: p.On(), Slot: d.Key, Size: want}, "grow %s of %s to %s", d.Key, g, want)
	if growth := (stored.Growth{Slot: d.Key, At: p.Stamp()}); g.IsContainer() {
		grow = grow.Then(func(s *stored.GuestState) { s.Ungrown = s.Ungrown.Without(d.Key) }).
			IfWarned(func(s *stored.GuestState) { s.Ungrown = append(s.Ungrown.Without(d.Key), growth) })
	}
	if reverts {
		grow = step.Revert(g, d.Key)
	}
	fixed := step.Wait(status.RootNeeded, fmt.Sprintf("as root on %s, run: qm disk move %d %s %s --format qcow2 --delete 1", g.Node, g.VMID, d.Key, d.Storage()),
		"%s is a vmdk, which Proxmox cannot grow", d.Key).If(strings.HasSuffix(d.Volume, ".vmdk"))
	if obstacle := cmp.Or(fixed, p.Unusable(g.Type, g.Node, d.Storage(), want-d.Size)); obstacle != nil || !offline || g.Running {
		p.queue(obstacle, edit{rank: rankResize, key: d.Key, offline: offline, step: grow})
	}
}

// compareOptions compares the sub-keys of a drive that holds the right volume.
func (p *builder) compareOptions(d cluster.Drive, want option.Value) {
	g, o := p.Have, d.Option
	want = want.With("format", "")
	inForce := g.InForce(d.Key)
	p.manage(d.Key, o, inForce.Value, want)
	if slices.Contains(g.Deleted, d.Key) {
		p.queueRevert(d.Key)
		return
	}
	target := p.overlay(d.Key, o, d.Value, want)
	if p.onlyDropsKeepAttrs(d.Key, target) {
		p.dropKeepAttrs(d, target)
		return
	}
	brief := func(value option.Value) string { return o.Format(value.With(o.VolumeKey(), "").With("size", "")) }
	if o.Equal(d.Value, target) {
		if !g.IsPending(d.Key) {
			return
		}
		same := inForce.Volume == d.Volume && o.Equal(d.Value.With("size", ""), p.overlay(d.Key, o, inForce.Value, want).With("size", ""))
		if same || inForce.Volume == "" {
			p.ours = append(p.ours, d.Key)
			p.change(d.Key, brief(inForce.Value), cmp.Or(brief(d.Value), d.Volume), p.cost(option.Restart), "pending")
		}
		return
	}
	effect := o.Effect(inForce.Value, target, g.Config)
	p.change(d.Key, brief(d.Value), brief(target), p.cost(effect), "")
	obstacle := cmp.Or(preflight.NotInRelease(&p.Context, d.Key, want), preflight.NotInPlace(&p.Context, d.Key, inForce.Value, target, effect))
	if obstacle == nil && g.IsPending(d.Key) && inForce.Volume == d.Volume {
		p.ours = append(p.ours, d.Key)
	}
	// A pending serial would take effect before the vendor data that names it.
	relabels := p.IsMounted(d) && inForce.Value["serial"] != "" && target["serial"] != inForce.Value["serial"]
	write := step.Set(g, d.Key, o.Format(target), "set the options of %s on %s", d.Key, g)
	if obstacle == nil && o.NeedsRoot(inForce.Value, target, g.Config) {
		p.noteRoot(d.Key)
		write = step.AsRoot(g, d.Key, target)
	}
	p.queue(obstacle, edit{rank: rankOptions, key: d.Key, unprotected: g.IsContainer(), offline: relabels, step: write})
}

func (p *builder) compareStorage(d cluster.Drive, want, movedFrom string) {
	g := p.Have
	if want == "" || d.Storage() == want {
		return
	}
	if movedFrom == want {
		// Someone may be emptying that storage. Moving back would fight them.
		p.hold(step.Wait(status.VolumeConflict, fmt.Sprintf("set its storage to %s in the document, or move it back", d.Storage()),
			"someone moved %s from %s to %s", d.Key, want, d.Storage()))
		return
	}
	offline := g.IsContainer() || d.Key == "tpmstate0" || g.IsPending(d.Key)
	p.change(d.Key+".storage", d.Storage(), want, p.cost(restartIf(offline)), "copied, with its data")
	p.note(caveat.Overcommit(&p.Context, d.Key, g.Node, spec.Volume{Storage: want, Size: d.Size}))
	if obstacle := cmp.Or(p.Unusable(g.Type, g.Node, want, d.Size), preflight.Immovable(&p.Context, d)); obstacle != nil || !g.IsPending(d.Key) || g.Running {
		p.queue(obstacle, edit{rank: rankMove, key: d.Key, offline: offline,
			step: step.Run(step.Move{On: p.On(), Slot: d.Key, Storage: want, Format: p.Allocated(d.Key).Options["format"]}, "move %s of %s to %s", d.Key, g, want).Freeing(proof.Copied(d))})
	}
}

// describeArrival lists what else changes once a volume is in its next slot.
func (p *builder) describeArrival(slot string, v spec.Volume, d cluster.Drive, arrival status.Effect) {
	if d.Size != 0 && d.Size < v.Size {
		p.change(slot+".size", d.Size.String(), v.Size.String(), arrival, "")
	}
	for _, subKey := range option.Keys(v.Options) {
		if want := v.Options[subKey]; subKey != "format" && d.Value[subKey] != want {
			p.change(slot+"."+subKey, d.Value[subKey], want, arrival, "")
		}
	}
	if v.Storage != "" && v.Storage != d.Storage() {
		p.change(slot+".storage", d.Storage(), v.Storage, p.cost(restartIf(p.Have.IsContainer())), "copied, with its data")
		p.hold(p.Unusable(p.Have.Type, p.Have.Node, v.Storage, d.Size))
	}
}

// detachVolume takes a volume out of a slot in which it is no longer wanted.
func (p *builder) detachVolume(record *mark.Volume, d cluster.Drive) {
	g, slot := p.Have, p.WantedSlot(record.Name)
	if g.Drive(slot).Volume == d.Volume {
		slot = "" // It is there already.
	}
	moves, effect := slot != "", p.moveEffect(d, slot)
	if effect == option.Live && p.unplugs(d) {
		mounts, query := p.GuestMounts(g)
		if p.hold(query); !mounts.Known && query == nil {
			p.notef("%s is unplugged while the guest runs, and no guest agent tells whether it is mounted; unmount it first", d.Key)
		}
	} else if mounts, _ := p.GuestMounts(g); mounts.Paths[d.Key] != "" {
		p.hold(step.Wait(status.DetachPending, "unmount it in the guest, or: "+p.Command("restart"), "%s is not unplugged, since the guest has it mounted at %s", d.Key, mounts.Paths[d.Key]).Polling())
	}
	if !moves {
		p.change(d.Key, d.Volume, "", p.cost(effect), "detached; its data is kept")
	}
	pending := slices.Contains(g.Deleted, d.Key)
	if pending {
		p.ours = append(p.ours, d.Key)
	}
	if pinned := volume.PinnedDisk(&p.Context, *record).If(!moves); pinned != nil {
		p.hold(pinned)
		return
	}
	// It keeps its place until the next one is sure.
	needsRoot := p.awaitsRoot(d.Key) || p.awaitsRoot(slot)
	if obstacle := cmp.Or(volume.AwaitsClaimant(&p.Context, d), preflight.Occupied(&p.Context, slot)); needsRoot || obstacle != nil {
		p.hold(obstacle.If(!needsRoot))
		p.keepManaged(d.Key)
		return
	}
	if !mark.IsBorrowed(record.Name) {
		record.Options, record.SizeBytes = p.unnamedOptions(*record, d), int64(d.Size)
	}
	detach := step.Detach(g, d)
	switch attempt := p.Attempt(detach); {
	case g.Config[d.Key] == "":
		p.queueRevert(d.Key)
	case pending && (effect == option.Restart || !g.Running):
	case pending && p.Now.Before(attempt.RetryAt):
		// A guest that will not let go must not hold up the restart that makes it.
		p.hold(step.WaitFor(attempt.Condition).Until(attempt.RetryAt))
	default:
		// A volume that only changes its slot must not be missing after a restart.
		p.queue(nil, edit{rank: rankDetach, key: d.Key, step: detach, unprotected: true, offline: (moves && effect == option.Restart) || p.isInUse(d)})
	}
}

// unplugs reports whether detaching a drive now would take it from a running VM.
func (p *Diff) unplugs(d cluster.Drive) bool {
	return p.Have.Running && !p.Have.IsContainer() && p.Have.Config[d.Key] != "" && !slices.Contains(p.Have.Deleted, d.Key) && p.Next.Operation == nil
}

// isInUse reports whether the document has the VM mount a drive, or its guest agent shows it mounted.
func (p *Diff) isInUse(d cluster.Drive) bool {
	mounts, _ := p.GuestMounts(p.Have)
	return p.IsMounted(d) || mounts.Paths[d.Key] != ""
}

// moveEffect returns what it takes to get a volume out of its slot, and into
// another unless that is "".
func (p *Diff) moveEffect(d cluster.Drive, slot string) option.Effect {
	if p.isInUse(d) {
		return option.Restart // Proxmox would unplug it under its file system.
	}
	effect := d.Option.Effect(d.Value, nil, p.Have.Config)
	if slot != "" && effect == option.Live {
		return p.Option(slot).Effect(nil, d.Value, p.Have.Config)
	}
	return effect
}

// unnamedOptions returns the sub-keys of a drive that its document did not set.
func (p *Diff) unnamedOptions(record mark.Volume, d cluster.Drive) string {
	if written := p.Have.Mark.RecordOf(d.Volume); !p.Have.Mark.Managed.Has(d.Key) && written != nil && written.Name == record.Name {
		return written.Options // What was named there is forgotten by now.
	}
	options := d.Options().With("size", "").With("format", "")
	for _, subKey := range p.Have.Mark.Managed[d.Key] {
		delete(options, subKey)
	}
	if record.Name == mark.BootRecord {
		delete(options, "serial")
	}
	return d.Option.Format(options)
}

func (p *builder) queueRevert(key string) {
	p.ours = append(p.ours, key)
	p.queue(nil, edit{rank: rankDetach, key: key, step: step.Revert(p.Have, key)})
}
