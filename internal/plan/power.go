package plan

import (
	"slices"
	"strings"
	"time"

	"pve-operator/internal/mark"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// power keeps the guest in the state that its document names.
func (p *guestPlanner) power() bool {
	g, state := p.have, p.want.State
	p.why = "the document says state: " + string(state)
	if failure := p.next.Failure; p.mayRevive(failure) && !g.Running && p.mayRun() && (g.HA == nil || g.HA.State == haIgnored) {
		return p.revive(*failure)
	}
	switch {
	case g.isTemplate():
		return false
	case g.Running && (state == spec.Stopped || state == spec.Template):
		return !p.stalled() && (p.unstoppable() || p.drain() || p.begin(&mark.Operation{Type: mark.Stop}))
	case state == spec.Template:
		return len(p.holds) == 0 && (p.borrows() || p.do(stepf(MakeTemplate{On{g}}, "make %s a template", g)))
	case !g.Running && state == spec.Running && !isUnproven(p.next.Failure):
		step, mounts := stepf(Start{On{g}}, "start %s", g), len(p.mounting.mounts) > 0
		step.Then = func(known *Known) { known.Unchecked = mounts }
		return p.foreignPending("starting the guest") || p.cannotMount() || p.startWouldWipe() || p.checkOwed() || p.do(step)
	}
	return false
}

// revive starts a guest whose shutdown timed out and took effect after all,
// unless it was a person who stopped it.
func (p *guestPlanner) revive(failure mark.Failure) bool {
	p.why, p.unpausable = "it stopped after its shutdown had timed out", true
	history, known := p.powerHistory()
	if !known {
		return true
	}
	failure.Revive = false
	if history.stoppedOnPurpose() {
		p.next.Failure = &failure
		return p.foreignPending("writing to the stopped guest") || p.writeMark(p.have, p.next, "record that someone stopped %s", p.have)
	}
	return p.begin(&mark.Operation{Type: mark.Restart, Running: true, Stopped: true, Failure: &failure})
}

// comparePower only describes: power takes the steps.
func (p *guestPlanner) comparePower() {
	have := spec.Stopped
	switch {
	case p.have.isTemplate():
		have = spec.Template
	case p.have.Running:
		have = spec.Running
	}
	if want := p.want.State; want != "" && want != have && p.next.Operation == nil {
		p.change("state", string(have), string(want), status.Live, "")
		p.check(func() bool {
			return have == spec.Template &&
				p.refuse("state", status.Unsupported, "set state: template, or clone it", "%s is a template, which Proxmox cannot undo", p.have)
		})
	}
}

// borrows refuses to make a template of a guest that uses others' volumes,
// since Proxmox would rename those too.
func (p *guestPlanner) borrows() bool {
	for _, d := range p.have.drives() {
		if d.isDisk() && d.storage() != "" && !p.have.owns(d.volume) {
			return p.refuse("state", status.Unsupported, "detach it first", "making a template would also take over %s in %s", d.volume, d.key)
		}
	}
	return false
}

// restart does one clean restart for the changes that need it.
func (p *guestPlanner) restart() bool {
	asked, medium := p.asked(Restart), p.boot.newMedium
	if !p.have.Running {
		return asked && p.decline("start it in Proxmox, or set state: running", "%s does not run", p.have)
	}
	keys := strings.Join(p.awaitingRestart(), ", ")
	op := &mark.Operation{Type: mark.Restart, Running: true}
	switch {
	case asked:
		p.why = "someone asked for a restart"
	case p.stalled():
		return false
	case medium != nil:
		p.why = "there is a new ISO to boot from"
	case keys == "":
		return false
	case p.want.Restart == spec.RestartAuto:
		p.why = "changes of " + keys + " need a restart"
	default:
		return p.wait(status.RestartNeeded, p.command("restart"), "a restart is needed for %s", keys)
	}
	if medium != nil {
		op.Slot, op.Old, op.New = medium.Slot, medium.Old, medium.New
	}
	p.activity, p.unpausable = status.Restarting, false
	return p.unstoppable() || p.cannotMount() || p.startWouldWipe() || p.awaitStop(asked) || p.begin(op)
}

// unstoppable waits while stopping the guest would do more than we mean to.
func (p *guestPlanner) unstoppable() bool {
	if p.have.VMID == p.Site.Self {
		const next, cause = "restart or upgrade it yourself, or run the orchestrator elsewhere", "the orchestrator runs in %s, and never stops it"
		if p.asked(Restart, Rebuild, Recreate, Rollback) {
			return p.decline(next, cause, p.have)
		}
		return p.wait(status.Unsupported, next, cause, p.have)
	}
	return p.locked(p.have) || p.foreignPending("stopping the guest")
}

// awaitStop is the last of what comes before an operation that stops the guest.
func (p *guestPlanner) awaitStop(asked bool) bool {
	return p.awaitTurn(Disrupt, asked) || p.unprivileged() || p.drain()
}

// unprivileged waits while the token could begin an operation and not finish it.
func (p *guestPlanner) unprivileged() bool {
	g, held := p.have, p.Facts.Privileges
	missing := slices.DeleteFunc(p.neededPrivileges(), func(privilege string) bool {
		return slices.Contains(held, privilege) || (privilege == agentAudit && slices.Contains(held, agentUnrestricted))
	})
	if len(missing) == 0 {
		return false
	}
	p.Turn = Turn{}
	if held == nil {
		return p.do(stepf(LookPrivileges{Guest: g}, "read the token's privileges on %s", g))
	}
	p.wakeAt(p.Now.Add(time.Minute))
	return p.wait(status.Forbidden, "pvectl doctor", "%s is not stopped, since the token lacks %s on it", g, strings.Join(missing, " and "))
}

func (p *guestPlanner) neededPrivileges() (needed []string) {
	if p.activity != status.Restarting {
		needed = append(needed, "VM.Config.Disk")
	}
	if !p.shouldServe() {
		return needed
	}
	return slices.Concat(needed, []string{"VM.PowerMgmt"}, p.checkPrivileges())
}

func (p *guestPlanner) turn(level Level) Turn {
	return Turn{Level: level, Image: p.boot.name, Group: p.want.Group}
}

// awaitTurn keeps to the pace of the guest's Image and group. What someone has
// asked for by name waits for no window and no soak.
func (p *guestPlanner) awaitTurn(level Level, asked bool) bool {
	if p.keep != nil && p.Held >= Prepare {
		p.Turn = p.turn(Prepare)
	}
	if image := p.Set.Images[p.boot.name]; image != nil {
		if p.Images.Intent(image.Name).Paused && (!asked || (p.activity == status.Rebuilding && p.asked(Rebuild, Recreate))) {
			p.Turn = Turn{}
			return p.wait(status.Paused, "pvectl resume image "+image.Name, "image %s is paused", image.Name)
		}
		begun := p.Known.Drained && p.Held >= Disrupt
		if window := image.Rollout.Window; level == Disrupt && !asked && !begun && !window.Open(p.Now) {
			opens := window.NextOpen(p.Now)
			p.wakeAt(opens)
			return p.wait(status.WindowClosed, "to go ahead now: "+p.goAheadCommand(), "the window %q opens at %s", window, opens.Format("2006-01-02 15:04 MST"))
		}
	}
	turn := p.turn(level)
	turn.Urgent = asked
	if p.Paused && !p.unpausable {
		p.Turn = Turn{}
		return p.wait(status.Paused, p.resumeCommand(), "paused, although %s", p.why)
	}
	if p.Held >= level {
		p.Turn = turn
		return false
	}
	p.Asks = turn
	if p.Facts.Denied != nil {
		return p.waitFor(*p.Facts.Denied)
	}
	return p.do(stepf(TakeTurn{turn}, "ask for its turn"))
}

func (p *guestPlanner) goAheadCommand() string {
	if p.activity == status.Restarting {
		return p.command("restart")
	}
	return p.command("rebuild")
}
