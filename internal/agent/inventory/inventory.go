// Package inventory knows which complete image files a node's storages hold,
// and says when that changes.
//
// Each storage has a goroutine of its own, which makes all calls to its file system. A
// dead share therefore blocks no other storage.
//
// A file goes from watch.go or scan.go, which notice it, through entry.go, which
// waits until it is complete, and read.go to announce.go.
package inventory

import (
	"context"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/metrics"
	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/bus"
)

// Config is what an Inventory needs.
type Config struct {
	Author   folder.Author
	CacheDir string
	// Unwatched does without inotify.
	Unwatched bool

	Rescan      time.Duration // between scans that no event asked for
	Settle      time.Duration // how long a file that may still grow must stay unchanged
	HangLimit   time.Duration // how long a call may take before its storage counts as unknown
	UnpackLimit int64

	// Publish sends events with no others between them. It must not call back.
	Publish func(iter.Seq[bus.AgentEvent])
	// StateChanged is called when a storage came, went or changed its state. It
	// must neither block nor call back.
	StateChanged func()
	Log          *slog.Logger
	Metrics      *metrics.Metrics
}

// Inventory is the set of a node's storages. No method but Adopt waits for one.
type Inventory struct {
	Config
	ids     atomic.Pointer[[]string]
	running sync.WaitGroup

	mu       sync.Mutex
	storages []*storage // in the order of storage.cfg
	assigned []string
}

// New returns an inventory without storages.
func New(config Config) *Inventory {
	inv := &Inventory{Config: config}
	inv.ids.Store(&[]string{})
	return inv
}

// SetStorages makes these the storages that are watched, until ctx ends.
func (inv *Inventory) SetStorages(ctx context.Context, configs []pmxcfs.Storage) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	ids := make([]string, len(configs))
	for i, config := range configs {
		ids[i] = config.ID
	}
	inv.ids.Store(&ids)
	before := inv.storages
	for _, s := range before {
		if !slices.ContainsFunc(configs, s.config.Equal) {
			s.retire(!slices.Contains(ids, s.config.ID))
		}
	}
	inv.storages = make([]*storage, len(configs))
	for i, config := range configs {
		if at := slices.IndexFunc(before, func(s *storage) bool { return s.config.Equal(config) }); at >= 0 {
			inv.storages[i] = before[at]
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		s := newStorage(inv, config, stop)
		s.assigned.Store(slices.Contains(inv.assigned, config.ID))
		inv.storages[i] = s
		inv.running.Go(func() { s.run(ctx) })
	}
	inv.StateChanged()
}

// Wait returns once every storage has stopped, which one on a dead share never does.
func (inv *Inventory) Wait() { inv.running.Wait() }

// Assign names the shared storages that this agent reads.
func (inv *Inventory) Assign(ids []string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.assigned = ids
	for _, s := range inv.storages {
		if reads := slices.Contains(ids, s.config.ID); s.assigned.Swap(reads) || reads {
			s.requestInventory()
		}
	}
	inv.StateChanged()
}

// Assigned returns the argument of the last Assign.
func (inv *Inventory) Assigned() []string {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.assigned
}

// Announce has each storage scanned, and its inventory published.
func (inv *Inventory) Announce() {
	for _, s := range inv.all() {
		s.requestInventory()
	}
}

// Storages returns the state of each storage. It is also what notices one that
// hangs, so call it regularly.
func (inv *Inventory) Storages() []bus.NodeStorage {
	var states []bus.NodeStorage
	for _, s := range inv.all() {
		states = append(states, s.state())
	}
	return states
}

func (inv *Inventory) all() []*storage {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.storages
}

// notifier wakes one goroutine, and never blocks the sender.
type notifier chan struct{}

func newNotifier() notifier { return make(notifier, 1) }

func (n notifier) notify() {
	select {
	case n <- struct{}{}:
	default:
	}
}
