package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// A recreation destroys the guest and makes it again. Meanwhile a protected
// parking guest owns its volumes, and its notes hold all that it takes to go on,
// or to make the old guest again. parking.go moves the volumes.

// madeAnew are the options that Proxmox writes by itself.
var madeAnew = []string{"digest", "meta", "vmgenid", "parent", "lock", "template", passwordKey}

// cannotRecreate refuses a guest that has anything we could not bring back.
func (p *guestPlanner) cannotRecreate() bool {
	g := p.have
	refuse := func(next, format string, args ...any) bool {
		if p.boot.slot != "" {
			next += ", or replace only its boot disk"
		}
		return p.refuse("onNewImage", status.Unsupported, next, "%s cannot be recreated: %s", g, fmt.Sprintf(format, args...))
	}
	switch {
	case g.isProtected():
		return refuse("lift the protection", "it is protected")
	case p.Cluster.Replicated(g.VMID):
		return refuse("remove the job", "it has a replication job")
	case g.Config[passwordKey] != "" && (p.want.Password == nil || *p.want.Password == spec.Secret{}):
		return refuse("name cipassword in the document", "its cloud-init password cannot be read back")
	}
	for _, key := range sortedKeys(g.Config) {
		o, known := option.For(g.Type).Lookup(key)
		if known && !slices.Contains(madeAnew, key) && o.NeedsRoot(nil, g.value(key), g.Config) {
			return refuse("remove it", "only root@pam could set %s again", key)
		}
	}
	for _, d := range g.ownDisks() {
		if record := recordIn(p.next, d); record != nil && isBorrowed(record.Name) {
			return refuse("give it storage and size in place of volume", "%s is named by its id, which would change", d.key)
		}
		if strings.HasSuffix(d.volume, ".subvol") || strings.Contains(d.volume, "base-") {
			return refuse("move it to another storage", "Proxmox cannot rename %s", d.volume)
		}
		if p.inUse(d.volume, g) || p.cannotRename("onNewImage", g.Node, d.storage()) {
			return true
		}
	}

	snapshots, known := p.snapshots(g)
	if !known {
		return true
	}
	belongings, known := p.belongings(LookBelongings{Guest: g})
	switch {
	case !known:
		return true
	case len(snapshots) > 0:
		return refuse("delete them", "it has snapshots")
	case belongings.ACLs > 0:
		return refuse("grant them on its pool instead", "it has permissions of its own")
	case belongings.Firewall:
		return refuse("remove them", "it has firewall rules or options")
	case len(belongings.RawLXC) > 0:
		return refuse("remove them", "it has lxc.* lines, which the API cannot write")
	}
	for _, privilege := range []string{"VM.Allocate", "VM.PowerMgmt", "VM.Config.Disk", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options"} {
		if !slices.Contains(belongings.Privileges, privilege) {
			return p.wait(status.Forbidden, "pvectl doctor", "the token would lack %s to make %s again", privilege, g)
		}
	}
	if discarded := p.discarded(); len(discarded) > 0 {
		p.notef("a recreation discards what the document does not name: %s", strings.Join(discarded, ", "))
	}
	_, ready := p.creationParams(g)
	return !ready
}

// discarded returns the options that a recreation would not bring back.
func (p *guestPlanner) discarded() []string {
	wanted := p.wantedSettings()
	kept := slices.Concat(madeAnew, []string{"smbios1", "boot", "name", "hostname", "arch", "unprivileged"})
	return slices.DeleteFunc(sortedKeys(p.have.Config), func(key string) bool {
		_, named := wanted[key]
		_, isVolume := p.want.Volumes[key]
		d := p.have.inForce(key)
		return named || isVolume || slices.Contains(kept, key) || (d.isDisk() && p.have.owns(d.volume)) || (key == "ostype" && p.have.isContainer())
	})
}

