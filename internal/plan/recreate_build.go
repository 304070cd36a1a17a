package plan

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// How a recreation makes the new guest, or the old one again.

// build makes the new guest, gives it the volumes, and checks it.
func (p *guestPlanner) build(op *mark.Operation) bool {
	fail := func(cause string) bool {
		return p.failRecreation(status.StepFailed, "the new guest could not be made: "+cause)
	}
	if p.have == nil {
		params, ready := p.newGuestParams(op)
		return !ready || p.remake(params, fail)
	}
	if !op.Stopped {
		if p.takeBack(false, fail) || p.takeBootDisk(op, fail) {
			return true
		}
		p.next = p.refilled(false)
		op = p.next.Operation
		op.Stopped = true
		if op.Slot != "" {
			op.New.Volume, op.Phase = p.have.inForce(op.Slot).volume, mark.Commit
			p.install(op, op.New)
			op.Phase = mark.Forward
		}
		return p.writeMark(p.have, p.next, "record the volumes of the new %s", p.have)
	}
	if p.blocker != nil && p.blocker.Step != nil {
		return p.blocked()
	}
	started := p.Attempts[fmt.Sprintf("start %s%s", p.have, p.round())].Done
	if !p.have.Running && !started && ((p.blocker == nil && p.converge()) || p.incomplete(fail)) {
		return true
	}
	return p.bringUp(op, true, func(cause string) bool {
		if op.Slot == "" {
			return p.failRecreation(status.RolledBack, "the recreation was undone: "+cause)
		}
		return p.failRecreation(status.RolledBack, bootName(op.New)+" was rolled back: "+cause)
	}) || p.rejoinHA(op) || p.finish(op, nil)
}

// incomplete keeps the new guest from starting without something that the old
// one had. A boot without its data or its cloud-init drive may do harm.
func (p *guestPlanner) incomplete(fail func(cause string) bool) bool {
	for _, e := range p.edits {
		if attempt := p.Attempts[e.step.Summary]; attempt.GaveUp() {
			return fail(attempt.Condition.Message)
		}
	}
	if len(p.mounting.mounts) > 0 && p.cannotMount() {
		return fail(p.Message)
	}
	old := p.parking.Mark.Recreation.Config
	for _, slot := range sortedKeys(p.want.Volumes) {
		if old[slot] == "" || p.have.Config[slot] != "" {
			continue
		}
		cause := "it lacks " + slot
		if p.blocker != nil {
			cause += ": " + p.blocker.Message
		} else if len(p.holds) > 0 {
			cause += ": " + p.holds[0].Message
		}
		return fail(cause)
	}
	return false
}

// newGuestParams describes the new guest without the volumes that it gets back.
func (p *guestPlanner) newGuestParams(op *mark.Operation) (map[string]string, bool) {
	r := p.parking.Mark.Recreation
	old := &Guest{Type: p.parking.Type, Config: r.Config}
	params, ready := p.creationParams(old)
	if !ready || (old.isContainer() && !p.addTemplate(params, op, p.parking.Mark.Staged.Source.Volume)) {
		return nil, false
	}
	// A guest keeps its identity on the network, and towards licences.
	for key := range params {
		if o, known := option.For(old.Type).Lookup(key); known && strings.HasPrefix(key, "net") {
			mac, value := macKey(old.Type), p.want.Settings[key]
			params[key] = o.Format(with(value, mac, cmp.Or(value[mac], old.value(key)[mac])))
		}
	}
	if uuid := old.UUID(); uuid != "" {
		o, _ := option.For(old.Type).Lookup("smbios1")
		params["smbios1"] = o.Format(with(p.want.Settings["smbios1"], "uuid", cmp.Or(p.want.Settings["smbios1"]["uuid"], uuid)))
	}
	for _, key := range []string{nameKey(old.Type), "unprivileged"} {
		if _, named := p.want.Settings[key]; !named && r.Config[key] != "" {
			params[key] = r.Config[key]
		} else if !named && key == "unprivileged" && old.isContainer() {
			params[key] = "0"
		}
	}
	return params, true
}

