package preflight

import (
	"cmp"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// Migration refuses a node that the guest cannot move to, or would not be left on.
func Migration(c *guest.Context, node string) *step.Outcome {
	g := c.Have
	refuse := func(or, format string, args ...any) *step.Outcome {
		return step.Refuse("node", status.Unsupported, "keep node: "+c.Next.Home+", or "+or, format, args...)
	}
	if !c.HasNode(node) {
		return step.Refuse("node", status.Unsupported, "correct it", "the cluster has no node %q", node)
	}
	jobs, live := c.Cluster.Replication(g.VMID), g.Running && !g.IsContainer()
	isTarget := slices.ContainsFunc(jobs, func(job cluster.ReplicationJob) bool { return job.Target == node })
	drives := step.Each(g.Drives(), func(d cluster.Drive) *step.Outcome {
		storage, known := c.Cluster.Storage(g.Node, d.Storage())
		switch {
		case option.IsPath(d.Volume) && d.Value["shared"] != "1":
			return refuse("remove it", "%s is a path on %s, so the guest cannot migrate", d.Key, g.Node)
		case !known:
			return nil
		case storage.Shared:
			return c.Unusable(g.Type, node, d.Storage(), 0).If(c.Cluster.Online(node) && !d.IsCDROM())
		case d.IsCDROM():
			return refuse("empty the drive", "%s holds a local ISO, so the guest cannot migrate", d.Key)
		case !g.Owns(d.Volume):
			return refuse("detach it", "%s holds a local volume that is not the guest's own, so it cannot migrate", d.Key)
		case d.LinkedTo() != "":
			return refuse("move that disk to another storage first", "%s is a linked clone on local storage, so the guest cannot migrate", d.Key)
		}
		takesSnapshots := (storage.Replicates() && isTarget) || (!live && (storage.Replicates() || storage.Plugin == "btrfs" || strings.HasSuffix(d.Volume, ".qcow2")))
		return cmp.Or(c.InUse(d.Volume, g), c.Unusable(g.Type, node, d.Storage(), d.Size).If(c.Cluster.Online(node)),
			c.Pinned(g, d.Volume, func(snapshot string) *step.Outcome {
				return refuse("delete the snapshot", "snapshot %s keeps %s on %s", snapshot, d.Key, g.Node)
			}).If(!takesSnapshots && d.IsDisk()))
	})
	group := haGroup(c)
	migration, query := c.Migration(step.ReadMigration{Guest: g, Node: node, Group: group})
	return cmp.Or(drives,
		refuse("add a replication job to "+node, "%s is replicated, and Proxmox migrates it live only to a target of its jobs", g).If(live && len(jobs) > 0 && !isTarget),
		step.Locked(g), query,
		refuse("remove that; a mapped device moves only while the VM is stopped, and to a node of its mapping", "%s ties %s to %s", strings.Join(migration.Devices, ", "), g, g.Node).
			If(len(migration.Devices) > 0),
		refuse("give "+node+" the highest priority there", "HA would move %s off %s again, by %s", g, node, group).If(!staysOn(c, migration, node)),
		TooManyCPUs(c, node),
		step.Each(option.KeysOfFamily(g.Config, "net"), func(key string) *step.Outcome { return bridge(c, node, key, settings{c}.Setting(key)["bridge"]) }))
}

// haGroup returns the HA group or rule that is to place the guest, or "".
func haGroup(c *guest.Context) string {
	have := cmp.Or(c.Have.HA, &cluster.HA{})
	switch want := c.Want.HA; {
	case want != nil && want.Group != "":
		return want.Group
	case have.State == cluster.HAIgnored:
		return ""
	}
	return have.Group
}

func staysOn(c *guest.Context, m cluster.Migration, node string) bool {
	priority, listed := m.Priorities[node]
	for other, theirs := range m.Priorities {
		if m.Failback && c.Cluster.Online(other) && (!listed || theirs > priority) {
			return false
		}
	}
	return listed || !m.Strict
}
