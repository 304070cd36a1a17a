package rootonly

import (
	"path"
	"slices"

	"pve-operator/internal/pve/option"
)

// Needs returns the entries that a change takes, by the names that it gives. What it
// takes away counts too, since root may have put that there for a reason.
func (c Change) Needs() (needs List) {
	kind := c.KindOf()
	if kind == Feature {
		before, after := c.features(c.From), c.features(c.To)
		for _, name := range slices.Concat(before, after) {
			if slices.Contains(before, name) != slices.Contains(after, name) {
				needs = append(needs, Entry{Feature, name})
			}
		}
		return needs
	}
	names := []string{c.Source()}
	if sourceKey(c.Key) != "volume" { // Any token may take a mount point away.
		names = append(names, c.From[sourceKey(c.Key)])
	}
	for _, name := range names {
		if name != "" && kind != Hookscript {
			name = path.Clean(name)
		}
		if name != "" && !slices.Contains(needs, Entry{kind, name}) {
			needs = append(needs, Entry{kind, name})
		}
	}
	if c.To[idMap] != "" { // It lets the container write files that belong to the node's root.
		needs = append(needs, Entry{Feature, idMap})
	}
	return needs
}

// features returns those that a value turns on, and that a token could not.
func (c Change) features(value option.Value) (names []string) {
	for _, name := range option.Keys(value) {
		switch {
		case name == "mount":
			names = append(names, mountFeatures(value[name])...)
		case value[name] != "0" && (name != "nesting" || c.Privileged):
			names = append(names, name)
		}
	}
	return names
}

// Lacks returns the lines that the list would need for a change.
func (l List) Lacks(c Change) (lines []string) {
	for _, need := range c.Needs() {
		switch {
		case l.Covers(need):
		case c.KindOf() == Feature && len(lines) > 0:
			lines[0] += " " + need.Name
		default:
			lines = append(lines, need.String())
		}
	}
	return lines
}
