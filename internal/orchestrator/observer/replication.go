package observer

import (
	"context"
	"maps"
	"slices"

	"pve-operator/internal/cluster"
	"pve-operator/internal/pve"
)

// ReadReplication reads which guests are replicated, and how the jobs of ours have run.
func (o *Observer) ReadReplication(ctx context.Context) error {
	listed, err := o.cfg.Client.ReplicationJobs(ctx)
	if err != nil && pve.KindOf(err) != pve.Forbidden {
		return err
	}
	all, asked := byGuest(listed), map[string]map[int][]cluster.ReplicationJob{}
	for vmid := range all {
		g := o.Guest(vmid)
		if !isOurGuest(g) {
			continue
		}
		if asked[g.Node] == nil {
			runs, _ := o.cfg.Client.ReplicationStatus(ctx, g.Node, 0) // A silent node shows in its guests' status.
			asked[g.Node] = byGuest(runs)
		}
		if runs := asked[g.Node][vmid]; runs != nil {
			all[vmid] = runs
		}
	}
	o.mu.RLock()
	vmids := slices.AppendSeq(slices.Collect(maps.Keys(o.jobs)), maps.Keys(all))
	o.mu.RUnlock()
	for _, vmid := range vmids {
		o.setJobs(vmid, all[vmid])
	}
	return nil
}

// ReadJobs reads one guest's replication jobs now.
func (o *Observer) ReadJobs(ctx context.Context, g *cluster.Guest) ([]cluster.ReplicationJob, error) {
	runs, err := o.cfg.Client.ReplicationStatus(ctx, g.Node, g.VMID)
	jobs := byGuest(runs)[g.VMID]
	if err == nil {
		o.setJobs(g.VMID, jobs)
	}
	return jobs, err
}

func byGuest(all []pve.ReplicationJob) map[int][]cluster.ReplicationJob {
	jobs := map[int][]cluster.ReplicationJob{}
	for _, j := range all {
		jobs[j.VMID] = append(jobs[j.VMID], cluster.ReplicationJob{
			ID: j.ID, Target: j.Target, Disabled: j.Disabled, Running: j.Running, LastTry: j.LastTry, LastSync: j.LastSync, Error: j.Error,
		})
	}
	return jobs
}

func (o *Observer) setJobs(vmid int, jobs []cluster.ReplicationJob) {
	o.mu.Lock()
	same := slices.EqualFunc(o.jobs[vmid], jobs, func(a, b cluster.ReplicationJob) bool {
		return a.ID == b.ID && a.Disabled == b.Disabled && a.Error == b.Error
	})
	if o.jobs[vmid] = jobs; jobs == nil {
		delete(o.jobs, vmid)
	}
	o.mu.Unlock()
	if g := o.Guest(vmid); !same && g != nil {
		o.cfg.OnGuest(g, g)
	}
}
