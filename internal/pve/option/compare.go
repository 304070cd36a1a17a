package option

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Same reports whether two texts of a sub-key, as a Value holds them, mean the
// same. Empty text stands for an absent sub-key, and so for its default.
func (o *Option) Same(subKey, a, b string) bool {
	if a == b {
		return true
	}
	if sub, ok := o.SubKey(subKey); ok {
		return sub.Type.same(a, b, sub.Default)
	}
	if subKey == Scalar && !o.HasSubKeys() {
		return o.Type.same(a, b, cmp.Or(o.absent, o.Default))
	}
	return strings.TrimSpace(a) == strings.TrimSpace(b)
}

// Equal reports whether two whole values mean the same.
func (o *Option) Equal(a, b Value) bool {
	for key, text := range a {
		if !o.Same(key, text, b[key]) {
			return false
		}
	}
	for key, text := range b {
		if !o.Same(key, a[key], text) {
			return false
		}
	}
	return true
}

// Merge returns have with the sub-keys of want laid over it; config is the
// guest's current config. A sub-key that already means what is wanted keeps its
// text, because Proxmox compares text: a MAC in another case would replug the
// NIC. Sub-keys that want rules out, such as host beside mapping, are dropped.
func (o *Option) Merge(have, want Value, config map[string]string) Value {
	merged := Value{}
	maps.Copy(merged, have)
	for key, text := range want {
		sub, known := o.SubKey(key)
		needed := known && sub.Required && have[key] == ""
		if needed || (!o.Same(key, have[key], text) && !o.pinned(key, have[key], text, config)) {
			merged[key] = text
		}
	}
	for key := range have {
		if _, named := want[key]; !named && o.ruledOut(key, want) {
			delete(merged, key)
		}
	}
	return merged
}

// pinned reports whether have is the machine type that Proxmox makes of want
// for Windows, by adding the current version to it.
func (o *Option) pinned(key, have, want string, config map[string]string) bool {
	if o.Name != "machine" || key != "type" || !strings.HasPrefix(config["ostype"], "w") {
		return false
	}
	prefix, ok := map[string]string{"pc": "pc-i440fx-", "q35": "pc-q35-", "virt": "virt-"}[want]
	return ok && strings.HasPrefix(have, prefix)
}

// ruledOut reports whether a sub-key cannot stand beside those of want.
func (o *Option) ruledOut(key string, want Value) bool {
	isWord := func(address string) bool { return address != "" && !strings.Contains(address, "/") }
	switch {
	case slices.Contains(o.oneOf, key):
		return slices.ContainsFunc(o.oneOf, func(other string) bool { return want[other] != "" })
	case key == "gw":
		return o.Name == "ipconfig" && isWord(want["ip"])
	case key == "gw6":
		return o.Name == "ipconfig" && isWord(want["ip6"])
	case key == "legacy":
		return want["order"] != ""
	case key == "order":
		return want["legacy"] != ""
	}
	return false
}
