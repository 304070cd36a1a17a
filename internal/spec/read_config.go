package spec

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"pve-operator/internal/pve/option"
)

func (r *reader) config(root *node, g *Guest) {
	table := option.For(g.Type())
	for key, n := range r.entries(root, func(n *node) string { return r.optionKey(n, g.Type()) }) {
		o, _ := table.Lookup(key)
		switch {
		case key == "extra":
			r.extra(n, g)
		case o.Refusal != "":
			r.failKey(n, "%s", o.Refusal)
		case o.Secret:
			g.Password = r.secret(n)
		case o.Role != option.Setting:
			put(&g.Volumes, key, r.volume(n, o))
		case key == "cicustom" && n.shape == mapping:
			r.cicustom(n, o, g)
		default:
			if value := r.setting(n, o); len(value) > 0 {
				put(&g.Settings, key, value)
			}
		}
	}
}

// put adds to a map that is made at the first use: most guests leave some empty.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func (r *reader) optionKey(n *node, guestType option.GuestType) string {
	key := strings.ToLower(n.key)
	if _, ok := option.For(guestType).Lookup(key); ok || key == "extra" {
		return key
	}
	r.unknown(n, "option", optionAdvice(key, guestType))
	return ""
}

// dockerAdvice is for the keys of a Compose file.
var dockerAdvice = map[string]string{
	"image":       "declare an Image with source: {oci: NAME:TAG}, and write rootfs: {image: ITS-NAME}",
	"environment": "write env: {NAME: value}",
	"command":     "write the program and its arguments as one line in entrypoint",
	"ports":       "leave it out: a container has its own address, and serves every port there",
	"volumes":     "write one mount point for each, as in mp0: {storage: local-lvm, size: 8G, mp: /data}",
	"user":        "Proxmox takes the user only from the image",
	"working_dir": "Proxmox takes the folder only from the image",
}

func optionAdvice(key string, guestType option.GuestType) string {
	family, slot, _ := option.SplitKey(key)
	var names []string
	for _, o := range option.For(guestType).Options() {
		switch {
		case o.Refusal != "":
		case o.Slots > 0 && o.Name == family:
			return fmt.Sprintf("the slots are %s0 to %s%d", family, family, o.Slots-1)
		case o.Slots > 0:
			names = append(names, o.Name+strconv.Itoa(min(slot, o.Slots-1)))
		default:
			names = append(names, o.Name)
		}
	}
	other, others := option.Container, "containers"
	if guestType == option.Container {
		other, others = option.VM, "VMs"
	}
	if field, ok := findWord(key, guestFields); ok && field != "name" {
		return "write it beside config, not inside it"
	}
	if _, ok := findWord(key, containerCreateFields); ok && guestType == option.Container {
		return "write it under create"
	}
	if _, ok := option.For(other).Lookup(key); ok {
		return "only " + others + " have it"
	}
	if strings.HasPrefix(key, "lxc") {
		return rawLXCAdvice
	}
	if key == "ostemplate" {
		return "declare an Image, and write rootfs: {image: NAME}"
	}
	if advice := dockerAdvice[strings.ToLower(key)]; advice != "" && guestType == option.Container {
		return advice
	}
	if word := likelyWord(key, names); word != "" {
		return fmt.Sprintf("did you mean %q?", word)
	}
	return "use a name that qm config or pct config shows, or put an option of a newer Proxmox under extra"
}

// setting reads an option as a property string, a map of sub-keys, or a list.
func (r *reader) setting(n *node, o *option.Option) option.Value {
	if n.shape == mapping && o.HasSubKeys() {
		if len(n.children) == 0 {
			r.fail(n, "the map is empty; give a sub-key, or leave the option out")
		}
		value := option.Value{}
		for _, child := range r.entries(n, lowerKey) {
			r.subKey(child, o, value)
		}
		return value
	}
	text, ok := r.optionText(n, o.Type)
	if !ok {
		return nil
	}
	var ranges option.Value
	if hasAddresses(o) {
		text, ranges = r.takeRanges(n, text)
	}
	value, err := o.Parse(text)
	if err != nil {
		r.optionError(n, err, text, o.Type)
		return value
	}
	maps.Copy(value, ranges)
	return value
}

