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

const (
	// A program gets execPolls pauses of execPause to end within one look.
	execPolls = 10
	execPause = 100 * time.Millisecond
	maxQuoted = 200
)

var errStopped = errors.New("the guest is stopped")

// guest makes the checks that go through Proxmox.
type guest struct {
	client  *pve.Client
	address pve.Address
}

// runsFor passes once the guest has run for d without a break.
func (g guest) runsFor(d time.Duration) probe {
	awaited := "the guest to run"
	if d > 0 {
		awaited = fmt.Sprintf("the guest to stay up for %s", d)
	}
	since, uptime := time.Now(), time.Duration(0)
	return func(ctx context.Context) error {
		status, err := g.client.Status(ctx, g.address)
		switch {
		case err != nil:
			return err
		case !status.Running:
			return errStopped
		case status.QMPStatus != "" && status.QMPStatus != "running":
			since = time.Now()
			return &miss{awaited, "QEMU's state is " + status.QMPStatus}
		case status.Uptime < uptime: // HA started it again between two looks
			since = time.Now()
		}
		uptime = status.Uptime
		if ran := time.Since(since); ran < d {
			return &miss{awaited, fmt.Sprintf("it has run for only %s", ran.Round(time.Second))}
		}
		return nil
	}
}

func (g guest) agentAnswers(ctx context.Context) error {
	return blameAgent("the guest agent", g.client.Ping(ctx, g.address))
}

// succeeds runs a program until it exits with 0, and never two of it at once.
func (g guest) succeeds(command []string) probe {
	// The arguments may hold a password.
	awaited := fmt.Sprintf("%q to succeed in the guest", command[0])
	pid, started := 0, false
	return func(ctx context.Context) (err error) {
		if !started {
			if pid, err = g.client.Exec(ctx, g.address, command); err != nil {
				return blameAgent(awaited, err)
			}
			started = true
		}
		for range execPolls {
			status, err := g.client.ExecStatus(ctx, g.address, pid)
			// The agent tells of a program's end once, and that reply may be the lost one.
			started = err == nil && !status.Exited
			switch {
			case err != nil:
				return blameAgent(awaited, err)
			case status.Exited && status.ExitCode == 0:
				return nil
			case status.Exited:
				return &miss{awaited, describeExit(status)}
			}
			if !clock.Sleep(ctx, execPause) {
				return ctx.Err()
			}
		}
		return &miss{awaited, "it is still running"}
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
