// Package replication keeps a guest's replication jobs working while its volumes come and go.
//
// A job fails whole, at every run, once the target has a volume of some name with no
// snapshot in common. Proxmox gives a freed name to the next volume, so none may arrive
// until a run has removed the replica of the one that left. And HA cannot start a guest on
// a node that lacks one of its volumes, so none is relied on until a run has sent it.
package replication

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
)

// Track returns how the guest's replicas stand, given the volumes that it has now.
func Track(c *guest.Context) stored.Replicas {
	g, r := c.Have, c.State.Replicas
	if !c.IsReplicated(g.VMID) {
		return stored.Replicas{}
	}
	ids := replicable(c)
	lacksSome := func(all, some []string) bool {
		return slices.ContainsFunc(some, func(id string) bool { return !slices.Contains(all, id) })
	}
	switch {
	case r.Node == "":
		r = stored.Replicas{Stale: true, Lacking: g.Mark.Operation != nil && g.Mark.Operation.Replicated}
	case r.Node != g.Node || !slices.Equal(r.Volumes, ids):
		r = stored.Replicas{Stale: r.Stale || lacksSome(ids, r.Volumes), Lacking: r.Lacking || lacksSome(r.Volumes, ids)}
	}
	r.Node, r.Volumes = g.Node, ids
	jobs, query := c.Replication(g)
	if query != nil || (!r.Stale && !r.Lacking) {
		return r
	}
	if r.After == nil {
		// Runs are told apart by their own times, so that no two clocks are compared.
		r.After = new(int64)
		for _, job := range jobs {
			*r.After = max(*r.After, job.LastTry, job.LastSync)
		}
	}
	r.Stale = r.Stale && len(behind(jobs, r)) > 0
	r.Lacking = r.Lacking && len(enabled(behind(jobs, r))) > 0
	return r
}

// replicable returns the ids of the guest's volumes that a job can send, in order.
func replicable(c *guest.Context) (ids []string) {
	for _, d := range c.Have.OwnDisks() {
		if storage, _ := c.Cluster.Storage(c.Have.Node, d.Storage()); storage.Replicates() {
			ids = append(ids, d.Volume)
		}
	}
	slices.Sort(ids)
	return ids
}

func behind(jobs []cluster.ReplicationJob, r stored.Replicas) []cluster.ReplicationJob {
	return slices.DeleteFunc(slices.Clone(jobs), func(job cluster.ReplicationJob) bool { return r.After != nil && job.LastSync > *r.After })
}

func enabled(jobs []cluster.ReplicationJob) []cluster.ReplicationJob {
	return slices.DeleteFunc(slices.Clone(jobs), func(job cluster.ReplicationJob) bool { return job.Disabled })
}

// AwaitRemoval waits until the guest may be given a volume.
func AwaitRemoval(c *guest.Context) *step.Outcome {
	jobs, query := c.Replication(c.Have)
	return cmp.Or(query, await(c, behind(jobs, c.State.Replicas), "drop the replica of any volume that has left")).If(c.State.Replicas.Stale)
}

// AwaitArrival waits until the other nodes have each of the guest's volumes.
func AwaitArrival(c *guest.Context) *step.Outcome {
	jobs, query := c.Replication(c.Have)
	return cmp.Or(query, await(c, enabled(behind(jobs, c.State.Replicas)), "send the new volume")).If(c.State.Replicas.Lacking)
}

// BeforeSwap is AwaitRemoval on a fresh look, since a job may be new.
func BeforeSwap(c *guest.Context) *step.Outcome {
	if len(replicable(c)) == 0 {
		return nil
	}
	jobs, query := c.Replication(c.Have)
	return cmp.Or(query, step.Each(enabled(jobs), func(job cluster.ReplicationJob) *step.Outcome { return failing(c, job).Polling() }), AwaitRemoval(c))
}

// CannotReceive refuses a boot disk that Proxmox would not reassign to a replicated guest.
func CannotReceive(c *guest.Context, slot string) *step.Outcome {
	name := c.Want.Volumes[slot].Storage
	storage, known := c.Cluster.Storage(c.Have.Node, name)
	return step.Refuse("config."+slot, status.Unsupported, "name a ZFS storage for "+slot+", or remove the replication job",
		"%s is replicated, and Proxmox reassigns such a guest no volume on %s", c.Have, name).If(known && !storage.Replicates() && c.IsReplicated(c.Have.VMID))
}

// Watch says what keeps a guest at rest from failing over with its data.
func Watch(c *guest.Context) *step.Outcome {
	_, query := c.Replication(c.Have)
	return cmp.Or(
		query.If(c.State.Replicas.Stale && c.State.Replicas.After == nil), // So that the runs from now on count.
		AwaitArrival(c),
		step.Each(enabled(c.Cluster.Replication(c.Have.VMID)), func(job cluster.ReplicationJob) *step.Outcome { return failing(c, job) }))
}

func failing(c *guest.Context, job cluster.ReplicationJob) *step.Outcome {
	return step.Wait(status.ReplicationFailing, fmt.Sprintf("mend the cause; then as root on %s, run: pvesr schedule-now %s", c.Have.Node, job.ID),
		"replication job %s to %s fails: %s", job.ID, job.Target, job.Error).If(job.Error != "")
}

// await has some jobs run, or waits for their schedule if the token may not.
func await(c *guest.Context, jobs []cluster.ReplicationJob, purpose string) *step.Outcome {
	held, query := c.HeldPrivileges(c.Have)
	return cmp.Or(step.Each(jobs, func(job cluster.ReplicationJob) *step.Outcome {
		schedule := step.Run(step.Replicate{On: c.On(), Job: job.ID}, "have replication job %s run now", job.ID)
		switch {
		case job.Disabled:
			return step.Wait(status.ReplicationFailing, fmt.Sprintf("remove the job; or as root on %s, run: pvesr enable %s", c.Have.Node, job.ID),
				"replication job %s is disabled, and would fail for good unless it first runs to %s", job.ID, purpose).Polling()
		case job.Running || job.LastTry == 0:
			return nil
		case job.Error != "":
			return failing(c, job).Polling()
		}
		return cmp.Or(query, schedule.If(slices.Contains(held, "VM.Replicate") && c.Attempt(schedule).Failures == 0))
	}), step.Each(jobs, func(job cluster.ReplicationJob) *step.Outcome {
		return step.Wait(status.Replicating, "", "replication job %s is yet to %s", job.ID, purpose).Polling()
	}))
}
