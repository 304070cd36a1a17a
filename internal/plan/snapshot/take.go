// Package snapshot keeps a guest's data as it was before a rebuild, and rewinds it.
//
// The snapshot is taken with the old boot disk in its slot. So one rollback in Proxmox brings
// back that disk with its data, and the snapshot outlasts a rebuild that is undone. It also
// keeps that disk on the guest, detached, until both go.
package snapshot

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Name returns that of the snapshot of a guest's next operation.
func Name(m *mark.Mark, now time.Time) string {
	return fmt.Sprintf("%s%d-%s", mark.SnapshotPrefix, m.Operations+1, now.UTC().Format("20060102-150405"))
}

// Unsupported refuses a document that asks for a snapshot which Proxmox could not take.
func Unsupported(c *guest.Context) *step.Outcome {
	if !c.Want.Snapshot.Takes() {
		return nil
	}
	node, drives := c.Node(), []cluster.Drive(nil)
	if c.Have != nil {
		drives = attached(c.Have)
	}
	check := func(slot, name, format string) *step.Outcome {
		if storage, known := c.Cluster.Storage(node, name); name != "" && (!known || storage.TakesSnapshots(format)) {
			return nil
		}
		cause := fmt.Sprintf("storage %s takes none of %s, which is %s", name, slot, cmp.Or(format, "raw"))
		if name == "" {
			cause = slot + " is on no storage"
		}
		return step.Refuse("snapshot", status.Unsupported, "put it on ZFS, LVM-thin or Ceph, or a VM's in qcow2; or leave snapshot out", "a snapshot needs every volume, and %s", cause)
	}
	return cmp.Or(
		step.Each(option.Keys(c.Want.Volumes), func(slot string) *step.Outcome {
			v := c.Allocated(slot)
			stays := slices.ContainsFunc(drives, func(d cluster.Drive) bool { return d.Key == slot && d.Storage() == v.Storage })
			switch id, disk := c.BorrowedID(v), c.Set.Disks[v.Disk]; {
			case id != "":
				return check(slot, option.StorageOf(id), formatOf(id))
			case disk != nil && disk.Volume != "":
				return check(slot, disk.Storage, formatOf(disk.Volume))
			case disk != nil:
				return check(slot, disk.Storage, c.FormatOn(node, disk.Storage, disk.Format))
			}
			return check(slot, v.Storage, v.Options["format"]).If(v.Storage != "" && (v.Source == spec.FromImage || (v.Source == spec.Own && !stays)))
		}),
		step.Each(drives, func(d cluster.Drive) *step.Outcome {
			v, named := c.Want.Volumes[d.Key]
			goes := c.IsLeaving(d) || (named && v.Source == spec.Own && v.Storage != "" && v.Storage != d.Storage())
			return check(d.Key, d.Storage(), formatOf(d.Volume)).If(!goes)
		}))
}

func formatOf(volume string) string { return strings.TrimPrefix(path.Ext(volume), ".") }

// attached returns the drives that a snapshot covers.
func attached(g *cluster.Guest) []cluster.Drive {
	return slices.DeleteFunc(g.Drives(), func(d cluster.Drive) bool { return !d.IsDisk() || d.IsUnused() })
}

// Take takes a snapshot of a stopped guest. It first deletes one of that name which
// is unfinished, or which the guest has run on from.
func Take(c *guest.Context, name string) *step.Outcome {
	g := c.Have
	snapshots, query := c.Snapshots(g)
	switch config, exists := snapshots[name]; {
	case query != nil:
		return query
	case exists && (g.Running || isUnfinished(config)):
		return remove(g, name, config)
	case exists || g.Running:
		return nil
	}
	const description = "The data before a rebuild. pve-orchestrator deletes it with the previous boot disk."
	return step.Run(step.TakeSnapshot{On: c.On(), Snapshot: name, Description: description}, "take snapshot %s of %s", name, g)
}

func isUnfinished(config map[string]string) bool { return config["snapstate"] != "" }

func remove(g *cluster.Guest, name string, config map[string]string) *step.Outcome {
	return step.Run(step.DeleteSnapshot{On: step.On{Guest: g}, Snapshot: name, Force: isUnfinished(config)}, "delete snapshot %s of %s", name, g)
}
