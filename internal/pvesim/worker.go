package pvesim

import (
	"fmt"
	"runtime"
	"time"
)

// worker is one of Proxmox's processes: the handler of a request, or a task.
// It runs with the cluster's mutex held, and lets go of it only in wait and
// unlocked. Whatever it read before those may have changed after.
type worker struct {
	cluster *Cluster
	node    *node
	who     identity
	task    *task // nil outside a task
	forked  []*task
}

func (c *Cluster) newWorker(n *node, who identity) *worker {
	return &worker{cluster: c, node: n, who: who}
}

// logf adds a line to the task's log. Outside a task it is lost.
func (w *worker) logf(format string, args ...any) {
	if w.task != nil {
		w.task.log = append(w.task.log, fmt.Sprintf(format, args...))
	}
}

// warnf logs a line that makes the task end with WARNINGS.
func (w *worker) warnf(format string, args ...any) {
	if w.task != nil {
		w.task.warnings++
		w.logf("WARN: "+format, args...)
	}
}

// sleep waits for one of Proxmox's own delays.
func (w *worker) sleep(delay time.Duration) error {
	_, err := w.wait(w.cluster.scaled(delay), nil)
	return err
}

// work spends the time that the task is set to take, and is where a planned
// fault strikes. A task calls it when it is midway and holds its locks. Only
// the first call counts; a task that makes none spends the time at its end.
func (w *worker) work() error {
	t := w.task
	if t == nil || t.worked {
		return nil
	}
	t.worked = true
	if t.fate.Time > 0 {
		if _, err := w.wait(t.fate.Time, nil); err != nil {
			return err
		}
	}
	if t.fate.Until != nil {
		if _, err := w.wait(forever, t.fate.Until); err != nil {
			return err
		}
	}
	if t.fate.Kill {
		runtime.Goexit()
	}
	if t.fate.Error != "" {
		return fail("%s", t.fate.Error)
	}
	return nil
}

const forever = 100 * 365 * 24 * time.Hour

// wait lets others run until the event happens or the time is up. It fails if
// the task is asked to stop. If the task is killed it does not return: deferred
// calls run, as the kernel would drop locks, but no error handling does.
func (w *worker) wait(limit time.Duration, event <-chan struct{}) (happened bool, err error) {
	var signal chan struct{}
	if w.task != nil {
		signal = w.task.signal
	}
	timer := time.NewTimer(limit)
	defer timer.Stop()
	w.unlocked(func() {
		select {
		case <-event:
			happened = true
		case <-timer.C:
		case <-signal:
			err = errInterrupted
		case <-w.cluster.closing:
			err = errClosed
		}
	})
	return happened, err
}

// unlocked runs something slow while others go on.
func (w *worker) unlocked(slow func()) {
	if w.task != nil {
		w.task.yield()
	}
	w.cluster.unlock()
	slow()
	w.cluster.lock()
	if w.task != nil && (w.task.killed || w.cluster.closed) {
		runtime.Goexit()
	}
}
