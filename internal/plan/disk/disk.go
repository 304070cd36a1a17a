// Package disk plans for a Disk: a volume that a protected VM owns, and that VM's
// config does not list. So neither destroying nor migrating the holder, or the
// Disk's user, touches it.
package disk

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Disk is a Disk document with its holder. Its methods only answer questions.
type Disk struct {
	*input.Input
	Want *spec.Disk
	// Holder is nil until the Disk has one, and Held then empty.
	Holder *cluster.Guest
	Held   mark.Held
	// User is the guest that has the Disk in attached, or else one with a claim on it.
	User     *cluster.Guest
	attached cluster.Drive
	State    stored.GuestState
	// parked is the owner of its source, while that has its volumes parked.
	parked spec.Ref
}

// Find returns the Disk that in.Ref names.
func Find(in *input.Input) *Disk {
	p := &Disk{Input: in, Want: in.Set.Disks[in.Ref.Name], Holder: in.HolderOf(in.Ref.Name), State: in.Stored}
	if owner, owned := option.OwnerOf(p.Want.Volume); owned && p.State.Disk.Volume == "" {
		p.parked = p.ParkedAs(owner)
		p.State.Disk.Source = p.source(p.Cluster.Guest(owner))
	} else {
		p.State.Disk.Source = stored.Source{}
	}
	if p.Holder == nil {
		return p
	}
	p.Held = *p.Holder.Mark.Held
	p.State.VMID, p.State.Made, p.State.Adopted = p.Holder.VMID, true, p.Intent.Adopt
	p.State.Disk.Volume = cmp.Or(p.Held.Volume, p.State.Disk.Volume)
	p.User = p.OtherUser(p.Held.Volume, p.Holder)
	for _, user := range slices.Backward(p.Cluster.Users(p.Held.Volume)) {
		if d, found := user.Find(p.Held.Volume); found && user.VMID != p.Holder.VMID {
			p.User, p.attached = user, d
		}
	}
	if last := p.State.Disk.User; p.User != nil {
		p.State.Disk.User = p.User.VMID
	} else if p.Cluster.Guest(last) != nil || !p.Cluster.Taken(last) {
		p.State.Disk.User = 0
	}
	return p
}

// Next returns what to do about the Disk, or nil.
func (p *Disk) Next() *step.Outcome {
	if p.Holder == nil {
		return p.absent()
	}
	return step.First(
		func() *step.Outcome { return p.Unreachable(p.Holder.Node) },
		p.leave, p.obtain, p.misplaced, p.vanished, p.resize, p.unlist,
		func() *step.Outcome { return step.Protect(p.Holder) },
		p.recordMounted, p.recordSet)
}

// node returns a node that reaches the volume.
func (p *Disk) node() string {
	if storage, _ := p.Cluster.Storage(p.Holder.Node, p.storage()); storage.Shared {
		return p.Holder.Node
	}
	return cmp.Or(p.Held.Node, p.Holder.Node)
}

func (p *Disk) storage() string { return cmp.Or(option.StorageOf(p.Held.Volume), p.Want.Storage) }

// volumes returns what a vmid owns on the Disk's storage. An offline storage may list nothing at all.
func (p *Disk) volumes(node string, vmid int) ([]cluster.StoredVolume, *step.Outcome) {
	volumes, query := p.Volumes(node, p.storage(), vmid)
	return volumes, cmp.Or(p.Unreachable(node), p.Unusable(option.VM, node, p.storage(), 0), query)
}

// recallHolder brings back a holder that was migrated, as when its node was
// drained, and that left its local volume behind.
func (p *Disk) recallHolder() *step.Outcome {
	h, node := p.Holder, p.node()
	return cmp.Or(p.Unreachable(node), step.Run(step.Migrate{On: step.On{Guest: h}, Node: node}, "migrate the holder %s back to %s", h, node)).If(h.Node != node)
}

// holderRuns waits for a holder that someone started, whose changes would stay pending.
func (p *Disk) holderRuns() *step.Outcome {
	h := p.Holder
	return step.Wait(status.VolumeConflict, fmt.Sprintf("stop it; on %s: qm stop %d", h.Node, h.VMID), "someone started its holder, %s", h).Polling().If(h.Running)
}

// vanished looks for the volume of a Disk that no guest has.
func (p *Disk) vanished() *step.Outcome {
	if p.attached.Volume != "" {
		return nil
	}
	volumes, query := p.volumes(p.node(), p.Holder.VMID)
	return cmp.Or(query, p.missing("its volume, %s, is gone, as after a move by hand", p.Held.Volume).If(!cluster.HasVolume(volumes, p.Held.Volume)))
}

func (p *Disk) missing(format string, args ...any) *step.Outcome {
	next := "put it back; for a blank one, delete the Disk and apply it again"
	if p.Want.Volume != "" {
		next += " with size in place of volume, whose id may name other data by now"
	}
	return step.Wait(status.VolumeMissing, next, format, args...)
}

