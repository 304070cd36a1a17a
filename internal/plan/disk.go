package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// diskPlanner plans for a Disk: a volume that a protected VM owns, and that
// VM's config does not list. So neither destroying nor migrating the holder, or
// the Disk's user, touches it.
type diskPlanner struct {
	planner
	want   *spec.Disk
	holder *Guest
	// recreated is the owner of its source, while that is being recreated.
	recreated spec.Ref
}

func computeDisk(in Input) Plan {
	p := &diskPlanner{planner: newPlanner(in), want: in.Set.Disks[in.Ref.Name]}
	p.holder = p.holderOf(in.Ref.Name)
	p.why = "the Disk differs from its document"
	p.watchSource()
	if p.holder == nil {
		p.absent()
		return p.Plan
	}
	held := p.holder.Mark.Held
	p.Guest, p.Volume, p.Size = p.holder, held.Volume, held.SizeBytes
	p.Known.VMID, p.Known.Made, p.Known.Adopted = p.holder.VMID, true, p.Intent.Adopt
	p.Known.Disk.Volume = cmp.Or(held.Volume, p.Known.Disk.Volume)
	if user, _ := p.user(); user != nil {
		p.UsedBy, p.Known.Disk.User = describe(user), user.VMID
	} else if p.Cluster.Guest(p.Known.Disk.User) != nil || !p.Cluster.Taken(p.Known.Disk.User) {
		p.Known.Disk.User = 0
	}
	_ = p.unreachable(p.holder.Node) || p.leave() || p.obtain() || p.misplaced() || p.vanished() || p.resize() || p.unlist() || p.protect(p.holder) || p.recordMounted() ||
		p.wait(status.Converged, "", "as its document says")
	return p.Plan
}

// user returns the guest that has the Disk, or else one with a claim on it.
func (p *diskPlanner) user() (*Guest, drive) {
	volume := p.holder.Mark.Held.Volume
	for _, user := range p.Cluster.Users(volume) {
		if d, found := user.find(volume); found && user.VMID != p.holder.VMID {
			return user, d
		}
	}
	return p.otherUser(volume, p.holder), drive{}
}

// node returns a node that reaches the volume.
func (p *diskPlanner) node() string {
	if storage, _ := p.Cluster.Storage(p.holder.Node, p.storage()); storage.Shared {
		return p.holder.Node
	}
	return cmp.Or(p.holder.Mark.Held.Node, p.holder.Node)
}

func (p *diskPlanner) storage() string { return cmp.Or(option.StorageOf(p.Volume), p.want.Storage) }

// volumes returns what a vmid owns on the Disk's storage, or false once it has
// chosen to look or to wait. An offline storage may list nothing at all.
func (p *diskPlanner) volumes(node string, vmid int) ([]StoredVolume, bool) {
	if p.unreachable(node) || p.unusable(option.VM, node, p.storage(), 0) {
		return nil, false
	}
	return p.stored(node, p.storage(), vmid)
}

func hasVolume(volumes []StoredVolume, id string) bool {
	return slices.ContainsFunc(volumes, func(v StoredVolume) bool { return v.ID == id })
}

// recallHolder brings back a holder that was migrated, as when its node was
// drained, and that left its local volume behind.
func (p *diskPlanner) recallHolder() bool {
	h, node := p.holder, p.node()
	return h.Node != node && (p.unreachable(node) || p.do(stepf(Migrate{On: On{h}, Node: node}, "migrate the holder %s back to %s", h, node)))
}

// holderRuns waits for a holder that someone started, whose changes would stay pending.
func (p *diskPlanner) holderRuns() bool {
	h := p.holder
	if h.Running {
		p.wakeAt(p.Now.Add(lookAgain))
	}
	return h.Running && p.wait(status.VolumeConflict, fmt.Sprintf("stop it; on %s: qm stop %d", h.Node, h.VMID), "someone started its holder, %s", h)
}

// vanished looks for the volume of a Disk that no guest has.
func (p *diskPlanner) vanished() bool {
	if _, d := p.user(); d.volume != "" {
		return false
	}
	volumes, known := p.volumes(p.node(), p.holder.VMID)
	return !known || (!hasVolume(volumes, p.Volume) && p.missing("its volume, %s, is gone, as after a move by hand", p.Volume))
}

func (p *diskPlanner) missing(format string, args ...any) bool {
	next := "put it back; for a blank one, delete the Disk and apply it again"
	if p.want.Volume != "" {
		next += " with size in place of volume, whose id may name other data by now"
	}
	return p.wait(status.VolumeMissing, next, format, args...)
}

// misplaced refuses a document that puts a Disk somewhere else than it is.
func (p *diskPlanner) misplaced() bool {
	name, node := p.storage(), p.node()
	storage, known := p.Cluster.Storage(p.holder.Node, name)
	next := "make a new Disk there, and copy the data inside a guest"
	switch {
	case name != p.want.Storage:
		return p.refuse("storage", status.Unsupported, next, "the Disk is on %s, and does not move to another storage", name)
	case known && !storage.Shared && node != p.want.Node:
		return p.refuse("node", status.Unsupported, next, "the Disk is on local storage of %s, and does not move to another node", node)
	}
	return false
}

