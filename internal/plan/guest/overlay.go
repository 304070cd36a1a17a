package guest

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
)

// A document's values lie over those of an OCI image, item by item. An item is a whole
// option, or one variable: "env.NAME", whose text is NAME=value. An empty one is absent.

const (
	// EnvKey is the one option that has an item for each line.
	EnvKey = "env"
	// HostManaged is the sub-key of a NIC whose addresses the node sets.
	HostManaged = "host-managed"
)

// ImageKeys are the options that an OCI image brings.
var ImageKeys = []string{"cmode", "entrypoint", EnvKey}

func itemName(line string) string {
	name, _, _ := strings.Cut(line, "=")
	return EnvKey + "." + name
}

func envLines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

// Items takes an option apart.
func Items(key string, value option.Value) map[string]string {
	items := map[string]string{}
	for _, line := range envLines(value[option.Scalar]) {
		if key == EnvKey {
			items[itemName(line)] = line
		} else {
			items[key] = line
		}
	}
	return items
}

// Overlay returns an option with those items laid over it that are its own.
func Overlay(key string, value option.Value, items map[string]string) option.Value {
	text, given := items[key]
	switch {
	case key == EnvKey:
		lines, left := envLines(value[option.Scalar]), maps.Clone(items)
		for i, line := range lines {
			if _, named := items[itemName(line)]; named {
				lines[i] = left[itemName(line)]
				delete(left, itemName(line))
			}
		}
		for _, name := range slices.Sorted(maps.Keys(left)) {
			if strings.HasPrefix(name, EnvKey+".") {
				lines = append(lines, left[name])
			}
		}
		text = strings.Join(envLines(strings.Join(lines, "\n")), "\n")
	case !given:
		return value
	}
	if text == "" {
		return nil
	}
	return option.Value{option.Scalar: text}
}

var writableVariable = regexp.MustCompile(`^\w+=`)

// Writable returns an option without the variables whose names an image may have, and the API does not take.
func Writable(key string, value option.Value) (_ option.Value, leftOut []string) {
	removed := map[string]string{}
	for name, line := range Items(key, value) {
		if key == EnvKey && !writableVariable.MatchString(line) {
			removed[name], leftOut = "", append(leftOut, strings.TrimPrefix(name, EnvKey+"."))
		}
	}
	slices.Sort(leftOut)
	return Overlay(key, value, removed), leftOut
}

// BeneathDocument returns an option as it would be, had no document named any of it.
func (c *Context) BeneathDocument(key string) option.Value {
	if c.Next.OCI == nil && c.Next.Managed.Has(key) {
		return nil
	}
	return Overlay(key, c.Have.Value(key), c.Next.Overridden)
}

// Overridden returns the items of a root's image that the container does not have as they are.
func (c *Context) Overridden(root mark.Boot) map[string]string {
	if root.OCI == nil {
		return nil
	}
	overridden := map[string]string{}
	for _, key := range ImageKeys {
		own, present := Items(key, c.Option(key).Read(root.Settings[key])), Items(key, c.Have.Value(key))
		for _, name := range slices.Concat(option.Keys(own), option.Keys(present)) {
			if own[name] != present[name] {
				overridden[name] = own[name]
			}
		}
	}
	return overridden
}

// OptionsWith returns the options that must change as a container gets a root, where that
// or the one before it is from an OCI image. An empty one is to go.
func (c *Context) OptionsWith(root mark.Boot) map[string]string {
	options := map[string]string{}
	for _, key := range ImageKeys {
		o := c.Option(key)
		want := Overlay(key, o.Read(root.Settings[key]), Items(key, c.Want.Settings[key]))
		if writable, _ := Writable(key, want); !o.Equal(want, c.Have.Coming(key)) && !o.Equal(writable, c.Have.Coming(key)) {
			options[key] = o.Format(writable)
		}
	}
	return options
}

// NICsWith does the same for the NICs. The node sets their addresses for a root that runs no system.
func (c *Context) NICsWith(in, out mark.Boot) map[string]string {
	options := map[string]string{}
	for _, key := range option.KeysOfFamily(c.Have.Config, "net") {
		switch nic := c.Have.Coming(key); {
		case nic == nil || c.Want.Settings[key][HostManaged] != "":
		case in.OCI.Image().HasEntrypoint() && nic[HostManaged] == "" && nic["ip6"] != "auto":
			options[key] = c.Option(key).Format(nic.With(HostManaged, "1"))
		case !in.OCI.Image().HasEntrypoint() && out.OCI.Image().HasEntrypoint() && nic[HostManaged] == "1":
			options[key] = c.Option(key).Format(nic.With(HostManaged, ""))
		}
	}
	return options
}