// misplaced refuses a document that puts a Disk somewhere else than it is.
func (p *Disk) misplaced() *step.Outcome {
	const next = "make a new Disk there, and copy the data inside a guest"
	switch storage, known := p.Cluster.Storage(p.Holder.Node, p.storage()); {
	case p.storage() != p.Want.Storage:
		return step.Refuse("storage", status.Unsupported, next, "the Disk is on %s, and does not move to another storage", p.storage())
	case known && !storage.Shared && p.node() != p.Want.Node:
		return step.Refuse("node", status.Unsupported, next, "the Disk is on local storage of %s, and does not move to another node", p.node())
	}
	return nil
}

// resize grows a Disk that no guest has. A user grows it itself, so that the
// running guest hears of it.
func (p *Disk) resize() *step.Outcome {
	h, held, want, d := p.Holder, p.Held, p.Want.Size, p.attached
	if p.User == nil {
		d, _ = h.Find(held.Volume)
	}
	size := option.Size(held.SizeBytes)
	if held.SizeBytes = int64(d.Size); d.Size > size {
		return cmp.Or(step.Oversized("size", d.Size, want), step.WriteHeld(h, held, "record that the Disk has %s", d.Size.String()))
	}
	if size >= want {
		return step.Oversized("size", size, want)
	}
	grow := step.Run(step.Resize{On: step.On{Guest: h}, Slot: d.Key, Size: want}, "grow the Disk to %s", want)
	if d.Volume == "" || d.IsUnused() {
		update := step.Setting(h, "scsi0", held.Volume)
		update.Slow = true
		grow = step.Run(update, "attach the Disk to its holder, to grow it").Exclusive(p.Ref.String())
	}
	switch user := p.User; {
	case user != nil && user.Mark != nil && p.Recall(user.Mark.Ref()).Waits:
		grow = step.Wait(status.DiskUnavailable, "pvectl describe "+user.Describe(), "%s is to grow it, and waits", user.Describe()).Polling()
	case user != nil && user.Mark != nil:
		grow = step.Wait(status.Updating, "pvectl describe "+user.Describe(), "%s is growing it", user.Describe()).Polling()
	case user != nil:
		grow = step.Wait(status.DiskUnavailable, "grow it there, or detach it", "%s has it, and we do not manage that guest", user)
	default:
		grow = cmp.Or(p.UnseenUser(p.Ref.Name), p.holderRuns(), p.recallHolder(), p.Unusable(option.VM, h.Node, p.Want.Storage, want-size), grow)
	}
	return grow.With(step.Report{Changes: []status.Change{{Field: "size", From: size.String(), To: want.String(), Effect: status.Live}}})
}

// unlist takes the volume out of the holder's config. Deleting an unusedN would free it,
// so a placeholder is written over the entry, and deleted once a read shows it in force.
func (p *Disk) unlist() *step.Outcome {
	h := p.Holder
	for _, d := range h.OwnDisks() {
		if cluster.IsPlaceholderID(d.Volume) && d.IsUnused() && !h.IsPending(d.Key) {
			return cmp.Or(step.Unprotect(h), step.Remove(h, d.Key, "free the placeholder %s", d.Volume).Freeing(proof.Placeholders(h)...))
		}
	}
	d, listed := h.Find(p.Held.Volume)
	if !listed {
		return nil
	}
	if !d.IsUnused() {
		return cmp.Or(p.holderRuns(), step.Unprotect(h), step.Detach(h, d))
	}
	volumes, query := p.Volumes(h.Node, d.Storage(), h.VMID)
	next := step.Run(step.Allocate{On: step.On{Guest: h}, Storage: d.Storage(), File: p.fileName(d.Storage(), cluster.PlaceholderName, ""), Size: option.MiB}, "make a placeholder")
	if i := slices.IndexFunc(volumes, func(v cluster.StoredVolume) bool { return cluster.IsPlaceholderID(v.ID) }); i >= 0 {
		next = step.Set(h, d.Key, volumes[i].ID, "take the Disk out of its holder's config")
	}
	return cmp.Or(p.holderRuns(), query, next)
}

// recordMounted copies from a user's record to the holder, where the next user finds it.
func (p *Disk) recordMounted() *step.Outcome {
	held := p.Held
	if held.Mounted || p.User == nil || p.User.Mark == nil {
		return nil
	}
	record := p.User.Mark.RecordOf(p.attached.Volume)
	held.Mounted = record != nil && record.Mounted
	return step.WriteHeld(p.Holder, held, "record that the Disk has been mounted").If(held.Mounted)
}

// recordSet keeps the Disk's set in its holder's notes, which outlast the store.
func (p *Disk) recordSet() *step.Outcome {
	return step.ChangeMark(p.Holder, func(m *mark.Mark) { m.Set = p.Intent.Set }, "record the Disk's set").If(p.Holder.Mark.Set != p.Intent.Set)
}
