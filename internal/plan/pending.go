package plan

import (
	"maps"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// Proxmox does not say who left a change pending. One is ours if it is what the
// document asks for, or what Proxmox makes of that.

// foreign returns the pending keys that someone else put there.
func (p *guestPlanner) foreign() []string {
	return slices.DeleteFunc(p.have.pendingKeys(), func(key string) bool {
		return slices.Contains(p.ours, key) || slices.Contains(p.incidental, key) || p.overwrites(key)
	})
}

// overwrites reports whether an edit leaves nothing of a key's pending change.
func (p *guestPlanner) overwrites(key string) bool {
	_, set := p.batch.Set[key]
	return set || slices.Contains(p.batch.Delete, key) || slices.Contains(p.batch.Revert, key) ||
		slices.ContainsFunc(p.edits, func(e edit) bool { return e.rank == rankBoot && e.key == key })
}

func (p *guestPlanner) foreignPending(doing string) bool { return p.wouldApply(doing, p.foreign()...) }

func (p *guestPlanner) wouldApply(doing string, keys ...string) bool {
	return len(keys) > 0 && p.wait(status.PendingChanges, "restart the guest yourself, or revert them in Proxmox",
		"%s would apply someone else's pending changes of %s", doing, strings.Join(keys, ", "))
}

// awaitingRestart returns the options that only a restart can bring about.
func (p *guestPlanner) awaitingRestart() []string {
	keys := slices.Clone(p.ours)
	for _, e := range p.edits {
		if e.offline {
			keys = append(keys, e.key)
		}
	}
	if p.remounts() {
		keys = append(keys, mountsField)
	}
	slices.SortFunc(keys, option.CompareKeys)
	return slices.Compact(keys)
}

// queuePending applies what a crash of the guest left pending. Any write does
// that for a VM, but a container takes only the keys that are sent again.
func (p *guestPlanner) queuePending() {
	g := p.have
	if g.Running || len(p.ours) == 0 || len(p.foreign()) > 0 {
		return
	}
	e, update := edit{rank: rankPending}, set(g, "description", mark.Join(g.Notes, g.Mark))
	if g.isContainer() {
		clear(update.Set)
		for _, key := range g.pendingKeys() {
			o, known := option.For(g.Type).Lookup(key)
			switch {
			case known && o.NeedsRoot(g.value(key), g.coming(key), g.Config):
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
		e.step = stepf(update, "apply the pending changes of %s", g)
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

func (p *guestPlanner) compareIncidental() {
	g := p.have
	if g.isPending("boot") && !p.next.Managed.Has("boot") {
		p.followBootOrder()
	}
	if slices.Contains(g.Deleted, "bootdisk") && g.isPending("boot") && !p.next.Managed.Has("bootdisk") {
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
func (p *guestPlanner) pinsMachine() bool {
	g := p.have
	hasVersion := func(machine option.Value) bool { return strings.Contains(machine["type"], ".") }
	return p.next.Managed.Has("ostype") && strings.HasPrefix(g.Pending["ostype"], "w") &&
		hasVersion(g.coming("machine")) && !hasVersion(g.value("machine"))
}
