package server

import (
	"fmt"
	"maps"
	"slices"

	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/spec"
)

// addressBook says which guests have each static address.
type addressBook struct {
	// coming goes by a proposal's documents, in order, and present by the stored ones of guests that run.
	coming  map[spec.Address][]spec.Ref
	present map[spec.Address]spec.Ref
}

func (s *Server) addressBook(p *proposal) addressBook {
	book, stored := addressBook{map[spec.Address][]spec.Ref{}, map[spec.Address]spec.Ref{}}, s.state.Set()
	for _, ref := range slices.SortedFunc(maps.Keys(p.set.Guests), state.CompareRefs) {
		for _, address := range p.set.Guests[ref].Addresses() {
			book.coming[address] = append(book.coming[address], ref)
		}
		if before := stored.Guests[ref]; before != nil && s.state.Status(ref).Power == "running" {
			for _, address := range before.Addresses() {
				book.present[address] = ref
			}
		}
	}
	return book
}

// clashes tells of a guest's addresses that another has. A range that shifts is refused, since
// each replica keeps its old address for a time after its neighbour has got that.
func (b addressBook) clashes(p *proposal, guest *spec.Guest) (notes []string, problems spec.Problems) {
	for _, address := range guest.Addresses() {
		users, holder := b.coming[address], b.present[address]
		switch i := slices.IndexFunc(users, func(other spec.Ref) bool { return other != guest.Ref }); {
		case i >= 0:
			notes = append(notes, fmt.Sprintf("%s has the address %s on %s too", users[i], address.IP, address.Bridge))
		case holder.Name == "" || holder == guest.Ref:
		case guest.Replica.Of != "":
			problems = append(problems, p.problem(guest.Ref, "config",
				fmt.Sprintf("it would get %s, on which %s runs; choose addresses that are free, or stop that guest first", address.IP, holder)))
		default:
			notes = append(notes, fmt.Sprintf("%s runs on the address %s until it has its new one, which may take a restart", holder, address.IP))
		}
	}
	return notes, problems
}

// foreignAddresses refuses a range that holds the address of a guest which we do not manage.
func (s *Server) foreignAddresses(p *proposal, adopted map[int]bool) (problems spec.Problems) {
	for _, ref := range p.fleets {
		ranges := p.set.Fleets[ref].Ranges
		if len(ranges) == 0 || !p.affected[ref] {
			continue
		}
		for _, g := range s.observer.All() {
			if adopted[g.VMID] || g.IsTemplate() || (g.Mark != nil && (p.documents[g.Mark.Ref()] != nil || !g.HasRole(mark.RoleGuest))) {
				continue
			}
			for _, address := range g.StaticAddresses() {
				if i := slices.IndexFunc(ranges, func(r spec.Range) bool { return r.Holds(address) }); i >= 0 {
					problems = append(problems, p.documents[ref].Problem(ranges[i].Field,
						fmt.Sprintf("the range holds %s, which %s (%q) has; choose a range that is free", address.IP, g, g.Name())))
				}
			}
		}
	}
	return problems
}
