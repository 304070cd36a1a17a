// Package execute does to Proxmox exactly what a step says.
package execute

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/GehirnInc/crypt/sha256_crypt"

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
	// Fresh is for how long a list of bridges, pools or privileges is believed.
	Fresh    time.Duration
	Provider Provider

	inherited inherited
	listings  sync.Map
}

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
		set, err := withHashedPassword(w)
		if err != nil {
			return pve.Result{}, err
		}
		return e.Client.Update(ctx, at, pve.Update{Set: set, Delete: w.Delete, Revert: w.Revert, Digest: g.Digest, Slow: w.Slow})
	case step.SetAsRoot:
		return pve.Result{}, e.setAsRoot(ctx, w)
	case step.Resize:
		return e.Client.Resize(ctx, at, w.Slot, w.Size, g.Digest)
	case step.Move:
		return e.Client.MoveToStorage(ctx, at, pve.Move{Slot: w.Slot, Storage: w.Storage, Format: w.Format, DeleteSource: true, Digest: g.Digest})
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
		return e.Client.MakeTemplate(ctx, at, w.Slot)
	case step.SetPool:
		if w.Pool == "" {
			return pve.Result{}, e.placed(at, "", e.Client.RemoveFromPool(ctx, g.Pool, g.VMID))
		}
		return pve.Result{}, e.placed(at, w.Pool, e.Client.AddToPool(ctx, w.Pool, g.VMID))
	case step.SetHA:
		return pve.Result{}, e.thenReadHA(ctx, e.setHA(ctx, g, w.HA))
	case step.RemoveHA:
		return pve.Result{}, e.thenReadHA(ctx, e.removeHA(ctx, g, w.KeepRules))
	case step.Replicate:
		return pve.Result{}, e.Client.ScheduleReplication(ctx, g.Node, w.Job)
	case step.TakeSnapshot:
		return e.Client.TakeSnapshot(ctx, at, w.Snapshot, w.Description)
	case step.Rewind:
		return e.Client.RollBack(ctx, at, w.Snapshot)
	case step.DeleteSnapshot:
		return e.Client.DeleteSnapshot(ctx, at, w.Snapshot, w.Force)
	case step.RefreshCloudInit:
		return pve.Result{}, e.Client.RegenerateCloudInit(ctx, at)
	}
	return pve.Result{}, fmt.Errorf("no way is known to %s %s", write.Name(), g)
}

func withHashedPassword(u step.Update) (set map[string]string, err error) {
	password := u.Set[cluster.PasswordKey]
	if set = maps.Clone(u.Set); password != "" && u.Salt != "" {
		set[cluster.PasswordKey], err = sha256_crypt.New().Generate([]byte(password), []byte(sha256_crypt.MagicPrefix+u.Salt))
	}
	return set, err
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
