package bustest

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

// All NATS servers of a process share a goroutine, which cannot follow two clocks.
var alone sync.Mutex

// OnFakeClock is synctest.Test for a test that runs NATS in its own process.
func OnFakeClock(t *testing.T, test func(*testing.T)) {
	t.Helper()
	alone.Lock()
	defer alone.Unlock()
	defer emptyPools()
	synctest.Test(t, test)
}

// emptyPools drops the timers that the NATS client keeps in a sync.Pool: using one
// outside the clock that made it is fatal. A pool outlives one collection.
func emptyPools() {
	runtime.GC()
	runtime.GC()
}
