package mark

import (
	"maps"
	"slices"
	"strings"
)

// Managed lists the options that a document has named, each with its named
// sub-keys. It is how an option that the document drops is told from one that
// someone else set.
type Managed map[string][]string

// Fields of a document that are managed as options are.
const (
	ManagedPool = "@pool"
	ManagedHA   = "@ha"
)

// Has reports whether the option is managed.
func (m Managed) Has(key string) bool {
	_, ok := m[key]
	return ok
}

// MarshalText writes "cores net0(bridge,model)", since notes have little room.
func (m Managed) MarshalText() ([]byte, error) {
	words := make([]string, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if subKeys := m[key]; len(subKeys) > 0 {
			key += "(" + strings.Join(slices.Sorted(slices.Values(subKeys)), ",") + ")"
		}
		words = append(words, key)
	}
	return []byte(strings.Join(words, " ")), nil
}

// UnmarshalText reads what MarshalText wrote.
func (m *Managed) UnmarshalText(text []byte) error {
	*m = Managed{}
	for word := range strings.FieldsSeq(string(text)) {
		key, subKeys, ok := strings.Cut(strings.TrimSuffix(word, ")"), "(")
		(*m)[key] = nil
		if ok {
			(*m)[key] = strings.Split(subKeys, ",")
		}
	}
	return nil
}