// lowerKey never gives the empty name, which entries would skip.
func lowerKey(n *node) string { return "." + strings.ToLower(n.key) }

// subKey adds one entry of a map to value. A name that the option lacks may be a typo for
// one of our own sub-keys.
func (r *reader) subKey(n *node, o *option.Option, value option.Value, ours ...string) {
	var subType option.Type
	sub, known := o.SubKey(strings.ToLower(strings.TrimSpace(n.key)))
	if known {
		subType = sub.Type
	}
	text, ok := n.text, true
	if known {
		text, ok = r.optionText(n, subType)
	}
	if !ok {
		return
	}
	text, addresses := r.takeRange(n, n.key, text)
	err := o.Set(value, n.key, text)
	if err == nil && addresses != "" {
		value[sub.Name] = addresses
	}
	if unknown, ok := errors.AsType[*option.UnknownSubKeyError](err); ok {
		r.unknown(n, "sub-key", subKeyAdvice(n.key, slices.Concat(ours, unknown.Known)))
	} else if err != nil {
		r.optionError(n, err, text, subType)
	}
}

func subKeyAdvice(key string, known []string) string {
	const fewEnoughToList = 12
	if len(known) > fewEnoughToList && likelyWord(key, known) == "" {
		return "use " + strings.Join(known[:fewEnoughToList], ", ") + ", or another that docs/options.md lists"
	}
	return suggestion(key, known)
}

func (r *reader) optionError(n *node, err error, text string, t option.Type) {
	if unknown, ok := errors.AsType[*option.UnknownSubKeyError](err); ok {
		r.fail(n, "unknown sub-key %s; %s", quote(unknown.SubKey), subKeyAdvice(unknown.SubKey, unknown.Known))
		return
	}
	if strings.Contains(strings.ToUpper(text), "PRIVATE KEY") {
		r.fail(n, "this is a private key, which must stay with you; give the public one, from the .pub file")
		return
	}
	// The field names the sub-key already.
	message := strings.TrimPrefix(err.Error(), strings.ToLower(n.key)+": ")
	if word := likelyWord(text, t.Enum); word != "" {
		message += fmt.Sprintf("; did you mean %q?", word)
	}
	r.fail(n, "%s", message)
}

// optionText returns a value as Proxmox writes it. A list may stand for items
// or lines, and a map for lines of NAME=value.
func (r *reader) optionText(n *node, t option.Type) (string, bool) {
	separator := t.Separator
	if t.Multiline {
		separator = "\n"
	}
	isEnvironment := n.shape == mapping && sameWord(n.key, "env")
	if separator == "" || (n.shape != list && !isEnvironment) {
		return r.raw(n)
	}
	items := make([]string, len(n.children))
	for i, child := range n.children {
		text, ok := r.raw(child)
		if !ok {
			return "", false
		}
		if items[i] = strings.TrimRight(text, "\n"); isEnvironment {
			items[i] = child.key + "=" + items[i]
		}
		if strings.Contains(items[i], "\n") {
			r.fail(child, "the item holds a line break; write each line as an item of its own")
			return "", false
		}
	}
	return strings.Join(items, separator), true
}

var errSnippetTooLarge = fmt.Errorf("the snippet is larger than %d KiB; put it on a storage and give its volume id", MaxSnippetBytes>>10)

