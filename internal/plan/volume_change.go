package plan

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// Changes to a volume that is in its slot: its size, its options and its storage.

func (p *guestPlanner) compareSize(d drive, want option.Size) {
	if want == 0 || d.size == 0 || d.option.Role == option.Firmware {
		return
	}
	if p.block(func() bool { return p.oversized("config."+d.key+".size", d.size, want) }) || d.size >= want {
		return
	}
	// Proxmox would grow the drive in force, and the pending one would undo that.
	offline, effect := p.have.isPending(d.key), option.Live
	if offline {
		effect = option.Restart
	}
	p.change(d.key+".size", d.size.String(), want.String(), p.cost(effect), "")
	if p.check(func() bool { return p.unusable(p.have.Type, p.have.Node, d.storage(), want-d.size) }) || (offline && !p.have.Running) {
		return
	}
	p.edits = append(p.edits, edit{rank: rankResize, key: d.key, offline: offline,
		step: stepf(Resize{On: On{p.have}, Slot: d.key, Size: want}, "grow %s of %s to %s", d.key, p.have, want)})
}

// compareOptions compares the sub-keys of a drive that holds the right volume.
func (p *guestPlanner) compareOptions(d drive, want option.Value) {
	g, o := p.have, d.option
	want = with(want, "format", "")
	inForce := g.inForce(d.key)
	p.manage(d.key, o, inForce.value, want)
	if slices.Contains(g.Deleted, d.key) {
		p.queueRevert(d.key)
		return
	}
	target := p.overlay(d.key, o, d.value, want)
	brief := func(value option.Value) string { return o.Format(with(with(value, o.VolumeKey(), ""), "size", "")) }
	if o.Equal(d.value, target) {
		if !g.isPending(d.key) {
			return
		}
		same := inForce.volume == d.volume && o.Equal(with(d.value, "size", ""), with(p.overlay(d.key, o, inForce.value, want), "size", ""))
		if same || inForce.volume == "" {
			p.ours = append(p.ours, d.key)
			p.change(d.key, brief(inForce.value), cmp.Or(brief(d.value), d.volume), p.cost(option.Restart), "pending")
		}
		return
	}
	effect := o.Effect(inForce.value, target, g.Config)
	p.change(d.key, brief(d.value), brief(target), p.cost(effect), "")
	if p.check(func() bool { return p.unsupported(d.key, want) || p.beyondUs(d.key, o, inForce.value, target, effect) }) {
		return
	}
	if g.isPending(d.key) && inForce.volume == d.volume {
		p.ours = append(p.ours, d.key)
	}
	// A pending serial would take effect before the vendor data that names it.
	relabels := p.isMounted(d) && inForce.value["serial"] != "" && target["serial"] != inForce.value["serial"]
	p.edits = append(p.edits, edit{rank: rankOptions, key: d.key, unprotected: g.isContainer(), offline: relabels,
		step: stepf(set(g, d.key, o.Format(target)), "set the options of %s on %s", d.key, g)})
}

func (p *guestPlanner) compareStorage(d drive, want, movedFrom string) {
	g := p.have
	if want == "" || d.storage() == want {
		return
	}
	if movedFrom == want {
		// Someone may be emptying that storage. Moving back would fight them.
		p.hold(status.VolumeConflict, fmt.Sprintf("set its storage to %s in the document, or move it back", d.storage()),
			"someone moved %s from %s to %s", d.key, want, d.storage())
		return
	}
	offline, effect := g.isContainer() || d.key == "tpmstate0" || g.isPending(d.key), option.Live
	if offline {
		effect = option.Restart
	}
	p.change(d.key+".storage", d.storage(), want, p.cost(effect), "copied, with its data")
	if p.check(func() bool { return p.unusable(g.Type, g.Node, want, d.size) || p.immovable(d) }) || (g.isPending(d.key) && !g.Running) {
		return
	}
	p.edits = append(p.edits, edit{rank: rankMove, key: d.key, offline: offline,
		step: stepf(Move{On: On{g}, Slot: d.key, Storage: want}, "move %s of %s to %s", d.key, g, want)})
}

// immovable waits when a move would free a volume that something else needs.
func (p *guestPlanner) immovable(d drive) bool {
	g := p.have
	if !g.owns(d.volume) {
		return p.wait(status.Unsupported, "move it in Proxmox, or name its present storage", "%s is not owned by %s", d.volume, g)
	}
	if p.inUse(d.volume, g) || p.promised(is(d.volume)) {
		return true
	}
	snapshots, known := p.snapshots(g)
	if name := snapshots.pinning(g.Type, d.volume); name != "" {
		return p.wait(status.Unsupported, "delete the snapshot, or name the present storage", "snapshot %s keeps %s on %s", name, d.key, d.storage())
	}
	return !known
}

// describeArrival lists what else changes once a volume is in its next slot.
func (p *guestPlanner) describeArrival(slot string, volume spec.Volume, d drive, arrival status.Effect) {
	if d.size != 0 && d.size < volume.Size {
		p.change(slot+".size", d.size.String(), volume.Size.String(), arrival, "")
	}
	for _, subKey := range sortedKeys(volume.Options) {
		if want := volume.Options[subKey]; subKey != "format" && d.value[subKey] != want {
			p.change(slot+"."+subKey, d.value[subKey], want, arrival, "")
		}
	}
	if volume.Storage != "" && volume.Storage != d.storage() {
		effect := option.Live
		if p.have.isContainer() {
			effect = option.Restart
		}
		p.change(slot+".storage", d.storage(), volume.Storage, p.cost(effect), "copied, with its data")
		p.check(func() bool { return p.unusable(p.have.Type, p.have.Node, volume.Storage, d.size) })
	}
}
