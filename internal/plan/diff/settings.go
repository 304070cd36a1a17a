package diff

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
)

// compareSettings compares the options that are not volumes: those that the
// document names, and those that it named before.
func (p *builder) compareSettings() {
	wanted := map[string]option.Value{}
	maps.Copy(wanted, p.Want.Settings)
	for key := range p.Want.Extra {
		wanted[key] = nil
	}
	p.addSnippets(wanted)
	p.deferMounts(wanted)
	p.compareOverlay(wanted)
	keys := option.Keys(wanted)
	table := option.For(p.Have.Type)
	for _, key := range option.Keys(p.Have.Mark.Managed) {
		if _, named := wanted[key]; !named && !strings.HasPrefix(key, "@") && key != cluster.PasswordKey && !p.isOverlaid(key) {
			keys = append(keys, key)
		}
	}
	for _, key := range keys {
		o, known := table.Lookup(key)
		want, named := wanted[key]
		switch {
		case key == "description":
			p.compareNotes(want[option.Scalar], named)
		case !known:
			p.compareExtra(key)
		case o.Role == option.Setting:
			p.compareSetting(key, o, want, named)
		}
	}
	p.completeBootOrder()
	for _, uuid := range []string{wanted["smbios1"]["uuid"], p.Have.Coming("smbios1")["uuid"]} {
		if uuid != "" && !strings.EqualFold(uuid, p.Have.UUID()) {
			p.Next.UUID = "" // The mark must hold on both sides of the change.
		}
	}
}

func (p *builder) compareSetting(key string, o *option.Option, want option.Value, named bool) {
	g := p.Have
	inForce := g.Value(key)
	coming := inForce
	if g.IsPending(key) {
		coming = g.Coming(key)
	}
	aim := func(have option.Value) option.Value {
		if named {
			return p.overlay(key, o, have, want)
		}
		return p.fallback(key, o, have)
	}
	target := aim(coming)
	same := func(a, b option.Value) bool { return sameValue(o, a, b) }
	if named || !same(inForce, aim(inForce)) || !same(coming, target) {
		p.manage(key, o, inForce, want)
	}
	if key == "boot" && preflight.BootsFromNothing(&p.Context) != nil {
		p.hold(preflight.BootsFromNothing(&p.Context))
		return
	}
	effect, shared := o.Effect(inForce, target, g.Config), g.IsPending(key) && !onlyOurs(o, target, aim(inForce))
	if shared && slices.Contains(g.Deleted, key) {
		// Cancelling someone's deletion brings back the sub-keys that are not ours, too.
		target, shared = aim(inForce), false
	}

	if same(coming, target) {
		if g.IsPending(key) && !shared {
			p.ours = append(p.ours, key)
			p.changeSetting(key, o, inForce, coming, p.cost(option.Restart), "pending")
		}
		return
	}
	p.changeSetting(key, o, coming, target, p.cost(effect), "")
	p.NeedsCreation = p.NeedsCreation || effect == option.CreateOnly
	// Proxmox checks the cancelling of a pending change as it would the option's removal.
	reverts := g.IsPending(key) && same(inForce, target)
	asRoot := o.NeedsRoot(inForce, target, g.Config) || (reverts && o.NeedsRoot(inForce, nil, g.Config))
	if obstacle := cmp.Or(preflight.NotInRelease(&p.Context, key, target), wouldApply("changing "+key, key).If(shared), preflight.NotInPlace(&p.Context, key, inForce, target, effect), p.RootNeeded(g, key, target).If(asRoot && reverts),
		preflight.ForOption(&p.Context, g.Node, key, target).If(target["bridge"] == "" || target["bridge"] != coming["bridge"])); obstacle != nil {
		p.hold(obstacle)
		return
	}
	switch text := o.FormatRequest(target); {
	case asRoot:
		p.noteRoot(key)
		p.queue(nil, edit{rank: rankSettings, key: key, step: step.AsRoot(g, key, target)})
		if g.IsPending(key) {
			p.ours = append(p.ours, key)
		}
	case key == "boot":
		p.queueBootOrder(text)
	case key == "protection" && text == "1":
		p.queueAlone(rankProtect, key, text)
	case key == "protection":
		p.queueAlone(rankUnprotect, key, text)
	case reverts:
		p.batch.Revert = append(p.batch.Revert, key)
	case text == "":
		p.batch.Delete = append(p.batch.Delete, key)
	default:
		p.batch.Set[key] = text
	}
}

// queueAlone is for a setting whose place among the edits matters.
func (p *builder) queueAlone(rank rank, key, text string) {
	update := step.Writing(p.Have, map[string]string{key: text})
	p.edits = append(p.edits, edit{rank: rank, key: key, step: step.Run(update, "set %s on %s", key, p.Have)})
}

