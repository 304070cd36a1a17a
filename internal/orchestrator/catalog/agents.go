package catalog

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"pve-operator/internal/bus"
)

const (
	// silenceLimit is how long an agent may send no heartbeat and still count as alive.
	silenceLimit = 4 * bus.HeartbeatInterval
	// askAgainAfter spaces the repeats of a request that did not have its effect.
	askAgainAfter = bus.HeartbeatInterval
)

// Agent is what is known of one node's agent.
type Agent struct {
	Node  string
	Alive bool
	// LastContact is zero for an agent that is only remembered from before a start.
	LastContact    time.Time
	Release        string
	MetricsAddress string
	// WatchesGuests is true while the agent is alive and reports config changes.
	WatchesGuests bool
	Storages      []bus.NodeStorage
	// Refused counts its messages that were malformed or came too fast.
	Refused uint64
}

type agent struct {
	node          string
	beat          bus.Heartbeat
	contact       time.Time
	alive         bool
	reportedAlive bool // the value of alive that OnAgent was last given
	returned      bool // it reconnected since that call
	storages      map[string]*mount

	// The run and number of the last event, and the inventory that is arriving.
	run   string
	seq   uint64
	pages *listing

	// missedEvents means that events were missed, and nothing has been done about it yet.
	missedEvents bool
	guests       bus.GuestChanges
	// checksSignature is true while such a request awaits its answer.
	checksSignature bool

	asked, assigned, warned time.Time
	events, beats           *rate.Limiter
	refused                 uint64
}

// mount is a storage as one node sees it.
type mount struct {
	bus.NodeStorage
	since time.Time // of its State
	// listed means that its files have arrived, with no event lost since.
	listed bool
}

func (m *mount) usable() bool {
	return m != nil && (m.State == bus.StorageOnline || m.State == bus.StorageStandby)
}

func (m *mount) takes(content string) bool { return slices.Contains(m.Content, content) }

func newAgent(node string) *agent {
	return &agent{
		node:     node,
		storages: map[string]*mount{},
		events:   rate.NewLimiter(eventRate, eventBurst),
		beats:    rate.NewLimiter(heartbeatRate, heartbeatBurst),
	}
}

// Agents lists every known agent, by node.
func (c *Catalog) Agents() []Agent {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var list []Agent
	for _, a := range inOrder(c.agents) {
		entry := Agent{
			Node: a.node, Alive: a.alive, LastContact: a.contact, Refused: a.refused,
			Release: a.beat.Release, MetricsAddress: a.beat.MetricsAddress, WatchesGuests: a.alive && a.beat.WatchesGuests,
		}
		for _, m := range inOrder(a.storages) {
			entry.Storages = append(entry.Storages, m.NodeStorage)
		}
		list = append(list, entry)
	}
	return list
}

// WatchesGuests reports whether node's agent is alive, and reports changed configs.
func (c *Catalog) WatchesGuests(node string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.alive(node) && c.agents[node].beat.WatchesGuests
}

// SetNodes names all of the cluster's nodes, online or not. A silent agent of
// any other node has left for good, and is forgotten with its files.
func (c *Catalog) SetNodes(nodes []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for node, a := range c.agents {
		if len(nodes) == 0 || a.alive || a.reportedAlive || time.Since(a.contact) < silenceLimit || slices.Contains(nodes, node) {
			continue
		}
		for _, m := range a.storages {
			c.dropStorage(a, m)
		}
		delete(c.agents, node)
		c.forgetNode(node)
		c.wakeups.Notify()
	}
}

func (c *Catalog) alive(node string) bool {
	a := c.agents[node]
	return a != nil && a.alive
}

// mountOf returns nil if the node is not known to have the storage.
func (c *Catalog) mountOf(node, storage string) *mount {
	if a := c.agents[node]; a != nil {
		return a.storages[storage]
	}
	return nil
}

