package execute

import (
	"context"
	"fmt"
	"slices"
	"time"

	"pve-operator/internal/clock"
	"pve-operator/internal/cluster"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/pve"
)

// HA only takes note of a request, so each is followed until HA has acted.

// haPatience is how long HA gets to act on a request: its loops take some 20 s.
const haPatience = 2 * time.Minute

func underHA(g *cluster.Guest) bool { return g.HA != nil && g.HA.State != string(pve.HAIgnored) }

// awaitHA waits for a power state that a call under HA has only asked for.
func (e *Executor) awaitHA(ctx context.Context, g *cluster.Guest, running bool, patience time.Duration, err error) error {
	if err != nil || !underHA(g) {
		return err
	}
	return e.until(ctx, patience, "HA has not acted on "+g.String(), func() (bool, error) {
		state, err := e.Client.Status(ctx, observer.AddressOf(g))
		if pve.KindOf(err) == pve.NotFound {
			return true, nil // HA chose another node.
		}
		return state.Running == running, err
	})
}

func (e *Executor) migrate(ctx context.Context, g *cluster.Guest, node string) (pve.Result, error) {
	at := observer.AddressOf(g)
	result, err := e.Client.Migrate(ctx, at, pve.Migration{Node: node, Running: g.Running})
	at.Node = node
	if err == nil && underHA(g) {
		err = e.awaitMove(ctx, g, node)
	}
	return result, e.placed(at, g.Pool, err)
}

// awaitMove follows a migration under HA. After a failure HA only gives the guest its old state back.
func (e *Executor) awaitMove(ctx context.Context, g *cluster.Guest, node string) error {
	const patience = 24 * time.Hour
	idleSince := time.Now()
	return e.until(ctx, patience, "HA has not moved "+g.String(), func() (bool, error) {
		row, err := e.listedAs(ctx, g)
		switch {
		case err != nil || row.Node == node:
			return true, err
		case row.HAState == "migrate" || row.HAState == "relocate":
			idleSince = time.Now()
		case time.Since(idleSince) > haPatience:
			return false, fmt.Errorf("HA has given up moving %s to %s, or its rules forbid that; see the guest's task history on %s", g, node, g.Node)
		}
		return false, nil
	})
}

func (e *Executor) listedAs(ctx context.Context, g *cluster.Guest) (pve.Guest, error) {
	resources, err := e.Client.Resources(ctx)
	if i := slices.IndexFunc(resources.Guests, func(row pve.Guest) bool { return row.VMID == g.VMID }); i >= 0 {
		return resources.Guests[i], nil
	}
	return pve.Guest{}, err
}

func (e *Executor) setHA(ctx context.Context, g *cluster.Guest, want cluster.HA) error {
	at, have := observer.AddressOf(g), cluster.HA{}
	var err error
	if g.HA == nil {
		err = e.Client.AddToHA(ctx, at, pve.HAResource{State: pve.HAState(want.State)})
	} else if have = *g.HA; have.State != want.State {
		err = e.Client.SetHAState(ctx, at, pve.HAState(want.State))
	}
	if err == nil && have.Group != want.Group {
		err = e.Client.SetHAGroup(ctx, at, want.Group)
	}
	if err == nil && want.State == string(pve.HAIgnored) {
		err = e.awaitRelease(ctx, g)
	}
	return err
}

func (e *Executor) removeHA(ctx context.Context, g *cluster.Guest, keepRules bool) error {
	if err := e.Client.RemoveFromHA(ctx, observer.AddressOf(g), keepRules); err != nil {
		return err
	}
	return e.awaitRelease(ctx, g)
}

// awaitRelease waits until HA has let go of a guest. Until its next round it
// would start one that it finds stopped.
func (e *Executor) awaitRelease(ctx context.Context, g *cluster.Guest) error {
	return e.until(ctx, haPatience, "HA has not let go of "+g.String(), func() (bool, error) {
		row, err := e.listedAs(ctx, g)
		return row.HAState == "" || row.HAState == string(pve.HAIgnored), err
	})
}

func (e *Executor) thenReadHA(ctx context.Context, err error) error {
	if readErr := e.Observer.ReadHA(ctx); err == nil {
		return readErr
	}
	return err
}

func (e *Executor) until(ctx context.Context, patience time.Duration, otherwise string, done func() (bool, error)) error {
	deadline := time.Now().Add(patience)
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			if disarmed, _ := e.Client.HADisarmed(ctx); disarmed { // Or the general message has to do.
				return fmt.Errorf("%s, since HA is disarmed; arm it with: ha-manager crm-command arm-ha", otherwise)
			}
			return fmt.Errorf("%s within %s; see: ha-manager status", otherwise, patience)
		}
		if !clock.Sleep(ctx, e.Probe) {
			return ctx.Err()
		}
	}
}