// remake makes the guest under its old vmid, with the recreation in its mark.
func (p *guestPlanner) remake(params map[string]string, fail func(cause string) bool) bool {
	r := p.parking.Mark.Recreation
	m := r.Guest.Clone()
	m.UUID = "" // It is read back, as for any new guest.
	params["description"] = mark.Join(r.Notes, m)
	if _, named := params["pool"]; !named {
		setUnlessEmpty(params, "pool", r.Pool)
	}
	g := &Guest{VMID: m.VMID, Node: p.parking.Node, Type: p.parking.Type}
	step := stepf(Create{On: On{g}, Params: params}, "make %s again, in the %s phase", g, r.Phase)
	step.Then = func(known *Known) { known.Password = "" }
	if attempt := p.Attempts[step.Summary]; attempt.GaveUp() && fail != nil {
		return fail(attempt.Condition.Message)
	}
	return p.do(step)
}

// takeBootDisk gives a new VM the staged disk. A new container has its root already.
func (p *guestPlanner) takeBootDisk(op *mark.Operation, fail func(cause string) bool) bool {
	g := p.have
	if op.Slot == "" {
		return p.restoreBootOrder()
	}
	if g.isContainer() {
		step := confirm(p.parking.Mark.Staged.Source)
		step.Summary += ", once more"
		return p.try(step, fail)
	}
	d := g.inForce(op.Slot)
	if d.volume == "" {
		staged, found := p.parking.find(p.parking.Mark.Staged.Volume)
		if !found {
			return fail("its staged boot disk is gone; if Proxmox crashed, look for it with: qm rescan")
		}
		step := reassign(p.parking, staged, g, op.Slot)
		if attempt := p.Attempts[step.Summary]; attempt.GaveUp() {
			return fail(attempt.Condition.Message)
		}
		return p.do(step)
	}
	want := d.option.Read(d.volume + "," + op.New.Options)
	if !d.option.Equal(with(d.value, "size", ""), want) {
		return p.do(stepf(set(g, op.Slot, d.option.Format(want)), "set the options of the new boot disk"))
	}
	return p.restoreBootOrder()
}

// restore makes the old guest again, if it is gone, and gives it all its volumes.
func (p *guestPlanner) restore(op *mark.Operation) bool {
	r := p.parking.Mark.Recreation
	failure := *r.Guest.Operation.Failure
	if p.have == nil {
		params, ready := p.oldGuestParams(op)
		return !ready || p.remake(params, nil)
	}
	if p.next.Operation == nil || !op.Stopped {
		if p.takeBack(true, nil) || p.restoreBorrowed() || p.restoreBootOrder() {
			return true
		}
		p.next = p.refilled(true)
		op = p.next.Operation
		op.Stopped = true
		if op.Slot != "" {
			old := op.Old
			old.Volume = p.have.inForce(op.Slot).volume
			p.install(op, old)
		}
		return p.writeMark(p.have, p.next, "record the volumes of the restored %s", p.have)
	}
	if step, due := p.passwordStep(); due && !p.Attempts[step.Summary].GaveUp() {
		return p.do(step)
	}
	return p.bringUp(op, failure.Reason != status.ShutdownTimeout, func(cause string) bool {
		failure.Reason, failure.Down = status.RollbackFailed, true
		failure.Message += "; the old disk is back, and fails too: " + cause
		return false
	}) || p.rejoinHA(op) || p.finish(op, &failure)
}

func (p *guestPlanner) passwordStep() (Step, bool) {
	text := p.batch.Set[passwordKey]
	step := stepf(set(p.have, passwordKey, text), "set %s on %s", passwordKey, p.have)
	step.Then = p.afterBatch([]string{passwordKey})
	return step, text != "" && p.have.Config[passwordKey] == ""
}

// oldGuestParams describes the old guest without its disks.
func (p *guestPlanner) oldGuestParams(op *mark.Operation) (map[string]string, bool) {
	old := &Guest{Type: p.parking.Type, Config: p.parking.Mark.Recreation.Config}
	params := maps.Clone(old.Config)
	delete(params, "boot")
	for _, d := range old.drives() {
		switch {
		case d.isCloudInit():
			params[d.key] = d.storage() + ":cloudinit"
		case d.isDisk():
			delete(params, d.key)
		}
	}
	if !old.isContainer() {
		return params, true
	}
	params["unprivileged"] = cmp.Or(params["unprivileged"], "0")
	return params, p.addTemplate(params, op, p.standInTemplate(op))
}

func (p *guestPlanner) rejoinHA(op *mark.Operation) bool {
	ha := HA{State: op.HAState, Group: p.parking.Mark.Recreation.HAGroup}
	if ha.State == "" || (p.have.HA != nil && *p.have.HA == ha) {
		return false
	}
	step := stepf(SetHA{On: On{p.have}, HA: ha}, "give %s back to HA", p.have)
	return p.do(step)
}
