package pvesim

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// This file is the configuration of replication jobs.

const replicationLock = "file-replication_cfg"

var replicationFields = schema{
	"id": matching(`[1-9][0-9]{2,8}-\d{1,9}`).required(), "type": oneOf("local").required(), "target": text().required(),
	"source": text(), "comment": text(), "rate": number().atLeast(1), "disable": boolean(), "remove_job": oneOf("local full"),
	"schedule": formatted(func(schedule string) error { _, err := parseCalendar(schedule); return err }),
}

func init() {
	handle("GET /cluster/replication", nil, nil, (*Cluster).listReplication)
	handle("POST /cluster/replication", replicationFields, mayReplicate, (*Cluster).createReplication)
	handle("PUT /cluster/replication/{id}", replicationFields.with(schema{"type": text(), "target": text(), "delete": text()}), mayReplicate, (*Cluster).updateReplication)
	handle("DELETE /cluster/replication/{id}", schema{"force": boolean(), "keep": boolean()}, mayReplicate, (*Cluster).deleteReplication)
}

func mayReplicate(c *Cluster, r *request) error {
	if c.options.Release == Release8 {
		return c.require(r.who, "/storage", "Datastore.Allocate")
	}
	return c.require(r.who, guestPath(replicatedGuest(r.params["id"])), "VM.Replicate")
}

// replicatedGuest reads the vmid in a job's id, which is VMID-NUMBER.
func replicatedGuest(id string) int {
	text, _, _ := strings.Cut(id, "-")
	vmid, _ := strconv.Atoi(text) // 0 is no guest
	return vmid
}

func (c *Cluster) replicationJobs(vmid int) []string {
	return slices.DeleteFunc(c.membership.replication.ids(), func(id string) bool { return replicatedGuest(id) != vmid })
}

// replicationTo returns the id of the guest's job with that target, or "".
func (c *Cluster) replicationTo(vmid int, target *node) string {
	for _, id := range c.replicationJobs(vmid) {
		if c.membership.replication[id]["target"] == target.name {
			return id
		}
	}
	return ""
}

// redirectReplication follows a guest that has left a node: a job to its new node now sends back.
func (c *Cluster) redirectReplication(g *guest, left *node) {
	for _, id := range c.replicationJobs(g.id) {
		job := c.membership.replication[id]
		if job["source"] = g.node.name; job["target"] == g.node.name {
			job["target"] = left.name
		}
	}
}

func (c *Cluster) forgetReplication(id string) {
	delete(c.membership.replication, id)
	delete(c.membership.replicationStates, id)
}

func (s *storage) replicates() bool { return s.Type == "zfspool" }

// checkReplicable fails if a guest is replicated and the storage cannot be.
func (c *Cluster) checkReplicable(g *guest, s *storage) error {
	if len(c.replicationJobs(g.id)) > 0 && !s.Shared && !s.replicates() {
		return fail("cannot add non-replicatable volume to a replicated VM")
	}
	return nil
}

// mayTakeOver reports whether a volume on a storage can be reassigned to a guest. Unlike a new one, it may not be shared.
func (c *Cluster) mayTakeOver(g *guest, s *storage) bool {
	return len(c.replicationJobs(g.id)) == 0 || s.replicates()
}

// replicatedVolumes silently leaves out a cloud-init drive, and a volume that another vmid owns.
func (c *Cluster) replicatedVolumes(g *guest) (volumes []*volume, err error) {
	for _, use := range g.volumeUses() {
		v := c.ownedVolume(g, use.volid)
		switch {
		case use.cdrom || use.turnsOff("replicate"):
		case strings.HasPrefix(use.volid, "/"):
			err = fail("unable to replicate %s", g.kind.pick("local file/device '"+use.volid+"'", "mountpoint type 'bind'"))
		case v == nil || v.storage.Shared:
		case v.storage.replicates():
			volumes = append(volumes, v)
		default:
			err = fail("missing replicate feature on volume '%s'", use.volid)
		}
	}
	slices.SortFunc(volumes, func(a, b *volume) int { return cmp.Compare(a.id(), b.id()) })
	return volumes, err
}

func (c *Cluster) replicationRow(id string) object {
	row := object{"id": id, "guest": replicatedGuest(id)}
	row["jobnum"], _ = strconv.Atoi(id[strings.Index(id, "-")+1:]) // the schema has checked it
	for key, value := range c.membership.replication[id] {
		row[key] = replicationFields.typed(key, value)
	}
	return row
}

func (c *Cluster) listReplication(r *request) (any, error) {
	rows := []object{}
	for _, id := range c.membership.replication.ids() {
		if c.allowedAny(r.who, guestPath(replicatedGuest(id)), "VM.Audit") {
			rows = append(rows, c.replicationRow(id))
		}
	}
	return rows, nil
}

func (c *Cluster) createReplication(r *request) (any, error) {
	id, jobs := r.params["id"], c.membership.replication
	g, target := c.guests[replicatedGuest(id)], c.node(r.params["target"])
	switch {
	case g == nil:
		return nil, fail("Guest '%d' does not exist.", replicatedGuest(id))
	case target == nil:
		return nil, fail("Target '%s' does not exist.", r.params["target"])
	case target == g.node:
		return nil, fail("Source and target must not be identical")
	case jobs[id] != nil:
		return nil, fail("replication job '%s' already exists", id)
	case c.replicationTo(g.id, target) != "":
		return nil, fail("replication job for guest '%d' to target 'local/%s' already exists", g.id, target.name)
	}
	if volumes, err := c.replicatedVolumes(g); err != nil || len(volumes) == 0 {
		return nil, cmp.Or(err, fail("No replicatable volumes found"))
	}
	return nil, r.editShared(replicationLock, "", func() error {
		jobs[id] = jobs.edited(id, r.params, "id")
		jobs[id]["source"] = g.node.name
		c.wakeScheduler()
		return nil
	})
}

func (c *Cluster) updateReplication(r *request) (any, error) {
	id, jobs := r.params["id"], c.membership.replication
	return nil, r.editShared(replicationLock, "", func() error {
		switch {
		case jobs[id] == nil:
			return fail("no such job '%s'", id)
		case r.params.has("target") || r.params.has("type"):
			return fail("can't change value of fixed parameter 'target'")
		}
		jobs[id] = jobs.edited(id, r.params, "id")
		return nil
	})
}

// deleteReplication leaves the work to the job's next run, unless it is forced.
func (c *Cluster) deleteReplication(r *request) (any, error) {
	id := r.params["id"]
	return nil, r.editShared(replicationLock, "", func() error {
		switch job := c.membership.replication[id]; {
		case r.params.flag("force"):
			c.forgetReplication(id)
		case job == nil:
			return fail("no such job '%s'", id)
		case r.params.flag("keep"):
			job["remove_job"] = "local"
		default:
			job["remove_job"] = "full"
		}
		return nil
	})
}
