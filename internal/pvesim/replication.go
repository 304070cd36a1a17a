package pvesim

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
)

var replicationFields = schema{
	"id": matching(`[1-9][0-9]{2,8}-\d{1,9}`).required(), "type": oneOf("local").required(), "target": text().required(),
	"source": text(), "schedule": text(), "comment": text(), "rate": number().atLeast(1), "disable": boolean(),
}

func init() {
	handle("GET /cluster/replication", nil, nil, (*Cluster).listReplication)
	handle("POST /cluster/replication", replicationFields, mayReplicate, (*Cluster).createReplication)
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

// replicationTo returns the guest's job with that target, or nil.
func (c *Cluster) replicationTo(vmid int, target *node) params {
	for _, id := range c.replicationJobs(vmid) {
		if job := c.membership.replication[id]; job["target"] == target.name {
			return job
		}
	}
	return nil
}

func (s *storage) replicates() bool { return s.Type == "zfspool" }

// checkReplicable fails if a guest is replicated and the storage cannot be.
func (c *Cluster) checkReplicable(g *guest, s *storage) error {
	if len(c.replicationJobs(g.id)) > 0 && !s.Shared && !s.replicates() {
		return fail("cannot add non-replicatable volume to a replicated VM")
	}
	return nil
}

// replicatedVolumes silently leaves out a volume that another vmid owns.
func (c *Cluster) replicatedVolumes(g *guest) (volumes []*volume, err error) {
	for _, use := range g.volumeUses() {
		v := c.ownedVolume(g, use.volid)
		switch {
		case v == nil || v.storage.Shared || use.cdrom && !use.isCloudInit() || use.turnsOff("replicate"):
		case v.storage.replicates():
			volumes = append(volumes, v)
		default:
			err = fail("missing replicate feature on volume '%s'", use.volid)
		}
	}
	return volumes, err
}

func (c *Cluster) listReplication(r *request) (any, error) {
	rows := []object{}
	for _, row := range c.membership.replication.rows("id", replicationFields) {
		id := row["id"].(string)
		row["guest"] = replicatedGuest(id)
		row["jobnum"], _ = strconv.Atoi(id[strings.Index(id, "-")+1:]) // the schema has checked it
		if c.allowed(r.who, guestPath(replicatedGuest(id)), "VM.Audit") {
			rows = append(rows, row)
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
	}
	if volumes, err := c.replicatedVolumes(g); err != nil || len(volumes) == 0 {
		return nil, cmp.Or(err, fail("No replicatable volumes found"))
	}
	return nil, r.editShared("file-replication_cfg", "", func() error {
		jobs[id] = jobs.edited(id, r.params, "id")
		jobs[id]["source"] = g.node.name
		return nil
	})
}

func (c *Cluster) deleteReplication(r *request) (any, error) {
	id, jobs := r.params["id"], c.membership.replication
	return nil, r.editShared("file-replication_cfg", "", func() error {
		if jobs[id] == nil && !r.params.flag("force") {
			return fail("no such job '%s'", id)
		}
		delete(jobs, id)
		return nil
	})
}

// replicate makes the target's copies of a guest's volumes current, and frees
// those of volumes that the guest no longer has.
func (w *worker) replicate(g *guest, target *node) error {
	c := w.cluster
	volumes, err := c.replicatedVolumes(g)
	if err != nil {
		return err
	}
	if !c.reaches(g.node, target) {
		return fail("Can't connect to destination address using public key")
	}
	for _, s := range c.sortedStorages() {
		if s.replicates() && s.isOn(target) {
			for _, replica := range c.guestVolumes(target, s, g.id) {
				replica.dropReplica()
			}
		}
	}
	for _, v := range volumes {
		if _, err := w.send(v, target, v.storage, v.fileName); err != nil {
			return err
		}
	}
	return nil
}

// dropReplica removes a copy without the entry in Freed, which is about data.
func (v *volume) dropReplica() {
	v.keepSnapshots(func(volumeSnapshot) bool { return false })
	_ = v.claim(-v.size())  // giving room back cannot fail
	_ = os.Remove(v.file()) // if it stays, sending it again says so
	delete(v.cluster.volumes, v.file())
}
