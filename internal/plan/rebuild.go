package plan

import (
	"cmp"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// rebuild does all that can fail early while the guest still serves, and then
// begins the operation that stops it.
func (p *guestPlanner) rebuild() bool {
	b, asked, tainted := p.boot, p.asked(Rebuild, Recreate), p.boot.tainted(p.next)
	failure := p.next.Failure
	switch {
	case asked:
		p.why = "someone asked for a rebuild"
	case tainted:
		p.why = "the image file changed while it was being copied"
	case failure != nil && failure.Digest == b.newest.Digest && p.stalled():
		return false
	case p.isDue():
		p.why = "image " + b.name + " is now " + b.best.File
	default:
		return b.slot != "" && p.Outdated && p.Follows && p.Images.HaltedBy(b.name, b.newest.Digest) != "" && p.halted(b.name, b.newest)
	}
	p.activity, p.unpausable = status.Rebuilding, false
	recreates := p.asked(Recreate) || (p.want.OnNewImage == spec.Recreate && b.slot != "" && !tainted)
	switch {
	case p.have.isTemplate():
		return p.decline("delete it and apply its document again", "%s is a template, whose volumes cannot change", p.have)
	case b.slot == "" && (!recreates || p.have.isContainer()):
		return p.decline("add image: to its boot disk first", "the document of %s names no image to make a boot disk from", p.Ref)
	case b.slot != "" && b.best.Digest != "" && b.best.Digest != b.newest.Digest:
		p.notef("%s gets the older %s, since %s is blocked", p.Ref, b.best.File, b.newest.File)
	}

	p.keep = p.findStaged()
	if p.unstoppable() || p.wouldWipe("its rebuild") || p.awaitsMounts() || (recreates && p.cannotRecreate()) || (b.slot != "" && p.cannotReplace()) {
		return true
	}
	if b.slot != "" && p.stage(asked || tainted) {
		if p.Step == nil && p.Asks.Level == NoTurn {
			p.Turn = Turn{} // A copy that keeps failing must not take the place of one that would not.
		}
		if p.Reason == status.StepFailed {
			p.FailedDigest = b.best.Digest
		}
		return true
	}
	if recreates && p.have.isContainer() && (p.awaitTurn(Disrupt, asked) || p.reconfirmTemplate()) {
		return true
	}
	if p.awaitStop(asked || tainted) || (p.previous() != nil && p.askIfTried()) {
		return true
	}
	op := &mark.Operation{Type: mark.Replace, Running: p.shouldServe()}
	if creation := p.next.Operation; creation != nil {
		op.Running = creation.Running && p.mayRun()
	}
	if b.slot != "" {
		op.Slot, op.Old, op.New = b.slot, p.presentBoot(), p.stagedBoot()
		op.Staging, op.Inbox = p.keep.VMID, p.have.freeUnused()
	}
	if recreates {
		return p.beginRecreation(op)
	}
	return p.begin(op)
}

// cannotReplace refuses a guest whose boot disk cannot be swapped.
func (p *guestPlanner) cannotReplace() bool {
	g := p.have
	if p.cannotRename("config."+p.boot.slot, g.Node, p.want.Volumes[p.boot.slot].Storage) || p.promised(is(g.drive(p.boot.slot).volume)) {
		return true
	}
	if !g.isContainer() {
		return false
	}
	belongings, known := p.belongings(LookBelongings{Guest: g, RawLXCOnly: true})
	if slices.ContainsFunc(belongings.RawLXC, func(line string) bool { return strings.HasPrefix(line, "lxc.idmap") }) {
		return p.refuse("", status.Unsupported, "remove the lxc.idmap lines, or upgrade the container from inside",
			"%s has a custom idmap, so the files of a new root would have the wrong owners", g)
	}
	return !known
}

// presentBoot describes the boot disk that the guest has, which may be none.
func (p *guestPlanner) presentBoot() mark.Boot {
	d := p.have.inForce(p.boot.slot)
	if !d.isDisk() {
		return mark.Boot{}
	}
	return mark.Boot{Volume: d.volume, Options: d.option.Format(d.options()), Settings: p.bootSettings(p.have, p.have.Config[upgradeKey]), Origin: p.next.Boot, Kept: p.keepsReplaced()}
}

// stagedBoot describes the staged disk as it is to stand in the guest: with the
// options of the disk that it replaces.
func (p *guestPlanner) stagedBoot() mark.Boot {
	g, slot, staged := p.have, p.boot.slot, p.keep.Mark.Staged
	o, _ := option.For(g.Type).Lookup(slot)
	options := with(o.Merge(g.drive(slot).options(), p.want.Volumes[slot].Options, g.Config), "format", "")
	origin := staged.Origin
	origin.Since = p.Now
	boot := mark.Boot{Origin: &origin, Settings: p.bootSettings(p.keep, "0")}
	if g.isContainer() {
		options = with(options, "size", cmp.Or(p.want.Volumes[slot].Size, defaultRootSize).String())
		for key := range boot.Settings {
			if _, named := p.want.Settings[key]; named {
				delete(boot.Settings, key)
			}
		}
	} else {
		options = with(with(options, "size", ""), "serial", origin.Serial())
	}
	boot.Options = o.Format(options)
	return boot
}

// bootSettings returns the options of a guest that belong to its boot disk or root.
func (p *guestPlanner) bootSettings(g *Guest, upgrade string) map[string]string {
	if !g.isContainer() {
		return p.upgradeSetting(upgrade)
	}
	settings := map[string]string{}
	keys := []string{"ostype", "arch"}
	if g.Config["entrypoint"] != "" {
		keys = append(keys, "entrypoint", "env", "cmode") // An OCI image brings its own.
	}
	for _, key := range keys {
		setUnlessEmpty(settings, key, g.Config[key])
	}
	return settings
}
