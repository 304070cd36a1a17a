package pve

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"pve-operator/internal/clock"
)

// Proxmox ends the connection after each read of a task's status, so each poll costs it a
// TLS handshake. Polls are therefore most frequent when a task is likely to end.
const (
	// A task is polled at this fraction of its age, so following it adds a
	// hundredth to its duration at most.
	pollsPerAge = 100
	// earlyPause is the most by which a task that is quicker than all recent
	// ones of its type is noticed late.
	earlyPause  = 250 * time.Millisecond
	recentTasks = 8
)

// taskDurations holds how long the recent tasks of each type were seen to run.
type taskDurations struct {
	mu     sync.Mutex
	byType map[string][]time.Duration
}

func (d *taskDurations) add(taskType string, duration time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byType == nil {
		d.byType = map[string][]time.Duration{}
	}
	recent := d.byType[taskType]
	if len(recent) == recentTasks {
		recent = recent[1:]
	}
	d.byType[taskType] = append(recent, duration)
}

// shortest is zero for a type that was never followed.
func (d *taskDurations) shortest(taskType string) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.byType[taskType]) == 0 {
		return 0
	}
	return slices.Min(d.byType[taskType])
}

func (c *Client) exitStatus(ctx context.Context, task Task) (exit string, err error) {
	r := task.request("follow", http.MethodGet, "/status")
	began := time.Now()
	// The last poll that saw it run, since the one that sees it ended may be late.
	var duration time.Duration
	err = c.poll(ctx, r, c.durations.shortest(task.Type), func() (bool, error) {
		age := time.Since(began)
		status, err := fetch[struct{ Status, ExitStatus text }](ctx, c, r)
		if status.Status == "running" {
			duration = age
		}
		exit = string(status.ExitStatus)
		return status.Status == "stopped" && exit != "", err
	})
	if err == nil {
		c.durations.add(task.Type, duration)
	}
	return exit, err
}

// poll calls done until it returns true, which is unlikely before the age of earliest. It
// keeps polling through an outage, which a restarting node also shows as a 500.
func (c *Client) poll(ctx context.Context, r request, earliest time.Duration, done func() (bool, error)) error {
	started := time.Now()
	answered := started
	for pause := min(earliest, earlyPause, c.waits.PollMax); ; {
		if pause > 0 && !clock.Sleep(ctx, pause) {
			return r.interrupted(ctx, true)
		}
		finished, err := done()
		pause = c.waits.pollPause(time.Since(started), earliest)
		switch kind := KindOf(err); {
		case err == nil && finished:
			return nil
		case err == nil:
			answered = time.Now()
		case kind != Unreachable && kind != Other, time.Since(answered) > c.waits.Outage:
			return err
		default:
			pause = c.waits.Pause
		}
	}
}

func (w Waits) pollPause(age, earliest time.Duration) time.Duration {
	pause := max(age/pollsPerAge, min(earliest-age, earlyPause))
	return max(min(pause, w.PollMax), w.PollMin)
}
