package observer

import "sync"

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
