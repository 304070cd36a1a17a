package diff

import (
	"slices"

	"pve-operator/internal/cluster"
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
