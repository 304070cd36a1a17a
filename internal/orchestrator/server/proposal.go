package server

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/orchestrator/controller"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// proposal is what some documents would make of the stored ones.
type proposal struct {
	set       *spec.Set
	documents map[spec.Ref]*spec.Document
	results   map[spec.Ref]bus.ApplyResult
	changed   map[spec.Ref]state.Entry
	// replaced are the stored documents that an offered one differs from.
	replaced map[spec.Ref]*spec.Document
	// affected are the guests and Disks whose document, or one that it names, changes.
	affected map[spec.Ref]bool
	// guests are the affected and the merely repeated ones, in order.
	guests, fleets []spec.Ref
	adopt          bool
	// batch is what was accepted before it, and is not stored yet.
	batch *batch
}

func (s *Server) propose(earlier *batch, documents []*spec.Document, adopt bool) (*proposal, error) {
	p := &proposal{documents: s.state.Documents(), results: map[spec.Ref]bus.ApplyResult{}, changed: map[spec.Ref]state.Entry{}, affected: map[spec.Ref]bool{}}
	p.batch, p.replaced, p.adopt = earlier, map[spec.Ref]*spec.Document{}, adopt
	for ref, e := range earlier.entries {
		p.documents[ref] = e.Document
	}
	documents, problems := s.withReplicas(p, documents)
	if len(problems) > 0 {
		return nil, rejection(bus.CodeInvalid, problems)
	}
	for _, document := range documents {
		ref := document.Ref
		e, exists := earlier.entry(s.state, ref)
		document = document.WithSecretsOf(e.Document)
		p.documents[ref], p.results[ref] = document, bus.Unchanged
		before := e
		e.Intent.Restored = false
		switch {
		case !exists || (e.Intent.Request.Leaves() && !e.Again && state.IsPlanned(ref) && !document.IsFleet()):
			p.results[ref], e.Document, e.Again, e.Intent.Changed = bus.Created, document.Stored(), exists, s.controller.Stamp(ref)
		case !document.Equal(e.Document):
			p.replaced[ref] = e.Document
			p.results[ref], e.Document, e.Intent.Changed = bus.Updated, document.Stored(), s.controller.Stamp(ref)
		case document.Guest != nil:
			document.Guest = e.Document.Guest // Or the next set would hold a second copy.
		}
		if document.IsReplica() && !exists {
			fleet, _ := earlier.entry(s.state, document.Guest.Fleet())
			e.Intent.Paused = fleet.Intent.Paused
		}
		if !state.IsPlanned(ref) || document.IsFleet() {
			e.Intent.Request = stored.Request{}
		} else if adopt {
			e.Intent.Adopt = s.controller.Stamp(ref)
		}
		if e != before {
			p.changed[ref] = e
		}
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
		return nil, rejection(bus.CodeInvalid, problems)
	}
	s.findAffected(p)
	return p, nil
}

func (s *Server) findAffected(p *proposal) {
	changes := func(ref spec.Ref) bool { return p.results[ref] == bus.Created || p.results[ref] == bus.Updated }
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
				e.Intent.Changed = s.controller.Stamp(ref)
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
	if p.results[replica.Fleet()] != bus.Updated {
		return false
	}
	before := s.state.Set().Guests[replica.Ref]
	return before == nil || before.Replica != replica.Replica || !(&spec.Document{Ref: replica.Ref, Guest: replica}).Equal(&spec.Document{Ref: replica.Ref, Guest: before})
}

// entry returns a document's as the proposal would leave it.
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

// passive returns the plans of the Images, Profiles and fleets, which only get stored.
func (p *proposal) passive() []bus.Planned {
	actions := map[bus.ApplyResult]bus.PlanAction{bus.Created: bus.PlanCreate, bus.Updated: bus.PlanUpdate, bus.Unchanged: bus.PlanNone}
	var planned []bus.Planned
	for ref, result := range p.results {
		if !state.IsPlanned(ref) || p.documents[ref].IsFleet() {
			planned = append(planned, p.completed(bus.Planned{Ref: ref, Action: actions[result]}))
		}
	}
	slices.SortFunc(planned, func(a, b bus.Planned) int { return state.CompareRefs(a.Ref, b.Ref) })
	return planned
}

// completed adds the fields that change in the stored document, and for which nothing is done in Proxmox.
func (p *proposal) completed(planned bus.Planned) bus.Planned {
	earlier, inProxmox := p.replaced[planned.Ref], planned.Changes
	if earlier == nil || planned.Action == bus.PlanCreate {
		return planned
	}
	if planned.Action == bus.PlanNone {
		planned.Action = bus.PlanUpdate
	}
	if planned.ReplicaOf != "" {
		planned.Changes = append(slices.Clip(planned.Changes), status.Change{Field: "replicaOf", To: planned.ReplicaOf, Effect: status.Live, Note: "its own document is dropped"})
		return planned
	}
	for _, d := range p.documents[planned.Ref].Differences(earlier) {
		if !slices.ContainsFunc(inProxmox, func(change status.Change) bool { return tellsOf(change, d.Field) }) {
			planned.Changes = append(slices.Clip(planned.Changes), status.Change{Field: d.Field, From: d.From, To: d.To, Effect: status.Live, Note: "in the document"})
		}
	}
	return planned
}

