package pvesim

import "time"

// statisticsInterval is how often each node's status daemon reports.
const statisticsInterval = 10 * time.Second

// statistics models the lag of /cluster/resources without a ticker: nothing
// changes while nobody holds the mutex, so the first to take it after a round
// was due can do that round.
type statistics struct {
	due     time.Time
	changed map[*guest]struct{}
}

// report is a guest as the status daemon last saw it.
type report struct {
	sizing
	status   string
	template bool
	started  time.Time
}

func (s *statistics) touch(g *guest) {
	if s.changed == nil {
		s.changed = map[*guest]struct{}{}
	}
	s.changed[g] = struct{}{}
}

func (c *Cluster) collectStatistics() {
	now, s := time.Now(), &c.statistics
	if now.Before(s.due) {
		return
	}
	interval := max(c.scaled(statisticsInterval), 1)
	s.due = now.Add(interval - now.Sub(c.started)%interval)
	c.reportGuests()
}

func (c *Cluster) reportGuests() {
	for g := range c.statistics.changed {
		g.report()
	}
	c.statistics.changed = nil
}

func (g *guest) report() {
	g.reported = &report{sizing: g.driver().sizing(g), status: g.status(), template: g.config.flag("template")}
	if g.isRunning() {
		g.reported.started = g.process.started
	}
}

// RefreshResources brings /cluster/resources up to date at once.
func (c *Cluster) RefreshResources() {
	c.lock()
	defer c.unlock()
	c.reportGuests()
}