// resize grows a Disk that no guest has. A user grows it itself, so that the
// running guest hears of it.
func (p *diskPlanner) resize() bool {
	h, held, want := p.holder, *p.holder.Mark.Held, p.want.Size
	user, d := p.user()
	if user == nil {
		d, _ = h.find(held.Volume)
	}
	if d.size > option.Size(held.SizeBytes) {
		held.SizeBytes = int64(d.size)
		return p.oversized("size", d.size, want) || p.writeHeld(p.holder, held, "record that the Disk has %s", d.size.String())
	}
	size := option.Size(held.SizeBytes)
	if p.oversized("size", size, want) {
		return true
	}
	if size >= want {
		return false
	}
	p.Changes = append(p.Changes, status.Change{Field: "size", From: size.String(), To: want.String(), Effect: status.Live})
	switch {
	case user != nil && user.Mark != nil:
		return p.wait(status.Updating, "pvectl describe "+describe(user), "%s is growing it", describe(user))
	case user != nil:
		return p.wait(status.DiskUnavailable, "grow it there, or detach it", "%s has it, and we do not manage that guest", user)
	case p.unseenUser(p.Ref.Name) || p.holderRuns() || p.recallHolder() || p.unusable(option.VM, h.Node, p.want.Storage, want-size):
		return true
	case d.volume == "" || d.isUnused():
		update := set(h, "scsi0", held.Volume)
		update.Slow = true
		return p.do(stepf(update, "attach the Disk to its holder, to grow it"))
	}
	return p.do(stepf(Resize{On: On{h}, Slot: d.key, Size: want}, "grow the Disk to %s", want))
}

const diskStub = "pve-operator-stub"

func isDiskStub(volume string) bool {
	return strings.HasSuffix(strings.TrimSuffix(volume, ".raw"), "-"+diskStub)
}

// unlist takes the volume out of the holder's config. Deleting an unusedN would
// free it, so a stub is written over the entry, and deleted once a read shows it in force.
func (p *diskPlanner) unlist() bool {
	h := p.holder
	for _, d := range h.ownDisks() {
		if isDiskStub(d.volume) && d.isUnused() && !h.isPending(d.key) {
			return p.unprotect(h) || p.do(stepf(Update{On: On{h}, Delete: []string{d.key}, Slow: true}, "free the stub %s", d.volume))
		}
	}
	d, listed := h.find(p.Volume)
	if !listed {
		return false
	}
	if p.holderRuns() {
		return true
	}
	if !d.isUnused() {
		return p.unprotect(h) || p.do(detach(h, d))
	}
	volumes, known := p.stored(h.Node, d.storage(), h.VMID)
	if !known {
		return true
	}
	if i := slices.IndexFunc(volumes, func(v StoredVolume) bool { return isDiskStub(v.ID) }); i >= 0 {
		return p.do(stepf(set(h, d.key, volumes[i].ID), "take the Disk out of its holder's config"))
	}
	return p.do(stepf(Allocate{On: On{h}, Storage: d.storage(), File: p.fileName(d.storage(), diskStub, ""), Size: option.MiB}, "make a stub"))
}

// named keeps a Disk for as long as a guest's document has it in a slot.
func (p *diskPlanner) named() bool {
	switch ref, slot := p.namer(p.Ref.Name); {
	case slot == "":
		return false
	case p.Leaving(ref):
		return p.wait(p.leaving(), "pvectl describe "+ref.String(), "%s goes first", ref)
	default:
		return p.refuse("", status.DiskUnavailable, "take it out of that document first", "disk %s is in use: %s has it in %s", p.Ref.Name, ref, slot)
	}
}

// namer returns the guest whose document has a Disk, and in which slot.
func (p *planner) namer(name string) (spec.Ref, string) {
	for ref, guest := range p.Set.Guests {
		for slot, volume := range guest.Volumes {
			if volume.Disk == name {
				return ref, slot
			}
		}
	}
	return spec.Ref{}, ""
}

func (p *diskPlanner) leave() bool {
	h := p.holder
	switch p.Intent.Request.Type {
	case Release:
		p.activity, p.why, p.unpausable = status.Releasing, "someone asked for a release", true
		if p.Volume == "" {
			p.notef("its holder, %s, stays, although the Disk has no volume yet; applying it with --adopt takes that back", h)
		} else {
			p.notef("%s still owns %s, and must stay for as long as that is needed", h, p.Volume)
		}
		return p.named() || p.unmark(h)
	case Delete:
		p.activity, p.why = status.Deleting, "someone asked for a delete"
	default:
		return false
	}
	if p.named() {
		return true
	}
	if user, _ := p.user(); user != nil {
		return p.refuse("", status.DiskUnavailable, "detach it there first", "disk %s is attached to %s", p.Ref.Name, describe(user))
	}
	if p.unseenUser(p.Ref.Name) || p.holderRuns() || p.recallHolder() {
		return true
	}
	volumes, known := p.volumes(h.Node, h.VMID)
	if !known {
		return true
	}
	if p.Volume == "" && len(p.candidates(volumes)) == 1 {
		return p.obtain()
	}
	for _, d := range h.ownDisks() {
		if d.volume != p.Volume && !isDiskStub(d.volume) {
			return p.refuse("", status.VolumeConflict, "hand it to another guest first", "its holder, %s, also has %s", h, d.volume)
		}
	}
	for _, v := range volumes {
		if _, listed := h.find(v.ID); !listed && (v.ID == p.Volume || isDiskStub(v.ID)) {
			return p.do(stepf(set(h, h.freeUnused(), v.ID), "list %s in its holder", v.ID))
		}
	}
	return p.destroy(h, "with the Disk")
}
