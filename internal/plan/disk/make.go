package disk

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
)

// How a Disk gets its holder, and the holder its volume.

func (p *Disk) absent() *step.Outcome {
	vmid, request := p.State.VMID, p.Intent.Request.Type
	switch there := p.Cluster.Guest(vmid); {
	case request == stored.Release:
		return cmp.Or(p.named(), p.Forget())
	case there == nil && p.Cluster.Taken(vmid):
		return step.Unread(vmid)
	case there != nil && there.Config["lock"] != "":
		return step.Locked(there)
	case there != nil && p.State.Made && there.Mark == nil && (there.Foreign != nil || strings.HasPrefix(there.Name(), "disk-")):
		return cmp.Or(p.adopt(there), step.Wait(status.MarkLost, "apply the Disk with --adopt", "our block is gone from the notes of its holder, %s", there))
	case p.State.Made:
		return p.holderGone()
	case request == stored.Delete:
		return cmp.Or(p.named(), p.Forget())
	case there != nil:
		vmid = 0 // Someone took the vmid that we had chosen.
	}
	return cmp.Or(p.Hidden(), p.namesake(), p.create(vmid)).Remembering(func(s *stored.GuestState) { s.VMID = vmid })
}

func (p *Disk) adopt(g *cluster.Guest) *step.Outcome {
	m := p.holderMark(g.VMID)
	m.Held.Existed = true
	return step.WriteMark(g, &m, "adopt the holder %s", g).With(step.Report{Adopts: true}).If(p.MayAdopt())
}

// holderGone makes the holder again around a volume that outlived it.
func (p *Disk) holderGone() *step.Outcome {
	vmid, id, deletes := p.State.VMID, p.State.Disk.Volume, p.Intent.Request.Type == stored.Delete
	volumes, query := p.volumes(p.Want.Node, vmid)
	switch survives := cluster.HasVolume(volumes, id) || (id == "" && len(volumes) > 0 && !deletes); {
	case query != nil:
		return query
	case survives && !p.Cluster.Taken(vmid):
		return p.createHolder(vmid)
	case survives:
		return step.Wait(status.NotOurs, "give that guest another vmid, and destroy it without its unreferenced disks",
			"someone destroyed its holder, and another guest has the vmid %d now", vmid)
	case deletes:
		return cmp.Or(p.named(), p.Forget())
	}
	return p.missing("someone destroyed its holder, VM %d, and its volume is gone", vmid)
}

// namesake keeps a lost mark and a lost store from making a second, blank Disk.
func (p *Disk) namesake() *step.Outcome {
	for _, g := range p.Cluster.Named(p.HelperName(mark.RoleHolder)) {
		if g.Mark == nil && !g.IsContainer() && !errors.Is(g.Foreign, cluster.ErrOtherInstallation) && g.IsProtected() {
			return cmp.Or(p.adopt(g), step.Refuse("name", status.NotOurs, "apply with --adopt to take it back, or choose another name", "%s looks like the holder of this Disk", g))
		}
	}
	return nil
}

func (p *Disk) holderMark(vmid int) mark.Mark {
	m := p.NewMark(mark.RoleHolder, vmid)
	m.Held = &mark.Held{Source: cmp.Or(p.State.Disk.Volume, p.Want.Volume), Existed: p.State.Made, Node: p.Want.Node}
	return *m
}

func (p *Disk) createHolder(vmid int) *step.Outcome {
	return p.CreateHelper(p.holderMark(vmid), p.Want.Node, map[string]string{"protection": "1"}, "", "make")
}

func (p *Disk) create(vmid int) *step.Outcome {
	want, size := p.Want, p.Want.Size
	report := step.Report{Creates: true, Activity: status.Creating, Why: "the Disk does not exist",
		Changes: []status.Change{{Field: "volume", To: cmp.Or(want.Volume, want.Size.String()+" on "+want.Storage), Effect: status.Live}}}
	var obstacle *step.Outcome
	if want.Volume != "" {
		size, obstacle, report.Notes = 0, p.unusableSource(), p.describeSource()
		if owner, _ := option.OwnerOf(want.Volume); !p.Cluster.Taken(owner) {
			vmid = owner // A holder under that vmid owns it as it is.
		}
	}
	o := cmp.Or(p.UnknownNode(want.Node), p.Unreachable(want.Node), p.Unusable(option.VM, want.Node, want.Storage, size), obstacle)
	if o == nil && vmid == 0 {
		vmid, o = p.Reserve(mark.RoleHolder, want.Node)
	}
	if o == nil {
		o = p.createHolder(vmid).Remembering(func(s *stored.GuestState) { s.VMID = vmid })
	}
	// --adopt confirms only the conflict that existed when it was given.
	return o.With(report).Remembering(func(s *stored.GuestState) { s.Adopted = p.Intent.Adopt })
}

