package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"pve-operator/internal/clock"
	"pve-operator/internal/pve"
)

const maxQuoted = 200

// execPauses lie between the polls of a program that has just been started. One that outlasts them is
// polled once in each look, since every poll takes processor time from a guest that is still booting.
var execPauses = []time.Duration{100 * time.Millisecond, 200 * time.Millisecond, 300 * time.Millisecond, 400 * time.Millisecond}

var errStopped = errors.New("the guest is stopped")

// guest makes the checks that go through Proxmox.
type guest struct {
	client  *pve.Client
	address pve.Address
}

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

// runs reads the status, which the probes after it go by.
func (w *watch) runs(ctx context.Context) error {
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

func (g guest) agentAnswers(ctx context.Context) error {
	return blameAgent("the guest agent", g.client.Ping(ctx, g.address))
}

// succeeds runs a program until it exits with 0, and never two of it at once.
func (g guest) succeeds(command []string) probe {
	// The arguments may hold a password.
	awaited := fmt.Sprintf("%q to succeed in the guest", command[0])
	pid, started := 0, false
	// The time may be up in the middle of a slow program's run, which says less than the run before.
	running := "it is still running"
	return func(ctx context.Context) (err error) {
		var pauses []time.Duration
		if !started {
			if pid, err = g.client.Exec(ctx, g.address, command); err != nil {
				return blameAgent(awaited, err)
			}
			started, pauses = true, execPauses
		}
		for ; ; pauses = pauses[1:] {
			status, err := g.client.ExecStatus(ctx, g.address, pid)
			// The agent tells of a program's end once, and that reply may be the lost one.
			started = err == nil && !status.Exited
			switch {
			case err != nil:
				return blameAgent(awaited, err)
			case status.Exited && status.ExitCode == 0:
				return nil
			case status.Exited:
				running = "it is still running, and last ended with " + describeExit(status)
				return &miss{awaited, describeExit(status)}
			case len(pauses) == 0:
				return &miss{awaited, running}
			}
			if !clock.Sleep(ctx, pauses[0]) {
				return ctx.Err()
			}
		}
	}
}

func describeExit(status pve.ExecStatus) string {
	text := fmt.Sprintf("exit status %d", status.ExitCode)
	output := cmp.Or(strings.TrimSpace(status.Stderr), strings.TrimSpace(status.Stdout))
	if output == "" {
		return text
	}
	return fmt.Sprintf("%s, %.*q", text, maxQuoted, output[strings.LastIndexByte(output, '\n')+1:])
}

// blameAgent turns what the guest agent did or failed to do into a miss.
func blameAgent(awaited string, err error) error {
	if e, ok := errors.AsType[*pve.Error](err); ok && (e.Kind == pve.AgentDown || e.Kind == pve.AgentRefused) {
		return &miss{awaited, e.Message}
	}
	return err
}
