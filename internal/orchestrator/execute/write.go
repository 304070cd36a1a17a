// Package execute does to Proxmox exactly what a step says.
package execute

import (
	"context"
	"errors"
	"fmt"
	"time"

	"pve-operator/internal/clock"
	"pve-operator/internal/cluster"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
)

// Executor takes the steps that are requests to Proxmox.
type Executor struct {
	Client   *pve.Client
	Observer *observer.Observer
	// Probe is the pause between two looks at something that HA is slow to do.
	Probe time.Duration

	inherited inherited
}

// haPatience is how long HA gets to act on a request: its loops take some 20 s.
const haPatience = 2 * time.Minute

// Write does one write, and returns once it has taken effect.
func (e *Executor) Write(ctx context.Context, write step.Write) (pve.Result, error) {
	g := write.Touches()[0]
	at := observer.AddressOf(g)
	switch w := write.(type) {
	case step.Create:
		result, err := e.Client.Create(ctx, at, w.Params)
		return withRemains(result, g, err), e.placed(at, w.Params["pool"], err)
	case step.Clone:
		result, err := e.Client.Clone(ctx, observer.AddressOf(w.Source), cloneOf(w))
		return withRemains(result, g, err), e.placed(at, w.Pool, err)
	case step.Update:
		if w.Storage != "" {
			if err := e.checkQuorum(ctx, g); err != nil {
				return pve.Result{}, err
			}
		}
		return e.Client.Update(ctx, at, pve.Update{Set: w.Set, Delete: w.Delete, Revert: w.Revert, Digest: g.Digest, Slow: w.Slow})
	case step.Resize:
		return e.Client.Resize(ctx, at, w.Slot, w.Size, g.Digest)
	case step.Move:
		return e.Client.MoveToStorage(ctx, at, pve.Move{Slot: w.Slot, Storage: w.Storage, DeleteSource: true, Digest: g.Digest})
	case step.Reassign:
		return e.Client.Reassign(ctx, at, pve.Reassignment{Slot: w.Slot, Digest: g.Digest, ToVMID: w.To.VMID, ToSlot: w.ToSlot, ToDigest: w.To.Digest})
	case step.Allocate:
		_, err := e.Client.Allocate(ctx, g.Node, w.Storage, g.VMID, w.File, w.Size)
		return pve.Result{}, err
	case step.Start:
		result, err := e.Client.Start(ctx, at)
		return result, e.awaitHA(ctx, g, true, haPatience, err)
	case step.Shutdown:
		if g.HA != nil && !underHA(g) {
			// The wait that follows the change of state may have been cut short.
			if err := e.awaitRelease(ctx, g); err != nil {
				return pve.Result{}, err
			}
		}
		result, err := e.Client.Shutdown(ctx, at, w.Timeout, w.Force)
		return result, e.awaitHA(ctx, g, false, w.Timeout+haPatience, err)
	case step.Destroy:
		return e.Client.Destroy(ctx, at)
	case step.Migrate:
		return e.migrate(ctx, g, w.Node)
	case step.MakeTemplate:
		return e.Client.MakeTemplate(ctx, at)
	case step.SetPool:
		if w.Pool == "" {
			return pve.Result{}, e.placed(at, "", e.Client.RemoveFromPool(ctx, g.Pool, g.VMID))
		}
		return pve.Result{}, e.placed(at, w.Pool, e.Client.AddToPool(ctx, w.Pool, g.VMID))
	case step.SetHA:
		return pve.Result{}, e.thenReadHA(ctx, e.setHA(ctx, g, w.HA))
	case step.RemoveHA:
		return pve.Result{}, e.thenReadHA(ctx, e.removeHA(ctx, g, w.KeepRules))
	case step.RefreshCloudInit:
		return pve.Result{}, e.Client.RegenerateCloudInit(ctx, at)
	}
	return pve.Result{}, fmt.Errorf("no way is known to %s %s", write.Name(), g)
}

// checkQuorum comes before a write that makes a volume. Without quorum Proxmox
// makes it all the same, and then cannot put it in the config.
func (e *Executor) checkQuorum(ctx context.Context, g *cluster.Guest) error {
	quorate, err := e.Client.Quorate(ctx)
	switch {
	case pve.KindOf(err) == pve.Forbidden:
		return nil
	case err == nil && !quorate:
		return &pve.Error{Kind: pve.NoQuorum, Op: "make a volume for " + g.String(), Message: "the cluster has no quorum"}
	}
	return err
}

// withRemains warns of the guest that a killed task may have left half made. It
// bears no mark yet, so nothing else would ever mention it.
func withRemains(result pve.Result, g *cluster.Guest, err error) pve.Result {
	if failure, ok := errors.AsType[*pve.Error](err); ok && failure.Killed {
		result.Warnings = append(result.Warnings, fmt.Sprintf(
			"its task died, and may have left %s half made, or volumes of that vmid; unlock and destroy it as root on %s", g, g.Node))
	}
	return result
}

func cloneOf(w step.Clone) pve.Clone {
	clone := pve.Clone{VMID: w.Guest.VMID, Name: w.Hostname, Description: w.Notes, Pool: w.Pool, Full: w.Full, Storage: w.Storage, BandwidthLimit: w.BandwidthLimit}
	if w.Guest.Node != w.Source.Node {
		clone.Node = w.Guest.Node
	}
	return clone
}

// placed tells the observer a guest's node and pool, which only the list shows.
func (e *Executor) placed(at pve.Address, pool string, err error) error {
	if err == nil {
		e.Observer.Tell(at, pool)
	}
	return err
}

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
		const patience = time.Hour
		err = e.until(ctx, patience, "HA has not moved "+g.String(), func() (bool, error) {
			_, err := e.Client.Config(ctx, at)
			if pve.KindOf(err) == pve.NotFound {
				return false, nil
			}
			return true, err
		})
	}
	return result, e.placed(at, g.Pool, err)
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
		resources, err := e.Client.Resources(ctx)
		for _, row := range resources.Guests {
			if row.VMID == g.VMID && row.HAState != "" && row.HAState != string(pve.HAIgnored) {
				return false, nil
			}
		}
		return true, err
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
			return fmt.Errorf("%s within %s; see: ha-manager status", otherwise, patience)
		}
		if !clock.Sleep(ctx, e.Probe) {
			return ctx.Err()
		}
	}
}
