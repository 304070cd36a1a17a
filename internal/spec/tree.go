package spec

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"time"

	"pve-operator/internal/pve/option"
)

// notation is how an option with sub-keys is written.
type notation bool

const (
	subKeyMaps      notation = true  // for programs
	propertyStrings notation = false // for people, who know it from qm config
)

// The constructors return nil for a value that a document leaves out.

func text[T ~string](s T) *node {
	if s == "" {
		return nil
	}
	return &node{shape: scalar, text: string(s)}
}

func literal(s string) *node { return &node{shape: scalar, text: s, literal: true} }

func number(n int) *node {
	if n == 0 {
		return nil
	}
	return literal(strconv.Itoa(n))
}

func boolean(b *bool) *node {
	if b == nil {
		return nil
	}
	return literal(strconv.FormatBool(*b))
}

func flag(b bool) *node {
	if !b {
		return nil
	}
	return literal("true")
}

func duration(d time.Duration) *node {
	if d == 0 {
		return nil
	}
	return text(FormatDuration(d))
}

func size(s option.Size) *node {
	switch {
	case s == 0:
		return nil
	case s%option.KiB != 0:
		return text(s.String() + "B")
	}
	return text(s.String())
}

func inlineList(items []string) *node {
	n := &node{shape: list, inline: true}
	for _, item := range items {
		n.adopt(&node{shape: scalar, text: item})
	}
	return n.orNil()
}

func blockMap() *node  { return &node{shape: mapping} }
func inlineMap() *node { return &node{shape: mapping, inline: true} }

// with adds an entry, unless value is nil.
func (n *node) with(key string, value *node) *node {
	if value != nil {
		value.key = key
		n.adopt(value)
	}
	return n
}

func (n *node) orNil() *node {
	if len(n.children) == 0 {
		return nil
	}
	return n
}

// tree returns the document's fields in their one order.
func (d *Document) tree(style notation) *node {
	root := blockMap().with("kind", text(d.Kind)).with("name", text(d.Name))
	if style == subKeyMaps {
		root.with("version", number(Version))
	}
	switch {
	case d.Image != nil:
		d.Image.addTo(root)
	case d.Disk != nil:
		root.with("node", text(d.Disk.Node)).with("storage", text(d.Disk.Storage)).with("size", size(d.Disk.Size)).
			with("format", text(d.Disk.Format)).with("volume", text(d.Disk.Volume))
	case d.Guest != nil:
		d.Guest.addTo(root, style)
	case d.Notifier != nil:
		root.with("url", d.Notifier.URL.tree()).with("format", text(d.Notifier.Format))
	}
	return root
}

func (i *Image) addTo(root *node) {
	root.with("match", text(i.Match)).with("storage", text(i.Storage)).with("order", text(i.Order)).
		with("pin", text(i.PinFile+string(i.PinDigest))).with("verify", text(i.Verify))
	key := blockMap().with("text", text(i.Key)).orNil()
	if s := i.Source; s == nil {
		root.with("key", key)
	} else {
		root.with("source", blockMap().with("url", text(s.URL)).with("oci", text(s.OCI.String())).
			with("auth", inlineMap().with("secret", text(s.Auth)).orNil()).with("filename", text(s.Filename)).
			with("checksum", text(s.Checksum)).with("checksumURL", text(s.ChecksumURL)).
			with("signatureURL", text(s.SignatureURL)).with("key", key).with("every", duration(s.Every)))
	}
	root.with("keep", number(i.Keep)).with("rollout", blockMap().with("maxUnavailable", number(i.Rollout.MaxUnavailable)).
		with("soak", duration(i.Rollout.Soak)).with("window", text(i.Rollout.Window.String())).orNil())
	root.with("from", inlineMap().with("image", text(i.From.Image)).with("after", duration(i.From.After)).orNil())
	root.with("test", inlineMap().with("profile", text(i.TestProfile)).orNil())
}

func (g *Guest) addTo(root *node, style notation) {
	if g.Replicas != nil {
		root.with("replicas", literal(strconv.Itoa(*g.Replicas)))
	}
	root.with("node", g.nodeTree()).with("vmid", number(g.VMID)).with("profile", text(g.Profile)).with("after", g.afterTree()).
		with("onNewImage", text(g.OnNewImage)).with("state", text(g.State)).with("restart", text(g.Restart)).with("group", text(g.Group))
	if root.with("canary", boolean(g.Canary)); g.Snapshot == Rewind {
		root.with("snapshot", text(g.Snapshot))
	} else if g.Snapshot != "" {
		root.with("snapshot", literal(string(g.Snapshot)))
	}
	root.with("shutdown", inlineMap().with("timeout", duration(g.Shutdown.Timeout)).with("force", boolean(g.Shutdown.Force)).orNil())
	root.with("health", g.Health.tree())
	root.with("hooks", inlineMap().with("beforeStop", text(g.Hooks.BeforeStop)).with("afterStart", text(g.Hooks.AfterStart)).orNil())
	if g.KeepPrevious != nil {
		root.with("keepPrevious", text(FormatDuration(*g.KeepPrevious)))
	}
	root.with("persist", inlineList(g.Persist)).with("pool", text(g.Pool))
	if g.HA != nil {
		root.with("ha", inlineMap().with("state", text(g.HA.State)).with("group", text(g.HA.Group)))
	}
	root.with("create", g.Create.tree()).with("config", g.configTree(style))
	extra := blockMap()
	for _, key := range option.Keys(g.Extra) {
		extra.with(key, text(g.Extra[key]))
	}
	root.with("extra", extra.orNil()).with("each", g.eachTree(style)).with(replicaOfField, text(g.Replica.Of)).with(testsField, text(g.Tests))
}

