package server

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"pve-operator/api"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/controller"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// proposal is what some documents would make of the stored ones.
type proposal struct {
	set       *spec.Set
	documents map[spec.Ref]*spec.Document
	results   map[spec.Ref]api.ApplyResult
	changed   map[spec.Ref]state.Entry
	// replaced are the stored documents that an offered one differs from.
	replaced map[spec.Ref]*spec.Document
	// affected are the guests and Disks whose document, or one that it names, changes.
	affected map[spec.Ref]bool
	// guests are the affected and the merely repeated ones, in order.
	guests, fleets []spec.Ref
	// left are the documents that the offer leaves out of its set or removes, and notes what is to be said of them.
	left  map[spec.Ref]api.ApplyResult
	notes map[spec.Ref][]string
	// previews are the files that the changed Images would mean.
	previews map[string]supply.Choice
	offer    *offer
	// batch is what was accepted before it, and is not stored yet.
	batch *batch
}

func (s *Server) propose(earlier *batch, o *offer) (*proposal, error) {
	p := &proposal{
		offer: o, batch: earlier, documents: s.state.Documents(), results: map[spec.Ref]api.ApplyResult{}, changed: map[spec.Ref]state.Entry{},
		replaced: map[spec.Ref]*spec.Document{}, affected: map[spec.Ref]bool{}, left: map[spec.Ref]api.ApplyResult{}, notes: map[spec.Ref][]string{},
	}
	for ref, e := range earlier.entries {
		p.documents[ref] = e.Document
	}
	documents, problems := s.withReplicas(p, o.documents)
	if forbidden := s.mayOffer(p, documents); len(forbidden) > 0 {
		return nil, rejection(api.CodeForbidden, forbidden)
	} else if len(problems) > 0 {
		return nil, rejection(api.CodeInvalid, problems)
	}
	for _, document := range documents {
		if refusal := s.addDocument(p, document); refusal != "" {
			problems = append(problems, p.problem(document.Ref, "name", refusal))
		}
	}
	if len(problems) > 0 {
		return nil, rejection(api.CodeRefused, firstPerField(problems))
	}
	// A clash is reported at the later document, which should be the one just offered.
	all := make([]*spec.Document, 0, len(p.documents))
	for ref, document := range p.documents {
		if p.results[ref] == "" {
			all = append(all, document)
		}
	}
	for _, document := range documents {
		all = append(all, p.documents[document.Ref])
	}
	if p.set, problems = spec.NewSet(all); len(problems) > 0 {
		return nil, rejection(api.CodeInvalid, problems)
	}
	s.findAffected(p)
	if problems = s.leaveOut(p); len(problems) > 0 {
		return nil, rejection(api.CodeRefused, problems)
	}
	if problems = s.confine(p); len(problems) > 0 {
		return nil, rejection(api.CodeForbidden, problems)
	}
	return p, nil
}

// addDocument adds one offered document, or says why it belongs to someone else.
func (s *Server) addDocument(p *proposal, document *spec.Document) (refusal string) {
	ref := document.Ref
	e, exists := p.batch.entry(s.state, ref)
	before, planned := e, state.IsPlanned(ref) && !document.IsFleet()
	document = document.WithSecretsOf(e.Document)
	p.documents[ref], p.results[ref], e.Intent.Restored = document, api.Unchanged, false
	switch {
	case !exists || (e.Intent.Request.Leaves() && !e.Again && planned):
		p.results[ref], e.Again = api.Created, exists
	case !document.Equal(e.Document):
		p.results[ref], p.replaced[ref] = api.Updated, e.Document
	case document.Guest != nil:
		document.Guest = e.Document.Guest // Or the next set would hold a second copy.
	}
	if p.results[ref] != api.Unchanged {
		e.Document, e.Intent.Changed = document.Stored(), s.controller.Stamp(ref)
		e.Generation++
	}
	e.Generation = max(e.Generation, p.offer.generations[ref])
	// Whether a guest of no set would change as a replica is for its plan to say.
	e.Intent.Set, refusal = s.claim(p, document, p.replaced[ref] != nil && (!document.IsReplica() || e.Intent.Set != ""))
	if e.Orphaned = e.Orphaned && p.offer.set == "" && e.Intent.Set != ""; document.IsReplica() {
		fleet := p.entry(s.state, document.Guest.Fleet())
		e.Intent.Set, e.Orphaned, e.Intent.Paused = cmp.Or(fleet.Intent.Set, e.Intent.Set), false, e.Intent.Paused || (!exists && fleet.Intent.Paused)
		if fleet.Intent.Set != e.Intent.Set { // After a lost store, only the replicas' notes name it.
			fleet.Intent.Set = e.Intent.Set
			p.changed[document.Guest.Fleet()] = fleet
		}
	}
	if !planned {
		e.Intent.Request = stored.Request{}
	} else if p.offer.adopt && (!p.offer.caller.IsLimited() || s.hasGuest(ref)) {
		e.Intent.Adopt = s.controller.Stamp(ref)
	}
	if e != before {
		p.changed[ref] = e
	}
	return refusal
}

