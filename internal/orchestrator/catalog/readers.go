package catalog

import (
	"context"
	"slices"
	"time"

	"pve-operator/internal/bus"
)

// assignReaders gives each shared storage to one agent, and tells any agent
// whose heartbeat shows another assignment.
func (c *Catalog) assignReaders(ctx context.Context, now time.Time) {
	reads := map[string][]string{}
	for id, s := range c.storages {
		if !id.shared() {
			continue
		}
		if reader := c.pickReader(s, now); reader != s.reader {
			c.cfg.Log.Info("chose the reader of a shared storage", "storage", id.name, "node", reader)
			s.reader, c.changes.reachability = reader, true
			a := c.agents[reader]
			a.storages[id.name].listed, a.assigned = false, time.Time{}
		}
		reads[s.reader] = append(reads[s.reader], id.name)
	}
	for node, a := range c.agents {
		wanted := slices.Sorted(slices.Values(reads[node]))
		if !a.alive || now.Sub(a.assigned) < askAgainAfter || slices.Equal(wanted, slices.Sorted(slices.Values(a.beat.Reads))) {
			continue
		}
		a.assigned = now
		c.workers.Go(func() {
			if _, err := ask(ctx, c, bus.AgentAssign, node, bus.AssignRequest{Reads: wanted}); err != nil && ctx.Err() == nil {
				c.cfg.Log.Warn("could not assign shared storages", "node", node, "error", err)
			}
		})
	}
}

// pickReader keeps a reader that works, since a new one has to hash every file.
func (c *Catalog) pickReader(s *storage, now time.Time) string {
	if m := c.mountOf(s.reader, s.name); m != nil && m.Shared {
		a := c.agents[s.reader]
		heard := a.alive || a.contact.IsZero() && !c.isSettled()
		if heard && (m.usable() || now.Sub(m.since) < silenceLimit) {
			return s.reader
		}
	}
	able := slices.DeleteFunc(c.nodesOf(s.storageID), func(node string) bool {
		return !c.alive(node) || !c.mountOf(node, s.name).usable()
	})
	for _, node := range able {
		if slices.Contains(c.agents[node].beat.Reads, s.name) {
			return node
		}
	}
	if len(able) == 0 || s.reader == "" && c.awaitsAgents() {
		return s.reader
	}
	return able[0]
}

// awaitsAgents reports whether an agent from before the start may still send its first heartbeat.
func (c *Catalog) awaitsAgents() bool {
	for _, a := range c.agents {
		if a.contact.IsZero() && !c.isSettled() {
			return true
		}
	}
	return false
}
