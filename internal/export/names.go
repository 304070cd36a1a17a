package export

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/spec"
)

const longestName = 63

var notInLabel = regexp.MustCompile(`[^a-z0-9-]+`)

// label makes a lower-case DNS label of a name and a suffix.
func label(name, suffix string) string {
	name = strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(name), "-"), "-")
	return strings.TrimRight(name[:min(len(name), longestName-len(suffix))], "-") + suffix
}

// uniqueNames gives every guest a document's name, by vmid. A guest that has a
// document keeps its name. Guests that would share one all get their vmid added,
// so that none of them passes for the only one.
func uniqueNames(subjects []*subject, cluster Cluster) map[int]string {
	names, taken := settledNames(subjects, cluster)
	wanted := map[int]string{}
	for vmid, name := range cluster.Names {
		wanted[vmid] = label(name, "")
	}
	for _, s := range subjects {
		own := label(s.Name(), "")
		wanted[s.VMID] = cmp.Or(own, fmt.Sprintf("%s-%d", s.kind().Word(), s.VMID))
	}
	maps.DeleteFunc(wanted, func(vmid int, name string) bool { return names[vmid] != "" || name == "" })

	claims := map[string]int{}
	for _, name := range wanted {
		claims[name]++
	}
	for vmid, name := range wanted {
		if claims[name] == 1 && !taken[name] {
			names[vmid], taken[name] = name, true
		}
	}
	for _, vmid := range slices.Sorted(maps.Keys(wanted)) {
		for try := 1; names[vmid] == ""; try++ {
			suffix := fmt.Sprintf("-%d", vmid)
			if try > 1 {
				suffix += fmt.Sprintf("-%d", try)
			}
			if name := label(wanted[vmid], suffix); !taken[name] {
				names[vmid], taken[name] = name, true
			}
		}
	}
	return names
}

// settledNames returns the names that marks and stored documents have given out.
func settledNames(subjects []*subject, cluster Cluster) (names map[int]string, taken map[string]bool) {
	names, taken = map[int]string{}, map[string]bool{}
	documents := map[int]spec.Ref{}
	for ref, document := range cluster.Stored {
		if ref.Kind.IsGuest() {
			taken[ref.Name] = true
			if vmid := document.Guest.VMID; vmid != 0 {
				documents[vmid], names[vmid] = ref, ref.Name
			}
		}
	}
	for _, s := range subjects {
		switch {
		case s.Mark != nil && s.Mark.Role == mark.RoleGuest:
			names[s.VMID], taken[s.Mark.Name] = s.Mark.Name, true
		case documents[s.VMID].Kind != s.kind():
			delete(names, s.VMID)
		}
	}
	return names, taken
}
