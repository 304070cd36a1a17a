package pvesim

import "strconv"

// membershipState is what the cluster keeps about guests outside their configs.
type membershipState struct {
	pools       map[string]*pool
	poolByGuest map[int]string
	firewalls   map[int]*firewall
	replication sections
	backupJobs  sections
	archives    map[string]*archive // by real path
	ha          haManager
	// isolated holds the nodes that run but reach no other.
	isolated map[*node]bool

	replicationStates map[string]*replicationState // by job
	// replicating holds the nodes whose last round of jobs has not ended.
	replicating    map[*node]bool
	schedulerAwake bool
}

func (c *Cluster) initMembership() {
	c.membership = membershipState{
		pools: map[string]*pool{}, poolByGuest: map[int]string{}, firewalls: map[int]*firewall{},
		replication: sections{}, backupJobs: sections{}, archives: map[string]*archive{}, isolated: map[*node]bool{},
		replicationStates: map[string]*replicationState{}, replicating: map[*node]bool{},
		ha: haManager{resources: sections{}, groups: sections{}, rules: sections{}, services: map[string]*haService{}},
	}
}

// checkRemovable fails if HA or replication keeps a guest from being destroyed without purge.
func (c *Cluster) checkRemovable(g *guest) error {
	if c.membership.ha.resources[g.serviceID()] != nil {
		return fail("unable to remove %s %d - used in HA resources and purge parameter not set.", g.kind.label(), g.id)
	}
	if jobs := c.replicationJobs(g.id); len(jobs) > 0 {
		return fail("There is a replication job '%s' for guest '%d' - Please remove that first.", jobs[0], g.id)
	}
	return nil
}

// forgetGuest drops a destroyed guest's ACLs, pool membership and firewall,
// and with purge its place in HA and in jobs.
func (c *Cluster) forgetGuest(g *guest, purge bool) {
	m := &c.membership
	delete(c.access.acls, g.aclPath())
	delete(m.poolByGuest, g.id)
	delete(m.firewalls, g.id)
	if !purge {
		return
	}
	m.ha.remove(g.serviceID(), true)
	for _, id := range c.replicationJobs(g.id) {
		c.forgetReplication(id)
	}
	m.backupJobs.dropMember("vmid", strconv.Itoa(g.id))
}

// editShared changes a file that all nodes share, under its cluster lock. A
// failure text goes before any error, and turns even a 400 into a 500.
func (w *worker) editShared(lock, failure string, edit func() error) error {
	err := fail("cfs-lock '%s' error: no quorum!", lock)
	if w.cluster.checkQuorum(w.node) == nil {
		err = edit()
	}
	if err == nil || failure == "" {
		return err
	}
	return fail("%s: %v", failure, err)
}
