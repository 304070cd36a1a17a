// Package latch has the small things that the orchestrator's goroutines wait on.
package latch

import "sync"

// Mutex is for code that waits on the network while it holds a lock. Waiting for
// a sync.Mutex would stop the clock of testing/synctest, and with it the very
// request that the holder waits for. Its zero value is unlocked.
type Mutex struct {
	once sync.Once
	held chan struct{}
}

// Lock waits until the mutex is free, and takes it.
func (m *Mutex) Lock() {
	m.once.Do(func() { m.held = make(chan struct{}, 1) })
	m.held <- struct{}{}
}

// Unlock frees the mutex.
func (m *Mutex) Unlock() { <-m.held }
