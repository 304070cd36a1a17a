package plan

import (
	"fmt"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// A snippet runs again on each new boot disk, and on the old one when the instance
// id has changed. One that would then format a kept volume holds up both. An apply
// refuses such a snippet, but it may be stored already, or meet a drive that its
// document does not name.

// wipes returns what the document's snippets would do to the guest's kept volumes.
func (p *guestPlanner) wipes() []spec.Wipe {
	if len(p.want.Snippets) == 0 {
		return nil
	}
	kept := p.want.KeptSlots()
	if p.have != nil {
		for _, d := range p.have.drives() {
			if d.isDisk() && d.key != p.boot.slot && spec.IsWritableDrive(d.key, d.value) && !slices.Contains(kept, d.key) {
				kept = append(kept, d.key)
			}
		}
	}
	return p.want.Wipes(kept)
}

func wipesAtEveryBoot(wipes []spec.Wipe) bool {
	return slices.ContainsFunc(wipes, func(w spec.Wipe) bool { return w.EveryBoot })
}

// wipeCondition says that something waits for the first of some wipes to be mended.
func wipeCondition(what string, wipes []spec.Wipe) status.Condition {
	w := wipes[0]
	next := fmt.Sprintf("in the %s snippet, %s; then apply the document again", w.Snippet, w.Change)
	if len(wipes) > 1 {
		next += fmt.Sprintf("; pvectl validate lists all %d such places", len(wipes))
	}
	return status.Condition{Reason: status.SnippetFormats, Message: what + " waits: " + w.Message(), Next: next}
}

// namesOldSnippet reports whether a value of cicustom has user or vendor data that the
// document has replaced. We cannot read that back, so it may be one that formats.
func (p *guestPlanner) namesOldSnippet(cicustom option.Value) bool {
	files := p.snippets()
	return slices.ContainsFunc([]string{"user", "vendor"}, func(part string) bool {
		file, ours := files[part]
		has := cicustom[part]
		// Vendor data with mounts was judged before it was written.
		return ours && has != "" && mountingOf(has) == "" && !strings.HasSuffix(has, ":snippets/"+file.name)
	})
}

// keepsOldSnippet reports whether the guest has one even after this plan's edits.
func (p *guestPlanner) keepsOldSnippet() bool {
	cicustom := p.have.coming("cicustom")
	if text, set := p.batch.Set["cicustom"]; set {
		cicustom = readOption(p.have.Type, "cicustom", text)
	}
	return len(cicustom) > 0 && p.namesOldSnippet(cicustom)
}

// compareWipes takes out of the batch what would have cloud-init run such a snippet again.
func (p *guestPlanner) compareWipes() {
	wipes := p.wipes()
	creating := p.next.Operation != nil && p.next.Operation.Type == mark.Create
	if creating && p.hasOnlyBlankVolumes() {
		return
	}
	if len(wipes) == 0 {
		if p.keepsOldSnippet() {
			p.dropFromBatch(p.changesInstance) // Whatever keeps the old one says why.
		}
		return
	}
	dropped := p.dropFromBatch(func(key string) bool { return key == "cicustom" || p.changesInstance(key) })
	switch {
	case creating || (p.isUntried() && !p.have.Running):
		p.holds = append(p.holds, wipeCondition("its first start", wipes))
	case len(dropped) > 0:
		p.holds = append(p.holds, wipeCondition("the change of "+strings.Join(dropped, ", ")+", at which cloud-init starts over,", wipes))
	}
}

func (p *guestPlanner) hasOnlyBlankVolumes() bool {
	return p.next.Operations <= 1 && !p.isCopy() &&
		!slices.ContainsFunc(p.want.KeptSlots(), func(slot string) bool { return p.want.Volumes[slot].Source != spec.Own })
}

// changesInstance reports whether a key of the batch goes into the instance id,
// which Proxmox makes of the user and network data.
func (p *guestPlanner) changesInstance(key string) bool {
	o, known := option.For(p.have.Type).Lookup(key)
	if family, _, _ := option.SplitKey(key); family == "net" && known {
		mac := macKey(p.have.Type)
		return len(p.have.coming(key)) == 0 || !strings.EqualFold(o.Read(p.batch.Set[key])[mac], p.have.coming(key)[mac])
	}
	if key == "cicustom" {
		next, has := o.Read(p.batch.Set[key]), p.have.coming(key)
		return next["user"] != has["user"] || next["network"] != has["network"] || next["meta"] != has["meta"]
	}
	return key == nameKey(p.have.Type) || (known && o.CloudInit)
}

func (p *guestPlanner) dropFromBatch(drops func(key string) bool) (dropped []string) {
	for _, key := range slices.Concat(sortedKeys(p.batch.Set), p.batch.Delete) {
		if drops(key) {
			dropped = append(dropped, key)
			delete(p.batch.Set, key)
		}
	}
	p.batch.Delete = slices.DeleteFunc(p.batch.Delete, func(key string) bool { return slices.Contains(dropped, key) })
	return dropped
}

// wouldWipe waits before something at which the guest's snippet runs again.
func (p *guestPlanner) wouldWipe(what string) bool {
	if wipes := p.wipes(); len(wipes) > 0 {
		return p.waitFor(wipeCondition(what, wipes))
	}
	if !p.keepsOldSnippet() {
		return false
	}
	if _, _, err := p.Images.SnippetPlace(p.have.Node); err != nil {
		return p.waitFor(noSnippets(err))
	}
	// New mounts have a wait of their own, for the restart that brings the new snippet.
	return !p.remounts() && p.wait(status.PendingChanges, "revert the pending change of cicustom in Proxmox", "%s waits until %s has its new snippets", what, p.have)
}

// startWouldWipe is wouldWipe for a start on the boot disk that the guest has.
func (p *guestPlanner) startWouldWipe() bool {
	switch {
	case p.isUntried():
		return p.wouldWipe("its first start")
	case wipesAtEveryBoot(p.wipes()) || slices.ContainsFunc(p.Known.Unseen, p.mayHaveChangedInstance):
		return p.wouldWipe("its next start")
	}
	return false
}

func (p *guestPlanner) mayHaveChangedInstance(key string) bool {
	o, known := option.For(p.have.Type).Lookup(key)
	return known && o.CloudInit
}

// guardReplace keeps a replace that is under way from starting its new disk on a
// snippet that formats, or on one that the document has replaced since.
func (p *guestPlanner) guardReplace(op *mark.Operation) bool {
	g := p.have
	if op.Type != mark.Replace || op.Phase != mark.Forward || (g.Running && g.inForce(op.Slot).volume != op.Old.Volume) {
		return false
	}
	turnBack := func(reason status.Reason, message string) bool {
		return p.settleDelivery(op) || p.turnBack(op, reason, message)
	}
	fail := func(cause string) bool {
		return turnBack(status.StepFailed, "its snippets changed during the rebuild, and it could not be given them: "+cause)
	}
	switch wipes := p.wipes(); {
	case len(wipes) > 0:
		return turnBack(status.SnippetFormats, wipeCondition("its rebuild", wipes).Message)
	case p.remounts():
		return p.namesOldSnippet(g.coming("cicustom")) && fail("new mounts take a restart first")
	case p.keepsOldSnippet():
		return fail("they cannot be written")
	}
	text, changes := p.batch.Set["cicustom"]
	if !changes && !slices.Contains(p.batch.Delete, "cicustom") {
		return false
	}
	step := stepf(Update{On: On{g}, Delete: []string{"cicustom"}}, "set cicustom on %s before its new disk boots", g)
	if changes {
		step.Action = set(g, "cicustom", text)
	}
	if i := slices.IndexFunc(p.edits, func(e edit) bool { return e.rank == rankSnippets }); i >= 0 {
		step = p.edits[i].step
	}
	if attempt := p.Attempts[step.Summary]; attempt.GaveUp() {
		return fail(attempt.Condition.Message)
	}
	return p.do(step)
}

// guardRecreation does the first of that for a recreation. Once the old guest is gone
// there is no safe way back, since making it again may change its instance id.
func (p *guestPlanner) guardRecreation(r *mark.Recreation) bool {
	wipes := p.wipes()
	switch {
	case len(wipes) == 0:
		return false
	case r.Phase == mark.Park:
		return p.failRecreation(status.SnippetFormats, wipeCondition("its rebuild", wipes).Message)
	}
	return r.Phase == mark.Build && (p.have == nil || !p.have.Running) && p.waitFor(wipeCondition("its first start", wipes))
}

// mendSnippet is the remedy for an operation that was turned back for its snippet.
func (p *guestPlanner) mendSnippet() string {
	if wipes := p.wipes(); len(wipes) > 0 {
		return wipeCondition("", wipes).Next
	}
	return p.command("retry")
}

// reportWipes warns of such a snippet before anything waits for it.
func (p *guestPlanner) reportWipes() {
	told := p.Reason == status.SnippetFormats || slices.ContainsFunc(p.holds, func(c status.Condition) bool { return c.Reason == status.SnippetFormats })
	if wipes := p.wipes(); len(wipes) > 0 && !told {
		c := wipeCondition("any rebuild", wipes)
		p.notef("%s; %s", c.Message, c.Next)
	}
}
