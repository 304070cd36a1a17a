package option

import (
	"maps"
	"slices"
)

// Value is an option's value by sub-key, each in canonical text. An option
// without sub-keys keeps its text under Scalar.
type Value map[string]string

// Scalar is the only key in the Value of an option without sub-keys.
const Scalar = ""

// With returns a copy of the value with one more sub-key, or without it for "".
func (v Value) With(subKey, text string) Value {
	changed := Value{}
	maps.Copy(changed, v)
	if changed[subKey] = text; text == "" {
		delete(changed, subKey)
	}
	return changed
}

// Keys returns the keys of some options, in the order of CompareKeys.
func Keys[M ~map[string]V, V any](options M) []string {
	keys := slices.AppendSeq(make([]string, 0, len(options)), maps.Keys(options))
	slices.SortFunc(keys, CompareKeys)
	return keys
}

// KeysOfFamily is Keys for the slots of one family, such as net.
func KeysOfFamily[V any](options map[string]V, family string) []string {
	return slices.DeleteFunc(Keys(options), func(key string) bool {
		name, _, _ := SplitKey(key)
		return name != family
	})
}
