package pvesim

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// This file is when replication jobs run, and what a node says about them.

const (
	defaultReplicationSchedule = "*/15"
	// scheduledRunLockWait is short, since the next round tries again.
	scheduledRunLockWait = 2 * time.Second
)

func init() {
	const path = "/nodes/{node}/replication"
	id := schema{"id": replicationFields["id"]}
	handle("GET "+path, schema{"guest": vmidField}, nil, (*Cluster).listReplicationStatus)
	handle("GET "+path+"/{id}/status", id, nil, (*Cluster).readReplicationStatus)
	handle("POST "+path+"/{id}/schedule_now", id, mayReplicate, (*Cluster).scheduleReplication)
}

// replicationState is what the guest's node remembers of a job.
type replicationState struct {
	// lastTry and lastSync are the Unix times at which the last run, and the last good one, began.
	lastTry, lastSync int64
	failures          int
	failure           string
	hasRun            bool
	duration          time.Duration
	// pid is 0 between runs.
	pid int
}

func (c *Cluster) replicationState(id string) *replicationState {
	states := c.membership.replicationStates
	if states[id] == nil {
		states[id] = &replicationState{}
	}
	return states[id]
}

// record notes the outcome of a run, and returns it.
func (s *replicationState) record(err error) error {
	if err != nil {
		s.failures, s.failure = s.failures+1, err.Error()
	} else {
		s.failures, s.failure, s.lastSync = 0, "", s.lastTry
	}
	return err
}

// nextSync returns the Unix time from which a job is due. It is 0 while a job that has failed waits for its target.
func (c *Cluster) nextSync(g *guest, id string) int64 {
	job, state, speed := c.membership.replication[id], c.replicationState(id), c.options.Speed
	lastTry := int64(float64(state.lastTry) * speed) // on a clock that runs at Speed
	var next int64
	switch {
	case job.has("remove_job"):
		return 1
	case state.failures == 0:
		schedule, _ := parseCalendar(cmp.Or(job["schedule"], defaultReplicationSchedule)) // the schema has checked it
		next = schedule.next(lastTry)
	case !c.reaches(g.node, c.node(job["target"])):
		return 0
	case state.failures <= 3:
		next = lastTry + int64(state.failures)*5*60
	default:
		next = lastTry + 30*60
	}
	return int64(math.Ceil(float64(next) / speed))
}

// localReplicationJobs lists the jobs of the guests on a node.
func (c *Cluster) localReplicationJobs(n *node) []string {
	return slices.DeleteFunc(c.membership.replication.ids(), func(id string) bool { return n.guests[replicatedGuest(id)] == nil })
}

func (c *Cluster) replicationStatus(id string) object {
	g, state := c.guests[replicatedGuest(id)], c.replicationState(id)
	row := c.replicationRow(id)
	row["vmtype"], row["next_sync"] = g.kind, c.nextSync(g, id)
	row["last_sync"], row["last_try"], row["fail_count"] = state.lastSync, state.lastTry, state.failures
	if state.hasRun {
		row["duration"] = state.duration.Seconds()
	}
	if state.failure != "" {
		row["error"] = state.failure
	}
	if state.pid != 0 {
		row["pid"] = state.pid
	}
	return row
}

func (c *Cluster) listReplicationStatus(r *request) (any, error) {
	rows := []object{}
	for _, id := range c.localReplicationJobs(r.node) {
		if vmid := replicatedGuest(id); r.params.integerOr("guest", vmid) == vmid && c.allowedAny(r.who, guestPath(vmid), "VM.Audit") {
			rows = append(rows, c.replicationStatus(id))
		}
	}
	return rows, r.editShared(replicationLock, "", func() error { return nil }) // Proxmox reads under that lock
}

func (c *Cluster) readReplicationStatus(r *request) (any, error) {
	id := r.params["id"]
	if err := r.editShared(replicationLock, "", func() error { return nil }); err != nil {
		return nil, err
	}
	if !slices.Contains(c.localReplicationJobs(r.node), id) {
		return nil, fail("no such replication job '%s'", id)
	}
	return c.replicationStatus(id), c.require(r.who, guestPath(replicatedGuest(id)), "VM.Audit")
}

// scheduleReplication only makes the job due at the next round. It waits for
// a run in progress, and does nothing on another node than the guest's.
func (c *Cluster) scheduleReplication(r *request) (any, error) {
	id := r.params["id"]
	if c.membership.replication[id] == nil {
		return nil, fail("no such replication job '%s'", id)
	}
	g := r.node.guests[replicatedGuest(id)]
	if g == nil {
		return "", nil
	}
	return "", r.holding(migrationLock(g), lockWait, func() error {
		c.replicationState(id).lastTry = 0
		return nil
	})
}

// wakeScheduler plays pvescheduler, whose rounds begin at each full minute, for as long as there are jobs.
func (c *Cluster) wakeScheduler() {
	m := &c.membership
	if m.schedulerAwake || len(m.replication) == 0 {
		return
	}
	m.schedulerAwake = true
	round := c.scaled(time.Minute)
	c.spawn(func() {
		if !c.pause(round - time.Duration(time.Now().UnixNano())%round) {
			return
		}
		c.lock()
		defer c.unlock()
		for _, n := range c.nodes {
			if !m.replicating[n] && c.checkQuorum(n) == nil {
				m.replicating[n] = true
				c.spawn(func() { c.runDueJobs(n) })
			}
		}
		m.schedulerAwake = false
		c.wakeScheduler()
	})
}

// runDueJobs runs a node's jobs one after the other, each at most once.
func (c *Cluster) runDueJobs(n *node) {
	c.lock()
	defer c.unlock()
	defer delete(c.membership.replicating, n)
	w := c.newWorker(n, rootUser)
	for _, id := range c.localReplicationJobs(n) {
		g, job := n.guests[replicatedGuest(id)], c.membership.replication[id]
		if g == nil || job == nil || job.flag("disable") && !job.has("remove_job") {
			continue
		}
		if next := c.nextSync(g, id); next != 0 && next <= time.Now().Unix() {
			// The job's state has the outcome.
			_ = w.holding(migrationLock(g), scheduledRunLockWait, func() error {
				if g.node != n {
					return nil
				}
				return w.replicate(g, id)
			})
		}
	}
}
