package input

import (
	"cmp"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Each of these returns an answer or, until there is one, the query that gets it.

func (in *Input) ask(known bool, node string, query step.Query, format string, args ...any) *step.Outcome {
	if known {
		return nil
	}
	return cmp.Or(in.Unreachable(node), step.Run(query, format, args...))
}

// Snapshots returns a guest's snapshots.
func (in *Input) Snapshots(g *cluster.Guest) (cluster.Snapshots, *step.Outcome) {
	snapshots, known := in.Answers.Snapshots[g.Version()]
	return snapshots, in.ask(known, g.Node, step.ReadSnapshots{Guest: g}, "read the snapshots of %s", g)
}

// Pinned waits, as wait words it, while a snapshot refers to a volume.
func (in *Input) Pinned(g *cluster.Guest, volume string, wait func(snapshot string) *step.Outcome) *step.Outcome {
	snapshots, query := in.Snapshots(g)
	if name := snapshots.Pinning(g.Type, volume); g.Mark.HasSnapshot(name) {
		return step.Wait(status.Unsupported, "to have it deleted now, set keepPrevious: 0s in the document of "+g.Mark.Ref().String(),
			"%s is in snapshot %s, which stays for as long as the previous boot disk", volume, name).Polling()
	} else if name != "" {
		return wait(name)
	}
	return query
}

// Belongings returns what a guest has outside its options.
func (in *Input) Belongings(query step.ReadBelongings) (cluster.Belongings, *step.Outcome) {
	g := query.Guest
	belongings, known := in.Answers.Belongings[g.VMID]
	if query.RawLXCOnly {
		return belongings, in.ask(known, g.Node, query, "read the raw lines of %s", g)
	}
	return belongings, in.ask(known && !belongings.RawLXCOnly, g.Node, query, "read what belongs to %s", g)
}

// RequirePowerHistory is PowerHistory for a choice that would lose data if a task were missed.
func (in *Input) RequirePowerHistory(g *cluster.Guest) (cluster.PowerHistory, *step.Outcome) {
	history, query := in.PowerHistory(g)
	if history.Hidden {
		return history, step.Wait(status.Forbidden, "give it Sys.Audit on /nodes: see pvectl doctor",
			"the token may not read the tasks of %s, which tell what has happened to the volumes of %s", g.Node, g).Polling()
	}
	return history, query
}

// PowerHistory returns who last started, stopped and moved the document's guest.
func (in *Input) PowerHistory(g *cluster.Guest) (cluster.PowerHistory, *step.Outcome) {
	if in.Answers.Power == nil {
		return cluster.PowerHistory{}, step.Run(step.ReadPower{Guest: g}, "read who started, stopped and moved %s", g)
	}
	return *in.Answers.Power, nil
}

// Volumes returns the volumes that a vmid owns on a storage.
func (in *Input) Volumes(node, storage string, vmid int) ([]cluster.StoredVolume, *step.Outcome) {
	return in.VolumesOf(&cluster.Guest{Node: node, VMID: vmid}, storage)
}

// VolumesOf returns a list that was read after the guest's config.
func (in *Input) VolumesOf(g *cluster.Guest, storage string) ([]cluster.StoredVolume, *step.Outcome) {
	query := step.ReadVolumes{Node: g.Node, Storage: storage, VMID: g.VMID, After: g.Digest}
	volumes, known := in.Answers.Volumes[query.Key()]
	return volumes, in.ask(known, g.Node, query, "list the volumes of %d on %s", g.VMID, storage)
}

// Unlisted returns the volumes that a guest owns on a storage, and that its config does not name.
func (in *Input) Unlisted(g *cluster.Guest, storage string) ([]string, *step.Outcome) {
	volumes, query := in.VolumesOf(g, storage)
	ids := []string{}
	for _, v := range volumes {
		if !g.Has(v.ID) && !option.IsCloudInit(v.ID) {
			ids = append(ids, v.ID)
		}
	}
	return ids, query
}

// Replication returns a guest's jobs as they stand now.
func (in *Input) Replication(g *cluster.Guest) ([]cluster.ReplicationJob, *step.Outcome) {
	jobs, known := in.Answers.Replication[g.Version()]
	return jobs, in.ask(known, g.Node, step.ReadReplication{Guest: g}, "read the replication jobs of %s", g)
}

// GuestMounts returns what a running VM has mounted.
func (in *Input) GuestMounts(g *cluster.Guest) (cluster.Mounts, *step.Outcome) {
	mounts, known := in.Answers.Mounts[g.Version()]
	return mounts, in.ask(known || !g.HasAgent(), g.Node, step.ReadMounts{Guest: g}, "ask %s what it has mounted", g)
}

// Migration returns what speaks against moving a guest.
func (in *Input) Migration(query step.ReadMigration) (cluster.Migration, *step.Outcome) {
	migration, known := in.Answers.Migrations[query.Node]
	return migration, in.ask(known, query.Guest.Node, query, "check whether %s can move to %s", query.Guest, query.Node)
}

// Require waits, as wait words it, while something is missing.
func (in *Input) Require(query step.Find, wait func(cause string) *step.Outcome) *step.Outcome {
	switch cause, known := in.Answers.Missing[query.Key()]; {
	case !known:
		return step.Run(query, "look for the %s %s", query.Kind, query.What)
	case cause != "":
		return wait(cause).Polling()
	}
	return nil
}

// HeldPrivileges returns the token's privileges on the document's guest.
func (in *Input) HeldPrivileges(g *cluster.Guest) ([]string, *step.Outcome) {
	held := in.Answers.Privileges
	return held, step.Run(step.ReadPrivileges{Guest: g}, "read the token's privileges on %s", g).If(held == nil)
}

// Reserve returns a free vmid.
func (in *Input) Reserve(role mark.Role, node string) (int, *step.Outcome) {
	if r := in.Answers.Reserved; r.Role == role && r.VMID != 0 && !in.Cluster.Taken(r.VMID) {
		return r.VMID, nil
	}
	return 0, cmp.Or(in.Unreachable(node), step.Run(step.Reserve{Role: role, Node: node}, "find a free vmid for the %s", role))
}

// Reveal returns a password's text.
func (in *Input) Reveal(secret *spec.Secret) (string, *step.Outcome) {
	switch {
	case secret == nil:
		return "", nil
	case secret.Name == "":
		return secret.Text, nil
	}
	text, err := in.Secret(secret.Name)
	if err != nil {
		return "", step.Wait(status.SecretMissing, "pvectl secret set "+secret.Name+"; or put a file of that name in the orchestrator's secrets folder, and let its user read it",
			"secret %s: %v", secret.Name, err).Polling()
	}
	return text, nil
}
