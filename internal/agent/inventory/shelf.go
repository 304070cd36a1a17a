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
	// No event tells of a mount or an unmount, so a storage is probed.
	probeOnline  = 5 * time.Second
	probeOffline = time.Second
	sweepEvery   = 10 * time.Minute
)

// place is where a file is in its storage.
type place struct {
	content image.Use
	name    string
}

// shelf is one storage. Only its own goroutine changes entries, so that one
// reads them without the lock.
type shelf struct {
	inv     *Inventory
	storage pmxcfs.Storage
	log     *slog.Logger
	stop    func()
	stopped chan struct{}

	watcher         *watcher
	wake            bell
	adoptions       chan adoption
	results         chan readResult
	assigned        atomic.Bool
	inventoryWanted atomic.Bool
	busySince       atomic.Pointer[time.Time] // of the call that is under way, or nil

	// For the shelf's goroutine alone.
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

	mu       sync.Mutex // never held across a call to the file system
	status   bus.NodeStorage
	entries  map[place]*entry
	owed     int // files that the last inventory listed as pending, and that still are
	lastScan time.Time
	retired  bool
}

func newShelf(inv *Inventory, storage pmxcfs.Storage, stop func()) *shelf {
	s := &shelf{
		inv: inv, storage: storage, log: inv.Log.With("storage", storage.ID), stop: stop, stopped: make(chan struct{}),
		wake: newBell(), adoptions: make(chan adoption), results: make(chan readResult, maxReads),
		checksums: map[image.Use]*checksums{}, due: map[place]time.Time{}, entries: map[place]*entry{},
		status: bus.NodeStorage{ID: storage.ID, Shared: storage.Shared, State: bus.StorageUnknown, Reason: "it has not been read yet"},
	}
	s.watcher = newWatcher(storage, s.wake, inv.Metrics.Overflows)
	if inv.Unwatched {
		clear(s.watcher.ways)
	}
	for _, f := range storage.Folders {
		s.status.Content = append(s.status.Content, string(f.Content))
		if f.Content != pmxcfs.Snippets {
			s.checksums[f.Content] = newChecksums()
		}
	}
	return s
}

func (s *shelf) run(ctx context.Context) {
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
			s.passBy(time.Now().Add(gatherTime))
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

// passBy has the next pass come no later than when.
func (s *shelf) passBy(when time.Time) {
	if when.Before(s.nextPass) {
		s.nextPass = when
	}
}

func (s *shelf) lookAgain(at place, after time.Duration) {
	s.due[at] = time.Now().Add(after)
	s.passBy(s.due[at].Add(dueSlack))
}

// progress says that a call to the file system is about to be made.
func (s *shelf) progress() { s.busySince.Store(new(time.Now())) }