func (c *Catalog) takeHeartbeat(a *agent, beat bus.Heartbeat, now time.Time) {
	last := a.beat
	// An event may still be on its way when the heartbeat that counts it is
	// read, so it has until the next one.
	if beat.Run == last.Run && last.Seq > 0 && (a.run != last.Run || a.seq < last.Seq) {
		a.run, a.seq = last.Run, last.Seq
		a.markEventsMissed()
	}
	if beat.Run != last.Run && beat.Run != a.run {
		a.run, a.seq = beat.Run, beat.Seq // or its next event would look like a second loss
		a.markEventsMissed()
	}
	if beat.WatchesGuests && !last.WatchesGuests {
		a.guests.All = true
	}
	if a.alive == beat.Leaving || beat.Run != last.Run {
		c.changes.reachability = true
	}
	a.returned = !beat.Leaving && (a.returned || !a.alive)
	a.beat, a.contact, a.alive = beat, now, !beat.Leaving
	c.rememberNode(a.node)
	if beat.Seq < a.seq {
		return // a later event has arrived, with a newer state of the storages
	}
	// Only an inventory removes a storage: a starting agent has none to name yet.
	for _, reported := range beat.Storages {
		c.noteStorage(a, reported, now)
	}
}

// allStoragesUsable is false too for an agent that has just started, and lists no storage yet.
func (a *agent) allStoragesUsable() bool {
	return a.alive && len(a.storages) > 0 && !slices.ContainsFunc(inOrder(a.storages), func(m *mount) bool { return !m.usable() })
}

func (a *agent) markEventsMissed() {
	a.missedEvents, a.pages = true, nil
	for _, m := range a.storages {
		m.listed = false
	}
}

// report holds the callbacks' arguments for one agent.
type report struct {
	node           string
	changed, alive bool
	guests         bus.GuestChanges
}

func (c *Catalog) reviewAgents(ctx context.Context, now time.Time) []report {
	var reports []report
	for _, a := range c.agents {
		if a.alive && now.Sub(a.contact) > silenceLimit {
			a.alive, c.changes.reachability = false, true
		}
		if a.alive && (a.missedEvents || !c.hasListed(a)) && now.Sub(a.asked) >= askAgainAfter {
			a.guests.All = a.guests.All || a.missedEvents
			a.missedEvents, a.asked = false, now
			c.workers.Go(func() { c.askInventory(ctx, a.node) })
		}
		// An agent that left and returned between two passes is reported too: work may have skipped it.
		if changed := a.reportedAlive != a.alive || a.returned; changed || a.guests.All || len(a.guests.VMIDs) > 0 {
			reports = append(reports, report{a.node, changed, a.alive, a.guests})
			a.reportedAlive, a.returned, a.guests = a.alive, false, bus.GuestChanges{}
		}
	}
	return reports
}

// hasListed reports whether the agent's inventories are all in. A storage that
// it cannot read has none to give.
func (c *Catalog) hasListed(a *agent) bool {
	for _, m := range a.storages {
		if m.usable() && !m.listed && c.storages[storageIDOf(a.node, m.NodeStorage)].reader == a.node {
			return false
		}
	}
	return true
}

func (c *Catalog) askInventory(ctx context.Context, node string) {
	if _, err := ask(ctx, c, bus.AgentInventory, node, struct{}{}); err != nil && ctx.Err() == nil {
		c.cfg.Log.Debug("no inventory", "node", node, "error", err)
	}
}

func (c *Catalog) runCallbacks(r report) {
	if r.changed {
		if r.alive {
			c.cfg.Log.Info("agent is heard", "node", r.node)
		} else {
			c.cfg.Log.Warn("agent is silent; its files are unknown, not gone", "node", r.node)
		}
		if c.cfg.OnAgent != nil {
			c.cfg.OnAgent(r.node, r.alive)
		}
	}
	if c.cfg.OnGuests == nil {
		return
	}
	if r.guests.All {
		c.cfg.OnGuests(r.node, bus.GuestChanges{All: true})
	} else if len(r.guests.VMIDs) > 0 {
		c.cfg.OnGuests(r.node, bus.GuestChanges{VMIDs: slices.Compact(slices.Sorted(slices.Values(r.guests.VMIDs)))})
	}
}

// inOrder returns a map's values in the order of their keys.
func inOrder[V any](m map[string]V) []V {
	values := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}
