package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

const hidden = "(hidden)"

// compareSettings compares the options that are not volumes: those that the
// document names, and those that it named before.
func (p *guestPlanner) compareSettings() {
	wanted := p.wantedSettings()
	keys := sortedKeys(wanted)
	table := option.For(p.have.Type)
	for _, key := range sortedKeys(p.have.Mark.Managed) {
		if _, named := wanted[key]; !named && !strings.HasPrefix(key, "@") && key != passwordKey {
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
	for _, uuid := range []string{wanted["smbios1"]["uuid"], p.have.coming("smbios1")["uuid"]} {
		if uuid != "" && !strings.EqualFold(uuid, p.have.UUID()) {
			p.next.UUID = "" // The mark must hold on both sides of the change.
		}
	}
}

func (p *guestPlanner) wantedSettings() map[string]option.Value {
	wanted := map[string]option.Value{}
	maps.Copy(wanted, p.want.Settings)
	for key := range p.want.Extra {
		wanted[key] = nil
	}
	p.addSnippets(wanted)
	p.deferMounts(wanted)
	return wanted
}

func (p *guestPlanner) compareSetting(key string, o *option.Option, want option.Value, named bool) {
	g := p.have
	inForce := g.value(key)
	coming := inForce
	if g.isPending(key) {
		coming = g.coming(key)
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
	if key == "boot" && p.check(p.bootsFromNothing) {
		return
	}
	effect, shared := o.Effect(inForce, target, g.Config), g.isPending(key) && !onlyOurs(o, target, aim(inForce))
	if shared && slices.Contains(g.Deleted, key) {
		// Cancelling someone's deletion brings back the sub-keys that are not ours, too.
		target, shared = aim(inForce), false
	}

	if same(coming, target) {
		if g.isPending(key) && !shared {
			p.ours = append(p.ours, key)
			p.change(key, show(o, inForce), show(o, coming), p.cost(option.Restart), "pending")
		}
		return
	}
	p.change(key, show(o, coming), show(o, target), p.cost(effect), "")
	if p.check(func() bool {
		return p.unsupported(key, target) || (shared && p.wouldApply("changing "+key, key)) || p.beyondUs(key, o, inForce, target, effect)
	}) {
		return
	}
	switch text := o.FormatRequest(target); {
	case key == "boot":
		p.queueBootOrder(text)
	case key == "protection" && text == "1":
		p.queueAlone(rankProtect, key, text)
	case key == "protection":
		p.queueAlone(rankUnprotect, key, text)
	case g.isPending(key) && same(inForce, target):
		p.batch.Revert = append(p.batch.Revert, key)
	case text == "":
		p.batch.Delete = append(p.batch.Delete, key)
	default:
		p.batch.Set[key] = text
	}
}

// queueAlone is for a setting whose place among the edits matters.
func (p *guestPlanner) queueAlone(rank rank, key, text string) {
	update := set(p.have, key, text)
	if text == "" {
		update = Update{On: On{p.have}, Delete: []string{key}}
	}
	p.edits = append(p.edits, edit{rank: rank, key: key, step: stepf(update, "set %s on %s", key, p.have)})
}

// overlay returns have with the document's sub-keys, and without those that the
// document has dropped.
func (p *guestPlanner) overlay(key string, o *option.Option, have, want option.Value) option.Value {
	kept := have
	for _, subKey := range p.dropped(key, o, have, want) {
		if kept = with(kept, subKey, ""); o.Generated(subKey) {
			kept = with(kept, subKey, p.have.value(key)[subKey])
		}
	}
	return o.Merge(kept, want, p.have.Config)
}

// unnamed returns the sub-keys that we set, and that the document names no more.
func (p *guestPlanner) unnamed(key string, want option.Value) (subKeys []string) {
	for _, name := range p.have.Mark.Managed[key] {
		if _, named := want[name]; !named {
			subKeys = append(subKeys, name)
		}
	}
	return subKeys
}

// dropped returns the unnamed sub-keys that have yet to go back to their
// default. One that Proxmox would make up has none, and stays as it is in force.
func (p *guestPlanner) dropped(key string, o *option.Option, have, want option.Value) []string {
	return slices.DeleteFunc(p.unnamed(key, want), func(name string) bool {
		sub, known := o.SubKey(name)
		if o.Generated(name) {
			inForce := p.have.value(key)[name]
			return inForce == "" || have[name] == "" || o.Same(name, have[name], inForce)
		}
		return !known || sub.Required || o.Same(name, have[name], "")
	})
}

// fallback returns what an option goes back to when the document drops it.
func (p *guestPlanner) fallback(key string, o *option.Option, have option.Value) option.Value {
	switch {
	case key == nameKey(p.have.Type):
		return option.Value{option.Scalar: p.Ref.Name}
	case key == "smbios1":
		return p.overlay(key, o, have, nil)
	case key == "boot" || o.Generated(option.Scalar):
		return p.have.coming(key) // With no order a VM may boot from a data disk.
	case p.imageDefaults()[key] != "":
		return o.Read(p.imageDefaults()[key])
	case o.Deletable():
		return nil
	case o.DefaultValue() != nil && o.Effect(have, o.DefaultValue(), p.have.Config) != option.CreateOnly:
		return o.DefaultValue()
	}
	return have
}

// manage records in the mark which sub-keys of an option are ours to keep.
func (p *guestPlanner) manage(key string, o *option.Option, inForce, want option.Value) {
	var subKeys []string
	if len(p.unnamed(key, want)) > 0 {
		subKeys = slices.Concat(p.dropped(key, o, inForce, want), p.dropped(key, o, p.have.coming(key), want))
	}
	if o.HasSubKeys() {
		subKeys = slices.AppendSeq(subKeys, maps.Keys(want))
	}
	slices.Sort(subKeys)
	p.next.Managed[key] = slices.Compact(subKeys)
}

func (p *guestPlanner) unsupported(key string, want option.Value) bool {
	o, _ := option.For(p.want.Type()).Lookup(key)
	if len(want) == 0 || o.Unsupported(want, p.Site.Release) == "" {
		return false
	}
	return p.refuse("config."+key, status.Unsupported, "take it out of the document",
		"Proxmox VE %d has no %s", p.Site.Release, o.Unsupported(want, p.Site.Release))
}

// beyondUs waits for a change that a token cannot make in place.
func (p *guestPlanner) beyondUs(key string, o *option.Option, have, want option.Value, effect option.Effect) bool {
	g := p.have
	switch {
	case effect == option.CreateOnly && o.Role == option.Setting && p.asked(Recreate):
		return p.wait(status.RecreateNeeded, "the recreation that was asked for sets it", "%s is fixed when a guest is made", key)
	case effect == option.CreateOnly && o.Role == option.Setting:
		return p.wait(status.RecreateNeeded, p.command("rebuild")+" --recreate", "%s is fixed when a guest is made", key)
	case effect == option.CreateOnly:
		return p.wait(status.Unsupported, "give the volume another name, which makes a new one and keeps the old one detached",
			"the type of %s is fixed when its volume is made", key)
	case !o.NeedsRoot(have, want, g.Config):
		return false
	}
	arguments := "--delete " + key
	if text := o.Format(want); text != "" {
		arguments = "--" + key + " " + shellQuote(text)
	}
	return p.wait(status.RootNeeded, fmt.Sprintf("as root on %s, run: %s set %d %s", g.Node, g.tool(), g.VMID, arguments),
		"only root@pam may change %s", key)
}

func shellQuote(text string) string {
	plain := func(r rune) bool {
		return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || strings.ContainsRune("_-./:=,@+", r)
	}
	if strings.TrimFunc(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// tidyNotes returns a text as it reads back from a guest's notes.
func tidyNotes(text string) string {
	text, _, _ = mark.Split(mark.Join(strings.ReplaceAll(text, "\r\n", "\n"), nil))
	return text
}

// compareNotes compares the user's part of the description.
func (p *guestPlanner) compareNotes(want string, named bool) {
	want = tidyNotes(want)
	differs := strings.TrimSpace(want) != strings.TrimSpace(p.have.Notes)
	if named || differs {
		p.next.Managed["description"] = nil
	}
	if !differs {
		return
	}
	p.change("description", p.have.Notes, want, status.Live, "")
	// Edits run only while the mark in the notes is up to date.
	if notes := mark.Join(want, p.have.Mark); !p.check(func() bool { return p.tooLong(notes) }) {
		p.batch.Set["description"] = notes
	}
}

// compareExtra compares an option that the table does not know. Proxmox may
// put sub-keys in another order, or add some.
func (p *guestPlanner) compareExtra(key string) {
	want, named := p.want.Extra[key]
	have := p.have.coming(key)[option.Scalar]
	if named || p.have.Config[key] != "" || have != "" {
		p.next.Managed[key] = nil
	}
	parts := strings.Split(have, ",")
	same := !slices.ContainsFunc(strings.Split(want, ","), func(part string) bool { return !slices.Contains(parts, part) })
	switch {
	case same && p.have.isPending(key):
		p.ours = append(p.ours, key)
		p.change(key, p.have.Config[key], have, p.cost(option.Restart), "pending")
	case same:
	case named:
		p.change(key, have, want, p.cost(option.Restart), "not checked")
		p.batch.Set[key] = want
	default:
		p.change(key, have, "", p.cost(option.Restart), "")
		p.batch.Delete = append(p.batch.Delete, key)
	}
}

// show returns a value for people to read.
func show(o *option.Option, value option.Value) string {
	switch {
	case len(value) == 0:
		return ""
	case o.Secret:
		return hidden
	case !o.HasSubKeys():
		return value[option.Scalar]
	}
	return o.Format(value)
}
