package observer

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"pve-operator/internal/cluster"
	"pve-operator/internal/pve"
)

// listsEvery is how many surveys pass between two reads of HA and replication.
const listsEvery = 12

// blindAfter is how many surveys may fail in a row before every node counts as silent.
const blindAfter = 3

// Load takes the first picture. A guest that cannot be read stays unread.
func (o *Observer) Load(ctx context.Context) error {
	if err := o.ReadHA(ctx); err != nil {
		return err
	}
	if err := o.CatchUp(ctx); err != nil {
		return err
	}
	return o.ReadReplication(ctx)
}

// CatchUp lists the cluster, and reads the guests that came, went or changed.
func (o *Observer) CatchUp(ctx context.Context) error {
	if err := o.survey(ctx); err != nil {
		return err
	}
	o.readBacklog(ctx)
	return ctx.Err()
}

// Run keeps the picture fresh until ctx ends.
func (o *Observer) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		for o.backlog.await(ctx) {
			o.readBacklog(ctx)
		}
	})

	surveys, sweeps := time.NewTicker(o.cfg.Survey), time.NewTicker(o.cfg.Sweep)
	defer surveys.Stop()
	defer sweeps.Stop()
	for round := 1; ; {
		select {
		case <-ctx.Done():
			return
		case <-sweeps.C:
			o.sweep()
		case <-surveys.C:
			err := o.survey(ctx)
			if round++; err == nil && round%listsEvery == 0 {
				if err = o.ReadHA(ctx); err == nil {
					err = o.ReadReplication(ctx)
				}
			}
			if err != nil && ctx.Err() == nil {
				o.cfg.Log.Warn("cannot list the cluster", "error", err)
			}
			o.poll()
		}
	}
}

// Changed hears that guests' configs changed on a node; with all, that any may have.
func (o *Observer) Changed(node string, vmids []int, all bool) {
	o.mu.RLock()
	defer o.mu.RUnlock()
	for _, vmid := range vmids {
		if o.guests[vmid] != nil {
			o.backlog.add(vmid, ConfigPart)
		} else {
			o.backlog.askSurvey()
		}
	}
	if !all {
		return
	}
	for vmid, e := range o.guests {
		if e.at.Node == node {
			o.backlog.add(vmid, ConfigPart)
		}
	}
}

func (o *Observer) readBacklog(ctx context.Context) {
	o.backlog.draining.Lock()
	defer o.backlog.draining.Unlock()
	if o.backlog.takeSurvey() {
		_ = o.survey(ctx) // The next regular one reports a failure.
	}
	due := o.backlog.take()
	each(slices.Sorted(maps.Keys(due)), func(_ int, vmid int) {
		if ctx.Err() != nil {
			return
		}
		if err := o.read(ctx, pve.Address{VMID: vmid}, due[vmid]); err != nil && ctx.Err() == nil {
			o.cfg.Log.Debug("cannot read a guest", "vmid", vmid, "error", err)
			o.readLater(vmid)
		}
	})
}

// readLater leaves a guest to the next survey.
func (o *Observer) readLater(vmid int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if e := o.guests[vmid]; e != nil {
		e.readAt = time.Time{}
	}
}

// sweep reads the config that has gone unread longest, in case an event was lost.
func (o *Observer) sweep() {
	o.mu.RLock()
	defer o.mu.RUnlock()
	var oldest *entry
	for _, e := range o.guests {
		if o.nodes[e.at.Node] && (oldest == nil || e.readAt.Before(oldest.readAt)) {
			oldest = e
		}
	}
	if oldest != nil && time.Since(oldest.readAt) > o.cfg.Poll {
		o.backlog.add(oldest.at.VMID, ConfigPart)
	}
}

// poll reads our guests on the nodes whose agents do not tell of changes.
func (o *Observer) poll() {
	unwatched := map[string]bool{}
	for _, node := range o.Nodes() {
		unwatched[node] = !o.cfg.Watched(node)
	}
	o.mu.RLock()
	defer o.mu.RUnlock()
	for vmid, e := range o.guests {
		if unwatched[e.at.Node] && o.nodes[e.at.Node] && e.guest != nil && e.guest.Mark != nil && time.Since(e.readAt) > o.cfg.Poll {
			o.backlog.add(vmid, ConfigPart)
		}
	}
}

