package pvesim

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	// keptTasks is how many tasks a node remembers.
	keptTasks  = 2000
	exitKilled = "unexpected status"
)

type task struct {
	upid, kind, id string
	node           *node
	who            identity
	pid, pstart    int
	started, ended time.Time
	// exit is empty while the task runs.
	exit     string
	log      []string
	warnings int

	fate           Fate
	worked, killed bool
	storageLocks   int           // how many it has asked for
	signal         chan struct{} // asks it to stop
	yielded        chan struct{} // closed once it has waited or ended
	done           chan struct{}
}

// fork starts a task on the worker's node and returns its UPID. The task begins
// when the caller next lets go of the mutex.
func (w *worker) fork(kind, id string, run func(*worker) error) string {
	c := w.cluster
	t := &task{
		kind: kind, id: id, node: w.node, who: w.who,
		pid: c.nextPID(), pstart: int(time.Since(c.started)/(10*time.Millisecond)) + 100_000, started: time.Now(),
		signal: make(chan struct{}, 1), yielded: make(chan struct{}), done: make(chan struct{}),
	}
	t.upid = fmt.Sprintf("UPID:%s:%08X:%08X:%08X:%s:%s:%s:", t.node.name, t.pid, t.pstart, t.started.Unix(), kind, id, t.who)
	t.fate = c.takeFate(t)
	c.remember(t)
	w.forked = append(w.forked, t)
	c.spawn(func() {
		c.lock()
		defer c.unlock()
		exit := exitKilled
		defer func() { t.finish(exit) }()
		if t.killed {
			return
		}
		child := &worker{cluster: c, node: t.node, who: t.who, task: t}
		err := run(child)
		if err == nil {
			err = child.work()
		}
		exit = t.conclude(err)
	})
	return t.upid
}

// forkFor is fork for a task whose id is a vmid.
func (w *worker) forkFor(kind string, vmid int, run func(*worker) error) string {
	return w.fork(kind, strconv.Itoa(vmid), run)
}

func (c *Cluster) remember(t *task) {
	n := t.node
	if len(n.tasks) >= 2*keptTasks {
		var running []*task
		for _, old := range n.tasks[:keptTasks] {
			if old.isRunning() {
				running = append(running, old)
			} else {
				delete(c.tasks, old.upid)
			}
		}
		n.tasks = append(running, n.tasks[keptTasks:]...)
	}
	n.tasks = append(n.tasks, t)
	c.tasks[t.upid] = t
}

// conclude writes the last line of the log and returns the exit status.
func (t *task) conclude(err error) string {
	exit, prefix := "OK", "TASK "
	switch {
	case err != nil:
		exit, prefix = strings.ReplaceAll(err.Error(), "\n", " "), "TASK ERROR: "
	case t.warnings > 0:
		exit = "WARNINGS: " + strconv.Itoa(t.warnings)
	}
	t.log = append(t.log, prefix+exit)
	return exit
}

func (t *task) finish(exit string) {
	t.exit, t.ended = exit, time.Now()
	t.yield()
	close(t.done)
}

func (t *task) yield() {
	select {
	case <-t.yielded:
	default:
		close(t.yielded)
	}
}

func isSuccess(exit string) bool { return exit == "OK" || strings.HasPrefix(exit, "WARNINGS") }

func (t *task) isRunning() bool { return t.exit == "" }

// interrupt makes the task's next wait fail, so that it cleans up and ends.
func (t *task) interrupt() {
	select {
	case t.signal <- struct{}{}:
	default:
	}
}

// kill ends the task where it is, with no clean-up.
func (t *task) kill() {
	t.killed = true
	t.interrupt()
}

// await waits for a task that the worker forked, and gives what an endpoint
// with a delay parameter answers: nothing if it ended well in time, or the UPID.
func (w *worker) await(upid string, limit time.Duration) (any, error) {
	t := w.cluster.tasks[upid]
	ended, err := w.wait(limit, t.done)
	switch {
	case err != nil || !ended:
		return upid, err
	case isSuccess(t.exit):
		return nil, nil
	}
	return nil, fail("%s", t.exit)
}
