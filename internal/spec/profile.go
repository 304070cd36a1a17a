package spec

import (
	"cmp"
	"maps"

	"pve-operator/internal/pve/option"
)

// Resolve returns guest with the defaults of profile, which may be nil. The
// guest's keys win, down to sub-keys. What the Profile has for another kind of
// guest is left out; NewSet reports it.
func Resolve(guest, profile *Guest) *Guest {
	if profile == nil {
		return guest
	}
	p, _ := profileFor(profile, guest.Type())
	g := *guest
	if g.Node == "" && g.Among.IsZero() {
		g.Node, g.Among = p.Node, p.Among
	}
	if g.After == nil {
		g.After = p.After
	}
	g.OnNewImage = cmp.Or(g.OnNewImage, p.OnNewImage)
	g.State = cmp.Or(g.State, p.State)
	g.Restart = cmp.Or(g.Restart, p.Restart)
	g.Group, g.Canary, g.Snapshot = cmp.Or(g.Group, p.Group), cmp.Or(g.Canary, p.Canary), cmp.Or(g.Snapshot, p.Snapshot)
	g.Shutdown = Shutdown{cmp.Or(g.Shutdown.Timeout, p.Shutdown.Timeout), cmp.Or(g.Shutdown.Force, p.Shutdown.Force)}
	g.Health = g.Health.over(p.Health)
	g.Hooks = Hooks{cmp.Or(g.Hooks.BeforeStop, p.Hooks.BeforeStop), cmp.Or(g.Hooks.AfterStart, p.Hooks.AfterStart)}
	g.KeepPrevious = cmp.Or(g.KeepPrevious, p.KeepPrevious)
	if len(g.Persist) == 0 {
		g.Persist = p.Persist
	}
	g.Pool = cmp.Or(g.Pool, p.Pool)
	if g.HA = cmp.Or(g.HA, p.HA); p.HA != nil {
		g.HA = &HA{cmp.Or(g.HA.State, p.HA.State), cmp.Or(g.HA.Group, p.HA.Group)}
	}
	g.Create = g.Create.over(p.Create)
	g.Password = cmp.Or(g.Password, p.Password)
	g.Extra = overlay(p.Extra, g.Extra, keepOwn)
	g.Volumes = overlay(p.Volumes, g.Volumes, func(_ string, base, own Volume) Volume { return own.over(base) })
	g.Settings = overlay(p.Settings, g.Settings, func(key string, base, own option.Value) option.Value {
		if o, ok := option.For(g.Type()).Lookup(key); ok {
			// Merge drops what own rules out, but keeps base's spelling and omits defaults.
			return overlay(o.Merge(base, own, nil), own, keepOwn)
		}
		return own
	})
	g.Snippets = overlay(p.Snippets, g.Snippets, keepOwn)
	g.Vars = overlay(p.Vars, g.Vars, func(_ string, base, own Vars) Vars { return own.over(base) })
	g.settleSnippets(guest)
	return &g
}

// profileFor returns a Profile as the options of one type of guest read it.
func profileFor(profile *Guest, guestType option.GuestType) (*Guest, Problems) {
	if profile.Type() == guestType {
		return profile, nil
	}
	r := reader{ref: Ref{Kind: KindProfile, Name: profile.Name}}
	document := Document{Ref: r.ref, Guest: profile}
	return r.guest(document.tree(subKeyMaps), guestType), r.problems
}

func keepOwn(_, _, own string) string { return own }

// overlay returns base with own laid over it. It copies only if both have keys.
func overlay[M ~map[string]V, V any](base, own M, both func(key string, base, own V) V) M {
	if len(base) == 0 {
		return own
	}
	if len(own) == 0 {
		return base
	}
	merged := maps.Clone(base)
	for key, value := range own {
		if inherited, ok := base[key]; ok {
			value = both(key, inherited, value)
		}
		merged[key] = value
	}
	return merged
}

// settleSnippets keeps the guest's own form of a part of cicustom that one
// document gives as text and the other as a volume.
func (g *Guest) settleSnippets(own *Guest) {
	if len(g.Snippets) == 0 || len(g.Settings["cicustom"]) == 0 {
		return
	}
	volumes := maps.Clone(g.Settings["cicustom"])
	g.Snippets, g.Vars, g.Settings = maps.Clone(g.Snippets), maps.Clone(g.Vars), maps.Clone(g.Settings)
	for part := range own.Snippets {
		delete(volumes, part)
	}
	for part := range volumes {
		delete(g.Snippets, part)
		delete(g.Vars, part)
	}
	if g.Settings["cicustom"] = volumes; len(volumes) == 0 {
		delete(g.Settings, "cicustom")
	}
}

func (h Health) over(base Health) Health {
	if len(h.Exec) == 0 {
		h.Exec = base.Exec
	}
	return Health{cmp.Or(h.Agent, base.Agent), cmp.Or(h.TCP, base.TCP), cmp.Or(h.HTTP, base.HTTP), h.Exec, cmp.Or(h.Timeout, base.Timeout)}
}

func (c Create) over(base Create) Create {
	if c.Clone == 0 && c.Restore == "" {
		c.Clone, c.Restore = base.Clone, base.Restore
	}
	c.Full = cmp.Or(c.Full, base.Full)
	c.Storage = cmp.Or(c.Storage, base.Storage)
	c.BWLimit = cmp.Or(c.BWLimit, base.BWLimit)
	c.Unique = cmp.Or(c.Unique, base.Unique)
	c.Password = cmp.Or(c.Password, base.Password)
	c.SSHPublicKeys = cmp.Or(c.SSHPublicKeys, base.SSHPublicKeys)
	c.IgnoreUnpackErrors = cmp.Or(c.IgnoreUnpackErrors, base.IgnoreUnpackErrors)
	return c
}

// over lays a guest's volume over its Profile's. One that names no source takes
// the Profile's, unless it has a name: that marks data, which must never become
// a disposable boot disk. A volume of another sort inherits nothing.
func (v Volume) over(base Volume) Volume {
	allocated := func(v Volume) bool { return v.Source == Own || v.Source == FromImage }
	unnamed := v.Source == Own && v.Name == ""
	switch {
	case unnamed && (allocated(base) || (v.Storage == "" && v.Size == 0)):
		v.Source, v.Name, v.Image, v.Disk, v.ID = base.Source, base.Name, base.Image, base.Disk, base.ID
	case v.Source != base.Source && (!allocated(v) || !allocated(base)):
		return v
	}
	v.Storage, v.Size = cmp.Or(v.Storage, base.Storage), cmp.Or(v.Size, base.Size)
	v.Mount, v.FS = cmp.Or(v.Mount, base.Mount), cmp.Or(v.FS, base.FS)
	if v.Source == base.Source {
		v.Linked = cmp.Or(v.Linked, base.Linked)
	}
	v.Options = overlay(base.Options, v.Options, keepOwn)
	return v
}
