package pvesim

import (
	"cmp"
	"slices"
	"time"
)

// connectWait is how long a node tries to reach one that is gone.
const connectWait = 3 * time.Second

func init() {
	handle("GET /cluster/status", nil, needs("/", "Sys.Audit"), (*Cluster).clusterStatus)
}

func (c *Cluster) reaches(from, to *node) bool {
	isolated := c.membership.isolated
	return !from.offline && !to.offline && (from == to || !isolated[from] && !isolated[to])
}

// forward fails if the node that received a request cannot reach the one in its path.
func (c *Cluster) forward(r *request) error {
	if c.reaches(r.entry, r.node) {
		return nil
	}
	if err := r.sleep(connectWait); err != nil {
		return err
	}
	return httpError(595, "No route to host", "")
}

// checkQuorum fails if a node may not write to /etc/pve.
func (c *Cluster) checkQuorum(n *node) error {
	votes := 0
	for _, other := range c.nodes {
		votes += bit(c.reaches(n, other))
	}
	if 2*votes <= len(c.nodes) || c.membership.isolated[n] {
		return fail("cluster not ready - no quorum?")
	}
	return nil
}

func (c *Cluster) clusterStatus(r *request) (any, error) {
	var rows []object
	clustered := len(c.nodes) > 1 || c.membership.isolated[r.node]
	if clustered {
		rows = append(rows, object{
			"id": "cluster", "type": "cluster", "name": "sim", "nodes": len(c.nodes), "version": len(c.nodes),
			"quorate": bit(c.checkQuorum(r.node) == nil),
		})
	}
	for _, n := range c.nodes {
		rows = append(rows, object{
			"id": "node/" + n.name, "type": "node", "name": n.name, "nodeid": n.number * bit(clustered), "ip": n.address(),
			"level": "", "local": bit(n == r.node), "online": bit(c.reaches(r.node, n)),
		})
	}
	return rows, nil
}

// StopNode cuts a node's power. Its guests stop, its tasks die with no clean-up,
// and calls for it get a 595. Without a majority, the others lose their quorum.
func (c *Cluster) StopNode(name string) {
	c.lock()
	defer c.unlock()
	n := c.mustNode(name)
	n.offline = true
	for _, t := range n.tasks {
		if t.isRunning() {
			t.kill()
		}
	}
	for _, g := range sortedGuests(n.guests) {
		c.powerOff(g)
	}
	c.membersChanged()
}

// IsolateNode cuts a node off from the others while it and its guests run on. It
// still answers, without quorum; so does the node of a cluster of one.
func (c *Cluster) IsolateNode(name string) {
	c.lock()
	defer c.unlock()
	c.membership.isolated[c.mustNode(name)] = true
	c.membersChanged()
}

// ReturnNode undoes StopNode and IsolateNode. After a stop, the node starts its
// guests that have onboot set, if it has quorum.
func (c *Cluster) ReturnNode(name string) {
	c.lock()
	defer c.unlock()
	n := c.mustNode(name)
	booted := n.offline
	n.offline = false
	delete(c.membership.isolated, n)
	c.membersChanged()
	if !booted || c.checkQuorum(n) != nil {
		return
	}
	for _, g := range sortedGuests(n.guests) {
		if g.config["lock"] == "backup" {
			_ = c.setLock(g, "") // it fails only without quorum
		}
		if g.config.flag("onboot") && !g.config.flag("template") && c.haState(g.id) == "" {
			c.newWorker(n, rootUser).forkFor(g.kind.taskType("start"), g.id, func(w *worker) error { return g.driver().start(w, g.id) })
		}
	}
}

func (c *Cluster) membersChanged() {
	c.etcChanged()
	c.wakeHA()
}

// workingNode returns the first node that has quorum, or else the first that is up.
func (c *Cluster) workingNode() *node {
	c.lock()
	defer c.unlock()
	up := slices.IndexFunc(c.nodes, func(n *node) bool { return !n.offline })
	return cmp.Or(c.quorateNode(), c.nodes[max(up, 0)])
}

func (c *Cluster) quorateNode() *node {
	for _, n := range c.nodes {
		if c.checkQuorum(n) == nil {
			return n
		}
	}
	return nil
}
