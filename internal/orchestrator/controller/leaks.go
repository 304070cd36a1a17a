package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"pve-operator/api"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Proxmox's own cleanup can miss a storage's lock. A destroy then ends with a warning, and a
// creation that failed keeps its first volumes. No config names them, so the store does.

// findLeaks follows a write that failed or warned.
func (p *pass) findLeaks(ctx context.Context, write step.Write, failure error) {
	g, why := write.Touches()[0], "found after a creation failed, in no config; look at it, and"
	suspect := func(string) bool { return true }
	switch write.(type) {
	case step.Destroy:
		why, suspect = "Proxmox failed to free it with its guest;", g.Has
	case step.Create, step.Clone:
		// A Disk's holder may be made around its volume.
		if cause, _ := errors.AsType[*pve.Error](failure); cause == nil || cause.Task == "" || p.Ref.Kind == spec.KindDisk {
			return
		}
	default:
		return
	}
	if free, _ := p.client.VMIDFree(ctx, g.VMID); !free {
		return
	}
	var leaks []api.DetachedVolume
	for _, storage := range p.observer.DiskStorages(g.Node) {
		volumes, _ := p.client.Volumes(ctx, g.Node, storage, g.VMID) // What cannot be listed cannot be told.
		for _, v := range volumes {
			if (v.Content == "images" || v.Content == "rootdir") && suspect(v.ID) {
				leaks = append(leaks, api.DetachedVolume{Volume: v.ID, Node: g.Node, VMID: g.VMID, Guest: p.Ref.String(), SizeBytes: int64(v.Size),
					Why: fmt.Sprintf("%s as root on %s, run: pvesm free %s", why, g.Node, v.ID)})
			}
		}
	}
	if len(leaks) == 0 {
		return
	}
	if err := p.state.ChangeLeaks(ctx, leaks, nil); err != nil {
		p.cfg.Log.Warn("Proxmox left volumes behind", "vmid", g.VMID, "node", g.Node, "error", p.StoreFailed(err))
	}
}

// Leaks returns the volumes that Proxmox left behind, and that are still there and in no config.
func (c *Controller) Leaks(ctx context.Context) []api.DetachedVolume {
	var leaks, gone []api.DetachedVolume
	for _, leak := range c.state.Leaks() {
		volumes, err := c.client.Volumes(ctx, leak.Node, option.StorageOf(leak.Volume), leak.VMID)
		exists, used := slices.ContainsFunc(volumes, func(v pve.Volume) bool { return v.ID == leak.Volume }), false
		c.observer.View(func(view input.Cluster) {
			owner := view.Guest(leak.VMID)
			used = len(view.Users(leak.Volume)) > 0 || (owner != nil && (owner.Has(leak.Volume) || owner.HasRole(mark.RoleHolder)))
		})
		if used || (err == nil && !exists) {
			gone = append(gone, leak)
		} else {
			leaks = append(leaks, leak)
		}
	}
	if len(gone) > 0 {
		_ = c.state.ChangeLeaks(ctx, nil, gone) // They are found gone again next time.
	}
	return leaks
}
