package lifecycle

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// keeper is where the data of a guest goes that is deleted with --keep-data.
type keeper interface {
	// cannotKeep finds, before the guest is stopped, what would stand in the way.
	cannotKeep(data []cluster.Drive) *step.Outcome
	keep(data []cluster.Drive) *step.Outcome
	describe(d cluster.Drive) string
	// settle completes a reassignment that was cut.
	settle() *step.Outcome
}

func (p leaving) keeper() keeper {
	if p.Have.IsContainer() {
		return inHolder{p}
	}
	return asDisks{p}
}

// SettleKept looks for a reassignment that was cut during a delete. The request
// may be aborted or lost meanwhile, so it looks whatever the guest is asked.
func SettleKept(d *diff.Diff) *step.Outcome {
	return leaving{d}.keeper().settle().If(!d.Asked(stored.Release))
}

func (p leaving) volumeName(d cluster.Drive) string { return cmp.Or(p.Next.NameOf(d.Volume), d.Key) }

// transfer is that of a volume to a holder, whose vmid owned nothing when we chose it.
func (p leaving) transfer(id string, holder *cluster.Guest, key string) volume.Transfer {
	return volume.Transfer{From: p.Have, Source: id, Storage: option.StorageOf(id), To: holder, Key: key}
}

// asDisks stores a Disk for each of a VM's data volumes. Each Disk then takes its
// volume, as any Disk that is made from an existing one does.
type asDisks struct{ leaving }

func (p asDisks) keep(data []cluster.Drive) *step.Outcome {
	for _, d := range data {
		if p.ClaimantOf(d.Volume) == "" {
			disk := spec.Disk{Name: p.freeDiskName(d), Node: p.Have.Node, Storage: d.Storage(), Volume: d.Volume}
			return step.Run(step.StoreDisk{Disk: disk}, "keep %s as disk %s", d.Volume, disk.Name)
		}
	}
	name := p.ClaimantOf(data[0].Volume)
	return step.Wait(status.Deleting, "pvectl describe disk "+name, "disk %s is taking over %s", name, data[0].Volume).Polling()
}

func (p asDisks) cannotKeep(data []cluster.Drive) *step.Outcome {
	g := p.Have
	for _, disk := range p.Claimants(g.Owns) {
		if p.SourceIsAmbiguous(disk.Name) {
			return step.Refuse("", status.VolumeConflict, "settle that first; see: pvectl describe disk "+disk.Name,
				"disk %s is to take over a volume of %s, and it is not clear which", disk.Name, g).Polling()
		}
		if !g.Has(disk.Volume) {
			return p.Claimed(input.Is(disk.Volume))
		}
	}
	if len(data) > 0 && g.IsTemplate() {
		return step.Refuse("", status.Unsupported, p.Command("release"), "a template's volumes cannot become Disks")
	}
	return step.Each(data, func(d cluster.Drive) *step.Outcome { return p.CannotBecomeDisk("", g, d.Volume) })
}

func (p asDisks) describe(d cluster.Drive) string {
	return d.Key + " becomes disk " + cmp.Or(p.ClaimantOf(d.Volume), p.freeDiskName(d))
}

func (p asDisks) freeDiskName(d cluster.Drive) string {
	for n := 1; ; n++ {
		if name := p.KeptDiskName(p.volumeName(d), n); p.Set.Disks[name] == nil && p.HolderOf(name) == nil {
			return name
		}
	}
}

func (p asDisks) settle() *step.Outcome {
	if p.Asked(stored.Delete) {
		return nil // The Disk meets the cut by trying again.
	}
	claimants := p.Claimants(p.Have.Owns)
	return step.Each(p.Have.OwnDisks(), func(d cluster.Drive) *step.Outcome {
		if holder := p.holderAwaiting(d, claimants); holder != nil && holder.Node == p.Have.Node {
			return p.transfer(d.Volume, holder, "unused0").Settle(p.Input)
		}
		return nil
	})
}

// holderAwaiting returns the holder of a Disk that is yet to take a volume.
// A Disk that a delete stored goes with the store, so its name is tried too.
func (p asDisks) holderAwaiting(d cluster.Drive, claimants []*spec.Disk) *cluster.Guest {
	for _, disk := range claimants {
		if disk.Volume == d.Volume {
			return p.HolderOf(disk.Name)
		}
	}
	for n := 1; ; n++ {
		holder := p.HolderOf(p.KeptDiskName(p.volumeName(d), n))
		if holder == nil || (holder.Mark.Held.Source == d.Volume && holder.Mark.Held.Volume == "") {
			return holder
		}
	}
}

