package observer

import (
	"context"
	"slices"
	"sync"
	"time"

	"pve-operator/internal/cluster"
	"pve-operator/internal/pve"
)

// Refresh reads a guest now, with its power state and HA resource. at is where
// to look for one that has not been listed yet.
func (o *Observer) Refresh(ctx context.Context, at pve.Address) error { return o.read(ctx, at, true) }

func (o *Observer) read(ctx context.Context, at pve.Address, withPower bool) error {
	defer o.reading.lock(at.VMID)()
	for moved := false; ; moved = true {
		o.mu.RLock()
		if e := o.guests[at.VMID]; e != nil && e.at.Node != "" {
			at = e.at
		}
		o.mu.RUnlock()

		err := error(&pve.Error{Kind: pve.NotFound, Op: "read " + at.String(), Message: "the token cannot see it"})
		if at.Node != "" {
			err = o.readAt(ctx, at, withPower)
		}
		if kind := pve.KindOf(err); kind != pve.NotFound && kind != pve.Forbidden {
			return err
		}
		// It is gone, on another node, or hidden from the token.
		free, freeErr := o.cfg.Client.VMIDFree(ctx, at.VMID)
		switch {
		case freeErr != nil:
			return freeErr
		case free:
			o.forget(at.VMID)
			return nil
		case moved:
			if pve.KindOf(err) == pve.Forbidden {
				o.forbid(at.VMID)
			}
			return o.keepUnread(at.VMID, err)
		}
		if err := o.survey(ctx); err != nil {
			return err
		}
	}
}

// forbid notes that the token may no longer read a guest.
func (o *Observer) forbid(vmid int) {
	o.mu.Lock()
	e := o.guests[vmid]
	if e == nil || e.guest == nil {
		o.mu.Unlock()
		return
	}
	before, after := e.guest, new(*e.guest)
	after.Forbidden, e.guest = true, after
	o.mu.Unlock()
	o.tell(before, after)
}

// keepUnread notes that a vmid is taken. That is all there is to know of a
// stranger; for a guest that we have read before, it is an error.
func (o *Observer) keepUnread(vmid int, err error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	e := o.guests[vmid]
	if e == nil {
		o.guests[vmid] = &entry{at: pve.Address{VMID: vmid}, unlisted: time.Now()}
	}
	if e == nil || e.guest == nil {
		return nil
	}
	return err
}

func (o *Observer) readAt(ctx context.Context, at pve.Address, withPower bool) error {
	began := time.Now()
	o.mu.RLock()
	var before *cluster.Guest
	if e := o.guests[at.VMID]; e != nil {
		before = e.guest
	}
	_, inHA := o.ha[at.VMID]
	o.mu.RUnlock()

	// The two requests run side by side, since a guest may be down meanwhile.
	var power pve.Status
	var powerErr error
	var wg sync.WaitGroup
	if withPower {
		wg.Go(func() { power, powerErr = o.cfg.Client.Status(ctx, at) })
	}
	config, err := o.cfg.Client.Config(ctx, at)
	wg.Wait()
	if err == nil {
		err = powerErr
	}
	o.hear(at.Node, err)
	if err != nil {
		return err
	}
	if withPower && (inHA || power.HAManaged) {
		if err := o.ReadHA(ctx); err != nil {
			return err
		}
	}

	g := &cluster.Guest{VMID: at.VMID, Node: at.Node, Type: at.Type, Config: compact(config.Current), Deleted: config.Deleted, Digest: config.Digest}
	if len(config.Pending) > 0 {
		g.Pending = config.Pending
	}
	g.ReadNotes(o.cfg.Installation)
	if before != nil {
		g.Running, g.Started = before.Running, before.Started
	}
	if withPower {
		g.Running, g.Started = power.Running, time.Time{}
		if power.Running {
			g.Started = began.Add(-power.Uptime - time.Second)
			if before != nil && before.Running && g.Started.Sub(before.Started).Abs() < 3*time.Second {
				g.Started = before.Started // Uptime comes in whole seconds.
			}
		}
		if power.HAManaged {
			g.HA = &cluster.HA{State: string(pve.HAStarted)} // Unless the token may read better.
		}
	}
	o.update(at, g, withPower, began)
	return nil
}

func (o *Observer) hear(node string, err error) {
	if err != nil && pve.KindOf(err) != pve.Unreachable {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.heard[node] = err == nil && !o.nodes[node]
	if err == nil {
		o.failures = 0
	}
}

// RefreshAll reads guests side by side, and returns the first error.
func (o *Observer) RefreshAll(ctx context.Context, guests []pve.Address) error {
	if len(guests) == 1 {
		return o.Refresh(ctx, guests[0])
	}
	errs := make([]error, len(guests))
	each(guests, func(i int, at pve.Address) { errs[i] = o.Refresh(ctx, at) })
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return errs[i]
	}
	return nil
}
