package base

import (
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/spec"
)

// Unneeded returns those of all guests that are bases, and that no document would clone and no clone pins.
func Unneeded(in *input.Input, guests []*cluster.Guest) []*cluster.Guest {
	wanted := wantedBases(in)
	bases := slices.DeleteFunc(slices.Clone(guests), func(b *cluster.Guest) bool {
		if !b.HasRole(mark.RoleBase) {
			return true
		}
		key := KeyOf(b)
		// Another store may have the documents, as ours had before it was lost.
		foreign := b.Mark.Writer.Store != in.Site.Store && in.Set.Images[b.Mark.Name] == nil
		unknown := wanted[Key{Node: key.Node, Storage: key.Storage}]
		first := find(in.Cluster, key, b.Mark.Staged.Slot)
		return foreign || ((wanted[key] || unknown) && first != nil && first.VMID == b.VMID)
	})
	if len(bases) == 0 {
		return nil
	}
	pinned := map[string]bool{}
	for _, g := range guests {
		for _, d := range g.Drives() {
			pinned[d.LinkedTo()] = d.LinkedTo() != ""
		}
	}
	return slices.DeleteFunc(bases, func(b *cluster.Guest) bool { return pinned[b.FirstVolume().Volume] })
}

// wantedBases has the base of each guest's next boot disk. Its digest is empty while the Image has no file.
func wantedBases(in *input.Input) map[Key]bool {
	wanted, digests := map[Key]bool{}, map[string]image.Digest{}
	for name := range in.Set.Images {
		best, _ := in.Images.Choose(name).Fallback(func(digest image.Digest) bool { return in.Images.HaltedBy(name, digest) != "" })
		digests[name] = best.Digest
	}
	for ref, want := range in.Set.Guests {
		if node := nodeOf(in, ref); Clones(in.Cluster, want, node) {
			v := want.Volumes[want.BootSlot()]
			wanted[Key{digests[v.Image], node, v.Storage}] = true
		}
	}
	return wanted
}

func nodeOf(in *input.Input, ref spec.Ref) string {
	if g := in.Cluster.Guest(in.Recall(ref).VMID); g != nil {
		return g.Node
	}
	return in.Set.Guests[ref].Node
}

// Free destroys a base that Unneeded has named. It returns nil once that is gone.
func Free(in *input.Input, vmid int) *step.Outcome {
	if b := in.Cluster.Guest(vmid); b != nil && b.HasRole(mark.RoleBase) {
		return destroy(in, b, "that is no longer needed")
	}
	return nil
}
