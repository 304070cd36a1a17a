package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// How an operation puts another boot disk, or boot medium, in its slot.

// takeDelivery gets the new disk into an unused key of the guest, which may run.
func (p *guestPlanner) takeDelivery(op *mark.Operation) bool {
	g := p.have
	if inbox := g.inForce(op.Inbox).volume; inbox != "" && inbox != op.New.Volume && (op.New.Volume == "" || !p.has(op.New.Volume)) {
		op.New.Volume = inbox
		return p.writeMark(g, p.next, "record that the new boot disk is %s", inbox)
	}
	if op.New.Volume != "" {
		return false
	}
	s := p.Cluster.Guest(op.Staging)
	if s == nil && p.Cluster.Taken(op.Staging) {
		return p.unread(op.Staging)
	}
	if s != nil && s.Node != g.Node {
		return p.turnBack(op, status.StepFailed, fmt.Sprintf("%s was migrated to %s before it got its boot disk, which is on %s", g, g.Node, s.Node))
	}
	if s == nil || s.Mark == nil || !s.inForce(stagingSlot(g.Type)).isDisk() && s.previousDrive().volume == "" {
		return p.findStray(s) || p.turnBack(op, status.StepFailed, fmt.Sprintf("the boot disk that guest %d was to hand over is gone; if Proxmox crashed, look for it with: %s rescan", op.Staging, g.tool()))
	}
	step := reassign(s, s.offeredDrive(), g, op.Inbox)
	if attempt := p.Attempts[step.Summary]; attempt.GaveUp() {
		return p.settleDelivery(op) || p.turnBack(op, status.StepFailed, attempt.Condition.Message)
	}
	return p.do(step)
}

// offeredDrive returns the boot disk that a staging guest has to hand over.
func (g *Guest) offeredDrive() drive {
	if g.Mark.Previous != nil {
		return g.previousDrive()
	}
	return g.inForce(stagingSlot(g.Type))
}

func (p *guestPlanner) has(volume string) bool {
	_, found := p.have.find(volume)
	return found
}

// isSpare reports whether a volume lies where an operation's boot disk can, out of its slot.
func (p *guestPlanner) isSpare(op *mark.Operation, volume string) bool {
	d, found := p.have.find(volume)
	return found && (d.key == op.Slot || (d.isUnused() && !slices.Contains(op.Unused, d.key)))
}

// swap puts one boot disk in the place of another, in one write.
func (p *guestPlanner) swap(op *mark.Operation, in, out mark.Boot, fail func(op *mark.Operation, attempt Attempt) bool) bool {
	g := p.have
	present := g.inForce(op.Slot)
	if g.isPending(op.Slot) {
		p.ours = append(p.ours, op.Slot)
	}
	switch {
	case present.volume == in.Volume && g.drive(op.Slot).volume != in.Volume:
		return p.do(stepf(Update{On: On{g}, Revert: []string{op.Slot}}, "cancel the pending change of %s on %s", op.Slot, g))
	case present.volume == in.Volume:
		return false
	case present.volume != out.Volume || (g.owns(in.Volume) && !p.isSpare(op, in.Volume)):
		return p.wait(status.OriginMismatch, "to leave every volume where it is: "+p.command("abort"),
			"someone changed the boot disk of %s during its %s", g, op.Type)
	}
	if (op.Protected && p.unprotect(g)) || p.stop(op, fail) {
		return true
	}

	update := Update{On: On{g}, Set: map[string]string{}}
	for _, key := range sortedKeys(in.Settings) {
		switch _, named := p.want.Settings[key]; {
		case key == upgradeKey && (named || in.Settings[key] == g.Config[key]):
		case in.Settings[key] == "":
			update.Delete = append(update.Delete, key)
		default:
			update.Set[key] = in.Settings[key]
		}
	}
	switch {
	case in.Volume == "":
		update.Delete = append(update.Delete, op.Slot)
	case out.Volume == "" && !g.isContainer():
		update.Set["boot"] = bootLine(slices.Insert(slices.DeleteFunc(g.bootOrder(), func(key string) bool { return key == op.Slot }), 0, op.Slot))
		fallthrough
	default:
		update.Set[op.Slot] = strings.TrimSuffix(in.Volume+","+in.Options, ",")
	}
	if g.isContainer() && g.owns(out.Volume) {
		update.Set[g.freeUnused(op.Inbox)] = out.Volume // Proxmox would forget it.
	}
	step := stepf(update, "put %s in %s of %s", cmp.Or(in.Volume, "nothing"), op.Slot, g)
	return p.insist(op, step, fail)
}

func readBootSize(g *Guest, boot mark.Boot) option.Size {
	slot := rootSlot
	if !g.isContainer() {
		slot = stagingSlot(g.Type)
	}
	return option.ReadSize(readOption(g.Type, slot, boot.Options)["size"])
}

func (p *guestPlanner) changeMedium(op *mark.Operation, medium mark.Boot) bool {
	d := p.have.inForce(op.Slot)
	return d.isCDROM() && d.volume != medium.Volume &&
		p.do(stepf(set(p.have, op.Slot, mediumLine(op.Slot, medium.Volume, with(d.options(), "size", ""))), "put %s in %s of %s", medium.Volume, op.Slot, p.have))
}

func (p *guestPlanner) commit(op *mark.Operation) bool {
	op.Phase = mark.Commit
	p.install(op, op.New)
	return p.writeMark(p.have, p.next, "record that %s runs %s", p.have, bootName(op.New))
}

// install makes the next mark say which boot disk or medium the guest has.
func (p *guestPlanner) install(op *mark.Operation, boot mark.Boot) {
	if op.Type == mark.Restart {
		p.next.Media = map[string]mark.Origin{op.Slot: *boot.Origin}
		for slot, origin := range p.have.Mark.Media {
			if slot != op.Slot {
				p.next.Media[slot] = origin
			}
		}
		return
	}
	if boot.Inferred {
		boot.Origin = nil
	}
	p.next.Boot = boot.Origin
	if boot.Origin != nil {
		origin := *boot.Origin
		if op.Phase == mark.Commit {
			origin.Since = p.Now
			origin.Untried = !op.Running && (op.Type != mark.Rollback || origin.Untried)
			origin.Unchecked = !op.Running && origin.Unchecked
		}
		if p.have.isContainer() {
			origin.Volume, origin.Node = boot.Volume, p.have.Node
		}
		p.next.Boot = &origin
	}
	p.next.Volumes = slices.DeleteFunc(p.next.Volumes, func(record mark.Volume) bool { return record.Name == bootRecord || record.ID == boot.Volume })
	if boot.Volume != "" {
		p.next.Volumes = append(p.next.Volumes, mark.Volume{Name: bootRecord, Slot: op.Slot, ID: boot.Volume, Boots: slices.Contains(p.have.bootOrder(), op.Slot)})
		p.sortRecords()
	}
	if kept := p.next.Previous; kept != nil && kept.Volume == boot.Volume {
		p.next.Previous = nil
	}
}

func bootName(boot mark.Boot) string {
	if boot.Origin == nil {
		return "its original boot disk"
	}
	return boot.Origin.File
}
