package diff

import (
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// completeBootOrder is for a new VM whose first disk was attached after it was made.
func (p *builder) completeBootOrder() {
	if !p.IsCreating() || p.IsCopy() || p.Have.IsContainer() || p.Next.Managed.Has("boot") {
		return
	}
	if order := p.FirstBootOrder(); len(order) > 0 && !slices.Contains(p.Have.BootOrder(), order[0]) {
		p.queueBootOrder(cluster.BootLine(order))
	}
}

func (p *builder) queueBootOrder(text string) {
	// A device that is still awaited has an edit or a hold of its own.
	if !slices.ContainsFunc(cluster.BootDevices(cluster.ReadOption(option.VM, "boot", text)), func(key string) bool { return p.Have.Coming(key) == nil }) {
		p.queueAlone(rankBoot, "boot", text)
	}
}

// bootsFromNothing refuses an order with a device that the guest will not have.
// An order that is there already may name one, as Proxmox leaves some behind.
func (p *Diff) bootsFromNothing() *step.Outcome {
	for _, key := range cluster.BootDevices(p.Want.Settings["boot"]) {
		g := p.Have
		stays := g != nil && !g.Mark.Managed.Has(key) &&
			(g.Coming(key) != nil || slices.Equal(g.BootOrder(), cluster.BootDevices(p.Want.Settings["boot"])))
		if !p.Names(key) && !stays {
			return step.Refuse("config.boot", status.Unsupported, "add that device, or take it out of the order", "the boot order has %s, and the guest will not", key)
		}
	}
	return nil
}

// followBootOrder accounts for what Proxmox does to an order that the document
// does not name: it drops a device that is removed, and appends a CD drive that
// is written to.
func (p *builder) followBootOrder() {
	g := p.Have
	isGone := func(key string) bool { return g.Coming(key) == nil }
	before, after := cluster.BootDevices(g.Value("boot")), slices.DeleteFunc(g.BootOrder(), isGone)
	if slices.Equal(before, after) && len(before) > 0 {
		p.batch.Revert = append(p.batch.Revert, "boot") // The device was taken back.
		return
	}
	before = slices.DeleteFunc(before, isGone)
	if len(after) < len(before) || !slices.Equal(after[:len(before)], before) || len(g.Value("boot")["order"]) == 0 {
		return
	}
	if !slices.ContainsFunc(after[len(before):], func(key string) bool { return !g.Drive(key).IsCDROM() || !p.Next.Managed.Has(key) }) {
		p.incidental = append(p.incidental, "boot")
	}
}