func (h Health) tree() *node {
	n := inlineMap().with("agent", boolean(h.Agent))
	if h.TCP != nil && *h.TCP == (Endpoint{Port: h.TCP.Port}) {
		n.with("tcp", number(h.TCP.Port))
	} else if h.TCP != nil {
		n.with("tcp", h.TCP.tree())
	}
	if c := h.HTTP; c != nil {
		n.with("http", c.tree().with("path", text(c.Path)).with("tls", flag(c.TLS)).with("insecure", flag(c.Insecure)))
	}
	return n.with("exec", inlineList(h.Exec)).with("timeout", duration(h.Timeout)).orNil()
}

func (e Endpoint) tree() *node {
	return inlineMap().with("host", text(e.Host)).with("port", number(e.Port)).with("family", text(e.Family))
}

func (c Create) tree() *node {
	return blockMap().with("clone", number(c.Clone)).with("full", boolean(c.Full)).with("restore", text(c.Restore)).
		with("unique", boolean(c.Unique)).with("storage", text(c.Storage)).with("bwlimit", number(c.BWLimit)).
		with("password", c.Password.tree()).with("ssh-public-keys", text(c.SSHPublicKeys)).
		with("ignore-unpack-errors", boolean(c.IgnoreUnpackErrors)).orNil()
}

func (s *Secret) tree() *node {
	switch {
	case s == nil:
		return nil
	case s.Name != "":
		return inlineMap().with("secret", text(s.Name))
	case s.Text != "":
		return text(s.Text)
	}
	return inlineMap().with("hidden", flag(true))
}

func (g *Guest) configTree(style notation) *node {
	table, config := option.For(g.Type()), blockMap()
	for key, value := range g.Settings {
		if o, ok := table.Lookup(key); ok && (key != "cicustom" || len(g.Snippets)+len(g.Vars) == 0) {
			config.with(key, settingTree(o, value, style))
		}
	}
	for slot, volume := range g.Volumes {
		if o, ok := table.Lookup(slot); ok {
			config.with(slot, volume.tree(o))
		}
	}
	config.with("cipassword", g.Password.tree()).with("cicustom", g.snippetsTree())
	slices.SortFunc(config.children, func(a, b *node) int { return option.CompareKeys(a.key, b.key) })
	return config.orNil()
}

func (g *Guest) snippetsTree() *node {
	if len(g.Snippets)+len(g.Vars) == 0 {
		return nil
	}
	n := blockMap()
	parts := slices.Concat(option.Keys(g.Snippets), option.Keys(g.Vars), option.Keys(g.Settings["cicustom"]))
	slices.SortFunc(parts, option.CompareKeys)
	for _, part := range slices.Compact(parts) {
		switch snippet, inlined := g.Snippets[part]; {
		case !inlined && g.Vars[part] == nil:
			n.with(part, text(g.Settings["cicustom"][part]))
		case snippet == "":
			n.with(part, inlineMap().with("hidden", flag(inlined)).with("vars", g.Vars[part].tree()))
		default:
			n.with(part, blockMap().with("text", text(snippet)).with("vars", g.Vars[part].tree()))
		}
	}
	return n
}

func settingTree(o *option.Option, value option.Value, style notation) *node {
	if !o.HasSubKeys() {
		return typed(o.Type, value[option.Scalar])
	}
	if bare, ok := o.SubKey(o.BareKey()); ok && len(value) == 1 && value[bare.Name] != "" && o.Format(value) == value[bare.Name] {
		return typed(bare.Type, value[bare.Name])
	}
	if style == propertyStrings {
		return text(o.Format(value))
	}
	return inlineMap().withSubKeys(o, value).orNil()
}

func (n *node) withSubKeys(o *option.Option, value option.Value) *node {
	for _, key := range option.Keys(value) {
		var subType option.Type
		if sub, ok := o.SubKey(key); ok {
			subType = sub.Type
		}
		if value[key] != "" {
			n.with(key, typed(subType, value[key]))
		}
	}
	return n
}

var jsonNumber = regexp.MustCompile(`^(0|[1-9]\d*)(\.\d+)?$`)

// typed writes an option's text as a boolean or a number where it is one.
func typed(t option.Type, s string) *node {
	switch t.Kind {
	case option.Boolean:
		if s == "0" || s == "1" {
			return boolean(new(s == "1"))
		}
	case option.Integer, option.Number, option.Mebibytes:
		if jsonNumber.MatchString(s) {
			return literal(s)
		}
	default:
	}
	return &node{shape: scalar, text: s}
}

func (v Volume) tree(o *option.Option) *node {
	n := inlineMap()
	switch v.Source {
	case FromImage:
		n.with("image", text(v.Image)).with("storage", text(v.Storage)).with("size", size(v.Size))
	case Own:
		n.with("name", text(v.Name)).with("storage", text(v.Storage)).with("size", size(v.Size))
	case FromDisk:
		n.with("disk", text(v.Disk))
	case Existing:
		n.with("volume", text(v.ID))
	case CDROM:
		n.with("cdrom", text(cmp.Or(v.Image, v.ID)))
	case CloudInit:
		n.with("cloudinit", text(v.Storage))
	}
	return n.with("linked", boolean(v.Linked)).with("mp", text(v.Mount)).with("fs", text(v.FS)).withSubKeys(o, v.Options)
}
