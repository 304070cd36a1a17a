package diff

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/cloudinit"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// What waits while a snippet would format a kept volume.

func wipesAtEveryBoot(wipes []spec.Wipe) bool {
	return slices.ContainsFunc(wipes, func(w spec.Wipe) bool { return w.EveryBoot })
}

// keepsOldSnippet reports whether the guest has one even after this plan's edits.
func (p *Diff) keepsOldSnippet() bool {
	cicustom := p.Have.Coming("cicustom")
	if text, set := p.batch.Set["cicustom"]; set {
		cicustom = cluster.ReadOption(p.Have.Type, "cicustom", text)
	}
	return len(cicustom) > 0 && p.NamesOldSnippet(cicustom)
}

// compareWipes takes out of the batch what would have cloud-init run such a snippet again.
func (p *builder) compareWipes() {
	wipes := p.Wipes()
	creating := p.IsCreating()
	if creating && p.HasOnlyBlankVolumes() {
		return
	}
	if len(wipes) == 0 {
		if p.keepsOldSnippet() {
			p.dropFromBatch(p.batchKeys(p.changesInstance)) // Whatever keeps the old one says why.
		}
		return
	}
	dropped := p.batchKeys(func(key string) bool { return key == "cicustom" || p.changesInstance(key) })
	p.dropFromBatch(dropped)
	switch {
	case creating || (p.IsUntried() && !p.Have.Running):
		p.Holds = append(p.Holds, cloudinit.WipeCondition("its first start", wipes))
	case len(dropped) > 0:
		p.Holds = append(p.Holds, cloudinit.WipeCondition("the change of "+strings.Join(dropped, ", ")+", at which cloud-init starts over,", wipes))
	}
}

// changesInstance reports whether a key of the batch goes into the instance id,
// which Proxmox makes of the user and network data.
func (p *Diff) changesInstance(key string) bool {
	o, known := option.For(p.Have.Type).Lookup(key)
	if family, _, _ := option.SplitKey(key); family == "net" && known {
		mac := cluster.MACKey(p.Have.Type)
		return len(p.Have.Coming(key)) == 0 || !strings.EqualFold(o.Read(p.batch.Set[key])[mac], p.Have.Coming(key)[mac])
	}
	if key == "cicustom" {
		next, has := o.Read(p.batch.Set[key]), p.Have.Coming(key)
		return next["user"] != has["user"] || next["network"] != has["network"] || next["meta"] != has["meta"]
	}
	return key == cluster.NameKey(p.Have.Type) || (known && o.CloudInit)
}

func (p *Diff) mayHaveChangedInstance(key string) bool {
	o, known := option.For(p.Have.Type).Lookup(key)
	return known && o.CloudInit
}

func (p *Diff) batchKeys(match func(key string) bool) []string {
	return slices.DeleteFunc(slices.Concat(option.Keys(p.batch.Set), p.batch.Delete), func(key string) bool { return !match(key) })
}

func (p *builder) dropFromBatch(keys []string) {
	maps.DeleteFunc(p.batch.Set, func(key, _ string) bool { return slices.Contains(keys, key) })
	p.batch.Delete = slices.DeleteFunc(p.batch.Delete, func(key string) bool { return slices.Contains(keys, key) })
}

// WouldWipe waits before something at which the guest's snippet runs again.
func (p *Diff) WouldWipe(what string) *step.Outcome {
	if wait := p.Wiping(what); wait != nil || !p.keepsOldSnippet() {
		return wait
	}
	// New mounts have a wait of their own, for the restart that brings the new snippet.
	return cmp.Or(p.CannotWriteSnippets(),
		step.Wait(status.PendingChanges, "revert the pending change of cicustom in Proxmox", "%s waits until %s has its new snippets", what, p.Have).If(!p.Remounts()))
}

// StartWouldWipe is WouldWipe for a start on the boot disk that the guest has.
func (p *Diff) StartWouldWipe() *step.Outcome {
	switch {
	case p.IsUntried():
		return p.WouldWipe("its first start")
	case wipesAtEveryBoot(p.Wipes()) || slices.ContainsFunc(p.State.Unseen, p.mayHaveChangedInstance):
		return p.WouldWipe("its next start")
	}
	return nil
}

// UpdateSnippets gives the guest the snippets that its document has now, and nothing
// else. If it cannot, it says why.
func (p *Diff) UpdateSnippets() (write *step.Outcome, cause string) {
	g := p.Have
	text, changes := p.batch.Set["cicustom"]
	written := slices.IndexFunc(p.edits, func(e edit) bool { return e.rank == rankSnippets })
	switch {
	case p.Remounts() && p.NamesOldSnippet(g.Coming("cicustom")):
		return nil, "new mounts take a restart first"
	case p.Remounts():
		return nil, ""
	case p.keepsOldSnippet():
		return nil, "they cannot be written"
	case !changes && !slices.Contains(p.batch.Delete, "cicustom"):
		return nil, ""
	case written >= 0:
		return p.edits[written].step, ""
	}
	return step.Run(step.Writing(g, map[string]string{"cicustom": text}), "set cicustom on %s before its new disk boots", g), ""
}
