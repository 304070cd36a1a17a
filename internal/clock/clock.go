// Package clock waits in a way that a context can end, and spaces retries.
package clock

import (
	"context"
	"time"

	"github.com/jpillora/backoff"
)

// Sleep waits for d, or until ctx ends, and reports whether ctx is still alive.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// Backoff returns the pause after so many failures in a row: first after one,
// and twice as long after each further one, up to limit. Both must be positive.
func Backoff(first, limit time.Duration, failures int) time.Duration {
	return (&backoff.Backoff{Min: first, Max: limit, Factor: 2}).ForAttempt(float64(failures - 1))
}
