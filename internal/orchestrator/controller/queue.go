package controller

import (
	"context"
	"sync"
	"time"

	"pve-operator/internal/orchestrator/latch"
	"pve-operator/internal/spec"
)

// maxRunners bounds the documents that are reconciled at once, and so the
// memory. One that only waits for its guest steps aside and does not count.
const maxRunners = 64

// queue runs one reconcile at a time for each document, and loses no wake-up.
type queue struct {
	reconcile func(context.Context, spec.Ref)
	notifier  latch.Notifier

	mu sync.Mutex
	// first is for the documents that others wait for, or whose guest is down.
	first, rest []spec.Ref
	// due says whether a queued document is in first.
	due     map[spec.Ref]bool
	running map[spec.Ref]bool
	runners int
	timers  map[spec.Ref]*time.Timer
}

func newQueue(reconcile func(context.Context, spec.Ref)) *queue {
	return &queue{
		reconcile: reconcile, notifier: latch.NewNotifier(),
		due: map[spec.Ref]bool{}, running: map[spec.Ref]bool{}, timers: map[spec.Ref]*time.Timer{},
	}
}

func (q *queue) wake(ref spec.Ref)      { q.push(ref, false) }
func (q *queue) wakeFirst(ref spec.Ref) { q.push(ref, true) }

func (q *queue) push(ref spec.Ref, first bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	wasFirst, queued := q.due[ref]
	if queued && (wasFirst || !first) {
		return
	}
	if q.due[ref] = first; !q.running[ref] {
		q.enqueue(ref, first)
	}
}

func (q *queue) enqueue(ref spec.Ref, first bool) {
	if first {
		q.first = append(q.first, ref)
	} else {
		q.rest = append(q.rest, ref)
	}
	q.notifier.Notify()
}

// wakeAt replaces a document's timer. The zero time only stops it.
func (q *queue) wakeAt(ref spec.Ref, at time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if timer := q.timers[ref]; timer != nil {
		timer.Stop()
		delete(q.timers, ref)
	}
	if !at.IsZero() {
		q.timers[ref] = time.AfterFunc(time.Until(at), func() { q.wake(ref) })
	}
}

func (q *queue) depth() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.due)
}

// run returns once ctx has ended and every reconcile has returned.
func (q *queue) run(ctx context.Context) {
	var wg sync.WaitGroup
	for ctx.Err() == nil {
		if ref, ok := q.pop(); ok {
			wg.Go(func() {
				defer q.done(ref)
				q.reconcile(ctx, ref)
			})
			continue
		}
		select {
		case <-ctx.Done():
		case <-q.notifier:
		}
	}
	wg.Wait()
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, timer := range q.timers {
		timer.Stop()
	}
}

func (q *queue) pop() (spec.Ref, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, line := range []*[]spec.Ref{&q.first, &q.rest} {
		for len(*line) > 0 && (q.runners < maxRunners || line == &q.first) {
			ref := (*line)[0]
			*line = (*line)[1:]
			if _, queued := q.due[ref]; queued && !q.running[ref] {
				delete(q.due, ref)
				q.running[ref] = true
				q.runners++
				return ref, true
			}
		}
	}
	return spec.Ref{}, false
}

func (q *queue) done(ref spec.Ref) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.running, ref)
	q.runners--
	if first, again := q.due[ref]; again {
		q.enqueue(ref, first)
	}
	q.notifier.Notify()
}

// aside stops counting a reconcile among maxRunners while it waits, until back is called.
func (q *queue) aside() (back func()) {
	count := func(delta int) {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.runners += delta
		q.notifier.Notify()
	}
	count(-1)
	return func() { count(+1) }
}

// borrow keeps a document from being reconciled until release is called. It
// waits a moment for a reconcile that is running.
func (q *queue) borrow(ref spec.Ref) (release func(), ok bool) {
	const tries, pause = 100, 20 * time.Millisecond
	for range tries {
		q.mu.Lock()
		if ok = !q.running[ref]; ok {
			q.running[ref] = true
			q.runners++
		}
		q.mu.Unlock()
		if ok {
			return func() { q.wake(ref); q.done(ref) }, true
		}
		time.Sleep(pause)
	}
	return nil, false
}
