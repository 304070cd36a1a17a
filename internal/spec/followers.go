package spec

import (
	"cmp"
	"slices"
	"strings"
)

// IsCanary reports whether the guest gets a new file before the others of its Image.
func (g *Guest) IsCanary() bool { return isTrue(g.Canary) }

// CompareNames puts db-9 before db-10.
func CompareNames(a, b string) int {
	stemA, stemB := strings.TrimRight(a, "0123456789"), strings.TrimRight(b, "0123456789")
	return cmp.Or(strings.Compare(stemA, stemB), len(a)-len(b), strings.Compare(a, b))
}

// compareFollowers puts canaries first, and otherwise goes by name.
func compareFollowers(a, b *Guest) int {
	rank := func(g *Guest) int {
		if g.IsCanary() {
			return 0
		}
		return 1
	}
	return cmp.Or(rank(a)-rank(b), CompareNames(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
}

// orderFollowers fills in Followers.
func (s *Set) orderFollowers() {
	for ref, g := range s.Guests {
		if slot := g.BootSlot(); slot != "" && (g.OnNewImage == Replace || g.OnNewImage == Recreate) && g.State != Template {
			put(&s.Followers, g.Volumes[slot].Image, append(s.Followers[g.Volumes[slot].Image], ref))
		}
	}
	for _, refs := range s.Followers {
		slices.SortFunc(refs, func(a, b Ref) int { return compareFollowers(s.Guests[a], s.Guests[b]) })
	}
}

// PlaceOf returns how many of an Image's followers come before a guest.
func (s *Set) PlaceOf(name string, g *Guest) int {
	place, _ := slices.BinarySearchFunc(s.Followers[name], g, func(ref Ref, g *Guest) int { return compareFollowers(s.Guests[ref], g) })
	return place
}
