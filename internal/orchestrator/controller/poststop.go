package controller

import (
	"context"

	"pve-operator/internal/clock"
	"pve-operator/internal/cluster"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// postStopRetries is how many times Timing.Retry a container's post-stop hook is given.
const postStopRetries = 10

// outwaitPostStop follows a step that failed. A container that stops by itself
// reads as stopped while Proxmox's post-stop hook still runs, and that hook reads
// the config, unmounts the volumes and writes the config back without a lock. So
// it would undo what a rollback has done meanwhile. A shutdown task waits for the
// hook, but nothing else tells when it has ended.
func (p *pass) outwaitPostStop(ctx context.Context, failed step.Action) {
	var g *cluster.Guest
	switch action := failed.(type) {
	case step.CheckHealth:
		g = action.Guest
	case step.Start:
		g = action.Guest
	}
	if g == nil || g.Type != option.Container {
		return
	}
	if now, err := p.client.Status(ctx, observer.AddressOf(g)); err != nil || now.Running {
		return
	}
	defer p.queue.aside()()
	clock.Sleep(ctx, postStopRetries*p.cfg.Timing.Retry)
}
