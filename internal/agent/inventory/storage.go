package inventory

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

const (
	// gatherTime is how long file events pile up before they are looked into.
	gatherTime = 40 * time.Millisecond
	// dueSlack lets files that are due at about the same time share a pass.
	dueSlack = 10 * time.Millisecond
	// Mounts and unmounts raise no event, so a storage is probed.
	probeOnline  = 5 * time.Second
	probeOffline = time.Second
	sweepEvery   = 10 * time.Minute
)

// place is where a file is in its storage.
type place struct {
	content image.Use
	name    string
}

// storage is the inventory of one storage. Only its own goroutine changes entries, so that
// goroutine reads them without the lock.
type storage struct {
	inv     *Inventory
	config  pmxcfs.Storage
	log     *slog.Logger
	stop    func()
	stopped chan struct{}

	watcher         *watcher
	wake            notifier
	adoptions       chan adoption
	results         chan readResult
	assigned        atomic.Bool
	inventoryWanted atomic.Bool
	busySince       atomic.Pointer[time.Time] // of the call that is under way, or nil

	// For the storage's goroutine alone.
	cache     *cache
	checksums map[image.Use]*checksums
	mount     folder.Mount
	warning   string
	due       map[place]time.Time // when to look at a file again
	queue     []place             // complete, and waiting to be read
	reads     int
	nextPass  time.Time
	nextScan  time.Time
	nextSweep time.Time

	mu            sync.Mutex // never held across a call to the file system
	status        bus.NodeStorage
	entries       map[place]*entry
	listedPending int // files that the last inventory listed as pending, and that still are
	lastScan      time.Time
	retired       bool
}

func newStorage(inv *Inventory, config pmxcfs.Storage, stop func()) *storage {
	s := &storage{
		inv: inv, config: config, log: inv.Log.With("storage", config.ID), stop: stop, stopped: make(chan struct{}),
		wake: newNotifier(), adoptions: make(chan adoption), results: make(chan readResult, maxReads),
		checksums: map[image.Use]*checksums{}, due: map[place]time.Time{}, entries: map[place]*entry{},
		status: bus.NodeStorage{ID: config.ID, Shared: config.Shared, State: bus.StorageUnknown, Reason: "it has not been read yet"},
	}
	s.watcher = newWatcher(config, s.wake, inv.Metrics.Overflows)
	if inv.Unwatched {
		clear(s.watcher.paths)
	}
	for _, f := range config.Folders {
		s.status.Content = append(s.status.Content, string(f.Content))
		if f.Content != pmxcfs.Snippets {
			s.checksums[f.Content] = newChecksums()
		}
	}
	return s
}

func (s *storage) run(ctx context.Context) {
	defer close(s.stopped)
	defer s.watcher.close()
	s.loadCache()
	defer s.cache.close()

	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			for ; s.reads > 0; s.reads-- {
				<-s.results
			}
			return
		case <-s.wake:
			s.schedulePass(time.Now().Add(gatherTime))
		case result := <-s.results:
			s.finishRead(result)
		case request := <-s.adoptions:
			request.done <- s.adopt(request.file)
		case <-timer.C:
			s.pass()
		}
		s.startReads(ctx)
		if s.cache.needsRewrite(len(s.entries)) && ctx.Err() == nil {
			s.cache.rewrite(s.readings())
		}
		timer.Reset(time.Until(s.nextPass))
	}
}

// schedulePass schedules the next pass for no later than when.
func (s *storage) schedulePass(when time.Time) {
	if when.Before(s.nextPass) {
		s.nextPass = when
	}
}

func (s *storage) recheck(at place, after time.Duration) {
	s.due[at] = time.Now().Add(after)
	s.schedulePass(s.due[at].Add(dueSlack))
}

// markBusy records the start of a call to the file system, so that a hang is noticed.
func (s *storage) markBusy() { s.busySince.Store(new(time.Now())) }
