package controller

import (
	"context"
	"slices"
	"sync"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/clock"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/latch"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Which documents an event wakes.

// pendingEvents gathers the events that concern many documents, so that a burst of them
// costs one round.
type pendingEvents struct {
	notifier latch.Notifier
	// summing is held while the statuses of Images and fleets are summed up.
	summing sync.Mutex

	mu sync.Mutex
	events
}

type events struct {
	// reasons wakes the documents that wait for one of them.
	reasons map[status.Reason]bool
	changed map[string]bool // Images whose choice, files or deliveries changed
	halted  bool            // a digest was blocked
	nodes   []string        // those that came online or went offline
	agents  bool            // an agent came or fell silent
	sum     bool            // SumUp is due
	survey  bool            // the cluster was listed
}

func newPendingEvents() *pendingEvents { return &pendingEvents{notifier: latch.NewNotifier()} }

func (p *pendingEvents) add(change func(*events)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reasons == nil {
		p.reasons, p.changed = map[status.Reason]bool{}, map[string]bool{}
	}
	change(&p.events)
	p.notifier.Notify()
}

func (p *pendingEvents) waiters(reasons ...status.Reason) {
	p.add(func(due *events) {
		for _, reason := range reasons {
			due.reasons[reason] = true
		}
	})
}

func (p *pendingEvents) images(names []string) {
	p.add(func(due *events) {
		for _, name := range names {
			due.changed[name], due.sum = true, true
		}
	})
}

func (p *pendingEvents) rollouts() { p.add(func(due *events) { due.sum = true }) }
func (p *pendingEvents) halts()    { p.add(func(due *events) { due.halted, due.sum = true, true }) }

// onOthers are the waits that a change of some other guest or document can end.
var onOthers = []status.Reason{
	status.DiskUnavailable, status.VolumeConflict, status.NotOurs, status.Deleting, status.Releasing, status.Unsupported,
	status.PendingChanges, // A guest that is to be adopted by its name wakes no document.
}

func (c *Controller) guestChanged(before, after *cluster.Guest) {
	for _, g := range []*cluster.Guest{before, after} {
		if g == nil {
			continue
		}
		if g.Mark != nil {
			c.queue.wake(g.Mark.Ref())
		}
		if ref, claimed := c.state.Claimant(g.VMID); claimed {
			c.queue.wake(ref)
		}
		// A Disk's status says who uses it.
		for _, volume := range g.References() {
			if owner, _ := option.OwnerOf(volume); owner != g.VMID {
				if ref, claimed := c.state.Claimant(owner); claimed {
					c.queue.wake(ref)
				}
			}
		}
	}
	if after != nil && after.Mark != nil {
		c.noteHalts(after.Mark)
	}
	c.pending.waiters(onOthers...)
}

// noteHalts runs before the failed guest gives up its permit, so the next one sees the halt.
func (c *Controller) noteHalts(m *mark.Mark) {
	if m.Recreation != nil {
		m = m.Recreation.Guest
	}
	for _, block := range m.Blocked {
		by := m.Ref().String()
		if block.Asked {
			by = guest.ByRequest
		}
		if block.Halts && c.state.NoteHalt(c.haltScope(m), block.Digest, state.Halt{Guest: by, At: block.At}) {
			c.pending.halts()
		}
	}
}

// haltScope returns the set in which a guest's failure halts a digest: its own, or "" for
// all if it uses an Image from outside that.
func (c *Controller) haltScope(m *mark.Mark) string {
	want := c.state.Set().Guests[m.Ref()]
	if want == nil {
		return m.Set
	}
	set := c.state.Intent(want.Ref).Set
	for _, volume := range want.Volumes {
		if volume.Image != "" && c.state.Intent(state.ImageRef(volume.Image)).Set != set {
			return ""
		}
	}
	return set
}

func (c *Controller) surveyed(changedNodes []string) {
	c.catalog.SetNodes(c.observer.Nodes()) // One that has left the cluster is not among the changed.
	if len(changedNodes) > 0 {
		c.placeSoon.Notify()
	}
	c.pending.add(func(due *events) {
		due.nodes, due.survey = append(due.nodes, changedNodes...), true
		due.reasons[status.StorageUnusable], due.reasons[status.Unreachable] = true, true
	})
}

func (c *Controller) agentChanged(string, bool) {
	c.placeSoon.Notify()
	c.pending.add(func(due *events) {
		due.agents, due.reasons[status.AgentSilent], due.reasons[status.RootNeeded] = true, true, true
	})
}

// dispatch turns the gathered events into wake-ups, until ctx ends.
func (c *Controller) dispatch(ctx context.Context) {
	chosen := map[string]image.Digest{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.pending.notifier:
		}
		began := time.Now()
		c.pending.mu.Lock()
		due := c.pending.events
		c.pending.events = events{}
		c.pending.mu.Unlock()

		renewed := map[string]bool{}
		for name := range due.changed {
			if digest := c.Choose(name).Digest; digest != chosen[name] {
				renewed[name], chosen[name] = true, digest
			}
		}
		woken := c.concerned(due, renewed)
		for _, ref := range woken {
			c.queue.wake(ref)
		}
		if due.sum {
			c.SumUp()
			c.stageSoon.Notify()
			c.freeBasesSoon.Notify()
		}
		c.storeSettings(ctx, due)

		// The pause grows with the work, which so stays a small share of the time.
		const pause, perWake, share = 20 * time.Millisecond, 200 * time.Microsecond, 20
		clock.Sleep(ctx, pause+time.Duration(len(woken))*perWake+min(share*time.Since(began), time.Second))
	}
}

func (c *Controller) storeSettings(ctx context.Context, due events) {
	var err error
	if due.halted {
		err = c.state.StoreHalts(ctx)
	}
	if due.survey && err == nil {
		err = c.storeCoverage(ctx)
	}
	if err != nil && ctx.Err() == nil {
		c.cfg.Log.Warn("cannot store the settings", "error", c.StoreFailed(err))
	}
}

func (c *Controller) storeCoverage(ctx context.Context) error {
	set := c.state.Set()
	coverage, grew := c.observer.Cover(func(ref spec.Ref) bool {
		return set.Guests[ref] != nil || (ref.Kind == spec.KindDisk && set.Disks[ref.Name] != nil)
	})
	if !grew {
		return nil
	}
	return c.state.SetCoverage(ctx, coverage)
}

// concerned returns the documents that some events may matter to, in order. Renewed has the
// Images that now mean another file.
func (c *Controller) concerned(due events, renewed map[string]bool) []spec.Ref {
	var refs []spec.Ref
	for ref, s := range c.state.Unsettled() {
		if due.reasons[s.Reason] || (len(due.changed) > 0 && s.Image != "" && s.Reason != status.AwaitingTurn) {
			refs = append(refs, ref)
		}
	}
	if due.halted || due.agents || len(due.nodes) > 0 || len(renewed) > 0 {
		set := c.state.Set()
		for ref, s := range c.state.Statuses() {
			if state.IsPlanned(ref) && (slices.Contains(due.nodes, s.Node) || concerns(set.Guests[ref], due, renewed)) {
				refs = append(refs, ref)
			}
		}
	}
	slices.SortFunc(refs, state.CompareRefs)
	return slices.Compact(refs)
}

func concerns(guest *spec.Guest, due events, renewed map[string]bool) bool {
	if guest == nil {
		return false
	}
	for _, volume := range guest.Volumes {
		if volume.Image != "" && (due.halted || renewed[volume.Image]) {
			return true
		}
	}
	return due.agents && len(guest.Snippets) > 0
}
