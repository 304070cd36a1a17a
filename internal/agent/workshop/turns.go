package workshop

import (
	"context"
	"sync"
)

// turns is a set of semaphores, each of which exists while someone wants it.
type turns struct {
	mu     sync.Mutex
	queues map[string]*queue
}

type queue struct {
	slots chan struct{}
	users int
}

// take waits until fewer than limit others hold key.
func (t *turns) take(ctx context.Context, key string, limit int) (release func(), err error) {
	t.mu.Lock()
	if t.queues == nil {
		t.queues = map[string]*queue{}
	}
	q := t.queues[key]
	if q == nil {
		q = &queue{slots: make(chan struct{}, limit)}
		t.queues[key] = q
	}
	q.users++
	t.mu.Unlock()

	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if q.users--; q.users == 0 {
			delete(t.queues, key)
		}
	}
	select {
	case q.slots <- struct{}{}:
		return func() { <-q.slots; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, context.Cause(ctx)
	}
}

// maxWriters is how many files are written to one storage at once. Its guests
// need it too.
const maxWriters = 4

// turnToWrite waits until nobody else makes the same thing, and the storage has room
// for one more writer.
func (w *Workshop) turnToWrite(ctx context.Context, storage, thing string) (release func(), err error) {
	releaseThing, err := w.turns.take(ctx, storage+" "+thing, 1)
	if err != nil {
		return nil, err
	}
	releaseStorage, err := w.turns.take(ctx, storage, maxWriters)
	if err != nil {
		releaseThing()
		return nil, err
	}
	return func() { releaseStorage(); releaseThing() }, nil
}
