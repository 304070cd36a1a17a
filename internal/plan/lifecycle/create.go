package lifecycle

import (
	"cmp"
	"maps"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/base"
	"pve-operator/internal/plan/diff"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// create makes the guest in one call, with its mark. What that call cannot do
// is ordinary drift, which the operation corrects before the first start.
func create(d *diff.Diff) *step.Outcome {
	if o := step.First(d.Unplaced, func() *step.Outcome { return cmp.Or(cannotCreate(d), askRoot(d)) }); o != nil {
		return o
	}
	want, g := d.Want, newGuest(d)
	m := d.NewMark(mark.RoleGuest, g.VMID)
	stopsByHA := want.HA != nil && (want.HA.State == cluster.HAStopped || want.HA.State == cluster.HADisabled)
	m.Operations, m.Served, m.Test, m.Blocked = 1, d.Intent.Request.At, want.Tests != "", d.Inherited
	m.Operation = &mark.Operation{Type: mark.Create, Phase: mark.Forward, Started: d.Now, Running: d.MayRun() && !stopsByHA}
	if d.Boot.Slot != "" && !d.IsCopy() {
		m.Boot = d.BootOrigin()
		m.Boot.Untried, m.OCI = !m.Operation.Running, mark.NewOCI(d.NextOCI(), nil)
	}

	var action func(notes string) *step.Outcome
	var wait *step.Outcome
	switch {
	case want.Create.Clone != 0:
		action, wait = cloning(d, g)
	case want.Create.Restore != "":
		action = creating(d, g, restoreParams(d), want.Create.Storage)
	case base.Clones(d.Cluster, want, g.Node):
		m.Operation.Cloned = true
		action, wait = cloningBase(d, g)
	default:
		if d.Boot.Slot != "" {
			m.Operation.Source, wait = d.BootFile(g.Node)
		}
		params, lacksSecret := newParams(d, m)
		m.Allocating = slices.DeleteFunc(option.Keys(want.Volumes), func(slot string) bool { return !d.IsDataDrive(slot) })
		action, wait = creating(d, g, params, want.Volumes[d.Boot.Slot].Storage), cmp.Or(wait, lacksSecret)
	}
	if wait == nil && g.VMID == 0 {
		g.VMID, wait = d.Reserve(mark.RoleGuest, want.Node)
	}
	if wait != nil {
		return wait
	}
	fit := d.Fit(g.VMID, true)
	if d.IsCopy() {
		fit = nil
	}
	m.VMID, m.Home = g.VMID, g.Node
	notes := mark.Join(guest.TidyNotes(want.Settings["description"][option.Scalar]), m)
	return cmp.Or(step.TooLong(notes), action(notes)).Fitting(fit).Remembering(func(s *stored.GuestState) {
		*s = stored.GuestState{VMID: g.VMID, Adopted: s.Adopted, Served: s.Served}
	})
}

func creating(d *diff.Diff, g *cluster.Guest, params map[string]string, storage string) func(notes string) *step.Outcome {
	return func(notes string) *step.Outcome {
		params["description"] = notes
		return step.Run(step.Create{On: step.On{Guest: g}, Digest: d.Boot.Best.Digest, Params: params, Storage: storage}, "create %s on %s", g, g.Node)
	}
}

// cloningBase gives the guest only its boot disk.
func cloningBase(d *diff.Diff, g *cluster.Guest) (func(notes string) *step.Outcome, *step.Outcome) {
	from, wait := base.For(&d.Context, g.Node, d.Boot.Slot)
	return func(notes string) *step.Outcome {
		return step.Run(step.Clone{On: step.On{Guest: g}, Source: from, Hostname: d.Hostname(), Notes: notes, Pool: d.Want.Pool}, "create %s on %s, as a clone of %s", g, g.Node, from)
	}, wait
}

func restoreParams(d *diff.Diff) map[string]string {
	create, params := d.Want.Create, d.CreationParams()
	maps.Copy(params, d.UnpackParams())
	params["ostemplate"], params["restore"] = create.Restore, "1"
	if storage := cmp.Or(create.Storage, d.Want.Volumes[cluster.RootSlot].Storage); storage != "" {
		params["storage"] = storage
	}
	if create.Unique != nil && *create.Unique {
		params["unique"] = "1"
	}
	return params
}

// newParams has the volumes that are made with the guest. Disks and existing ones
// are attached later, once no other guest has them.
func newParams(d *diff.Diff, m *mark.Mark) (map[string]string, *step.Outcome) {
	params := d.CreationParams()
	root, lacksSecret := d.RootParams()
	maps.Copy(params, root)
	for slot, v := range d.Want.Volumes {
		switch v.Source {
		case spec.Own, spec.CloudInit:
			params[slot] = volume.Allocation(&d.Context, slot)
		case spec.CDROM:
			params[slot] = guest.FirstMediumLine(slot, v)
		case spec.FromImage:
			maps.Copy(params, d.Type.BootDiskParams(slot, d.BootVolume(), m.Operation.Source.Volume, m.Boot))
		case spec.FromDisk, spec.Existing:
		}
	}
	if order := slices.DeleteFunc(d.FirstBootOrder(), func(key string) bool { return params[key] == "" }); len(order) > 0 && d.Want.Type() == option.VM {
		params["boot"] = cluster.BootLine(order)
	}
	return params, lacksSecret
}

// cloning copies the guest from another. Proxmox clones to another node only on shared
// storage, so any other copy has g moved beside its source, and is migrated afterwards.
func cloning(d *diff.Diff, g *cluster.Guest) (func(notes string) *step.Outcome, *step.Outcome) {
	create, source := d.Want.Create, d.Cluster.Guest(d.Want.Create.Clone)
	if source == nil || source.Type != g.Type {
		return nil, step.Wait(status.Unsupported, "correct create.clone, or make that guest", "there is no %s %d to clone", d.Ref.Kind, create.Clone)
	}
	travels := source.Node != g.Node && isLocal(d, source, create.Storage)
	full := !source.IsTemplate() || create.Storage != "" || travels || !canLink(d, source)
	if create.Full != nil {
		full = *create.Full
	}
	if travels {
		g.Node = source.Node
	}
	clone := func(notes string) *step.Outcome {
		return step.Run(step.Clone{On: step.On{Guest: g}, Source: source, Hostname: d.Hostname(), Notes: notes, Pool: d.Want.Pool, Full: full,
			Storage: create.Storage, BandwidthLimit: create.BWLimit}, "clone %s to %s on %s", source, g, g.Node)
	}
	return clone, cmp.Or(unfinished(d, source), d.Unreachable(source.Node), step.Locked(source),
		step.Wait(status.Unsupported, "set create.full, or make it a template", "a linked clone needs a template, and %s is none", source).If(!full && !source.IsTemplate()),
		step.Wait(status.Unsupported, "stop it for the time of the copy, or clone a template", "Proxmox does not clone %s while it runs", source).
			Polling().If(full && source.Running && source.IsContainer()),
		step.Refuse("create.full", status.Unsupported, "set create.full, or node: "+source.Node,
			"a linked clone stays on the storage of %s, which only %s has", source, source.Node).If(!full && travels),
		d.Unusable(g.Type, g.Node, create.Storage, 0).If(create.Storage != ""))
}

// unfinished waits for a source of ours that we have yet to finish.
func unfinished(d *diff.Diff, source *cluster.Guest) *step.Outcome {
	if source.Mark == nil {
		return nil
	}
	doc := d.Set.Guests[source.Mark.Ref()]
	return step.Wait(status.Unsupported, "pvectl describe "+source.Mark.Ref().String(), "%s is not ready to be cloned yet", source).
		If(source.Mark.Operation != nil || (doc != nil && doc.State == spec.Template && !source.IsTemplate()))
}

// isLocal reports whether a guest's volumes, or the storage for their copies,
// are out of other nodes' reach.
func isLocal(d *diff.Diff, g *cluster.Guest, target string) bool {
	local := func(name string) bool {
		storage, known := d.Cluster.Storage(g.Node, name)
		return known && !storage.Shared
	}
	return local(target) || slices.ContainsFunc(g.Drives(), func(d cluster.Drive) bool { return !d.IsUnused() && !d.IsCDROM() && local(d.Storage()) })
}

// canLink reports whether a template's storages all make linked clones. A folder
// makes them as qcow2, which no container can mount.
func canLink(d *diff.Diff, template *cluster.Guest) bool {
	unable := []string{"lvm", "iscsi", "iscsidirect"}
	if template.IsContainer() {
		unable = append(unable, "dir", "nfs", "cifs")
	}
	return !slices.ContainsFunc(template.Drives(), func(drive cluster.Drive) bool {
		storage, _ := d.Cluster.Storage(template.Node, drive.Storage())
		return drive.IsDisk() && !drive.IsUnused() && slices.Contains(unable, storage.Plugin)
	})
}
