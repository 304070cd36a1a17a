package transfer

import (
	"context"
	"errors"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/clock"
)

const (
	maxFruitlessAttempts = 3
	firstPause           = 250 * time.Millisecond
	longestPause         = time.Second
)

// Resume repeats a broken transfer for as long as its position advances, and a few times
// more. A *bus.AgentError is final, and ends it at once.
func Resume(ctx context.Context, position func() int64, attempt func() error) error {
	furthest := position()
	for fruitless := 1; ; fruitless++ {
		err := attempt()
		if _, refused := errors.AsType[*bus.AgentError](err); err == nil || refused {
			return err
		}
		if now := position(); now > furthest {
			furthest, fruitless = now, 0
		}
		if fruitless == maxFruitlessAttempts {
			return err
		}
		if !clock.Sleep(ctx, clock.Backoff(firstPause, longestPause, fruitless+1)) {
			return err
		}
	}
}
