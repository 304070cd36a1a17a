package orchestrator

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"pve-operator/internal/clock"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/latch"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// Which documents an event wakes.

// stirs gathers the events that concern many documents, so that a burst of them
// costs one round.
type stirs struct {
	bell    latch.Bell
	summing sync.Mutex

	mu sync.Mutex
	stirred
}

type stirred struct {
	// reasons wakes the documents that wait for one of them.
	reasons map[status.Reason]bool
	// changed wakes the guests of Images, and halted all of them.
	changed map[string]bool
	halted  bool
	nodes   []string
	agents  bool
	sum     bool
	survey  bool
}

func newStirs() *stirs { return &stirs{bell: latch.NewBell()} }

func (s *stirs) add(change func(*stirred)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reasons == nil {
		s.reasons, s.changed = map[status.Reason]bool{}, map[string]bool{}
	}
	change(&s.stirred)
	s.bell.Ring()
}

func (s *stirs) waiters(reasons ...status.Reason) {
	s.add(func(due *stirred) {
		for _, reason := range reasons {
			due.reasons[reason] = true
		}
	})
}

func (s *stirs) images(names []string) {
	s.add(func(due *stirred) {
		for _, name := range names {
			due.changed[name], due.sum = true, true
		}
	})
}

func (s *stirs) rollouts() { s.add(func(due *stirred) { due.sum = true }) }
func (s *stirs) halts()    { s.add(func(due *stirred) { due.halted, due.sum = true, true }) }

// onOthers are the waits that a change of some other guest or document can end.
var onOthers = []status.Reason{status.DiskUnavailable, status.VolumeConflict, status.NotOurs, status.Deleting, status.Releasing, status.Unsupported}

func (l *leader) guestChanged(before, after *cluster.Guest) {
	for _, g := range []*cluster.Guest{before, after} {
		if g == nil {
			continue
		}
		if g.Mark != nil {
			l.queue.wake(g.Mark.Ref())
		}
		if ref, claimed := l.state.claimant(g.VMID); claimed {
			l.queue.wake(ref)
		}
		// A Disk's status says who uses it.
		for _, volume := range g.References() {
			if owner, _ := option.OwnerOf(volume); owner != g.VMID {
				if ref, claimed := l.state.claimant(owner); claimed {
					l.queue.wake(ref)
				}
			}
		}
	}
	if after != nil && after.Mark != nil {
		l.noteHalts(after.Mark)
	}
	l.stirs.waiters(onOthers...)
}

// noteHalts runs before the failed guest gives up its turn, so the next one sees the halt.
func (l *leader) noteHalts(m *mark.Mark) {
	if m.Recreation != nil {
		m = m.Recreation.Guest
	}
	for _, block := range m.Blocked {
		by := m.Ref().String()
		if block.Asked {
			by = guest.ByRequest
		}
		if block.Halts && l.state.noteHalt(block.Digest, halt{Guest: by, At: block.At}) {
			l.stirs.halts()
		}
	}
}

func (l *leader) surveyed(changedNodes []string) {
	if len(changedNodes) > 0 {
		l.catalog.SetNodes(l.observer.Nodes())
	}
	l.stirs.add(func(due *stirred) {
		due.nodes, due.survey = append(due.nodes, changedNodes...), true
		due.reasons[status.StorageUnusable], due.reasons[status.Unreachable] = true, true
	})
}

func (l *leader) agentChanged(string, bool) {
	l.stirs.add(func(due *stirred) { due.agents, due.reasons[status.AgentSilent] = true, true })
}

// stir turns the gathered events into wake-ups, until ctx ends.
func (l *leader) stir(ctx context.Context) {
	chosen := map[string]image.Digest{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.stirs.bell:
		}
		began := time.Now()
		l.stirs.mu.Lock()
		due := l.stirs.stirred
		l.stirs.stirred = stirred{}
		l.stirs.mu.Unlock()

		renewed := map[string]bool{}
		for name := range due.changed {
			digest := l.catalog.Choose(name).Digest
			renewed[name], chosen[name] = digest != chosen[name], digest
		}
		woken := l.state.concerned(due, renewed)
		for _, ref := range woken {
			l.queue.wake(ref)
		}
		if due.sum {
			l.sumUp()
		}
		l.keepSettings(ctx, due)

		// The pause grows with the work, which so stays a small share of the time.
		const pause, perWake, share = 20 * time.Millisecond, 200 * time.Microsecond, 20
		clock.Sleep(ctx, pause+time.Duration(len(woken))*perWake+min(share*time.Since(began), time.Second))
	}
}

func (l *leader) keepSettings(ctx context.Context, due stirred) {
	var err error
	if due.halted {
		err = l.state.changeSettings(ctx, func(*settings) {})
	}
	if due.survey && err == nil {
		err = l.cover(ctx)
	}
	if err != nil && ctx.Err() == nil {
		l.cfg.Log.Warn("cannot store the settings", "error", l.storeFailed(err))
	}
}

func (l *leader) cover(ctx context.Context) error {
	set := l.state.documentSet()
	coverage, grew := l.observer.Cover(func(ref spec.Ref) bool {
		return set.Guests[ref] != nil || (ref.Kind == spec.KindDisk && set.Disks[ref.Name] != nil)
	})
	if !grew {
		return nil
	}
	return l.state.changeSettings(ctx, func(s *settings) { s.Coverage = coverage })
}

// concerned returns the documents that some events may matter to, in order.
func (s *state) concerned(due stirred, renewed map[string]bool) []spec.Ref {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var refs []spec.Ref
	for r := range s.unsettled {
		if due.reasons[r.status.Reason] || (len(due.changed) > 0 && r.status.Image != "" && r.status.Reason != status.AwaitingTurn) {
			refs = append(refs, r.ref)
		}
	}
	if due.halted || due.agents || len(due.nodes) > 0 || slices.Contains(slices.Collect(maps.Values(renewed)), true) {
		for ref, r := range s.resources {
			if isPlanned(ref) && (slices.Contains(due.nodes, r.status.Node) || concerns(s.set.Guests[ref], due, renewed)) {
				refs = append(refs, ref)
			}
		}
	}
	slices.SortFunc(refs, compareRefs)
	return slices.Compact(refs)
}

func concerns(guest *spec.Guest, due stirred, renewed map[string]bool) bool {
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

// imageInUse reports whether a guest runs an image, may go back to it or is about
// to get it. Any image may be that of a guest whose mark cannot be read.
func (l *leader) imageInUse(digest image.Digest) bool {
	if !l.hasObserved() || len(l.observer.Unread()) > 0 {
		return true
	}
	return l.observer.Any(func(g *cluster.Guest) bool {
		return g.Mark != nil && slices.Contains(g.Mark.Digests(), digest)
	}) || slices.ContainsFunc(l.state.knownVMIDs(), l.observer.Unmarked)
}
