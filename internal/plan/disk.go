package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/mark"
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
}

func computeDisk(in Input) Plan {
	p := &diskPlanner{planner: newPlanner(in), want: in.Set.Disks[in.Ref.Name]}
	p.holder = p.holderOf(in.Ref.Name)
	p.why = "the Disk differs from its document"
	if p.holder == nil {
		p.absent()
		return p.Plan
	}
	held := p.holder.Mark.Held
	p.Guest, p.Volume, p.Size = p.holder, held.Volume, held.SizeBytes
	p.Known.VMID, p.Known.Made, p.Known.Adopted = p.holder.VMID, true, p.Intent.Adopt
	if user, _ := p.user(); user != nil {
		p.UsedBy = describe(user)
	}
	_ = p.unreachable(p.holder.Node) || p.leave() || p.obtain() || p.misplaced() || p.resize() || p.unlist() || p.protect(p.holder) ||
		p.wait(status.Converged, "", "as its document says")
	return p.Plan
}

// user returns the guest that has the Disk, or a claim on it.
func (p *diskPlanner) user() (*Guest, drive) {
	volume := p.holder.Mark.Held.Volume
	user := p.otherUser(volume, p.holder)
	if user == nil {
		return nil, drive{}
	}
	d, _ := user.find(volume)
	return user, d
}

func (p *diskPlanner) absent() bool {
	vmid := p.Known.VMID
	there := p.Cluster.Guest(vmid)
	request := p.Intent.Request.Type
	switch {
	case request == Release:
		return p.named() || p.forget()
	case there == nil && p.Cluster.Taken(vmid):
		return p.unread(vmid)
	case there != nil && there.Config["lock"] != "":
		return p.locked(there)
	case there != nil && p.Known.Made && there.Mark == nil && (there.Foreign != nil || strings.HasPrefix(there.Name(), "disk-")):
		if p.mayAdopt() {
			p.Adopts = true
			return p.writeMark(there, p.holderMark(vmid), "adopt the holder %s", there)
		}
		return p.wait(status.MarkLost, "apply the Disk with --adopt", "our block is gone from the notes of its holder, %s", there)
	case p.Known.Made:
		return p.holderGone()
	case request == Delete:
		return p.named() || p.forget()
	case there != nil:
		p.Known.VMID = 0
	}
	return p.hidden() || p.namesake() || p.create()
}

// holderGone makes the holder again around a volume that outlived it.
func (p *diskPlanner) holderGone() bool {
	vmid := p.Known.VMID
	volumes, known := p.stored(p.want.Node, p.want.Storage, vmid)
	switch {
	case !known:
		return true
	case len(volumes) > 0 && !p.Cluster.Taken(vmid):
		return p.createHelper(p.holderMark(vmid), p.want.Node, map[string]string{"protection": "1"}, "", "make")
	case p.Intent.Request.Type == Delete:
		return p.named() || p.forget()
	}
	return p.wait(status.VolumeMissing, "for a blank one, delete the Disk and apply it again", "someone destroyed its holder, VM %d, and its volume is gone", vmid)
}

// namesake keeps a lost mark and a lost store from making a second, blank Disk.
func (p *diskPlanner) namesake() bool {
	for _, g := range p.Cluster.Named("disk-" + p.Ref.Name) {
		if g.Mark != nil || g.isContainer() || g.Foreign != nil || !g.isProtected() {
			continue
		}
		if p.mayAdopt() {
			p.Adopts = true
			return p.writeMark(g, p.holderMark(g.VMID), "adopt the holder %s", g)
		}
		return p.refuse("name", status.NotOurs, "apply with --adopt to take it back, or choose another name", "%s looks like the holder of this Disk", g)
	}
	return false
}

func (p *diskPlanner) holderMark(vmid int) *mark.Mark {
	m := p.newMark(mark.RoleHolder, vmid)
	m.Held = &mark.Held{Source: p.want.Volume, Existed: p.Known.Made || p.Adopts}
	return m
}

