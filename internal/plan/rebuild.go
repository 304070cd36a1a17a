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
	case failure != nil && failure.Digest == b.newest.Digest:
		return false
	case p.isDue():
		p.why = "image " + b.name + " is now " + b.best.File
	default:
		return b.slot != "" && p.Outdated && p.Follows && p.Images.HaltedBy(b.name, b.newest.Digest) != "" && p.halted(b.name, b.newest)
	}
	p.activity = status.Rebuilding
	recreates := p.asked(Recreate) || (p.want.OnNewImage == spec.Recreate && b.slot != "" && !tainted)
	switch {
	case p.have.isTemplate():
		return p.decline("delete it and apply its document again", "%s is a template, whose volumes cannot change", p.have)
	case b.slot == "" && (!recreates || p.have.isContainer()):
		return p.decline("add image: to its boot disk first", "its document names no image to make a boot disk from")
	}

	p.keep = p.findStaged()
	if p.unstoppable() || (recreates && p.cannotRecreate()) || (b.slot != "" && p.cannotReplace()) {
		return true
	}
	if b.slot != "" && p.stage(asked || tainted) {
		return true
	}
	if p.awaitTurn(Disrupt, asked || tainted) || p.drain() {
		return true
	}
	op := &mark.Operation{Type: mark.Replace, Running: p.have.Running}
	if creation := p.next.Operation; creation != nil {
		op.Running = creation.Running && len(p.holds) == 0 && len(p.edits) == 0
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
	if p.cannotRename("config."+p.boot.slot, g.Node, p.want.Volumes[p.boot.slot].Storage) {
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
	return mark.Boot{Volume: d.volume, Options: d.option.Format(d.options()), Settings: rootSettings(p.have), Origin: p.next.Boot}
}

// stagedBoot describes the staged disk as it is to stand in the guest: with the
// options of the disk that it replaces.
func (p *guestPlanner) stagedBoot() mark.Boot {
	g, slot, staged := p.have, p.boot.slot, p.keep.Mark.Staged
	o, _ := option.For(g.Type).Lookup(slot)
	options := with(o.Merge(g.drive(slot).options(), p.want.Volumes[slot].Options, g.Config), "format", "")
	origin := staged.Origin
	origin.Since = p.Now
	boot := mark.Boot{Origin: &origin, Settings: rootSettings(p.keep)}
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

// rootSettings returns the options of a container that belong to its root.
func rootSettings(g *Guest) map[string]string {
	if !g.isContainer() {
		return nil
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

// rollBack begins to put the previous boot disk back, on request.
func (p *guestPlanner) rollBack() bool {
	if !p.asked(Rollback) {
		return false
	}
	p.activity, p.why, p.unpausable = status.RollingBack, "someone asked for a rollback", true
	g, previous := p.have, p.previous()
	switch {
	case previous == nil || p.boot.slot == "":
		return p.decline("pin the Image to the file that you want", "%s has no previous boot disk", p.Ref)
	case previous.holder.Node != g.Node:
		return p.decline("migrate the guest back to "+previous.holder.Node, "the previous boot disk is on %s, and the guest on %s", previous.holder.Node, g.Node)
	}
	p.keep = previous.holder
	if p.unstoppable() || p.awaitTurn(Disrupt, true) || p.drain() {
		return true
	}
	op := &mark.Operation{Type: mark.Rollback, Running: g.Running || (p.next.Failure != nil && p.next.Failure.Down),
		Slot: p.boot.slot, Old: p.presentBoot(), New: previous.boot}
	if previous.holder != g {
		op.New.Volume, op.Staging, op.Inbox = "", previous.holder.VMID, g.freeUnused()
	}
	if origin := op.Old.Origin; origin != nil {
		p.blockDigest(mark.Block{Digest: origin.Digest, At: p.Now, Halts: p.Intent.Request.Halts})
	}
	return p.begin(op)
}

// maxBlocks bounds the blocks in a guest's notes. Older ones are of images that
// newer ones have long since outranked.
const maxBlocks = 8

func (p *guestPlanner) blockDigest(block mark.Block) {
	if block.Digest == "" {
		return
	}
	blocks := slices.DeleteFunc(p.next.Blocked, func(old mark.Block) bool { return old.Digest == block.Digest })
	blocks = append(blocks, block)
	p.next.Blocked = blocks[max(0, len(blocks)-maxBlocks):]
}

// abort ends a rebuild that has not stopped the guest yet.
func (p *guestPlanner) abort() bool {
	if !p.asked(Abort) {
		return false
	}
	if !p.isDue() && p.boot.newMedium == nil {
		p.Known.Served = p.Intent.Request.At
		return false
	}
	p.unpausable, p.why = true, "someone asked for an abort"
	digest := p.boot.newest.Digest
	p.next.Served = p.Intent.Request.At
	p.next.Failure = &mark.Failure{Reason: status.Aborted, Message: "someone aborted the change to " + p.boot.newest.File, At: p.Now, Digest: digest}
	p.blockDigest(mark.Block{Digest: digest, At: p.Now})
	return p.writeMark(p.have, p.next, "record the abort")
}
