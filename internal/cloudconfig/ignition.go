package cloudconfig

import (
	"encoding/json"
	"regexp"
	"strings"
)

// IsIgnition reports whether a snippet is an Ignition config, or the Butane
// text that one is made from.
func IsIgnition(text string) bool { return readIgnition("user", text) != nil }

// jsonEscapes finds each escape of a JSON text. YAML lacks two of them.
var jsonEscapes = regexp.MustCompile(`\\u[dD][89a-fA-F]..|\\.`)

// readIgnition returns nil for any other sort of snippet.
func readIgnition(name, text string) *value {
	if text = plainText(text); typeOf(text, "") != "" {
		return nil
	}
	if json.Valid([]byte(text)) {
		// Read as YAML, its values have lines.
		text = jsonEscapes.ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(escape string) string {
			if escape == `\/` || len(escape) > 2 {
				return escape[1:]
			}
			return escape
		})
	}
	root, _ := readYAML(text, Place{Snippet: name, Line: 1})
	if root.field("ignition").is(mapping) || (root.get("variant").is(str) && root.get("version") != nil) {
		return root
	}
	return nil
}

// field finds a key as Ignition does, in any case, or in Butane's spelling.
func (v *value) field(name string) *value {
	if exact := v.get(name); exact != nil || v == nil {
		return exact
	}
	for _, key := range v.keys() {
		if strings.EqualFold(strings.ReplaceAll(key, "_", ""), name) {
			return v.fields[key]
		}
	}
	return nil
}