// hasGuest reports whether a guest, or a Disk's holder, bears a document's mark.
func (s *Server) hasGuest(ref spec.Ref) bool {
	return slices.ContainsFunc(s.observer.Marked(ref), func(g *cluster.Guest) bool { return g.HasRole(mark.RoleGuest) || ref.Kind == spec.KindDisk })
}

func (s *Server) findAffected(p *proposal) {
	changes := func(ref spec.Ref) bool { return p.results[ref] == api.Created || p.results[ref] == api.Updated }
	for ref, d := range p.documents {
		_, affected := p.changed[ref]
		if d.IsFleet() {
			if p.affected[ref] = changes(ref) || slices.ContainsFunc(p.set.ProfilesOf(d.Guest), changes); p.affected[ref] {
				p.fleets = append(p.fleets, ref)
			}
			continue
		}
		if guest := p.set.Guests[ref]; guest != nil {
			if !changes(ref) && (slices.ContainsFunc(p.set.ProfilesOf(guest), changes) || (d.IsReplica() && s.differs(p, guest))) {
				e := p.entry(s.state, ref)
				if e.Intent.Changed = s.controller.Stamp(ref); d.IsReplica() {
					e.Generation++
				}
				p.changed[ref], affected = e, true
			}
			if e := p.entry(s.state, ref); guest.IsSpare() && e.Intent.Set != p.entry(s.state, guest.Fleet()).Intent.Set {
				e.Intent.Set = p.entry(s.state, guest.Fleet()).Intent.Set
				p.changed[ref], affected = e, true
			}
			for _, volume := range guest.Volumes {
				affected = affected || changes(state.ImageRef(volume.Image)) || changes(input.DiskRef(volume.Disk))
			}
		}
		if state.IsPlanned(ref) && (affected || p.results[ref] != "") {
			p.affected[ref], p.guests = affected, append(p.guests, ref)
		}
	}
	slices.SortFunc(p.guests, state.CompareRefs)
	slices.SortFunc(p.fleets, state.CompareRefs)
}

// differs reports whether a change of its fleet's document makes a replica another. A new count
// leaves most as they are, and must not pass for an answer to their failures.
func (s *Server) differs(p *proposal, replica *spec.Guest) bool {
	if p.results[replica.Fleet()] != api.Updated {
		return false
	}
	before := s.state.Set().Guests[replica.Ref]
	return before == nil || before.Replica != replica.Replica || !(&spec.Document{Ref: replica.Ref, Guest: replica}).Equal(&spec.Document{Ref: replica.Ref, Guest: before})
}

// entry returns a document's entry as the proposal would leave it.
func (p *proposal) entry(stored *state.State, ref spec.Ref) state.Entry {
	e, changed := p.changed[ref]
	if !changed {
		e, _ = p.batch.entry(stored, ref)
	}
	return e
}

// place gives a node to each guest of the proposal that needs one.
func (s *Server) place(ctx context.Context, p *proposal) error {
	placements, err := s.controller.Place(ctx, controller.Placing{Set: p.set, Drained: s.state.Drained(),
		Intent: func(ref spec.Ref) stored.Intent { return p.entry(s.state, ref).Intent }}, p.guests)
	for ref, placement := range placements {
		e := p.entry(s.state, ref)
		e.Intent.Placement = placement
		p.changed[ref] = e
	}
	return err
}

