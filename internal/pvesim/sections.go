package pvesim

import (
	"crypto/sha1"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// sections is a config file of named sections, such as the HA rules.
type sections map[string]params

func (s sections) ids() []string { return slices.Sorted(maps.Keys(s)) }

func digestOf(config any) string { return fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, config))) }

func (s sections) checkDigest(digest string) error {
	if digest != "" && digest != digestOf(s) {
		return fail("detected modified configuration - file changed by other user? Try again.")
	}
	return nil
}

// rows lists the sections, each with its name under idKey.
func (s sections) rows(idKey string, fields schema) []object {
	rows, digest := []object{}, digestOf(s)
	for _, id := range s.ids() {
		row := object{idKey: id, "digest": digest}
		for key, value := range s[id] {
			row[key] = fields.typed(key, value)
		}
		rows = append(rows, row)
	}
	return rows
}

// edited returns a section with a request's values set and its deletes done.
func (s sections) edited(id string, p params, idKey string) params {
	section := s[id].clone()
	maps.Copy(section, p)
	for _, key := range append(splitList(p["delete"]), "delete", "digest", idKey) {
		delete(section, key)
	}
	return section
}

// dropMember takes a member out of each section's list, and deletes a section
// whose list that leaves empty.
func (s sections) dropMember(key, member string) {
	for id, section := range s {
		members := splitList(section[key])
		if !slices.Contains(members, member) {
			continue
		}
		members = slices.DeleteFunc(members, func(other string) bool { return other == member })
		if section[key] = strings.Join(members, ","); len(members) == 0 {
			delete(s, id)
		}
	}
}