// obtain gets the holder its volume, and writes down its id.
func (p *Disk) obtain() *step.Outcome {
	h, held, want := p.Holder, p.Held, p.Want
	if held.Volume != "" {
		return nil
	}
	volumes, query := p.volumes(h.Node, h.VMID)
	o := cmp.Or(p.recallHolder(), query)
	switch volumes = p.candidates(volumes); {
	case o != nil:
	case len(volumes) == 1:
		held.Volume, held.SizeBytes = volumes[0].ID, int64(volumes[0].Size)
		o = step.WriteHeld(h, held, "record that the Disk is %s", held.Volume)
	case len(volumes) > 1 || held.Existed:
		o = step.Wait(status.VolumeMissing, "leave it just the one that is the Disk", "its holder, %s, owns %d volumes on %s", h, len(volumes), want.Storage)
	case held.Source != want.Volume || held.Node != want.Node:
		changes := slices.DeleteFunc([]status.Change{
			{Field: "volume", From: cmp.Or(held.Source, "a blank one"), To: cmp.Or(want.Volume, "a blank one"), Effect: status.Live},
			{Field: "node", From: held.Node, To: want.Node, Effect: status.Live},
		}, func(change status.Change) bool { return change.From == change.To })
		held.Source, held.Node = want.Volume, want.Node
		o = step.WriteHeld(h, held, "record that the document names another volume or node").With(step.Report{Changes: changes})
	case held.Source != "":
		o = p.takeOver()
	default:
		allocate := step.Allocate{On: step.On{Guest: h}, Storage: want.Storage, File: p.fileName(want.Storage, p.volumeWord(), p.FormatOn(h.Node, want.Storage, want.Format)), Size: want.Size}
		o = cmp.Or(p.Unusable(option.VM, h.Node, want.Storage, want.Size), step.Run(allocate, "make a volume of %s on %s", want.Size, want.Storage))
	}
	return o.Because(status.Creating, "")
}

// candidates returns those of the holder's volumes that could be the Disk.
func (p *Disk) candidates(volumes []cluster.StoredVolume) []cluster.StoredVolume {
	h, held := p.Holder, p.Held
	owner, _ := option.OwnerOf(held.Source)
	untaken := slices.ContainsFunc(p.Cluster.Users(held.Source), func(g *cluster.Guest) bool { return g.VMID == owner })
	// The token may not have seen that the holder's vmid owned a volume already.
	return slices.DeleteFunc(slices.Clone(volumes), func(v cluster.StoredVolume) bool {
		switch {
		case cluster.IsPlaceholderID(v.ID):
			return true
		case h.Owns(held.Source):
			return v.ID != held.Source
		case held.Existed || (h.Has(v.ID) && held.Source != ""):
			return false
		case held.Source != "":
			return untaken || len(h.OwnDisks()) > 0
		}
		return !strings.Contains(v.ID, p.volumeWord())
	})
}

// volumeWord is in the name of a volume that was made for this Disk, and of no other.
func (p *Disk) volumeWord() string { return "data-" + stored.Fingerprint(p.Ref.Name)[:8] }

// fileName returns a name that every kind of storage takes for the holder's volume.
func (p *Disk) fileName(storageName, word, format string) string {
	name := fmt.Sprintf("vm-%d-%s", p.Holder.VMID, word)
	storage, _ := p.Cluster.Storage(p.Holder.Node, storageName)
	if storage.HoldsFiles() || storage.Plugin == "btrfs" || (storage.Plugin == "lvm" && format == "qcow2") {
		return name + "." + cmp.Or(format, "raw")
	}
	return name
}
