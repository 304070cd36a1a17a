package execute

import (
	"context"
	"errors"
	"fmt"
	"time"

	"pve-operator/internal/pve"
)

// ErrBulk says that a node is starting or stopping its guests itself.
var ErrBulk = errors.New("the start waits")

// apiLingers is how long a node's API may outlive its guests at a shutdown.
const apiLingers = time.Minute

// MayStartOn fails with ErrBulk while a node boots or shuts down. A guest that is
// started then would skip the start-up order, or lose its power with the node.
func (e *Executor) MayStartOn(ctx context.Context, node string) error {
	stopping, stopped, err := e.Client.LatestBulk(ctx, node, pve.StopAll)
	if err != nil {
		return err
	}
	if stopping || time.Since(stopped).Abs() < apiLingers {
		return fmt.Errorf("%s was told to stop its guests, and may be shutting down, so %w", node, ErrBulk)
	}
	starting, _, err := e.Client.LatestBulk(ctx, node, pve.StartAll)
	if starting {
		return fmt.Errorf("%s is starting its guests in their order, so %w", node, ErrBulk)
	}
	return err
}
