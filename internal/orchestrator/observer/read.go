package observer

import (
	"cmp"
	"context"
	"sync"
	"time"

	"pve-operator/internal/cluster"
	"pve-operator/internal/pve"
)

// Parts are what is read of a guest. Each costs one request.
type Parts uint8

// The parts.
const (
	ConfigPart Parts = 1 << iota
	// PowerPart comes with the guest's HA resource.
	PowerPart
	Whole = ConfigPart | PowerPart
)

// Read names some parts of a guest. At is where to look for one that has not been listed yet.
type Read struct {
	At    pve.Address
	Parts Parts
}

// Wholes returns a Read of all of each guest.
func Wholes(guests ...pve.Address) []Read {
	reads := make([]Read, len(guests))
	for i, at := range guests {
		reads[i] = Read{at, Whole}
	}
	return reads
}

// Refresh reads guests now, side by side, and returns the first error.
func (o *Observer) Refresh(ctx context.Context, reads []Read) error {
	errs := make([]error, len(reads))
	each(reads, func(i int, r Read) { errs[i] = o.read(ctx, r.At, r.Parts) })
	return cmp.Or(errs...)
}

func (o *Observer) read(ctx context.Context, at pve.Address, parts Parts) error {
	defer o.reading.lock(at.VMID)()
	for moved := false; ; moved = true {
		o.mu.RLock()
		if e := o.guests[at.VMID]; e != nil && e.at.Node != "" {
			at = e.at
		}
		o.mu.RUnlock()

		err := error(&pve.Error{Kind: pve.NotFound, Op: "read " + at.String(), Message: "the token cannot see it"})
		if at.Node != "" {
			err = o.readAt(ctx, at, parts)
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
			return o.markTaken(at.VMID, err)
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
	o.notifyIfChanged(before, after)
}

// markTaken notes that a vmid is taken. That is all there is to know of a
// stranger; for a guest that we have read before, it is an error.
func (o *Observer) markTaken(vmid int, err error) error {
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

func (o *Observer) readAt(ctx context.Context, at pve.Address, parts Parts) error {
	began := time.Now()
	o.mu.RLock()
	var before *cluster.Guest
	if e := o.guests[at.VMID]; e != nil {
		before = e.guest
	}
	_, inHA := o.ha[at.VMID]
	o.mu.RUnlock()
	if before == nil || AddressOf(before) != at || before.Forbidden {
		parts |= ConfigPart
	}

	// The two requests run side by side, since a guest may be down meanwhile.
	var power pve.Status
	var g *cluster.Guest
	var powerErr, configErr error
	var wg sync.WaitGroup
	if parts&PowerPart != 0 {
		wg.Go(func() { power, powerErr = o.cfg.Client.Status(ctx, at) })
	}
	if parts&ConfigPart != 0 {
		g, configErr = o.readConfig(ctx, at)
	} else {
		g = new(*before)
	}
	wg.Wait()
	err := cmp.Or(configErr, powerErr)
	if o.noteAnswer(at.Node, err); err != nil {
		return err
	}
	if parts&PowerPart != 0 && (inHA || power.HAManaged) {
		if err := o.ReadHA(ctx); err != nil {
			return err
		}
	}
	if before != nil {
		g.Running, g.Started = before.Running, before.Started
	}
	if parts&PowerPart != 0 {
		setPower(g, power, began)
	}
	o.update(at, g, parts, began)
	return nil
}

func (o *Observer) readConfig(ctx context.Context, at pve.Address) (*cluster.Guest, error) {
	config, err := o.cfg.Client.Config(ctx, at)
	if err != nil {
		return nil, err
	}
	g := &cluster.Guest{VMID: at.VMID, Node: at.Node, Type: at.Type, Config: internKeys(config.Current), Deleted: config.Deleted, Digest: config.Digest}
	if len(config.Pending) > 0 {
		g.Pending = config.Pending
	}
	g.ReadNotes(o.cfg.Installation)
	return g, nil
}

func setPower(g *cluster.Guest, power pve.Status, asked time.Time) {
	switch started := asked.Add(-power.Uptime - time.Second); {
	case !power.Running:
		g.Started = time.Time{}
	case !g.Running || started.Sub(g.Started).Abs() >= 3*time.Second: // Uptime comes in whole seconds.
		g.Started = started
	}
	if g.Running, g.HA = power.Running, nil; power.HAManaged {
		g.HA = &cluster.HA{State: string(pve.HAStarted)} // Unless the token may read better.
	}
}

func (o *Observer) noteAnswer(node string, err error) {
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
