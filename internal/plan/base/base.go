// Package base imports an image once for each node and storage, into a template from
// which boot disks are then cloned.
package base

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Key is what guests must have in common to share a base.
type Key struct {
	Digest        image.Digest
	Node, Storage string
}

// KeyOf returns the key of a base.
func KeyOf(b *cluster.Guest) Key {
	return Key{b.Mark.Staged.Origin.Digest, b.Node, b.Mark.Staged.Storage}
}

func (k Key) String() string { return fmt.Sprintf("%s on %s of %s", k.name(), k.Storage, k.Node) }

// name is also how the bases of a digest are found, whichever Image they were made for.
func (k Key) name() string { return "base-" + k.Digest.Prefix(12) }

// Clones reports whether a document's boot disks on a node are clones. A test guest's
// is not, since nothing else may ever want its image.
func Clones(view input.Cluster, want *spec.Guest, node string) bool {
	v, boots := want.Volumes[want.BootSlot()]
	storage, _ := view.Storage(node, v.Storage)
	return boots && want.Type() == option.VM && want.Tests == "" && *cmp.Or(v.Linked, new(storage.ClonesOutliveBase()))
}

// find returns the base to use or to go on with, or nil. Its disk is in slot, unless that is "".
func find(view input.Cluster, key Key, slot string) *cluster.Guest {
	var unfinished *cluster.Guest
	for _, b := range view.Named(key.name()) {
		switch {
		case !b.HasRole(mark.RoleBase) || KeyOf(b) != key || !isIntact(b) || cmp.Or(slot, b.Mark.Staged.Slot) != b.Mark.Staged.Slot:
		case isReady(b):
			return b
		default:
			unfinished = cmp.Or(unfinished, b)
		}
	}
	return unfinished
}

// isIntact is false once someone has given a base another disk, which every clone would get.
func isIntact(b *cluster.Guest) bool {
	drives := b.Drives()
	return b.IsTemplate() && len(drives) == 1 && drives[0].Storage() == b.Mark.Staged.Storage && proof.Covers(proof.Base(b), b.FirstVolume().Volume)
}

func isConfirmed(b *cluster.Guest) bool { return b.Mark.Staged.Source == mark.Source{} }

// isReady goes by the disk, since Proxmox calls a VM a template before it has converted that.
func isReady(b *cluster.Guest) bool { return isConfirmed(b) && b.FirstVolume().IsBase() }

// For returns the base to clone the guest's next boot disk from, or what comes before that.
// A clone has its disk in the slot of its base, so a new guest names the one that it needs.
func For(c *guest.Context, node, slot string) (*cluster.Guest, *step.Outcome) {
	v := c.BootVolume()
	key := Key{c.Boot.Best.Digest, node, v.Storage}
	switch b := find(c.Cluster, key, slot); {
	case b == nil:
		return nil, create(c, key).Exclusive(key.String())
	case !isReady(b):
		return nil, cmp.Or(step.Locked(b), finish(c.Input, b)).Exclusive(key.String())
	default:
		return b, cmp.Or(c.TooSmall(b.FirstVolume().Size), c.Unusable(option.VM, node, v.Storage, v.Size), step.Locked(b))
	}
}

// create makes a template from the start, so that nobody can boot the image before it is shared.
func create(c *guest.Context, key Key) *step.Outcome {
	source, wait := c.BootFile(key.Node)
	if wait != nil {
		return wait
	}
	v, m := c.BootVolume(), c.NewMark(mark.RoleBase, 0)
	m.Kind, m.Name, m.Set, m.Writer.Store = spec.KindImage, c.Boot.Name, "", c.Site.Store
	m.Staged = &mark.Staged{Origin: *c.Boot.Origin(c.Now), Source: source, Storage: key.Storage, Slot: c.Boot.Slot}
	v.Options = c.Type.StagedOptions(v.Options)
	params := map[string]string{"name": key.name(), "template": "1"}
	maps.Copy(params, c.Type.BootDiskParams(c.Boot.Slot, v, source.Volume, &m.Staged.Origin))
	return c.CreateHelper(*m, key.Node, params, key.Storage, "copy "+c.Boot.Best.File+" into")
}

// finish confirms that the file did not change during the copy, and then has Proxmox convert the disk.
func finish(in *input.Input, b *cluster.Guest) *step.Outcome {
	staged, d := *b.Mark.Staged, b.FirstVolume()
	if !isConfirmed(b) {
		confirm := step.ConfirmCopy(staged.Source).About(b.Version())
		if in.Attempt(confirm).Final {
			return destroy(in, b, "whose file changed during the copy")
		}
		staged.Source = mark.Source{}
		return cmp.Or(in.Once(confirm), step.ChangeMark(b, func(m *mark.Mark) { m.Staged = &staged }, "record that %s holds %s", b, staged.Origin.File))
	}
	convert := step.Run(step.MakeTemplate{On: step.On{Guest: b}, Slot: d.Key}, "convert the disk of %s, which holds %s, for cloning", b, staged.Origin.File)
	if in.Attempt(convert).Failures == 0 {
		return convert
	}
	// Proxmox renames the volume before it writes the config, and cannot go on from between the two.
	volumes, query := in.VolumesOf(b, staged.Storage)
	return cmp.Or(query, destroy(in, b, "whose conversion was cut").If(!cluster.HasVolume(volumes, d.Volume)), convert)
}

func destroy(in *input.Input, b *cluster.Guest, why string) *step.Outcome {
	return in.Destroy(b, proof.Base(b), "a base of "+b.Mark.Staged.Origin.File+" "+why)
}

// Unsupported refuses linked where Proxmox makes no such clone, or where one would tie a guest that has to move to its node.
func Unsupported(c *guest.Context) *step.Outcome {
	v := c.Want.Volumes[c.Boot.Slot]
	if v.Linked == nil || !*v.Linked {
		return nil
	}
	next := "leave linked out"
	if c.Have != nil && c.Have.InForce(c.Boot.Slot).LinkedTo() != "" {
		next += ", and then: " + c.Command("rebuild")
	}
	storage, known := c.Cluster.Storage(c.Node(), v.Storage)
	refuse := func(format string, args ...any) *step.Outcome {
		return step.Refuse("config."+c.Boot.Slot+".linked", status.Unsupported, next, format, args...)
	}
	switch {
	case !known || storage.ClonesOutliveBase():
		return nil
	case !storage.Clones():
		return refuse("storage %s (%s) makes no linked clones", v.Storage, storage.Plugin)
	case storage.HoldsFiles() && !slices.Contains([]string{"", "qcow2"}, v.Options["format"]):
		return refuse("a linked clone on storage %s is always qcow2, and not %s", v.Storage, v.Options["format"])
	case storage.Shared:
		return nil
	}
	const cannot = "a linked clone on the local storage %s cannot %s"
	if c.Have != nil && c.IsReplicated(c.Have.VMID) { // No rebuild would end while the job fails.
		next = "remove the job; before you add it again, " + next
		return refuse(cannot, v.Storage, "be replicated, and the guest has a replication job")
	}
	return cmp.Or(
		refuse(cannot, v.Storage, "migrate, which HA needs").If(c.Want.HA != nil || (c.Have != nil && c.Have.HA != nil)),
		refuse(cannot, v.Storage, "migrate, which a choice of nodes needs").If(!c.Set.Guests[c.Ref].Among.IsZero()))
}
