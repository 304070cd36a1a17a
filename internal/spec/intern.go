package spec

import (
	"fmt"
	"strconv"

	"pve-operator/internal/pve/option"
)

// Interner lets documents that say the same of an option, or of all their volumes,
// hold one copy of it. The guests of a fleet differ in little but name and
// address, and the smallest map takes 300 bytes. The zero value is ready for use.
type Interner struct {
	values  map[string]option.Value
	volumes map[string]map[string]Volume
}

// Intern replaces a document's values with shared copies. Call it on a document that has
// just been read, before any other code holds it.
func (in *Interner) Intern(d *Document) {
	g := d.Guest
	if g == nil {
		return
	}
	for key, value := range g.Settings {
		g.Settings[key] = intern(&in.values, appendValue(nil, value), value)
	}
	if len(g.Volumes) > 0 {
		g.Volumes = intern(&in.volumes, appendVolumes(nil, g.Volumes), g.Volumes)
	}
}

// intern returns the earliest value that was offered with this content.
func intern[V any](seen *map[string]V, content []byte, offered V) V {
	if earlier, ok := (*seen)[string(content)]; ok {
		return earlier
	}
	put(seen, string(content), offered)
	return offered
}

func appendValue(content []byte, value option.Value) []byte {
	for _, key := range option.Keys(value) {
		content = strconv.AppendQuote(strconv.AppendQuote(content, key), value[key])
	}
	return content
}

// appendVolumes prints each whole, so that no field can be forgotten.
func appendVolumes(content []byte, volumes map[string]Volume) []byte {
	for _, slot := range option.Keys(volumes) {
		content = fmt.Appendf(content, "%q%#v", slot, volumes[slot])
	}
	return content
}
