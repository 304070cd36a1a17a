package clock_test

import (
	"math"
	"testing"
	"time"

	"pve-operator/internal/clock"
)

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	for failures, want := range map[int]time.Duration{
		0: time.Second, 1: time.Second, 2: 2 * time.Second, 6: 32 * time.Second, 7: time.Minute, 64: time.Minute, math.MaxInt: time.Minute,
	} {
		if got := clock.Backoff(time.Second, time.Minute, failures); got != want {
			t.Errorf("after %d failures: got %v, want %v", failures, got, want)
		}
	}
}
