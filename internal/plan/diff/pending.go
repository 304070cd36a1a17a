package diff

import (
	"maps"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// Proxmox does not say who left a change pending. One is ours if it is what the
// document asks for, or what Proxmox makes of that.

// foreign returns the pending keys that someone else put there.
func (p *Diff) foreign() []string {
	return slices.DeleteFunc(p.Have.PendingKeys(), func(key string) bool {
		return slices.Contains(p.ours, key) || slices.Contains(p.incidental, key) || p.overwrites(key)
	})
}

// overwrites reports whether an edit leaves nothing of a key's pending change.
func (p *Diff) overwrites(key string) bool {
	_, set := p.batch.Set[key]
	return set || slices.Contains(p.batch.Delete, key) || slices.Contains(p.batch.Revert, key) ||
		slices.ContainsFunc(p.edits, func(e edit) bool { return e.rank == rankBoot && e.key == key })
}

// ForeignPending waits while doing something would apply someone else's pending changes.
func (p *Diff) ForeignPending(doing string) *step.Outcome { return wouldApply(doing, p.foreign()...) }

// WouldApplyForeign is ForeignPending for any write, which applies them if the guest is stopped.
func (p *Diff) WouldApplyForeign() *step.Outcome {
	return p.ForeignPending("writing to the stopped guest").If(!p.Have.Running)
}

func wouldApply(doing string, keys ...string) *step.Outcome {
	if len(keys) == 0 {
		return nil
	}
	return step.Wait(status.PendingChanges, "restart the guest yourself, or revert them in Proxmox",
		"%s would apply someone else's pending changes of %s", doing, strings.Join(keys, ", "))
}

// AwaitingRestart returns the options that only a restart can bring about.
func (p *Diff) AwaitingRestart() []string {
	keys := slices.Clone(p.ours)
	for _, e := range p.edits {
		if e.offline {
			keys = append(keys, e.key)
		}
	}
	if p.Remounts() {
		keys = append(keys, MountsField)
	}
	slices.SortFunc(keys, option.CompareKeys)
	return slices.Compact(keys)
}

// queuePending applies what a crash of the guest left pending. Any write does
// that for a VM, but a container takes only the keys that are sent again.
func (p *builder) queuePending() {
	g := p.Have
	if g.Running || len(p.ours) == 0 || len(p.foreign()) > 0 {
		return
	}
	e, update := edit{rank: rankPending}, step.Setting(g, "description", mark.Join(g.Notes, g.Mark))
	if g.IsContainer() {
		clear(update.Set)
		for _, key := range g.PendingKeys() {
			o, known := option.For(g.Type).Lookup(key)
			switch {
			case known && o.NeedsRoot(g.Value(key), g.Coming(key), g.Config):
				continue
			case slices.Contains(g.Deleted, key):
				update.Delete = append(update.Delete, key)
			default:
				update.Set[key] = g.Pending[key]
			}
			if known && o.Role == option.Mount {
				e.key, e.unprotected = key, true
			}
		}
	}
	if len(update.Set)+len(update.Delete) > 0 {
		e.step = step.Run(update, "apply the pending changes of %s", g)
		p.edits = append(p.edits, e)
	}
}

// onlyOurs reports whether a pending value holds nothing but what the document
// makes of the value in force, and what Proxmox has made up for it.
func onlyOurs(o *option.Option, pending, aimed option.Value) bool {
	pending = maps.Clone(pending)
	maps.DeleteFunc(pending, func(subKey, _ string) bool { return aimed[subKey] == "" && o.Generated(subKey) })
	return sameValue(o, pending, aimed)
}

// sameValue is Equal, except that an empty slot is not a device with defaults.
func sameValue(o *option.Option, a, b option.Value) bool {
	return o.Equal(a, b) && (o.Slots == 0 || (len(a) == 0) == (len(b) == 0))
}

func (p *builder) compareIncidental() {
	g := p.Have
	if g.IsPending("boot") && !p.Next.Managed.Has("boot") {
		p.followBootOrder()
	}
	if slices.Contains(g.Deleted, "bootdisk") && g.IsPending("boot") && !p.Next.Managed.Has("bootdisk") {
		p.incidental = append(p.incidental, "bootdisk")
	}
	if p.pinsMachine() {
		p.incidental = append(p.incidental, "machine")
		if slices.Contains(p.batch.Revert, "ostype") && !p.overwrites("machine") {
			p.batch.Revert = append(p.batch.Revert, "machine")
		}
	}
}

// pinsMachine reports whether the machine type has been given a version because
// we made the guest a Windows one.
func (p *Diff) pinsMachine() bool {
	g := p.Have
	hasVersion := func(machine option.Value) bool { return strings.Contains(machine["type"], ".") }
	return p.Next.Managed.Has("ostype") && strings.HasPrefix(g.Pending["ostype"], "w") &&
		hasVersion(g.Coming("machine")) && !hasVersion(g.Value("machine"))
}
