package observer

import (
	"slices"
	"unique"

	"pve-operator/internal/mark"
)

// index maps a key to sorted vmids.
type index[K comparable] map[K][]int

func (x index[K]) add(key K, vmid int) {
	if i, found := slices.BinarySearch(x[key], vmid); !found {
		x[key] = slices.Insert(x[key], i, vmid)
	}
}

func (x index[K]) remove(key K, vmid int) {
	if i, found := slices.BinarySearch(x[key], vmid); found {
		x[key] = slices.Delete(x[key], i, i+1)
	}
	if len(x[key]) == 0 {
		delete(x, key)
	}
}

// internKeys shares the keys of a config with those of the ten thousand others.
func internKeys(config map[string]string) map[string]string {
	shared := make(map[string]string, len(config))
	for key, text := range config {
		shared[unique.Make(key).Value()] = text
	}
	return shared
}

// shapes lets the marks of guests that manage the same options hold one list of
// them, which is otherwise a quarter of what a guest takes.
type shapes map[string]mark.Managed

func (s shapes) share(m *mark.Mark) {
	const most = 1024
	if m == nil || len(m.Managed) == 0 {
		return
	}
	text, _ := m.Managed.MarshalText() // It cannot fail.
	if known, ok := s[string(text)]; ok {
		m.Managed = known
		return
	}
	if len(s) == most {
		clear(s)
	}
	s[string(text)] = m.Managed
}
