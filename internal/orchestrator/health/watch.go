package health

import (
	"context"
	"fmt"
	"time"

	"pve-operator/internal/pve"
)

// watch is what the guest's status has shown during one check.
type watch struct {
	guest
	stayUp time.Duration
	// since is from when it has been seen to run without a break.
	since  time.Time
	uptime time.Duration
	// counters has the last drives that Proxmox showed.
	counters pve.Counters
}

// readStatus passes for a running guest, and records what the probes after it go by.
func (w *watch) readStatus(ctx context.Context) error {
	status, err := w.client.Status(ctx, w.address)
	switch {
	case err != nil:
		return err
	case !status.Running:
		return errStopped
	case status.QMPStatus != "" && status.QMPStatus != "running":
		w.since = time.Now()
		return &miss{"the guest to run", "QEMU's state is " + status.QMPStatus}
	case status.Uptime < w.uptime: // HA started it again between two looks
		w.since, w.counters = time.Now(), pve.Counters{}
	}
	if status.Counters.Drives == nil {
		status.Counters.Drives = w.counters.Drives
	}
	w.uptime, w.counters = status.Uptime, status.Counters
	return nil
}

func (w *watch) staysUp(context.Context) error {
	if ran := time.Since(w.since); ran < w.stayUp {
		return &miss{fmt.Sprintf("the guest to stay up for %s", w.stayUp), fmt.Sprintf("it has run for only %s", ran.Round(time.Second))}
	}
	return nil
}

// givesNoCounters tells a QEMU whose counters Proxmox never shows from one that was slow once.
func (w *watch) givesNoCounters() bool {
	return w.counters.Drives == nil && time.Since(w.since) >= w.stayUp
}

// settles passes when d has gone by since it was first reached, or at the
// deadline. A guest that fails to mount a volume powers off after its first writes.
func settles(d time.Duration, deadline time.Time) probe {
	var since time.Time
	return func(context.Context) error {
		if since.IsZero() {
			since = time.Now()
		}
		if time.Since(since) < d && time.Now().Before(deadline) {
			return &miss{fmt.Sprintf("the guest to stay up for %s", d), "its system has only just started"}
		}
		return nil
	}
}
