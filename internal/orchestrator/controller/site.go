package controller

import (
	"context"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/clock"
	"pve-operator/internal/orchestrator/host"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
)

// firstLook waits for Proxmox, but not for a token or certificate that is wrong.
func (c *Controller) firstLook(ctx context.Context) error {
	for failures := 1; ; failures++ {
		version, err := c.client.Version(ctx)
		if err == nil {
			err = c.observer.Load(ctx)
		}
		if err == nil {
			err = c.observer.Expect(ctx, c.expectedVMIDs())
		}
		switch kind := pve.KindOf(err); {
		case err == nil:
			c.catalog.SetRelease(version.Major)
			c.site = input.Site{Installation: c.cfg.Installation, Store: c.state.ID(), Pool: c.helperPool(ctx), Release: version.Major, Minor: version.Minor, Self: c.findSelf()}
			return nil
		case kind == pve.Unauthorized || kind == pve.Untrusted || ctx.Err() != nil:
			return err
		}
		c.cfg.Log.Warn("waiting for Proxmox", "error", err)
		c.state.SetUnreachable(err)
		c.cfg.Ready()
		if !clock.Sleep(ctx, clock.Backoff(c.cfg.Timing.Retry, c.cfg.Timing.Survey, failures)) {
			return nil
		}
	}
}

// helperPool returns the pool for our helper guests, or "" if there is none.
func (c *Controller) helperPool(ctx context.Context) string {
	pools, err := c.client.Pools(ctx)
	if err != nil || slices.Contains(pools, c.cfg.Pool) {
		return c.cfg.Pool
	}
	// A token may be allowed to use a pool that it may not see.
	permissions, err := c.client.Permissions(ctx)
	if _, granted := permissions["/pool/"+c.cfg.Pool]; err != nil || granted {
		return c.cfg.Pool
	}
	c.cfg.Log.Warn("holders and staging guests will be in no pool; pve-orchestrator init makes it", "pool", c.cfg.Pool)
	return ""
}

// findSelf returns the guest that this program runs in, or zero.
func (c *Controller) findSelf() int {
	if c.cfg.SelfVMID != 0 {
		return c.cfg.SelfVMID
	}
	uuid, macs := host.Identity()
	for _, g := range c.observer.All() {
		if (uuid != "" && strings.EqualFold(uuid, g.UUID())) || slices.ContainsFunc(g.MACs(), func(mac string) bool {
			return slices.ContainsFunc(macs, func(own string) bool { return strings.EqualFold(own, mac) })
		}) {
			c.cfg.Log.Info("running in a guest, which will never be stopped", "vmid", g.VMID)
			return g.VMID
		}
	}
	return 0
}

// watchToken keeps the token's expiry known, for the metrics.
func (c *Controller) watchToken(ctx context.Context) {
	user, name, _ := strings.Cut(c.client.TokenID(), "!")
	for ok := true; ok; ok = clock.Sleep(ctx, time.Hour) {
		users, _ := c.client.Users(ctx) // A token that may not see itself has no known expiry.
		for _, account := range users {
			for _, token := range account.Tokens {
				if account.ID == user && token.Name == name {
					c.tokenExpires.Store(new(step.Earlier(token.Expires, account.Expires)))
				}
			}
		}
	}
}

// expectedVMIDs returns the guests that the store, or an operation under way, knows of.
func (c *Controller) expectedVMIDs() (vmids []int) {
	for _, g := range c.observer.All() {
		switch m := g.Mark; {
		case m == nil:
		case m.Recreation != nil:
			vmids = append(vmids, m.Recreation.Guest.VMID)
		case m.Operation != nil:
			vmids = append(vmids, m.Operation.Staging)
		}
	}
	return append(vmids, c.state.KnownVMIDs()...)
}
