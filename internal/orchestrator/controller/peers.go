package controller

import (
	"sync"

	"pve-operator/internal/plan/input"
	"pve-operator/internal/spec"
)

// waiters holds, by guest, the guests that wait for its status to change.
type waiters struct {
	mu sync.Mutex
	on map[spec.Ref]map[spec.Ref]bool
}

func (w *waiters) add(waiter, awaited spec.Ref) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.on == nil {
		w.on = map[spec.Ref]map[spec.Ref]bool{}
	}
	if w.on[awaited] == nil {
		w.on[awaited] = map[spec.Ref]bool{}
	}
	w.on[awaited][waiter] = true
}

// take returns a guest's waiters, and forgets them.
func (w *waiters) take(awaited spec.Ref) map[spec.Ref]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	waiting := w.on[awaited]
	delete(w.on, awaited)
	return waiting
}

// await has the document woken by the next status of the guest that its plan waits for.
func (p *pass) await(awaited spec.Ref) {
	if awaited == (spec.Ref{}) {
		return
	}
	p.waiters.add(p.Ref, awaited)
	if p.replan().Awaits != awaited { // It moved on between the plan and now.
		p.queue.wake(p.Ref)
	}
}

func (c *Controller) peer(ref spec.Ref) input.Peer {
	p := c.state.Peer(ref)
	p.Held = c.permits.Held(ref)
	return p
}

// wakeWaitersOf follows any change of what peer says of a guest.
func (c *Controller) wakeWaitersOf(ref spec.Ref) {
	for waiter := range c.waiters.take(ref) {
		c.queue.wake(waiter)
	}
}
