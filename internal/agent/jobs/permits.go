package jobs

import (
	"context"
	"sync"
)

// permits is a set of semaphores by key. Each exists while it is held or awaited.
type permits struct {
	mu         sync.Mutex
	semaphores map[string]*semaphore
}

type semaphore struct {
	slots chan struct{}
	users int
}

// acquire waits until fewer than limit others hold key.
func (p *permits) acquire(ctx context.Context, key string, limit int) (release func(), err error) {
	p.mu.Lock()
	if p.semaphores == nil {
		p.semaphores = map[string]*semaphore{}
	}
	s := p.semaphores[key]
	if s == nil {
		s = &semaphore{slots: make(chan struct{}, limit)}
		p.semaphores[key] = s
	}
	s.users++
	p.mu.Unlock()

	leave := func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if s.users--; s.users == 0 {
			delete(p.semaphores, key)
		}
	}
	select {
	case s.slots <- struct{}{}:
		return func() { <-s.slots; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, context.Cause(ctx)
	}
}

// maxWriters is how many files are written to one storage at once. Its guests
// need it too.
const maxWriters = 4

// acquireWritePermit waits until nobody else makes the same thing, and the storage has room
// for one more writer.
func (r *Runner) acquireWritePermit(ctx context.Context, storage, thing string) (release func(), err error) {
	releaseThing, err := r.permits.acquire(ctx, storage+" "+thing, 1)
	if err != nil {
		return nil, err
	}
	releaseStorage, err := r.permits.acquire(ctx, storage, maxWriters)
	if err != nil {
		releaseThing()
		return nil, err
	}
	return func() { releaseStorage(); releaseThing() }, nil
}
