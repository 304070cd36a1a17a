// Package orchestrator decides and acts: it takes documents, observes Proxmox,
// asks the planner what to do next, and does it.
package orchestrator

import "context"

// Run works until ctx ends.
func Run(ctx context.Context, cfg Config) error {
	cfg.withDefaults().Ready()
	<-ctx.Done()
	return nil
}
