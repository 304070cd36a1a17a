package pvesim

import "time"

// StopAll stops a node's guests, as the node does before it shuts down. The task
// then lasts for slowest, as if one more guest took that long. The node stays up.
func (c *Cluster) StopAll(node string, slowest time.Duration) error {
	return c.forAllGuests(node, "stopall", func(w *worker, guests []*guest) error {
		for _, g := range guests {
			if !g.isRunning() {
				continue
			}
			if err := g.driver().stop(w, g.id); err != nil {
				return err
			}
		}
		return w.sleep(slowest)
	})
}

// StartAll starts a node's guests that have onboot, as the node does after it has
// booted, but only after delay, as if an earlier guest had startup: up=DELAY.
func (c *Cluster) StartAll(node string, delay time.Duration) error {
	return c.forAllGuests(node, "startall", func(w *worker, guests []*guest) error {
		err := w.sleep(delay)
		for _, g := range guests {
			if err == nil && !g.isRunning() && g.config.flag("onboot") {
				err = g.driver().start(w, g.id)
			}
		}
		return err
	})
}

func (c *Cluster) forAllGuests(node, task string, run func(*worker, []*guest) error) error {
	n := c.mustNode(node)
	c.lock()
	defer c.unlock()
	w := c.newWorker(n, rootUser)
	w.fork(task, "", func(w *worker) error { return run(w, sortedGuests(n.guests)) })
	return w.awaitForked()
}
