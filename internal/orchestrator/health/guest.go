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

func (g guest) agentAnswers(ctx context.Context) error {
	return missIfAgentFailed("the guest agent", g.client.Ping(ctx, g.address))
}

// succeeds runs a program until it exits with 0. The next run waits for the last one's end, or for a poll that fails.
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
				return missIfAgentFailed(awaited, err)
			}
			started, pauses = true, execPauses
		}
		for ; ; pauses = pauses[1:] {
			status, err := g.client.ExecStatus(ctx, g.address, pid)
			// The agent tells of a program's end once, and that reply may be the lost one.
			started = err == nil && !status.Exited
			switch {
			case err != nil:
				return missIfAgentFailed(awaited, err)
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

// missIfAgentFailed turns what the guest agent did or failed to do into a miss.
func missIfAgentFailed(awaited string, err error) error {
	if e, ok := errors.AsType[*pve.Error](err); ok && (e.Kind == pve.AgentDown || e.Kind == pve.AgentRefused) {
		return &miss{awaited, e.Message}
	}
	return err
}
