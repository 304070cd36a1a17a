package pve

import (
	"context"
	"net/http"
)

// ReplicationJob copies a guest's volumes to another node.
type ReplicationJob struct {
	ID       string
	VMID     int
	Target   string
	Disabled bool

	// Only the guest's node knows the rest. LastTry and LastSync are when the latest run, and
	// the latest that succeeded, began, in Unix seconds. LastTry is zero for a job that is due now.
	LastTry, LastSync int64
	Running           bool
	// Error is that of the latest run.
	Error string
}

func (c *Client) replicationJobs(ctx context.Context, r request) ([]ReplicationJob, error) {
	type row struct {
		ID, Target, Error text
		Guest, PID        number
		Disable           flag
		LastTry           number `json:"last_try"`
		LastSync          number `json:"last_sync"`
	}
	rows, err := list[row](ctx, c, r)
	return convert(rows, func(r row) ReplicationJob {
		return ReplicationJob{ID: string(r.ID), VMID: int(r.Guest), Target: string(r.Target), Disabled: bool(r.Disable),
			LastTry: int64(r.LastTry), LastSync: int64(r.LastSync), Running: r.PID != 0, Error: oneLine(string(r.Error))}
	}), err
}

// ReplicationJobs lists the jobs of the guests that the token may see, without their runs.
func (c *Client) ReplicationJobs(ctx context.Context) ([]ReplicationJob, error) {
	return c.replicationJobs(ctx, newRequest("list the replication jobs", http.MethodGet, "/cluster/replication"))
}

// ReplicationStatus lists the jobs of one guest of a node, or with 0 of all, with their runs.
func (c *Client) ReplicationStatus(ctx context.Context, node string, vmid int) ([]ReplicationJob, error) {
	r := newRequest("read the replication jobs of "+node, http.MethodGet, "/nodes/{node}/replication", node)
	return c.replicationJobs(ctx, r.with(form("guest", ifPositive(vmid))))
}

// ScheduleReplication has a job run within a minute. It needs VM.Replicate, which Proxmox 8 lacks.
func (c *Client) ScheduleReplication(ctx context.Context, node, job string) error {
	return c.do(ctx, newRequest("schedule replication job "+job, http.MethodPost, "/nodes/{node}/replication/{id}/schedule_now", node, job))
}