// beginRecreation makes the staging guest the parking guest, or makes one.
func (p *guestPlanner) beginRecreation(op *mark.Operation) bool {
	g := p.have
	op.Type = mark.Recreate
	p.open(op)
	if g.HA != nil {
		op.HAState = g.HA.State
	}
	recreation := &mark.Recreation{Phase: mark.Park, Guest: p.next, Notes: g.Notes, Config: maps.Clone(g.Config), Pool: g.Pool}
	if g.HA != nil {
		recreation.HAGroup = g.HA.Group
	}
	for _, key := range madeAnew {
		delete(recreation.Config, key)
	}

	if p.keep == nil {
		m := p.newMark(mark.RoleParking, 0)
		m.Recreation = recreation
		recreation.Parked = assignParking(g, &Guest{Type: g.Type}, nil, op.Slot)
		return p.createHelper(m, g.Node, map[string]string{"protection": "1"}, "", "make")
	}
	m := p.keep.Mark.Clone()
	m.Role, m.Recreation = mark.RoleParking, recreation
	recreation.Parked = assignParking(g, p.keep, nil, op.Slot)
	return p.writeMark(p.keep, m, "begin the recreation of %s", g)
}

// recreate goes on with the recreation in the parking guest's notes.
func (p *guestPlanner) recreate() bool {
	r := p.parking.Mark.Recreation
	op := new(*r.Guest.Operation)
	p.Down = op.Running && (p.have == nil || !p.have.Running)
	if p.have != nil {
		p.compare()
		if p.next.Operation == nil && p.next.Operations >= r.Guest.Operations {
			return p.closeParking(r)
		}
		if p.next.Operation != nil && r.Phase != mark.Park {
			op = p.next.Operation
		}
	}
	p.engage(op)
	if p.unreachable(p.parking.Node) || (p.have == nil && p.stranger(r.Guest.VMID)) || p.protect(p.parking) {
		return true
	}
	if p.have != nil && p.have.Node != p.parking.Node {
		return p.wait(status.Unsupported, "migrate it back to "+p.parking.Node, "%s was moved in the middle of its recreation", p.have)
	}
	if p.asked(Abort) && (r.Phase == mark.Park || r.Phase == mark.Build) {
		return p.failRecreation(status.Aborted, "someone aborted the recreation")
	}
	switch r.Phase {
	case mark.Park:
		return p.vacate(op) || p.enter(mark.Build)
	case mark.Build:
		return p.build(op)
	case mark.Repark:
		p.activity = status.RollingBack
		return p.vacate(op) || p.enter(mark.Restore)
	default:
		p.activity = status.RollingBack
		return p.restore(op)
	}
}

// stranger waits when the vmid is taken by a guest without the mark.
func (p *guestPlanner) stranger(vmid int) bool {
	if !p.Cluster.Taken(vmid) {
		return false
	}
	p.wakeAt(p.Now.Add(lookAgain))
	g := p.Cluster.Guest(vmid)
	if g == nil {
		return p.unread(vmid)
	}
	return p.locked(g) || p.wait(status.MarkLost, "put our block back in its notes, or free the vmid",
		"%s does not bear our mark, so its recreation waits; its volumes are safe in %s", g, p.parking)
}

// updateParking writes a changed copy of the recreation.
func (p *guestPlanner) updateParking(change func(*mark.Recreation), format string, args ...any) bool {
	m := p.parking.Mark.Clone()
	m.Recreation = new(*m.Recreation)
	m.Recreation.Guest, m.Recreation.Parked = m.Recreation.Guest.Clone(), slices.Clone(m.Recreation.Parked)
	change(m.Recreation)
	return p.writeMark(p.parking, m, format, args...)
}

func (p *guestPlanner) enter(phase mark.RecreationPhase) bool {
	return p.updateParking(func(r *mark.Recreation) { r.Phase = phase }, "go on to the %s phase of the recreation", phase)
}

