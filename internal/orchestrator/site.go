package orchestrator

import (
	"context"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/clock"
	"pve-operator/internal/orchestrator/host"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/pve"
)

// firstLook waits for Proxmox, but not for a token or certificate that is wrong.
func (l *leader) firstLook(ctx context.Context) error {
	for pause := l.cfg.Timing.Retry; ; pause = min(2*pause, l.cfg.Timing.Survey) {
		version, err := l.client.Version(ctx)
		if err == nil {
			err = l.observer.Load(ctx)
		}
		if err == nil {
			err = l.observer.Expect(ctx, l.expectedVMIDs())
		}
		switch kind := pve.KindOf(err); {
		case err == nil:
			l.site = input.Site{Installation: l.cfg.Installation, Pool: l.helperPool(ctx), Release: version.Major, Self: l.findSelf()}
			return nil
		case kind == pve.Unauthorized || kind == pve.Untrusted || ctx.Err() != nil:
			return err
		}
		l.cfg.Log.Warn("waiting for Proxmox", "error", err)
		l.state.blind(err)
		l.cfg.Ready()
		if !clock.Sleep(ctx, pause) {
			return nil
		}
	}
}

// helperPool returns the pool for our helper guests, or "" if there is none.
func (l *leader) helperPool(ctx context.Context) string {
	pools, err := l.client.Pools(ctx)
	if err != nil || slices.Contains(pools, l.cfg.Pool) {
		return l.cfg.Pool
	}
	// A token may be allowed to use a pool that it may not see.
	permissions, err := l.client.Permissions(ctx)
	if _, granted := permissions["/pool/"+l.cfg.Pool]; err != nil || granted {
		return l.cfg.Pool
	}
	l.cfg.Log.Warn("holders and staging guests will be in no pool; pve-orchestrator init makes it", "pool", l.cfg.Pool)
	return ""
}

// findSelf returns the guest that this program runs in, or zero.
func (l *leader) findSelf() int {
	if l.cfg.SelfVMID != 0 {
		return l.cfg.SelfVMID
	}
	uuid, macs := host.Identity()
	for _, g := range l.observer.All() {
		if (uuid != "" && strings.EqualFold(uuid, g.UUID())) || slices.ContainsFunc(g.MACs(), func(mac string) bool {
			return slices.ContainsFunc(macs, func(own string) bool { return strings.EqualFold(own, mac) })
		}) {
			l.cfg.Log.Info("running in a guest, which will never be stopped", "vmid", g.VMID)
			return g.VMID
		}
	}
	return 0
}

// watchToken keeps the token's expiry known, for the metrics.
func (l *leader) watchToken(ctx context.Context) {
	user, name, _ := strings.Cut(l.client.TokenID(), "!")
	for ok := true; ok; ok = clock.Sleep(ctx, time.Hour) {
		users, _ := l.client.Users(ctx) // A token that may not see itself has no known expiry.
		for _, account := range users {
			for _, token := range account.Tokens {
				if account.ID == user && token.Name == name {
					l.state.setTokenExpiry(earliest(token.Expires, account.Expires))
				}
			}
		}
	}
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
