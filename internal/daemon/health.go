package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

// Heartbeat returns a function that a loop calls each time round. When no call
// comes for longer than limit, /healthz fails and systemd's watchdog goes
// unfed, so an idle loop must beat on a timer of its own.
func (d *Daemon) Heartbeat(loop string, limit time.Duration) (beat func()) {
	start := time.Now()
	var last atomic.Int64 // since start, which keeps to the monotonic clock
	d.health.add(healthCheck{vital: true, run: func() error {
		if silence := time.Since(start) - time.Duration(last.Load()); silence > limit {
			return fmt.Errorf("%s: stuck for %s", loop, silence.Round(time.Second))
		}
		return nil
	}})
	return func() { last.Store(int64(time.Since(start))) }
}

// Check adds a quick check to /healthz. The watchdog ignores it: it is for
// trouble that a restart would not mend, such as NATS being down.
func (d *Daemon) Check(name string, check func() error) {
	d.health.add(healthCheck{run: func() error {
		if err := check(); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}})
}

func (d *Daemon) feedWatchdog(ctx context.Context) {
	timeout, err := systemd.SdWatchdogEnabled(false)
	if err != nil || timeout == 0 {
		return
	}
	ticker := time.NewTicker(timeout / 3)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if err := d.health.alive(); err != nil {
			d.Log.Error("leaving the watchdog unfed, so that systemd restarts us", "error", err)
			continue
		}
		d.notify(systemd.SdNotifyWatchdog)
	}
}

type healthCheck struct {
	vital bool
	run   func() error
}

type health struct {
	mu     sync.Mutex
	checks []healthCheck
}

func (h *health) add(check healthCheck) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.checks = append(h.checks, check)
}

func (h *health) check() error { return h.run(func(healthCheck) bool { return true }) }
func (h *health) alive() error { return h.run(func(c healthCheck) bool { return c.vital }) }

func (h *health) run(wanted func(healthCheck) bool) error {
	h.mu.Lock()
	checks := slices.Clone(h.checks)
	h.mu.Unlock()
	var errs []error
	for _, check := range checks {
		if wanted(check) {
			errs = append(errs, check.run())
		}
	}
	return errors.Join(errs...)
}
