// Package health waits for a guest that was just started to prove that it works.
package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"pve-operator/internal/clock"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
	"pve-operator/internal/spec"
)

const (
	defaultTimeout = 5 * time.Minute
	defaultProbe   = 500 * time.Millisecond
	// maxUnanswered looks in a row end the wait, so that an outage of Proxmox shows
	// as one, while a single lost reply does not start the wait over.
	maxUnanswered = 3
)

// ErrUnhealthy marks a verdict on the guest itself.
var ErrUnhealthy = errors.New("unhealthy")

// Check says what one guest must pass.
type Check struct {
	Guest pve.Address
	// MACs are those of the guest's NICs, whose addresses are preferred.
	MACs []string
	// Agent asks for an answer from the guest agent.
	Agent bool
	// Health names the tcp, http and exec checks. Its Agent and Timeout are the
	// caller's to settle, in the fields of those names here.
	Health spec.Health
	// Life is how a VM with no named check shows that its system runs, or nil.
	Life *step.Life
	// Mounts must be mounted. HasAgent says that a guest agent may be asked about them.
	Mounts   []step.Mount
	HasAgent bool
	// Timeout bounds the wait. StayUp is how long a guest with no named check
	// must run. Probe is the pause between two looks.
	Timeout, StayUp, Probe time.Duration
}

// A probe makes one try of one check. It returns nil for a pass, a *miss for an
// answer that is not good enough yet, and any other error if it could not ask.
type probe func(context.Context) error

type miss struct{ awaited, answer string }

func (m *miss) Error() string { return fmt.Sprintf("%s; last answer: %s", m.awaited, m.answer) }

// Await returns nil once every check passes in one look.
//
// An error that wraps ErrUnhealthy rests on what the guest answered when its time
// was up, or on seeing it stopped. Any other error says nothing about the guest.
func Await(ctx context.Context, client *pve.Client, check Check) error {
	return await(ctx, client, check, systemNetwork())
}

func await(ctx context.Context, client *pve.Client, check Check, network network) error {
	check.Timeout = cmp.Or(check.Timeout, defaultTimeout)
	deadline := time.Now().Add(check.Timeout)
	probes := check.probes(client, network, deadline)
	for unanswered := 0; ; {
		last := !time.Now().Before(deadline)
		err := look(ctx, probes)
		_, missed := errors.AsType[*miss](err)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case pve.KindOf(err) == pve.NotRunning, errors.Is(err, errStopped):
			return check.stopped()
		case missed && last:
			return fmt.Errorf("%w: waited %s for %w", ErrUnhealthy, check.Timeout, err)
		case missed:
			unanswered = 0
		default:
			if unanswered++; unanswered == maxUnanswered || !isTransient(err) {
				return err
			}
		}
		pause := cmp.Or(check.Probe, defaultProbe)
		if left := time.Until(deadline); left > 0 {
			pause = min(pause, left)
		}
		if !clock.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

func (c Check) stopped() error {
	if len(c.Mounts) == 0 {
		return fmt.Errorf("%w: %s stopped after its start", ErrUnhealthy, c.Guest)
	}
	return fmt.Errorf("%w: %s stopped after its start, as it does when it cannot mount a volume; its console says why", ErrUnhealthy, c.Guest)
}

func (c Check) probes(client *pve.Client, network network, deadline time.Time) []probe {
	g := guest{client: client, address: c.Guest}
	remote := remote{guest: g, macs: c.MACs, network: network}
	var named []probe
	if c.Agent {
		named = append(named, g.agentAnswers)
	}
	if c.Health.TCP != nil {
		named = append(named, remote.accepts(*c.Health.TCP))
	}
	if c.Health.HTTP != nil {
		named = append(named, remote.serves(*c.Health.HTTP))
	}
	if len(c.Health.Exec) > 0 {
		named = append(named, g.succeeds(c.Health.Exec))
	}

	w := &watch{guest: g, stayUp: min(c.StayUp, c.Timeout), since: time.Now()}
	probes := append([]probe{w.readStatus}, named...)
	if len(named) == 0 && c.Life != nil {
		probes = append(probes, w.showsLife(*c.Life))
	}
	if len(c.Mounts) > 0 {
		probes = append(probes, w.hasMounted(c.Mounts, c.HasAgent))
	}
	if len(named) == 0 {
		probes = append(probes, settles(w.stayUp, deadline), w.staysUp)
	}
	return probes
}

// look tries the probes in order, up to the first that does not pass.
func look(ctx context.Context, probes []probe) error {
	for _, try := range probes {
		if err := try(ctx); err != nil {
			return err
		}
	}
	return nil
}

// isTransient reports whether trouble with Proxmox can go away by itself.
func isTransient(err error) bool {
	kind := pve.KindOf(err)
	return kind == pve.Unreachable || kind == pve.Busy || kind == pve.NoQuorum || kind == pve.Other
}
