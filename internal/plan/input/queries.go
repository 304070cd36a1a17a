package input

import (
	"cmp"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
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
	if name := snapshots.Pinning(g.Type, volume); name != "" {
		return wait(name)
	}
	return query
}

// Belongings returns what a guest has outside its options.
func (in *Input) Belongings(query step.ReadBelongings) (cluster.Belongings, *step.Outcome) {
	g := query.Guest
	belongings, known := in.Answers.Belongings[g.VMID]
	return belongings, in.ask(known, g.Node, query, "read what belongs to %s", g)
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

// Reserve returns a free vmid.
func (in *Input) Reserve(role mark.Role, node string) (int, *step.Outcome) {
	if vmid := in.Answers.Reserved; vmid != 0 && !in.Cluster.Taken(vmid) {
		return vmid, nil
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
		return "", step.Wait(status.SecretMissing, "put a file of that name in the orchestrator's secrets folder, and let its user read it",
			"secret %s: %v", secret.Name, err).Polling()
	}
	return text, nil
}
