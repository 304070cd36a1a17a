package controller

import (
	"context"
	"fmt"
	"sync"
	"time"

	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/latch"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
	"pve-operator/internal/spec"
)

// vmids keeps two of our documents from choosing one vmid. Nothing keeps
// another client from it; our create then fails, and we choose again.
type vmids struct {
	mu       sync.Mutex
	reserved map[int]bool
	// cursors hold where each role's search goes on.
	cursors map[mark.Role]int

	// bound is the datacenter's, as it was at boundRead.
	reading   latch.Mutex
	bound     int
	boundRead time.Time
}

func newVMIDs() *vmids { return &vmids{reserved: map[int]bool{}, cursors: map[mark.Role]int{}} }

// next reserves the next vmid in [first, first+count) that usable accepts, or returns zero.
func (v *vmids) next(role mark.Role, first, count int, usable func(int) bool) int {
	v.mu.Lock()
	defer v.mu.Unlock()
	from := max(v.cursors[role]-first, 0)
	for i := range count {
		if vmid := first + (from+i)%count; !v.reserved[vmid] && usable(vmid) {
			v.reserved[vmid], v.cursors[role] = true, vmid+1
			return vmid
		}
	}
	return 0
}

func (v *vmids) release(vmid int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.reserved, vmid)
}

func (c *Controller) reserve(ctx context.Context, want step.Reserve) (int, error) {
	first, count, err := c.rangeOf(ctx, want.Role)
	if err != nil {
		return 0, err
	}
	usable := func(vmid int) bool {
		_, claimed := c.state.Claimant(vmid)
		inRange := func(first int) bool { return vmid >= first && vmid < first+c.cfg.RangeSize }
		return !claimed && !c.observer.Taken(vmid) && (want.Role != mark.RoleGuest || (!inRange(c.cfg.HolderVMIDs) && !inRange(c.cfg.StagingVMIDs)))
	}
	const tries = 1000
	for range tries {
		vmid := c.vmids.next(want.Role, first, count, usable)
		if vmid == 0 {
			break
		}
		free, err := c.client.VMIDFree(ctx, vmid)
		if free && err == nil {
			var owns bool
			if owns, err = c.executor.OwnsVolumes(ctx, want.Node, vmid); !owns {
				return vmid, nil
			} else if err == nil {
				c.cfg.Log.Warn("skipping a vmid that owns a volume but has no guest", "vmid", vmid, "node", want.Node)
			}
		}
		if c.vmids.release(vmid); err != nil {
			return 0, err
		}
	}
	return 0, fmt.Errorf("no vmid from %d to %d is free for a %s; choose another range, in the orchestrator's settings or the datacenter's next-id", first, first+count-1, want.Role)
}

func (c *Controller) rangeOf(ctx context.Context, role mark.Role) (first, count int, err error) {
	switch role {
	case mark.RoleHolder:
		return c.cfg.HolderVMIDs, c.cfg.RangeSize, nil
	case mark.RoleGuest:
		if first = c.cfg.GuestVMIDs; first != 0 {
			return first, spec.MaxVMID - first + 1, nil
		}
		if first, err = c.client.NextID(ctx); err != nil {
			return 0, 0, err
		}
		bound, err := c.vmidBound(ctx)
		return first, max(bound-first, 0), err
	default:
		return c.cfg.StagingVMIDs, c.cfg.RangeSize, nil
	}
}

// vmidBound returns where the datacenter's next-id range ends. Guests that are made together share one read.
func (c *Controller) vmidBound(ctx context.Context) (int, error) {
	v := c.vmids
	v.reading.Lock()
	defer v.reading.Unlock()
	if time.Since(v.boundRead) < time.Minute {
		return v.bound, nil
	}
	bound, err := c.client.VMIDBound(ctx)
	if kind := pve.KindOf(err); kind == pve.Unreachable || ctx.Err() != nil {
		return 0, err
	}
	v.bound, v.boundRead = bound, time.Now() // If Proxmox will not tell, that is its default.
	return bound, nil
}