func (p *diskPlanner) create() bool {
	want := p.want
	p.Creates, p.activity, p.why = true, status.Creating, "the Disk does not exist"
	p.Changes = append(p.Changes, status.Change{Field: "volume", To: cmp.Or(want.Volume, want.Size.String()+" on "+want.Storage), Effect: status.Live})
	if !p.Cluster.HasNode(want.Node) {
		return p.wait(status.Unreachable, "correct node in the document", "the cluster has no node %q", want.Node)
	}
	size := want.Size
	if want.Volume != "" {
		size = 0
	}
	if p.unreachable(want.Node) || p.unusable(option.VM, want.Node, want.Storage, size) {
		return true
	}
	vmid := p.Known.VMID
	if want.Volume != "" {
		owner, owned := option.OwnerOf(want.Volume)
		if !owned {
			return p.refuse("volume", status.Unsupported, "name it in the guest as {volume: ...} instead", "%s is not a guest's disk", want.Volume)
		}
		if p.sourceMissing(owner) {
			return true
		}
		if !p.Cluster.Taken(owner) {
			vmid = owner // A holder under that vmid owns it as it is.
		} else if p.cannotTake(owner) {
			return true
		}
	}
	if vmid == 0 {
		if vmid = p.reserve(mark.RoleHolder, want.Node); vmid == 0 {
			return true
		}
	}
	p.Known.VMID = vmid
	return p.createHelper(p.holderMark(vmid), want.Node, map[string]string{"protection": "1"}, "", "make")
}

func (p *diskPlanner) sourceMissing(owner int) bool {
	volumes, known := p.stored(p.want.Node, p.want.Storage, owner)
	if !known {
		return true
	}
	i := slices.IndexFunc(volumes, func(v StoredVolume) bool { return v.ID == p.want.Volume })
	if i < 0 {
		p.wakeAt(p.Now.Add(lookAgain))
		return p.wait(status.VolumeMissing, "correct volume in the document", "there is no volume %s on %s", p.want.Volume, p.want.Node)
	}
	return p.oversized("size", volumes[i].Size, p.want.Size)
}

// cannotTake waits while the guest that owns the source volume cannot give it up.
func (p *diskPlanner) cannotTake(owner int) bool {
	g := p.Cluster.Guest(owner)
	switch {
	case g == nil:
		return p.unread(owner)
	case g.Mark == nil:
		return p.wait(status.NotOurs, "adopt that guest first", "%s owns %s, and we do not manage it", g, p.want.Volume)
	case g.isContainer() || g.isTemplate() || g.Node != p.want.Node || p.isDiskVolume(p.want.Volume):
		return p.refuse("volume", status.Unsupported, "name a volume of a VM on "+p.want.Node, "%s on %s cannot give %s to a Disk", g, g.Node, p.want.Volume)
	}
	return p.cannotRename("volume", g.Node, p.want.Storage)
}

// obtain gets the holder its volume, and writes down its id.
func (p *diskPlanner) obtain() bool {
	h, held := p.holder, *p.holder.Mark.Held
	if held.Volume != "" {
		return false
	}
	p.activity = status.Creating
	volumes, known := p.stored(h.Node, p.want.Storage, h.VMID)
	if !known {
		return true
	}
	volumes = slices.DeleteFunc(slices.Clone(volumes), func(v StoredVolume) bool {
		return isDiskStub(v.ID) || (h.owns(held.Source) && v.ID != held.Source)
	})
	switch {
	case len(volumes) == 1:
		held.Volume, held.SizeBytes = volumes[0].ID, int64(volumes[0].Size)
		return p.writeHeld(held, "record that the Disk is "+held.Volume)
	case len(volumes) > 1 || held.Existed:
		return p.wait(status.VolumeMissing, "leave it just the one that is the Disk", "its holder, %s, owns %d volumes on %s", h, len(volumes), p.want.Storage)
	case held.Source != "":
		return p.takeOver(held.Source)
	}
	file := p.fileName(p.want.Storage, "data", p.want.Format)
	return p.unusable(option.VM, h.Node, p.want.Storage, p.want.Size) ||
		p.do(stepf(Allocate{On: On{h}, Storage: p.want.Storage, File: file, Size: p.want.Size}, "make a volume of %s on %s", p.want.Size, p.want.Storage))
}

func (p *diskPlanner) writeHeld(held mark.Held, summary string) bool {
	m := p.holder.Mark.Clone()
	m.Held = &held
	return p.writeMark(p.holder, m, "%s", summary)
}

// fileName returns a name that every kind of storage takes for the holder's volume.
func (p *diskPlanner) fileName(storageName, word, format string) string {
	name := fmt.Sprintf("vm-%d-%s", p.holder.VMID, word)
	storage, _ := p.Cluster.Storage(p.holder.Node, storageName)
	if slices.Contains([]string{"dir", "nfs", "cifs", "glusterfs", "btrfs"}, storage.Plugin) {
		return name + "." + cmp.Or(format, "raw")
	}
	return name
}

