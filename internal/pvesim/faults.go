package pvesim

import "time"

// Fate is what happens to a task when it is midway: it holds its locks, and an
// import has made its volume but not yet named it in the config.
type Fate struct {
	// Time is how long it works there.
	Time time.Duration
	// Until, if set, keeps it there until the channel is closed.
	Until <-chan struct{}
	// Kill then ends it with no clean-up, as a crash would.
	Kill bool
	// Error then fails it with this text, after its clean-up.
	Error string
}

type faults struct{}

func (c *Cluster) fateOf(*task) Fate { return Fate{Time: c.options.TaskTime} }