// tellsOf reports whether a change in Proxmox shows what becomes of a document's field.
func tellsOf(change status.Change, field string) bool {
	key, subKey, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(field, "config."), "extra."), ".")
	changedKey, changedSubKey, _ := strings.Cut(change.Field, ".")
	switch {
	case key != changedKey:
		return false
	case changedSubKey != "":
		return subKey == "" || subKey == changedSubKey
	}
	// A volume's name is in none of its options.
	return subKey != "name" || change.From == "" || change.To == ""
}

// fewGuests is how many changed guests are read afresh before they are judged.
// For more, the observer's picture has to do.
const fewGuests = 32

// foresee plans for each guest and Disk of a proposal, and refuses what could never work.
func (s *Server) foresee(ctx context.Context, p *proposal, see func(spec.Ref, plan.Plan)) error {
	if p.attachesDisks() && !p.batch.readLists {
		p.batch.readLists = true
		// Both rule out a local Disk. Where they cannot be read, the last survey has to do.
		_, _ = s.observer.ReadHA(ctx), s.observer.ReadReplication(ctx)
	}
	previews := map[string]supply.Choice{}
	for _, entries := range []map[spec.Ref]state.Entry{p.changed, p.batch.entries} {
		for ref := range entries {
			if ref.Kind == spec.KindImage {
				previews[ref.Name] = s.catalog.Preview(*p.set.Images[ref.Name])
			}
		}
	}

	if err := s.place(ctx, p); err != nil {
		return err
	}
	var problems spec.Problems
	adopted := map[int]bool{}
	addresses := sync.OnceValue(p.addresses)
	for _, ref := range p.guests {
		in := s.controller.Input(ref, previews)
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
			if refusal.Field != "" && changed {
				problems = append(problems, p.problem(ref, refusal.Field, refusal.Message))
			}
		}
		if problems = append(problems, p.takesOver(ref, foreseen)...); foreseen.Guest != nil {
			adopted[foreseen.Guest.VMID] = true
		}
		if guest := p.set.Guests[ref]; guest != nil && changed {
			for _, address := range guest.Addresses() {
				users := addresses()[address]
				if i := slices.IndexFunc(users, func(other spec.Ref) bool { return other != ref }); i >= 0 {
					foreseen.Notes = append(foreseen.Notes, fmt.Sprintf("%s has the address %s on %s too", users[i], address.IP, address.Bridge))
				}
			}
		}
		see(ref, foreseen)
	}
	if problems = append(once(problems), s.foreignAddresses(p, adopted)...); len(problems) > 0 {
		return rejection(bus.CodeRefused, problems)
	}
	return nil
}

// addresses returns the guests that have each static address, in order.
func (p *proposal) addresses() map[spec.Address][]spec.Ref {
	users := map[spec.Address][]spec.Ref{}
	for _, ref := range slices.SortedFunc(maps.Keys(p.set.Guests), state.CompareRefs) {
		for _, address := range p.set.Guests[ref].Addresses() {
			users[address] = append(users[address], ref)
		}
	}
	return users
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

func plannedOf(ref spec.Ref, p plan.Plan, set *spec.Set, placement stored.Placement) bus.Planned {
	planned := bus.Planned{Ref: ref, Action: bus.PlanNone, Changes: p.Changes, Notes: p.Notes}
	switch {
	case p.Creates:
		planned.Action = bus.PlanCreate
	case p.Adopts:
		planned.Action = bus.PlanAdopt
	case len(p.Changes) > 0:
		planned.Action = bus.PlanUpdate
	}
	if old := p.Previous; old != nil && !old.Until.IsZero() && !old.Until.After(time.Now()) {
		planned.Notes = append(planned.Notes, fmt.Sprintf("the boot disk made from %s (%s) would be freed, since keepPrevious is over", old.File, old.ID))
	} else if p.Step != nil && len(p.Step.Frees) > 0 && len(p.Changes) == 0 {
		planned.Notes = append(planned.Notes, "next it would "+p.Step.Summary)
	}
	if guest := set.Guests[ref]; guest != nil {
		planned.VMID, planned.Node, planned.ReplicaOf = guest.VMID, placement.Target(guest.Node), guest.Replica.Of
	}
	if p.Guest != nil {
		planned.VMID, planned.Node = p.Guest.VMID, p.Guest.Node
	}
	if phase := p.Reason.Phase(); phase == status.Waiting || phase == status.Failed {
		planned.Wait = &bus.Wait{Reason: p.Reason, Message: p.Message, Next: p.Next}
	}
	return planned
}
