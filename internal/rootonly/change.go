// Package rootonly describes the settings that no API token may make and that a
// node's root can allow, and the list in which root does so. It does no I/O.
package rootonly

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"pve-operator/internal/pve/option"
)

// Change is a change of one option of a guest.
type Change struct {
	Guest option.GuestType `json:"guest"`
	// Privileged is true for a container that is not unprivileged.
	Privileged bool   `json:"privileged,omitempty"`
	Key        string `json:"key"`
	// From is empty for an option that is added, and To for one that is removed.
	From option.Value `json:"from,omitempty"`
	To   option.Value `json:"to,omitempty"`
}

// String tells a change from every other.
func (c Change) String() string { return fmt.Sprint(c.Guest, c.Privileged, c.Key, c.From, c.To) }

// Verdict is what a node says to a Change. The zero value allows it.
type Verdict struct {
	// Cause says why the node does not make the change.
	Cause string `json:"cause,omitempty"`
	// Next is the way out, such as the line for the list.
	Next string `json:"next,omitempty"`
	// Unfit is true for a value that would not work if root set it by hand either.
	Unfit bool `json:"unfit,omitempty"`
}

// Allows reports whether the node makes the change.
func (v Verdict) Allows() bool { return v.Cause == "" }

// Request asks a node to make a change to one of its guests.
type Request struct {
	// Installation is the one whose mark the guest must bear.
	Installation string           `json:"installation"`
	Guest        option.GuestType `json:"guest"`
	VMID         int              `json:"vmid"`
	// Digest is that of the config on which the change was decided.
	Digest string       `json:"digest"`
	Key    string       `json:"key"`
	To     option.Value `json:"to,omitempty"`
}

// Kind is what a line of the list allows.
type Kind string

// The kinds. Each is the first word of its lines.
const (
	Path       Kind = "path"
	Device     Kind = "device"
	Feature    Kind = "feature"
	Hookscript Kind = "hookscript"
)

// KindOf returns the kind of line that could allow a change, or "" if none could.
func (c Change) KindOf() Kind {
	o, known := option.For(c.Guest).Lookup(c.Key)
	switch source := c.To[sourceKey(c.Key)]; {
	case !known:
	case o.Name == "hookscript":
		return Hookscript
	case c.Guest != option.Container:
	case o.Name == "features":
		return Feature
	case o.Name == "dev", o.Name == "mp" && strings.HasPrefix(source, "/dev/"):
		return Device
	case o.Name == "mp" && option.IsPath(source):
		return Path
	}
	return ""
}

// sourceKey returns the sub-key in which an option names something on the node.
func sourceKey(key string) string {
	family, _, _ := option.SplitKey(key)
	return map[string]string{"mp": "volume", "dev": "path"}[family]
}

// Source returns the folder, device or hookscript that the change gives the guest, or "".
func (c Change) Source() string { return c.To[sourceKey(c.Key)] }

// WithSource returns the change with another one.
func (c Change) WithSource(source string) Change {
	c.To = c.To.With(sourceKey(c.Key), source)
	return c
}

// snippetID leaves out sub-folders, and all that a shell or Proxmox could read as more than a name.
var snippetID = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9._-]*:snippets/[A-Za-z0-9_][A-Za-z0-9_.+-]*$`)

// Text returns the new value as Proxmox takes it, or "" for a removal. It fails unless
// Proxmox would read that text as exactly the sub-keys of the change.
func (c Change) Text() (string, error) {
	o, _ := option.For(c.Guest).Lookup(c.Key)
	switch kind := c.KindOf(); {
	case kind == "":
		return "", fmt.Errorf("%.40q is no bind mount, device, feature or hookscript", c.Key)
	case len(c.To) == 0:
		return "", nil
	case kind == Hookscript && !snippetID.MatchString(c.Source()):
		return "", fmt.Errorf("%.250q is no snippet's id, such as local:snippets/hook.sh", c.Source())
	case strings.Contains(c.Source(), "="): // Proxmox stores the source without its key.
		return "", fmt.Errorf("%.250q holds an equals sign, which Proxmox cannot read back", c.Source())
	}
	for subKey, text := range c.To {
		key, canonical, err := o.ParseSubKey(subKey, text)
		if err != nil {
			return "", err
		}
		// pct writes such text as Latin-1 or UTF-8, by what else the config holds, and so may name another path.
		if strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII }) {
			return "", fmt.Errorf("%.250q is not ASCII, which Proxmox garbles in a config", text)
		}
		if key != subKey || canonical != text {
			return "", fmt.Errorf("%.40q is given as %.250q, which would be read as %.250q", subKey, text, canonical)
		}
	}
	return o.Format(c.To), o.Complete(c.To)
}
