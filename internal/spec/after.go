package spec

import (
	"maps"
	"slices"
	"strings"
)

// Predecessors returns the guests that must be Ready before a guest first starts. A fleet
// stands for its replicas but the spare ones, and a name without a document for itself.
func (s *Set) Predecessors(g *Guest) (refs []Ref) {
	for _, ref := range g.after() {
		fleet := s.Fleets[ref]
		if fleet == nil {
			refs = append(refs, ref)
			continue
		}
		for _, member := range fleet.Members {
			if replica := s.Guests[member]; replica != nil && !replica.Replica.Spare {
				refs = append(refs, member)
			}
		}
	}
	return refs
}

// after leaves out the guest itself where a fleet or a Profile names it, so
// that after: [vm/db-1] has the first replica go before the others.
func (g *Guest) after() []Ref {
	if g.Replica.Of == "" && g.Profile == "" {
		return g.After
	}
	return slices.DeleteFunc(slices.Clone(g.After), func(ref Ref) bool { return ref == g.Ref })
}

// checkAfter refuses a cycle, and an offered document that comes after one which does not exist.
func (c *combiner) checkAfter(set *Set, documents []*Document) {
	done := map[Ref]bool{}
	for _, d := range documents {
		if !d.Kind.IsGuest() {
			continue
		}
		if cycle := set.cycleFrom(d.Ref, nil, done); cycle != nil {
			c.refuseCycle(cycle)
			return
		}
		var after []Ref
		if g := set.Guests[d.Ref]; g != nil && c.authorOf(d).origin != nil && (!d.IsReplica() || g.Replica.Index == 1 || set.Fleets[g.Fleet()].Each[g.Replica.Index] != nil) {
			after = g.After
		}
		for _, ref := range after {
			if c.documents[ref] == nil {
				c.missing(c.authorOf(d), "after", ref)
			}
		}
	}
}

func (c *combiner) refuseCycle(cycle []Ref) {
	at, names := c.authorOf(c.documents[cycle[0]]), make([]string, len(cycle))
	for i, ref := range cycle {
		if names[i] = ref.String(); at.origin == nil {
			at = c.authorOf(c.documents[ref])
		}
	}
	c.fail(at, "after", "none could ever start first: %s; take one of these out", strings.Join(names, ", after "))
}

// cycleFrom returns a cycle that can be reached from ref, with its first guest last too.
func (s *Set) cycleFrom(ref Ref, path []Ref, done map[Ref]bool) []Ref {
	if finished, begun := done[ref]; finished {
		return nil
	} else if begun {
		return append(path[slices.Index(path, ref):], ref)
	}
	var next []Ref
	if fleet := s.Fleets[ref]; fleet != nil {
		next = fleet.Members
	} else if g := s.Guests[ref]; g != nil {
		next = g.after()
	}
	if len(next) == 0 {
		return nil
	}
	done[ref], path = false, append(path, ref)
	for _, other := range next {
		if cycle := s.cycleFrom(other, path, done); cycle != nil {
			return cycle
		}
	}
	done[ref] = true
	return nil
}

// WithoutAfter returns the document with the guests that are gone left out of after, where an apply would refuse them.
func (d *Document) WithoutAfter(isGone func(Ref) bool) *Document {
	if d.Guest == nil {
		return d
	}
	without := func(g Guest) *Guest {
		g.After = slices.DeleteFunc(slices.Clone(g.After), isGone)
		return &g
	}
	next := *d
	next.Guest = without(*d.Guest)
	next.Guest.Each = maps.Clone(d.Guest.Each)
	for index, own := range d.Guest.Each {
		next.Guest.Each[index] = without(*own)
	}
	return &next
}