// changedFields names the fields in which an offered document differs from the stored one.
func (p *proposal) changedFields(ref spec.Ref) (fields []string) {
	if earlier := p.replaced[ref]; earlier != nil {
		for _, d := range p.documents[ref].Differences(earlier) {
			fields = append(fields, d.Field)
		}
	}
	return fields
}

// fewGuests is how many changed guests are read afresh before they are judged.
// For more, the observer's picture has to do.
const fewGuests = 32

// dryRun plans for each guest and Disk of a proposal, and refuses what could never work.
func (s *Server) dryRun(ctx context.Context, p *proposal, see func(spec.Ref, plan.Plan)) error {
	if p.attachesDisks() && !p.batch.readLists {
		p.batch.readLists = true
		// Both rule out a local Disk. Where they cannot be read, the last survey has to do.
		_, _ = s.observer.ReadHA(ctx), s.observer.ReadReplication(ctx)
	}
	p.previews = map[string]supply.Choice{}
	for _, entries := range []map[spec.Ref]state.Entry{p.changed, p.batch.entries} {
		for ref := range entries {
			if ref.Kind == spec.KindImage && p.left[ref] == "" {
				p.previews[ref.Name] = s.controller.Preview(p.set.Images[ref.Name])
			}
		}
	}

	if err := s.place(ctx, p); err != nil {
		return err
	}
	var problems spec.Problems
	adopted := map[int]bool{}
	addresses := sync.OnceValue(func() addressBook { return s.addressBook(p) })
	for _, ref := range p.guests {
		in := s.controller.Input(ref, p.previews)
		e, changed := p.changed[ref]
		if changed {
			in.Intent = e.Intent
		}
		in.Set, in.Answers = p.set, p.batch.answers[ref]
		foreseen, err := s.controller.DryRun(ctx, &in)
		if p.batch.remember(ref, in.Answers); err != nil {
			return err
		}
		for _, refusal := range foreseen.Refusals {
			if refusal.Field != "" && changed && p.left[ref] == "" {
				problems = append(problems, p.problem(ref, refusal.Field, refusal.Message))
			}
		}
		if problems = append(problems, slices.Concat(p.takesOver(ref, foreseen), p.cannotRemove(ref, foreseen))...); foreseen.Guest != nil {
			adopted[foreseen.Guest.VMID] = true
		}
		if guest := p.set.Guests[ref]; guest != nil && changed && p.left[ref] == "" {
			notes, taken := addresses().clashes(p, guest)
			foreseen.Notes, problems = append(foreseen.Notes, notes...), slices.Concat(problems, taken, s.unknownNodes(p, guest))
		}
		see(ref, foreseen)
	}
	if problems = append(firstPerField(problems), s.foreignAddresses(p, adopted)...); len(problems) > 0 {
		return rejection(api.CodeRefused, problems)
	}
	return nil
}

// unknownNodes refuses a list with a node that the cluster lacks, which would quietly narrow the choice.
func (s *Server) unknownNodes(p *proposal, guest *spec.Guest) spec.Problems {
	nodes := s.observer.Nodes()
	for _, node := range guest.Among.Nodes {
		if !slices.Contains(nodes, node) {
			return spec.Problems{p.problem(guest.Ref, "node", fmt.Sprintf("the cluster has no node %q; its nodes are %s", node, strings.Join(nodes, ", ")))}
		}
	}
	return nil
}

func (s *Server) vmidsToRead(p *proposal) []int {
	var vmids []int
	for ref := range p.changed {
		if guest := p.set.Guests[ref]; guest != nil && guest.VMID != 0 {
			vmids = append(vmids, guest.VMID)
		} else if state.IsPlanned(ref) {
			for _, g := range s.observer.Marked(ref) {
				vmids = append(vmids, g.VMID)
			}
		}
		if len(vmids) > fewGuests {
			return nil
		}
	}
	return vmids
}

func (p *proposal) attachesDisks() bool {
	for ref := range p.changed {
		if guest := p.set.Guests[ref]; guest != nil {
			for _, volume := range guest.Volumes {
				if volume.Source == spec.FromDisk {
					return true
				}
			}
		}
	}
	return false
}
