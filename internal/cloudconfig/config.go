// Package cloudconfig reads snippets as cloud-init and Ignition do, to tell what
// they would do in a guest. It does no I/O, and so follows no #include.
package cloudconfig

import (
	"errors"
	"slices"
	"strings"
)

// config is what the parts of one snippet come to.
type config struct {
	unpacker
	// keys has each value that may be in force for a top-level key. There is
	// more than one where parts say how to merge, or a template has branches.
	keys map[string][]*value
	// unreadable are the cloud-config parts that are not YAML.
	unreadable []part
}

func readConfig(name, text string) *config {
	c := &config{keys: map[string][]*value{}}
	c.snippet(name, text)
	for _, p := range c.parts {
		if p.contentType != typeConfig && p.contentType != typePatch {
			continue
		}
		root, err := readYAML(p.text, p.at)
		switch {
		case errors.Is(err, errTooLarge):
			c.exceeded = &p.at
		case err != nil:
			c.unreadable = append(c.unreadable, p)
		case p.contentType == typePatch:
			c.patch(root)
		case root.is(mapping):
			merges := p.merges || root.get("merge_how").truthy() || root.get("merge_type").truthy()
			for key, v := range root.fields {
				if !merges {
					c.keys[key] = nil
				}
				c.keys[key] = append(c.keys[key], v)
			}
		}
	}
	return c
}

// patch takes in the operations of a JSON patch that set a key or add to its list.
func (c *config) patch(operations *value) {
	for _, operation := range operations.elements() {
		path, v := strings.Split(operation.get("path").String(), "/"), operation.get("value")
		switch {
		case v == nil:
		case len(path) == 2:
			c.keys[path[1]] = append(c.keys[path[1]], v)
		case len(path) == 3:
			c.keys[path[1]] = append(c.keys[path[1]], &value{kind: list, items: []*value{v}, at: v.at})
		}
	}
}

// entries returns the items of a key that holds a list.
func (c *config) entries(key string) (items []*value) {
	for _, v := range c.keys[key] {
		items = append(items, v.elements()...)
	}
	return items
}

// DisablesVendorData reports whether user data keeps cloud-init from running a
// boothook in the vendor data.
func DisablesVendorData(text string) bool {
	return slices.ContainsFunc(readConfig("user", text).keys["vendor_data"], func(settings *value) bool {
		handlers := settings.get("disabled_handlers")
		// cloud-init looks for the type with Python's "in", which also searches a text and a map's keys.
		return switchesOff(settings) || slices.Contains(handlers.words(), typeBoothook) ||
			strings.Contains(handlers.String(), typeBoothook) || handlers.get(typeBoothook) != nil
	})
}

// switchesOff is true too for a vendor_data that is no map, as it is in cloud-init.
func switchesOff(vendorData *value) bool {
	enabled := vendorData.get("enabled")
	return !vendorData.is(mapping) || (enabled != nil && !enabled.saysYes())
}

// MountPoints returns what the entries of a snippet's mounts name, as written:
// the device of each, and then its mount point. An entry without a mount point
// mounts nothing, and takes back the earlier ones for its device.
func MountPoints(text string) []string {
	var mounts [][]string
	for _, entry := range readConfig("user", text).entries("mounts") {
		switch fields := entry.words(); {
		case len(entry.items) == 0:
		case len(fields) > 1 && fields[1] != "":
			mounts = append(mounts, fields[:2])
		default:
			mounts = slices.DeleteFunc(mounts, func(mount []string) bool { return mount[0] == fields[0] })
		}
	}
	return slices.Concat(mounts...)
}
