package plan

import (
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

func bootLine(order []string) string { return "order=" + strings.Join(order, ";") }

func devicesOf(boot option.Value) []string {
	return strings.FieldsFunc(boot["order"], func(r rune) bool { return r == ';' })
}

// firstBootOrder is the order of a new VM. Proxmox's own would put an IDE data
// disk before the boot disk, and take the cloud-init drive for the installer.
func (p *guestPlanner) firstBootOrder() []string {
	if named := devicesOf(p.want.Settings["boot"]); len(named) > 0 {
		return named
	}
	if p.boot.slot != "" {
		return []string{p.boot.slot}
	}
	var disks, cdroms []string
	for _, bus := range []string{"scsi", "virtio", "sata", "ide"} {
		for _, slot := range keysOfFamily(p.want.Volumes, bus) {
			switch p.want.Volumes[slot].Source {
			case spec.CDROM:
				cdroms = append(cdroms, slot)
			case spec.CloudInit:
			default:
				disks = append(disks, slot)
			}
		}
	}
	nics := keysOfFamily(p.want.Settings, "net")
	return slices.Concat(disks[:min(len(disks), 1)], cdroms, nics[:min(len(nics), 1)])
}

func keysOfFamily[V any](options map[string]V, family string) []string {
	return slices.DeleteFunc(sortedKeys(options), func(key string) bool {
		name, _, _ := option.SplitKey(key)
		return name != family
	})
}

// completeBootOrder is for a new VM whose first disk was attached after it was made.
func (p *guestPlanner) completeBootOrder() {
	if op := p.next.Operation; op == nil || op.Type != mark.Create || p.isCopy() || p.have.isContainer() || p.next.Managed.Has("boot") {
		return
	}
	if order := p.firstBootOrder(); len(order) > 0 && !slices.Contains(p.have.bootOrder(), order[0]) {
		p.queueBootOrder(bootLine(order))
	}
}

func (p *guestPlanner) queueBootOrder(text string) {
	// A device that is still awaited has an edit or a hold of its own.
	if !slices.ContainsFunc(devicesOf(readOption(option.VM, "boot", text)), func(key string) bool { return p.have.coming(key) == nil }) {
		p.queueAlone(rankBoot, "boot", text)
	}
}

func (p *guestPlanner) names(key string) bool {
	_, volume := p.want.Volumes[key]
	_, setting := p.want.Settings[key]
	return volume || setting
}

// bootsFromNothing refuses an order with a device that the guest will not have.
// An order that is there already may name one, as Proxmox leaves some behind.
func (p *guestPlanner) bootsFromNothing() bool {
	for _, key := range devicesOf(p.want.Settings["boot"]) {
		g := p.have
		stays := g != nil && !g.Mark.Managed.Has(key) &&
			(g.coming(key) != nil || slices.Equal(g.bootOrder(), devicesOf(p.want.Settings["boot"])))
		if !p.names(key) && !stays {
			return p.refuse("config.boot", status.Unsupported, "add that device, or take it out of the order", "the boot order has %s, and the guest will not", key)
		}
	}
	return false
}

// followBootOrder accounts for what Proxmox does to an order that the document
// does not name: it drops a device that is removed, and appends a CD drive that
// is written to.
func (p *guestPlanner) followBootOrder() {
	g := p.have
	isGone := func(key string) bool { return g.coming(key) == nil }
	before, after := devicesOf(g.value("boot")), slices.DeleteFunc(g.bootOrder(), isGone)
	if slices.Equal(before, after) && len(before) > 0 {
		p.batch.Revert = append(p.batch.Revert, "boot") // The device was taken back.
		return
	}
	before = slices.DeleteFunc(before, isGone)
	if len(after) < len(before) || !slices.Equal(after[:len(before)], before) || len(g.value("boot")["order"]) == 0 {
		return
	}
	if !slices.ContainsFunc(after[len(before):], func(key string) bool { return !g.drive(key).isCDROM() || !p.next.Managed.Has(key) }) {
		p.incidental = append(p.incidental, "boot")
	}
}