// survey lists the cluster. The list lags, so it only says where to look again.
func (o *Observer) survey(ctx context.Context) error {
	o.surveying.Lock()
	defer o.surveying.Unlock()
	began := time.Now()
	resources, err := o.cfg.Client.Resources(ctx)

	o.mu.Lock()
	var changedNodes []string
	var changed [][2]*cluster.Guest
	if err != nil {
		if o.failures++; o.failures == blindAfter {
			changedNodes = slices.Collect(maps.Keys(o.nodes))
		}
	} else {
		changedNodes = o.takeNodes(resources)
		changed = o.takeGuests(resources.Guests, began)
	}
	o.mu.Unlock()

	for _, pair := range changed {
		o.notifyIfChanged(pair[0], pair[1])
	}
	o.cfg.OnSurvey(changedNodes)
	return err
}

func (o *Observer) takeNodes(resources pve.Resources) (changed []string) {
	nodes := map[string]bool{}
	for _, node := range resources.Nodes {
		nodes[node.Name], o.sizes[node.Name] = node.Online(), cluster.Node{CPUs: node.CPUs, Memory: node.Memory}
		if was, known := o.nodes[node.Name]; !known || was != node.Online() || o.failures >= blindAfter {
			changed = append(changed, node.Name)
			delete(o.heard, node.Name)
		}
	}
	o.nodes, o.failures = nodes, 0
	o.storages = map[storageKey]cluster.Storage{}
	for _, s := range resources.Storages {
		o.storages[storageKey{s.Node, s.Name}] = cluster.Storage{Plugin: s.Plugin, Content: s.Content, Shared: s.Shared, Available: s.Available, Free: s.Free}
	}
	return changed
}

func (o *Observer) takeGuests(rows []pve.Guest, began time.Time) (changed [][2]*cluster.Guest) {
	listed := make(map[int]bool, len(rows))
	for _, row := range rows {
		listed[row.VMID] = true
		e := o.guests[row.VMID]
		if e == nil {
			e = &entry{}
			o.guests[row.VMID], o.unread[row.VMID] = e, true
		}
		if e.told.After(began) {
			continue
		}
		moved, wasPower := e.at != row.Address, e.power
		e.at, e.pool, e.power = row.Address, row.Pool, row.Status
		g := e.guest
		powerDiffers := g != nil && row.Status != pve.PowerUnknown && g.Running != isRunning(row.Status)
		switch {
		case !o.nodes[row.Node]:
		case powerDiffers && g.Mark != nil && (wasPower != row.Status || time.Since(e.readAt) > o.cfg.Survey), moved && isOurGuest(g):
			o.backlog.add(row.VMID, Whole)
		case g == nil || moved || e.readAt.IsZero() || (row.Lock != g.Config["lock"] && e.readAt.Before(began)):
			o.backlog.add(row.VMID, ConfigPart)
		}
		if g != nil && (g.Pool != row.Pool || (powerDiffers && g.Mark == nil)) {
			fresh := *g
			fresh.Pool = row.Pool
			if powerDiffers && g.Mark == nil {
				fresh.Running = !g.Running
			}
			e.guest = &fresh
			changed = append(changed, [2]*cluster.Guest{g, &fresh})
		}
	}
	for vmid, e := range o.guests {
		if !listed[vmid] && e.readAt.Before(began) && e.told.Before(began) && time.Since(e.unlisted) > o.cfg.Poll {
			e.unlisted = began
			o.backlog.add(vmid, ConfigPart)
		}
	}
	return changed
}

// ReadHA reads the HA resources. A token that may not see them sees none.
func (o *Observer) ReadHA(ctx context.Context) error {
	defer o.reading.lock(0)() // No guest has vmid 0, so it stands for this list.
	resources, err := o.cfg.Client.HAResources(ctx)
	if err != nil && pve.KindOf(err) != pve.Forbidden {
		return err
	}
	all := map[int]cluster.HA{}
	for _, resource := range resources {
		all[resource.VMID] = cluster.HA{State: string(resource.State), Group: resource.Group}
	}

	o.mu.Lock()
	var changed [][2]*cluster.Guest
	for _, vmid := range slices.AppendSeq(slices.Collect(maps.Keys(o.ha)), maps.Keys(all)) {
		if e := o.guests[vmid]; e != nil && e.guest != nil && o.ha[vmid] != all[vmid] {
			fresh := *e.guest
			if fresh.HA = nil; all[vmid].State != "" {
				fresh.HA = new(all[vmid])
			}
			changed = append(changed, [2]*cluster.Guest{e.guest, &fresh})
			e.guest = &fresh
		}
	}
	o.ha = all
	o.mu.Unlock()
	for _, pair := range changed {
		o.notifyIfChanged(pair[0], pair[1])
	}
	return nil
}
