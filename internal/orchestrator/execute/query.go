package execute

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
	"pve-operator/internal/pve/option"
)

// Look puts the answer to a query into answers.
func (e *Executor) Look(ctx context.Context, query step.Query, answers *input.Answers) error {
	switch q := query.(type) {
	case step.ReadSnapshots:
		snapshots, err := e.snapshots(ctx, observer.AddressOf(q.Guest))
		return learn(&answers.Snapshots, q.Guest.Version(), snapshots, err)
	case step.ReadBelongings:
		belongings, err := e.belongings(ctx, q)
		return learn(&answers.Belongings, q.Guest.VMID, belongings, err)
	case step.ReadPrivileges:
		path := "/vms/" + strconv.Itoa(q.Guest.VMID)
		permissions, err := e.Client.PermissionsOn(ctx, path)
		if err == nil {
			answers.Privileges = slices.AppendSeq([]string{}, maps.Keys(permissions[path]))
		}
		return err
	case step.ReadPower:
		history, err := e.powerHistory(ctx, observer.AddressOf(q.Guest))
		if err == nil {
			answers.Power = &history
		}
		return err
	case step.ReadReplication:
		jobs, err := e.Observer.ReadJobs(ctx, q.Guest)
		return learn(&answers.Replication, q.Guest.Version(), jobs, err)
	case step.ReadMounts:
		mounts, err := e.mounts(ctx, q.Guest)
		return learn(&answers.Mounts, q.Guest.Version(), mounts, err)
	case step.ReadMigration:
		migration, err := e.migration(ctx, q)
		return learn(&answers.Migrations, q.Node, migration, err)
	case step.Find:
		cause, err := e.find(ctx, q)
		return learn(&answers.Missing, q.Key(), cause, err)
	case step.AskRoot:
		return learn(&answers.Verdicts, q.Key(), e.Provider.JudgeRoot(ctx, q.Node, q.Change), ctx.Err())
	case step.ReadVolumes:
		volumes, err := e.Client.Volumes(ctx, q.Node, q.Storage, q.VMID)
		var stored []cluster.StoredVolume
		for _, volume := range volumes {
			if volume.Content == "images" || volume.Content == "rootdir" {
				stored = append(stored, cluster.StoredVolume{ID: volume.ID, Size: volume.Size})
			}
		}
		return learn(&answers.Volumes, q.Key(), stored, err)
	}
	return fmt.Errorf("no way is known to answer %T", query)
}

func learn[K comparable, V any](answers *map[K]V, key K, value V, err error) error {
	if err != nil {
		return err
	}
	if *answers == nil {
		*answers = map[K]V{}
	}
	(*answers)[key] = value
	return nil
}

func (e *Executor) snapshots(ctx context.Context, at pve.Address) (cluster.Snapshots, error) {
	names, err := e.Client.Snapshots(ctx, at)
	if err != nil {
		return nil, err
	}
	snapshots := cluster.Snapshots{}
	for _, name := range names {
		if snapshots[name], err = e.Client.SnapshotConfig(ctx, at, name); err != nil {
			return nil, err
		}
	}
	return snapshots, nil
}

func (e *Executor) belongings(ctx context.Context, query step.ReadBelongings) (b cluster.Belongings, err error) {
	g := query.Guest
	at, path := observer.AddressOf(g), "/vms/"+strconv.Itoa(g.VMID)
	if b.RawLXCOnly = query.RawLXCOnly; g.Type == option.Container {
		if b.RawLXC, err = e.Client.RawLXC(ctx, at); err != nil || query.RawLXCOnly {
			return b, err
		}
	}
	acls, err := e.Client.ACLs(ctx)
	if err != nil {
		return b, err
	}
	for _, acl := range acls {
		if acl.Path == path {
			b.ACLs++
		}
	}
	firewall, err := e.Client.Firewall(ctx, at)
	if err != nil {
		return b, err
	}
	b.Firewall = !firewall.Empty()
	permissions, err := e.Client.PermissionsOn(ctx, path)
	for privilege := range permissions[path] {
		b.Privileges = append(b.Privileges, privilege)
	}
	return b, err
}

// OwnsVolumes reports whether a vmid owns a volume on a node. A new guest under
// that vmid would own it too, and could take it along when it is destroyed.
func (e *Executor) OwnsVolumes(ctx context.Context, node string, vmid int) (bool, error) {
	for _, storage := range e.Observer.DiskStorages(node) {
		var answers input.Answers
		query := step.ReadVolumes{Node: node, Storage: storage, VMID: vmid}
		err := e.Look(ctx, query, &answers)
		if pve.KindOf(err) == pve.Forbidden {
			continue
		}
		if err != nil || len(answers.Volumes[query.Key()]) > 0 {
			return true, err
		}
	}
	return false, nil
}

func (e *Executor) migration(ctx context.Context, query step.ReadMigration) (m cluster.Migration, err error) {
	at := observer.AddressOf(query.Guest)
	if at.Type == option.VM {
		m.Devices, err = e.Client.LocalDevices(ctx, at, query.Node)
	}
	if err != nil || query.Group == "" {
		return m, err
	}
	placement, err := e.Client.HAPlacement(ctx, at, query.Group)
	m.Priorities, m.Strict, m.Failback = placement.Priorities, placement.Strict, placement.Failback
	return m, err
}

func (e *Executor) mounts(ctx context.Context, g *cluster.Guest) (cluster.Mounts, error) {
	systems, err := e.Client.FileSystems(ctx, observer.AddressOf(g))
	if kind := pve.KindOf(err); kind == pve.Unreachable || ctx.Err() != nil {
		return cluster.Mounts{}, err
	}
	mounts := cluster.Mounts{Known: err == nil, Paths: map[string]string{}}
	for _, d := range g.Drives() {
		for _, system := range systems {
			if slices.ContainsFunc(system.Disks, func(disk pve.GuestDisk) bool { return isDrive(disk, d) }) {
				mounts.Paths[d.Key] = system.MountPoint
			}
		}
	}
	return mounts, nil
}

// isDrive knows a SCSI disk by the id that QEMU has for its slot, and a VirtIO disk by its serial or its PCI slot.
func isDrive(disk pve.GuestDisk, d cluster.Drive) bool {
	bus, index, _ := option.SplitKey(d.Key)
	id := disk.Serial
	if _, rest, isSCSI := strings.Cut(id, "QEMU_HARDDISK_"); isSCSI {
		id = rest
	}
	const firstSlot, onRootBus = 10, 6 // The others are behind a bridge, from slot 1.
	slot := firstSlot + index
	if index >= onRootBus {
		slot = 1 + index - onRootBus
	}
	return id == "drive-"+d.Key || (id != "" && id == d.Value["serial"]) || (id == "" && bus == "virtio" && disk.Bus == bus && disk.PCISlot == slot)
}