// failRecreation turns a recreation back, towards the old guest.
func (p *guestPlanner) failRecreation(reason status.Reason, message string) bool {
	return p.updateParking(func(r *mark.Recreation) {
		p.next = r.Guest
		p.fail(r.Guest.Operation, reason, message)
		if reason == status.Aborted {
			r.Guest.Served = p.Intent.Request.At
		}
		if r.Phase == mark.Park {
			r.Phase = mark.Restore // The old guest is still there, with some of its volumes.
			return
		}
		r.Phase = mark.Repark
		if p.have != nil {
			r.Parked = p.reparked(r)
		}
	}, "record that the recreation is undone")
}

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
	if p.blocker == nil && !p.have.Running && !started && p.converge() {
		return true
	}
	return p.bringUp(op, true, func(cause string) bool {
		if op.Slot == "" {
			return p.failRecreation(status.RolledBack, "the recreation was undone: "+cause)
		}
		return p.failRecreation(status.RolledBack, bootName(op.New)+" was rolled back: "+cause)
	}) || p.rejoinHA(op) || p.finish(op, nil)
}

// newGuestParams describes the new guest without the volumes that it gets back.
func (p *guestPlanner) newGuestParams(op *mark.Operation) (map[string]string, bool) {
	r := p.parking.Mark.Recreation
	old := &Guest{Type: p.parking.Type, Config: r.Config}
	params, ready := p.creationParams(old)
	if !ready || (old.isContainer() && !p.addTemplate(params, op)) {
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

// addTemplate adds what makes a container's root. A container cannot be made without one.
func (p *guestPlanner) addTemplate(params map[string]string, op *mark.Operation) bool {
	if !p.addRootParams(params) {
		return false
	}
	params["ostemplate"] = p.parking.Mark.Staged.Source.Volume
	options := readOption(option.Container, rootSlot, op.New.Options)
	size := cmp.Or(option.ReadSize(options["size"]), defaultRootSize)
	params[rootSlot] = driveLine(option.Container, rootSlot, p.parking.Mark.Staged.Storage+":"+size.GiBText(), with(options, "size", ""))
	return true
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
			return fail("its staged boot disk is gone")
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
		failure.Message += "; and then: " + cause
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
	return params, p.addTemplate(params, op)
}

func (p *guestPlanner) rejoinHA(op *mark.Operation) bool {
	ha := HA{State: op.HAState, Group: p.parking.Mark.Recreation.HAGroup}
	if ha.State == "" || (p.have.HA != nil && *p.have.HA == ha) {
		return false
	}
	step := stepf(SetHA{On: On{p.have}, HA: ha}, "give %s back to HA", p.have)
	return p.do(step)
}

// closeParking makes the parking guest a staging guest again, which holds the
// old boot disk, or the new one if that was never used. Ordinary tidying does the rest.
func (p *guestPlanner) closeParking(r *mark.Recreation) bool {
	p.activity, p.why, p.unpausable = status.Updating, "the recreation has ended", true
	op, m := r.Guest.Operation, p.parking.Mark.Clone()
	m.Role, m.Recreation = mark.RoleStaging, nil
	if r.Phase == mark.Build && op.Old.Volume != "" {
		if staged, found := p.parking.find(m.Staged.Volume); found && staged.isUnused() && p.parking.isContainer() {
			// This root only proved that the template unpacks.
			return p.unprotect(p.parking) || p.do(stepf(Update{On: On{p.parking}, Delete: []string{staged.key}}, "free the trial root %s", staged.volume))
		}
		m.Staged, m.Previous = nil, &mark.Previous{Boot: op.Old, Since: op.Started}
		for _, parked := range r.Parked {
			if parked.Stays {
				m.Previous.Volume = p.parking.inForce(parked.At).volume
			}
		}
	}
	if m.Staged == nil && m.Previous == nil {
		m.Previous = &mark.Previous{Since: op.Started, Discarded: true}
	}
	return p.writeMark(p.parking, m, "end the parking of the volumes of %s", p.have)
}
