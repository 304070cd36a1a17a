package spec

import (
	"maps"
	"slices"
	"strings"
)

// Difference is a field that two documents give other values. One that is left out is "".
type Difference struct{ Field, From, To string }

// hiddenValue stands for a password or a snippet in a Difference.
const hiddenValue = "(hidden)"

// Differences returns each field in which a document differs from an earlier one, in the order of their names.
func (d *Document) Differences(earlier *Document) (differences []Difference) {
	before, after := earlier.fields(), d.fields()
	shownBefore, shownAfter := earlier.Brief().fields(), d.Brief().fields()
	show := func(value, shown string) string {
		if value != shown {
			return hiddenValue
		}
		return value
	}
	all := maps.Clone(before)
	maps.Copy(all, after)
	for _, field := range slices.Sorted(maps.Keys(all)) {
		if before[field] != after[field] {
			differences = append(differences, Difference{field, show(before[field], shownBefore[field]), show(after[field], shownAfter[field])})
		}
	}
	return differences
}

// fields returns the document's values by their paths. A list is one value.
func (d *Document) fields() map[string]string {
	fields := map[string]string{}
	var add func(path string, n *node)
	add = func(path string, n *node) {
		switch {
		case d.Image != nil && strings.HasSuffix(path, "key"):
			fields[path] = keyNames(d.Image.Key)
		case n.shape == scalar:
			fields[path] = n.text
		case n.shape != mapping || len(n.children) == 0:
			fields[path] = string(n.appendJSON(nil))
		default:
			for _, child := range n.children {
				add(strings.TrimPrefix(path+"."+child.key, "."), child)
			}
		}
	}
	add("", d.tree(subKeyMaps))
	return fields
}
