package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// How a Disk gets its holder, and the holder its volume.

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
	volumes, known := p.volumes(p.want.Node, vmid)
	survives := hasVolume(volumes, p.Known.Disk.Volume) || (p.Known.Disk.Volume == "" && len(volumes) > 0 && p.Intent.Request.Type != Delete)
	switch {
	case !known:
		return true
	case survives && !p.Cluster.Taken(vmid):
		return p.createHelper(p.holderMark(vmid), p.want.Node, map[string]string{"protection": "1"}, "", "make")
	case survives:
		return p.wait(status.NotOurs, "give that guest another vmid, and destroy it without its unreferenced disks",
			"someone destroyed its holder, and another guest has the vmid %d now", vmid)
	case p.Intent.Request.Type == Delete:
		return p.named() || p.forget()
	}
	return p.missing("someone destroyed its holder, VM %d, and its volume is gone", vmid)
}

// namesake keeps a lost mark and a lost store from making a second, blank Disk.
func (p *diskPlanner) namesake() bool {
	const maxLabel = 63
	name := "disk-" + p.Ref.Name
	for _, g := range p.Cluster.Named(strings.TrimRight(name[:min(len(name), maxLabel)], "-")) {
		if g.Mark != nil || g.isContainer() || errors.Is(g.Foreign, ErrOtherInstallation) || !g.isProtected() {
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
	m.Held = &mark.Held{Source: cmp.Or(p.Known.Disk.Volume, p.want.Volume), Existed: p.Known.Made || p.Adopts, Node: p.want.Node}
	return m
}

func (p *diskPlanner) create() bool {
	want := p.want
	p.Creates, p.activity, p.why = true, status.Creating, "the Disk does not exist"
	p.Known.Adopted = p.Intent.Adopt // Leave to adopt does not cover a doubt that comes later.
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
			return p.ownerInDoubt("volume", want.Volume) || p.refuse("volume", status.Unsupported, "name it in the guest as {volume: ...} instead", "%s is not a guest's disk", want.Volume)
		}
		if other := p.takerOf(want.Volume); other != "" {
			return p.refuse("volume", status.VolumeConflict, "keep one of the two", "disk %s takes over the same volume", other)
		}
		if p.renumbered("volume", p.recreated) || p.sourceMissing(owner) {
			return true
		}
		switch {
		case !p.Cluster.Taken(owner):
			vmid = owner // A holder under that vmid owns it as it is.
		case p.cannotTake(owner):
			return true
		case p.stillWanted(p.Cluster.Guest(owner)):
			p.notef("it will wait, since %s; %s", p.Message, p.Next)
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

// obtain gets the holder its volume, and writes down its id.
func (p *diskPlanner) obtain() bool {
	h, held := p.holder, *p.holder.Mark.Held
	if held.Volume != "" {
		return false
	}
	p.activity = status.Creating
	if p.recallHolder() {
		return true
	}
	volumes, known := p.volumes(h.Node, h.VMID)
	if !known {
		return true
	}
	switch volumes = p.candidates(volumes); {
	case len(volumes) == 1:
		held.Volume, held.SizeBytes = volumes[0].ID, int64(volumes[0].Size)
		return p.writeHeld(h, held, "record that the Disk is %s", held.Volume)
	case len(volumes) > 1 || held.Existed:
		return p.wait(status.VolumeMissing, "leave it just the one that is the Disk", "its holder, %s, owns %d volumes on %s", h, len(volumes), p.want.Storage)
	case held.Source != p.want.Volume || held.Node != p.want.Node:
		p.Changes = slices.DeleteFunc([]status.Change{
			{Field: "volume", From: cmp.Or(held.Source, "a blank one"), To: cmp.Or(p.want.Volume, "a blank one"), Effect: status.Live},
			{Field: "node", From: held.Node, To: p.want.Node, Effect: status.Live},
		}, func(change status.Change) bool { return change.From == change.To })
		held.Source, held.Node = p.want.Volume, p.want.Node
		return p.writeHeld(h, held, "record that the document names another volume or node")
	case held.Source != "":
		return p.takeOver()
	}
	file := p.fileName(p.want.Storage, p.volumeWord(), p.want.Format)
	return p.unusable(option.VM, h.Node, p.want.Storage, p.want.Size) ||
		p.do(stepf(Allocate{On: On{h}, Storage: p.want.Storage, File: file, Size: p.want.Size}, "make a volume of %s on %s", p.want.Size, p.want.Storage))
}

// candidates returns those of the holder's volumes that could be the Disk.
func (p *diskPlanner) candidates(volumes []StoredVolume) []StoredVolume {
	h, held := p.holder, p.holder.Mark.Held
	owner, _ := option.OwnerOf(held.Source)
	untaken := slices.ContainsFunc(p.Cluster.Users(held.Source), func(g *Guest) bool { return g.VMID == owner })
	// The token may not have seen that the holder's vmid owned a volume already.
	return slices.DeleteFunc(slices.Clone(volumes), func(v StoredVolume) bool {
		_, listed := h.find(v.ID)
		switch {
		case isDiskStub(v.ID):
			return true
		case h.owns(held.Source):
			return v.ID != held.Source
		case held.Existed || (listed && held.Source != ""):
			return false
		case held.Source != "":
			return untaken || len(h.ownDisks()) > 0
		}
		return !strings.Contains(v.ID, p.volumeWord())
	})
}

// volumeWord is in the name of a volume that was made for this Disk, and of no other.
func (p *diskPlanner) volumeWord() string { return "data-" + fingerprint(p.Ref.Name)[:8] }

func (p *planner) writeHeld(holder *Guest, held mark.Held, format string, args ...any) bool {
	m := holder.Mark.Clone()
	m.Held = &held
	return p.writeMark(holder, m, format, args...)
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
