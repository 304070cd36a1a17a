package observer

import (
	"context"
	"slices"
	"sync"
	"unique"

	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/latch"
)

// index maps a key to sorted vmids.
type index[K comparable] map[K][]int

func (x index[K]) add(key K, vmid int) {
	if i, found := slices.BinarySearch(x[key], vmid); !found {
		x[key] = slices.Insert(x[key], i, vmid)
	}
}

func (x index[K]) remove(key K, vmid int) {
	if i, found := slices.BinarySearch(x[key], vmid); found {
		x[key] = slices.Delete(x[key], i, i+1)
	}
	if len(x[key]) == 0 {
		delete(x, key)
	}
}

// compact shares the keys of a config with those of the ten thousand others.
func compact(config map[string]string) map[string]string {
	shared := make(map[string]string, len(config))
	for key, text := range config {
		shared[unique.Make(key).Value()] = text
	}
	return shared
}

// shapes lets the marks of guests that manage the same options hold one list of
// them, which is otherwise a quarter of what a guest takes.
type shapes map[string]mark.Managed

func (s shapes) share(m *mark.Mark) {
	const most = 1024
	if m == nil || len(m.Managed) == 0 {
		return
	}
	text, _ := m.Managed.MarshalText() // It cannot fail.
	if known, ok := s[string(text)]; ok {
		m.Managed = known
		return
	}
	if len(s) == most {
		clear(s)
	}
	s[string(text)] = m.Managed
}

// keyedMutex is one mutex for each vmid.
type keyedMutex struct {
	mu sync.Mutex
	// last is closed by the latest to have asked for a key, when it unlocks.
	last map[int]chan struct{}
}

// lock is granted in order. Reads of a silent node take long, and those who retry would starve the rest.
func (k *keyedMutex) lock(key int) (unlock func()) {
	released := make(chan struct{})
	k.mu.Lock()
	if k.last == nil {
		k.last = map[int]chan struct{}{}
	}
	before := k.last[key]
	k.last[key] = released
	k.mu.Unlock()
	if before != nil {
		<-before
	}
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.last[key] == released {
			delete(k.last, key)
		}
		close(released)
	}
}

// backlog holds the guests to read, and what of each.
type backlog struct {
	draining latch.Mutex
	notifier latch.Notifier

	mu     sync.Mutex
	due    map[int]Parts
	survey bool
}

func newBacklog() *backlog { return &backlog{notifier: latch.NewNotifier(), due: map[int]Parts{}} }

func (b *backlog) add(vmid int, parts Parts) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.due[vmid] |= parts
	b.notifier.Notify()
}

func (b *backlog) askSurvey() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.survey = true
	b.notifier.Notify()
}

func (b *backlog) await(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-b.notifier:
		return true
	}
}

func (b *backlog) take() map[int]Parts {
	b.mu.Lock()
	defer b.mu.Unlock()
	due := b.due
	b.due = map[int]Parts{}
	return due
}

func (b *backlog) takeSurvey() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	asked := b.survey
	b.survey = false
	return asked
}

// readers is how many guests are read at once. The client limits each node further.
const readers = 16

func each[T any](items []T, do func(int, T)) {
	next := make(chan int)
	var wg sync.WaitGroup
	for range min(readers, len(items)) {
		wg.Go(func() {
			for i := range next {
				do(i, items[i])
			}
		})
	}
	for i := range items {
		next <- i
	}
	close(next)
	wg.Wait()
}