// takeOver has the source volume renamed to be the holder's.
func (p *diskPlanner) takeOver(source string) bool {
	owner, _ := option.OwnerOf(source)
	if !p.Cluster.Taken(owner) {
		return p.wait(status.VolumeMissing, "delete the Disk and apply it again", "guest %d, which owned %s, is gone", owner, source)
	}
	if p.cannotTake(owner) {
		return true
	}
	g := p.Cluster.Guest(owner)
	d, listed := g.find(source)
	if user := p.otherUser(source, g); user != nil {
		return p.wait(status.DiskUnavailable, "detach it there first", "%s is attached to %s", source, describe(user))
	}
	switch {
	case g.Mark.Operation != nil || g.hasRole(mark.RoleParking):
		return p.wait(status.DiskUnavailable, "it follows by itself", "%s is busy with an operation", describe(g))
	case !listed:
		return p.sourceMissing(owner) || p.do(stepf(set(g, g.freeUnused(), source), "list %s in %s", source, g))
	case !d.isUnused() && (g.Running || !p.Leaving(g.Mark.Ref())):
		return p.wait(status.DiskUnavailable, "take it out of that guest's document, or name the Disk in its place", "%s is attached to %s", source, describe(g))
	}
	return p.do(reassign(g, d, p.holder, "unused0"))
}

// misplaced refuses a document that puts a Disk somewhere else than it is.
func (p *diskPlanner) misplaced() bool {
	name := option.StorageOf(p.Volume)
	storage, known := p.Cluster.Storage(p.holder.Node, name)
	next := "make a new Disk there, and copy the data inside a guest"
	switch {
	case name != p.want.Storage:
		return p.refuse("storage", status.Unsupported, next, "the Disk is on %s, and does not move to another storage", name)
	case known && !storage.Shared && p.Memory.Node != "" && p.Memory.Node != p.want.Node:
		return p.refuse("node", status.Unsupported, next, "the Disk is on local storage of %s, and does not move to another node", p.Memory.Node)
	}
	p.Known.Node = p.want.Node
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
		return p.oversized("size", d.size, want) || p.writeHeld(held, "record that the Disk has "+d.size.String())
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
	case p.unusable(option.VM, h.Node, p.want.Storage, want-size):
		return true
	case d.volume == "" || d.isUnused():
		update := set(h, "scsi0", held.Volume)
		update.Slow = true
		return p.do(stepf(update, "attach the Disk to its holder, to grow it"))
	}
	return p.do(stepf(Resize{On: On{h}, Slot: d.key, Size: want}, "grow the Disk to %s", want))
}

const diskStub = "stub"

func isDiskStub(volume string) bool {
	return strings.HasSuffix(strings.TrimSuffix(volume, ".raw"), "-"+diskStub)
}

// unlist takes the volume out of the holder's config. Deleting an unusedN would
// free it, so a stub is written over the entry, and the stub is deleted.
func (p *diskPlanner) unlist() bool {
	h := p.holder
	for _, d := range h.ownDisks() {
		if isDiskStub(d.volume) && d.isUnused() {
			return p.unprotect(h) || p.do(stepf(Update{On: On{h}, Delete: []string{d.key}, Slow: true}, "free the stub %s", d.volume))
		}
	}
	d, listed := h.find(p.Volume)
	if !listed {
		return false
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
	for ref, guest := range p.Set.Guests {
		for slot, volume := range guest.Volumes {
			switch {
			case volume.Disk != p.Ref.Name:
			case p.Leaving(ref):
				return p.wait(status.Deleting, "pvectl describe "+ref.String(), "%s goes first", ref)
			default:
				return p.refuse("", status.DiskUnavailable, "take it out of that document first", "disk %s is in use: %s has it in %s", p.Ref.Name, ref, slot)
			}
		}
	}
	return false
}

func (p *diskPlanner) leave() bool {
	h := p.holder
	switch p.Intent.Request.Type {
	case Release:
		p.activity, p.why, p.unpausable = status.Deleting, "someone asked for a release", true
		p.notef("%s still owns %s, and must stay for as long as that is needed", h, cmp.Or(p.Volume, "its volume"))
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
	volumes, known := p.stored(h.Node, cmp.Or(option.StorageOf(p.Volume), p.want.Storage), h.VMID)
	if !known {
		return true
	}
	for _, v := range volumes {
		_, listed := h.find(v.ID)
		made := p.Volume == "" && h.Mark.Held.Source == "" && !h.Mark.Held.Existed
		if !listed && (v.ID == p.Volume || isDiskStub(v.ID) || made) {
			return p.do(stepf(set(h, h.freeUnused(), v.ID), "list %s in its holder", v.ID))
		}
	}
	for _, d := range h.ownDisks() {
		if p.Volume != "" && d.volume != p.Volume && !isDiskStub(d.volume) {
			return p.refuse("", status.VolumeConflict, "hand it to another guest first", "its holder, %s, also has %s", h, d.volume)
		}
	}
	return p.destroy(h, "with the Disk")
}