// inHolder moves a container's data to a protected container that never starts.
// Where that cannot be done, the container itself becomes the holder.
type inHolder struct{ leaving }

func (inHolder) cannotKeep([]cluster.Drive) *step.Outcome { return nil }

func (p inHolder) describe(d cluster.Drive) string {
	return d.Key + " is kept; pvectl get volume lists it as " + p.volumeName(d)
}

func (p inHolder) keep(data []cluster.Drive) *step.Outcome {
	g, holder := p.Have, p.holder()
	snapshots, query := p.Snapshots(g)
	if query != nil || holder == nil {
		return cmp.Or(query, p.makeHolder(data, len(snapshots) > 0))
	}
	// A reassignment begins with a detach, so this goes on with the volume that was begun.
	d, key := data[max(0, slices.IndexFunc(data, cluster.Drive.IsUnused))], holder.FreeUnused()
	if held := *holder.Mark.Held; held.Source != d.Volume || held.Key != key || held.Names[key] == "" {
		held.Source, held.Key, held.Names = d.Volume, key, option.Value(held.Names).With(key, p.volumeName(d))
		held.Sizes = map[string]int64{}
		maps.Copy(held.Sizes, holder.Mark.Held.Sizes)
		held.Sizes[key] = int64(g.SizeOf(d))
		return step.WriteHeld(holder, held, "record that %s of %s is %s", key, holder, held.Names[key])
	}
	return p.transfer(d.Volume, holder, key).Next(p.Input)
}

func (p inHolder) makeHolder(data []cluster.Drive, hasSnapshots bool) *step.Outcome {
	g, m := p.Have, p.NewMark(mark.RoleHolder, 0)
	m.Held = &mark.Held{From: p.Ref, Since: p.Intent.Request.At, Names: map[string]string{}}
	template := p.Images.Locate(supply.Need{Digest: cmp.Or(p.Running(), p.Boot.Best.Digest), Node: g.Node, Use: image.UseTemplate})
	if template.Wait != nil {
		template = p.Images.Locate(supply.Need{Digest: p.Boot.Best.Digest, Node: g.Node, Use: image.UseTemplate})
	}
	fixed := slices.ContainsFunc(data, func(d cluster.Drive) bool {
		return strings.HasSuffix(d.Volume, ".subvol") || option.OwnerIsUnknown(d.Volume)
	})
	if p.Boot.Slot == "" || template.Wait != nil || hasSnapshots || fixed || g.IsTemplate() {
		m.VMID = g.VMID
		for _, d := range data {
			m.Held.Names[d.Key] = p.volumeName(d)
		}
		update := step.Update{On: p.On(), Set: map[string]string{"description": mark.Join(g.Notes, m), "onboot": "0", "protection": "1"}}
		return step.Run(update, "make %s the holder of its own data", g).Noting("%s stays, stopped and protected, as the holder of its data", g)
	}
	root := p.BootVolume()
	root.Options, m.Held.PlaceholderRoot = nil, true
	params := p.Type.BootDiskParams(cluster.RootSlot, root, template.Volume, nil)
	params["unprivileged"], params["protection"] = cmp.Or(g.Config["unprivileged"], "0"), "1"
	return p.CreateHelper(*m, g.Node, params, root.Storage, "make")
}

// holder returns the one that this delete made, or nil.
func (p inHolder) holder() *cluster.Guest {
	for _, g := range p.Holders {
		if g.Node == p.Have.Node && g.Mark.Held.Since.Equal(p.Intent.Request.At) {
			return g
		}
	}
	return nil
}

func (p inHolder) settle() *step.Outcome { return step.Each(p.Holders, p.settleHolder) }

// settleHolder sees to the volume that was last on its way to a holder.
func (p inHolder) settleHolder(holder *cluster.Guest) *step.Outcome {
	held := *holder.Mark.Held
	underway := p.Have.Has(held.Source) && p.Asked(stored.Delete) && holder == p.holder()
	if held.Key == "" || holder.Config[held.Key] != "" || holder.Node != p.Have.Node || underway {
		return nil
	}
	settle := p.transfer(held.Source, holder, held.Key).Settle(p.Input)
	held.Names, held.Source, held.Key = option.Value(held.Names).With(held.Key, ""), "", ""
	return cmp.Or(settle, step.WriteHeld(holder, held, "record that no volume is on its way to %s", holder))
}
