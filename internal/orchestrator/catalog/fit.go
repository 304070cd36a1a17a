package catalog

import (
	"context"
	"fmt"

	"pve-operator/internal/bus"
	"pve-operator/internal/fitting"
	"pve-operator/internal/image/supply"
)

// Fit returns the template to make a container's root from on a node, in place of the
// Image's file. Call discard once Proxmox has read it; an agent deletes a forgotten one.
func (c *Catalog) Fit(ctx context.Context, node, template string, container fitting.Container) (volume string, discard func(), err error) {
	worker := c.fittingNode(node, template)
	job := bus.FitJob{Volume: template, For: container, AnyStorage: worker == node}
	made, err := c.followJob(ctx, worker, fmt.Sprint(job), bus.AgentJob{Fit: &job}, func(string) {})
	if err != nil {
		return "", nil, fmt.Errorf("prepare %s for container %d: %w", template, container.VMID, err)
	}
	return made.Volume, func() {
		if made.Volume == template {
			return
		}
		if _, err := ask(ctx, c, bus.AgentDiscardFitted, worker, bus.DiscardFittedRequest{Volume: made.Volume}); err != nil {
			c.cfg.Log.Info("left a copy of a template for its agent to delete", "node", worker, "volume", made.Volume, "why", err)
		}
	}, nil
}

// fittingNode prefers the container's own node, which may have a storage to write to where a share is only read.
func (c *Catalog) fittingNode(node, template string) string {
	c.mu.RLock()
	alive := c.alive(node)
	c.mu.RUnlock()
	if alive {
		return node
	}
	return c.confirmingNode(supply.Location{Volume: template, Witness: node})
}
