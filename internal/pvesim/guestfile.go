package pvesim

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// guestFile is a guest's config file.
type guestFile struct {
	config, pending params
	// deletes holds the keys whose removal is pending, and whether it is forced.
	deletes   map[string]bool
	snapshots map[string]params
	// cloudinit holds the values from which the cloud-init drive was last made, where they differ.
	cloudinit params
	// rawLXC holds a container's lxc.* lines, as key and value.
	rawLXC [][2]string
}

func newGuestFile(config params) *guestFile {
	return &guestFile{config: config.clone(), pending: params{}, deletes: map[string]bool{}, snapshots: map[string]params{}, cloudinit: params{}}
}

// edit returns a copy. Changes to it that are not saved are lost, as they are
// when one of Proxmox's handlers fails midway.
func (f *guestFile) edit() *guestFile {
	clone := newGuestFile(f.config)
	maps.Copy(clone.pending, f.pending)
	maps.Copy(clone.deletes, f.deletes)
	maps.Copy(clone.cloudinit, f.cloudinit)
	for name, snapshot := range f.snapshots {
		clone.snapshots[name] = snapshot.clone()
	}
	clone.rawLXC = slices.Clone(f.rawLXC)
	return clone
}

// dropSettled removes pending changes that would change nothing.
func (f *guestFile) dropSettled() {
	maps.DeleteFunc(f.pending, func(key, value string) bool { return f.config.has(key) && f.config[key] == value })
	maps.DeleteFunc(f.deletes, func(key string, _ bool) bool { return !f.config.has(key) })
}

func (f *guestFile) text(kind guestKind) string {
	var text strings.Builder
	writeSection(&text, f.config)
	for _, line := range f.rawLXC {
		text.WriteString(line[0] + ": " + line[1] + "\n")
	}
	pending := f.pending.clone()
	for _, key := range slices.Sorted(maps.Keys(f.deletes)) {
		pending["delete"] = strings.TrimPrefix(pending["delete"]+","+strings.Repeat("!", bit(f.deletes[key]))+key, ",")
	}
	write := func(name string, section params) {
		if len(section) > 0 {
			text.WriteString("\n[" + name + "]\n")
			writeSection(&text, section)
		}
	}
	write(kind.pick("PENDING", "pve:pending"), pending)
	write("special:cloudinit", f.cloudinit)
	for _, name := range slices.Sorted(maps.Keys(f.snapshots)) {
		write(name, f.snapshots[name])
	}
	return text.String()
}

func writeSection(text *strings.Builder, section params) {
	for line := range strings.Lines(section["description"]) {
		text.WriteByte('#')
		for _, b := range []byte(strings.TrimSuffix(line, "\n")) {
			if b < ' ' || b > '~' || b == ':' || b == '%' {
				fmt.Fprintf(text, "%%%02X", b)
			} else {
				text.WriteByte(b)
			}
		}
		text.WriteByte('\n')
	}
	for _, key := range section.keys() {
		if key != "description" {
			text.WriteString(key + ": " + section[key] + "\n")
		}
	}
}

var (
	sectionLine = regexp.MustCompile(`^\[([^\]]+)\]\s*$`)
	rawLXCLine  = regexp.MustCompile(`^(lxc\.[a-z0-9_.-]+)\s*[:=]\s*(.*?)\s*$`)
	optionLine  = regexp.MustCompile(`^([a-z][a-z0-9_-]*):\s*(.+?)\s*$`)
)

// parseGuestFile skips the lines that it cannot read, as Proxmox does.
func parseGuestFile(kind guestKind, text string) *guestFile {
	f := newGuestFile(nil)
	section, inMain := f.config, true
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line = strings.TrimRight(line, "\r\n")
		if comment, ok := strings.CutPrefix(line, "#"); ok {
			section["description"] += unescape(comment) + "\n"
		} else if match := sectionLine.FindStringSubmatch(line); match != nil {
			section, inMain = f.section(match[1]), false
		} else if match := rawLXCLine.FindStringSubmatch(line); match != nil && inMain {
			f.rawLXC = append(f.rawLXC, [2]string{match[1], match[2]})
		} else if match := optionLine.FindStringSubmatch(line); match != nil && match[1] == "description" {
			section["description"] += unescape(match[2])
		} else if match != nil {
			section[match[1]] = match[2]
		}
	}
	for _, key := range splitList(f.pending.take("delete")) {
		f.deletes[strings.TrimPrefix(key, "!")] = key[0] == '!'
	}
	if kind == kindVM {
		for _, section := range append(slices.Collect(maps.Values(f.snapshots)), f.config) {
			trimDescription(section)
		}
	}
	return f
}

func (f *guestFile) section(name string) params {
	switch lower := strings.ToLower(name); {
	case lower == "pending" || lower == "pve:pending":
		return f.pending
	case lower == "special:cloudinit":
		return f.cloudinit
	case strings.HasPrefix(lower, "special:"):
		return params{}
	}
	f.snapshots[name] = params{}
	return f.snapshots[name]
}

// trimDescription does to a VM's notes what writing and reading them does.
func trimDescription(section params) {
	if notes := strings.TrimRight(section.take("description"), " \t\r\n\f\v"); notes != "" {
		section["description"] = notes
	}
}