func (r *reader) cicustom(root *node, o *option.Option, g *Guest) {
	if len(root.children) == 0 {
		r.fail(root, "the map is empty; give a part such as user: {file: user.yaml}, or leave cicustom out")
	}
	volumes := option.Value{}
	for part, n := range r.fields(root, o.SubKeyNames()...) {
		switch {
		case n.shape == mapping:
			r.snippet(n, part, g)
		case n.shape != scalar || !volumeID.pattern.MatchString(n.text) || strings.ContainsAny(n.text, "\n"):
			r.fail(n, "give {file: PATH}, {text: …}, or a volume id such as local:snippets/user.yaml")
		default:
			n.key = part
			r.subKey(n, o, volumes)
		}
	}
	if len(volumes) > 0 {
		put(&g.Settings, "cicustom", volumes)
	}
}

// snippet reads one part of cicustom. With vars alone, the text is that of a Profile or a fleet.
func (r *reader) snippet(root *node, part string, g *Guest) {
	if len(root.children) == 0 {
		r.fail(root, "give either file or text")
	}
	for field, n := range r.fields(root, "file", "text", "hidden", "vars") {
		switch _, given := g.Snippets[part]; {
		case field == "vars":
			put(&g.Vars, part, r.vars(n))
		case given:
			r.fail(root, "give either file or text")
		default:
			put(&g.Snippets, part, r.snippetText(field, n))
		}
	}
}

// snippetText returns "" for one that is hidden.
func (r *reader) snippetText(field string, n *node) string {
	var text string
	var ok bool
	switch field {
	case "hidden":
		r.hidden(n)
	case "text":
		text, ok = r.raw(n)
	case "file":
		path := r.line(n)
		if text, ok = r.source.Files[path]; !ok && path != "" {
			r.fail(n, "the file %s did not come with the document; apply it with pvectl, or write {text: …}", quote(path))
		}
		r.inlinedBytes += len(text)
	}
	switch {
	case !ok:
	case len(text) > MaxSnippetBytes:
		r.fail(n, "%v", errSnippetTooLarge)
	case strings.TrimSpace(text) == "":
		r.fail(n, "the snippet is empty; fill it, or leave this part out")
	default:
		return text
	}
	return ""
}

var (
	extraKey = newFormat(`[a-z][a-z0-9_-]{0,63}`, "an option's name")

	// Proxmox takes these beside a guest's options, and some of them destroy data.
	requestParameters = []string{
		"archive", "background_delay", "bwlimit", "ha-managed", "ignore-unpack-errors", "import-working-storage",
		"live-restore", "ostemplate", "password", "pool", "restore", "ssh-public-keys", "start", "storage", "unique",
	}
)

func (r *reader) extra(root *node, g *Guest) {
	if len(g.Extra)+len(root.children) > MaxExtra {
		r.fail(root, "there are more than %d options here; keep it for those that a newer Proxmox added", MaxExtra)
		return
	}
	for _, n := range r.entries(root, lowerKey) {
		key := strings.ToLower(n.key)
		o, known := option.For(g.Type()).Lookup(key)
		family, _, numbered := option.SplitKey(key)
		first, inFamily := option.For(g.Type()).Lookup(family + "0")
		_, repeated := g.Extra[key]
		switch {
		case strings.HasPrefix(key, "lxc"):
			r.failKey(n, "%s", rawLXCAdvice)
		case !extraKey.pattern.MatchString(key):
			r.failKey(n, "this is not %s", extraKey.what)
		case known && o.Refusal != "":
			r.failKey(n, "%s", o.Refusal)
		case known:
			r.failKey(n, "this option is known; write it under config")
		case numbered && inFamily && first.Role != option.Setting:
			r.failKey(n, "a volume cannot go unchecked; use one of the slots under config")
		case slices.Contains(requestParameters, key):
			r.failKey(n, "it is a parameter of one API request, not a setting of the guest; leave it out")
		case repeated:
			r.failKey(n, "given twice; keep one")
		default:
			text := r.line(n)
			if text == "true" || text == "false" {
				text = map[string]string{"true": "1", "false": "0"}[text]
			}
			put(&g.Extra, key, text)
		}
	}
}

const rawLXCAdvice = "Proxmox's API cannot write lxc.* lines; leave it out, and as root add it to /etc/pve/lxc/VMID.conf, where it is left alone"