// overlay returns have with the document's sub-keys, and without those that the
// document has dropped.
func (p *Diff) overlay(key string, o *option.Option, have, want option.Value) option.Value {
	kept := have
	for _, subKey := range p.dropped(key, o, have, want) {
		if kept = kept.With(subKey, ""); o.Generated(subKey) {
			kept = kept.With(subKey, p.Have.Value(key)[subKey])
		}
	}
	return o.Merge(kept, want, p.Have.Config)
}

// unnamed returns the sub-keys that we set, and that the document names no more.
func (p *Diff) unnamed(key string, want option.Value) (subKeys []string) {
	for _, name := range p.Have.Mark.Managed[key] {
		if _, named := want[name]; !named {
			subKeys = append(subKeys, name)
		}
	}
	return subKeys
}

// dropped returns the unnamed sub-keys that have yet to go back to their
// default. One that Proxmox would make up has none, and stays as it is in force.
func (p *Diff) dropped(key string, o *option.Option, have, want option.Value) []string {
	return slices.DeleteFunc(p.unnamed(key, want), func(name string) bool {
		sub, known := o.SubKey(name)
		if o.Generated(name) {
			inForce := p.Have.Value(key)[name]
			return inForce == "" || have[name] == "" || o.Same(name, have[name], inForce)
		}
		return !known || sub.Required || o.Same(name, have[name], "")
	})
}

// fallback returns what an option goes back to when the document drops it.
func (p *Diff) fallback(key string, o *option.Option, have option.Value) option.Value {
	switch {
	case key == cluster.NameKey(p.Have.Type):
		return option.Value{option.Scalar: p.Ref.Name}
	case key == "smbios1":
		return p.overlay(key, o, have, nil)
	case key == "boot" || o.Generated(option.Scalar):
		return p.Have.Coming(key) // With no order a VM may boot from a data disk.
	case p.ImageDefaults()[key] != "":
		return o.Read(p.ImageDefaults()[key])
	case o.Deletable():
		return nil
	case o.DefaultValue() != nil && o.Effect(have, o.DefaultValue(), p.Have.Config) != option.CreateOnly:
		return o.DefaultValue()
	}
	return have
}

// manage records in the mark which sub-keys of an option are ours to keep.
func (p *builder) manage(key string, o *option.Option, inForce, want option.Value) {
	var subKeys []string
	if len(p.unnamed(key, want)) > 0 {
		subKeys = slices.Concat(p.dropped(key, o, inForce, want), p.dropped(key, o, p.Have.Coming(key), want))
	}
	if o.HasSubKeys() {
		subKeys = slices.AppendSeq(subKeys, maps.Keys(want))
	}
	slices.Sort(subKeys)
	p.Next.Managed[key] = slices.Compact(subKeys)
}

// compareNotes compares the user's part of the description.
func (p *builder) compareNotes(want string, named bool) {
	want = guest.TidyNotes(want)
	differs := strings.TrimSpace(want) != strings.TrimSpace(p.Have.Notes)
	if named || differs {
		p.Next.Managed["description"] = nil
	}
	if !differs {
		return
	}
	p.change("description", p.Have.Notes, want, status.Live, "")
	// Edits run only while the mark in the notes is up to date.
	notes := mark.Join(want, p.Have.Mark)
	if p.hold(step.TooLong(notes)); step.TooLong(notes) == nil {
		p.batch.Set["description"] = notes
	}
}

// compareExtra compares an option that the table does not know. Proxmox may
// put sub-keys in another order, or add some.
func (p *builder) compareExtra(key string) {
	want, named := p.Want.Extra[key]
	have := p.Have.Coming(key)[option.Scalar]
	if named || p.Have.Config[key] != "" || have != "" {
		p.Next.Managed[key] = nil
	}
	parts := strings.Split(have, ",")
	same := !slices.ContainsFunc(strings.Split(want, ","), func(part string) bool { return !slices.Contains(parts, part) })
	switch {
	case same && p.Have.IsPending(key):
		p.ours = append(p.ours, key)
		p.change(key, p.Have.Config[key], have, p.cost(option.Restart), "pending")
	case same:
	case named:
		p.change(key, have, want, p.cost(option.Restart), "not checked")
		p.batch.Set[key] = want
	default:
		p.change(key, have, "", p.cost(option.Restart), "")
		p.batch.Delete = append(p.batch.Delete, key)
	}
}

// changeSetting shows of an environment only the variables that differ, since an image brings many.
func (p *builder) changeSetting(key string, o *option.Option, from, to option.Value, effect status.Effect, note string) {
	if old, next := guest.Items(key, from), guest.Items(key, to); key == guest.EnvKey && !maps.Equal(old, next) {
		same := map[string]string{}
		for name, line := range old {
			if next[name] == line {
				same[name] = ""
			}
		}
		from, to = guest.Overlay(key, from, same), guest.Overlay(key, to, same)
	}
	p.change(key, Show(o, from), Show(o, to), effect, note)
}
