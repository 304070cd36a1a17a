package server

import (
	"fmt"
	"sync"

	"pve-operator/internal/mark"
	"pve-operator/internal/plan"
	"pve-operator/internal/spec"
)

// withReplicas returns the offered documents, and after each fleet those of its replicas.
// It refuses a document that would leave a guest without one.
func (s *Server) withReplicas(p *proposal, offered []*spec.Document) (all []*spec.Document, problems spec.Problems) {
	spares := sync.OnceValue(s.undocumentedSpares)
	for _, d := range offered {
		stored := p.documents[d.Ref]
		switch all = append(all, d); {
		case stored.IsTest():
			problems = append(problems, d.Problem("name", "a test guest has that name; choose another"))
		case stored.IsReplica():
			problems = append(problems, d.Problem("name", fmt.Sprintf("it is a replica of %s; put what is particular to it under each there, or choose another name", stored.Guest.Fleet())))
		case stored.IsFleet() && !d.IsFleet():
			problems = append(problems, d.Problem("replicas", fmt.Sprintf("missing, and the stored document has replicas; give their count, which may be 0, or first: pvectl release %s", d.Ref)))
		case stored != nil && !stored.IsFleet() && d.IsFleet():
			problems = append(problems, d.Problem("replicas", fmt.Sprintf("%s is one guest, and cannot become %s; choose another name, or first: pvectl release %[1]s", d.Ref, spec.NewReplica(d.Ref, 1).Name)))
		case d.IsFleet():
			for index := 1; index <= *d.Guest.Replicas; index++ {
				all = append(all, spec.NewReplica(d.Ref, index))
			}
			for _, spare := range spares()[d.Ref] {
				if spare.Guest.Replica.Index > *d.Guest.Replicas && p.documents[spare.Ref] == nil {
					all = append(all, spare)
				}
			}
		}
	}
	return all, problems
}

// undocumentedSpares returns, by fleet, the spare replicas that only their notes know of, as after a lost store.
func (s *Server) undocumentedSpares() map[spec.Ref][]*spec.Document {
	spares := map[spec.Ref][]*spec.Document{}
	for _, g := range s.observer.All() {
		if g.HasRole(mark.RoleGuest) && g.Mark.Spare {
			if d := spec.AsReplica(g.Mark.Ref()); d != nil {
				spares[d.Guest.Fleet()] = append(spares[d.Guest.Fleet()], d)
			}
		}
	}
	return spares
}

// problem places a guest's problem in the document that it is written in.
func (p *proposal) problem(ref spec.Ref, field, message string) spec.Problem {
	d := p.documents[ref]
	if !d.IsReplica() {
		return d.Problem(field, message)
	}
	fleet := p.documents[d.Guest.Fleet()]
	return fleet.InEach(d.Guest.Replica.Index, fleet.Problem(field, d.Name+": "+message))
}

// takesOver refuses to make a replica of a guest that this would change, which may only have its name.
func (p *proposal) takesOver(ref spec.Ref, foreseen plan.Plan) spec.Problems {
	if p.offer.adopt || !p.documents[ref].IsReplica() || p.replaced[ref] == nil || len(foreseen.Changes) == 0 || foreseen.Creates {
		return nil
	}
	return spec.Problems{p.problem(ref, "name", fmt.Sprintf("it has a document of its own, and as a replica its %s would change; "+
		"make the two agree, under each if need be, or apply with --adopt", foreseen.Changes[0].Field))}
}

// firstPerField keeps the first of the problems that several replicas have with one field.
func firstPerField(problems spec.Problems) (kept spec.Problems) {
	seen := map[spec.Problem]bool{}
	for _, problem := range problems {
		place := problem
		if place.Message = ""; !seen[place] {
			seen[place], kept = true, append(kept, problem)
		}
	}
	return kept
}
