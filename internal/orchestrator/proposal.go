package orchestrator

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// proposal is what some documents would make of the stored ones.
type proposal struct {
	set       *spec.Set
	documents map[spec.Ref]*spec.Document
	results   map[spec.Ref]bus.ApplyResult
	changed   map[spec.Ref]entry
	// affected are the guests and Disks whose document, or one that it names, changes.
	affected map[spec.Ref]bool
	// guests are the affected and the merely repeated ones, in order.
	guests []spec.Ref
}

func (l *leader) propose(documents []*spec.Document, adopt bool) (*proposal, error) {
	now := time.Now()
	p := &proposal{documents: l.state.documents(), results: map[spec.Ref]bus.ApplyResult{}, changed: map[spec.Ref]entry{}, affected: map[spec.Ref]bool{}}
	for _, document := range documents {
		ref := document.Ref
		e, exists := l.state.entry(ref)
		document = document.WithSecretsOf(e.document)
		p.documents[ref], p.results[ref] = document, bus.Unchanged
		before := e
		switch {
		case !exists || (e.intent.Request.Leaves() && !e.again && isPlanned(ref)):
			p.results[ref], e.document, e.again, e.intent.Changed = bus.Created, document.Stored(), exists, now
		case !document.Equal(e.document):
			p.results[ref], e.document, e.intent.Changed = bus.Updated, document.Stored(), now
		case document.Guest != nil:
			document.Guest = e.document.Guest // Or the next set would hold a second copy.
		}
		if !isPlanned(ref) {
			e.intent.Request = stored.Request{}
		} else if adopt {
			e.intent.Adopt = now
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
	var problems spec.Problems
	if p.set, problems = spec.NewSet(all); len(problems) > 0 {
		return nil, rejection(bus.CodeInvalid, problems)
	}
	changes := func(kind spec.Kind, name string) bool {
		result := p.results[spec.Ref{Kind: kind, Name: name}]
		return result == bus.Created || result == bus.Updated
	}
	for ref := range p.documents {
		_, affected := p.changed[ref]
		if guest := p.set.Guests[ref]; guest != nil {
			if !affected && changes(spec.KindProfile, guest.Profile) {
				e, _ := l.state.entry(ref)
				e.intent.Changed = now
				p.changed[ref], affected = e, true
			}
			for _, volume := range guest.Volumes {
				affected = affected || changes(spec.KindImage, volume.Image) || changes(spec.KindDisk, volume.Disk)
			}
		}
		if isPlanned(ref) && (affected || p.results[ref] != "") {
			p.affected[ref], p.guests = affected, append(p.guests, ref)
		}
	}
	slices.SortFunc(p.guests, compareRefs)
	return p, nil
}

// passive returns the plans of the Images and Profiles, which only get stored.
func (p *proposal) passive() []bus.Planned {
	actions := map[bus.ApplyResult]bus.PlanAction{bus.Created: bus.PlanCreate, bus.Updated: bus.PlanUpdate, bus.Unchanged: bus.PlanNone}
	var planned []bus.Planned
	for ref, result := range p.results {
		if !isPlanned(ref) {
			planned = append(planned, bus.Planned{Ref: ref, Action: actions[result]})
		}
	}
	slices.SortFunc(planned, func(a, b bus.Planned) int { return compareRefs(a.Ref, b.Ref) })
	return planned
}

// fewGuests is how many changed guests are read afresh before they are judged.
// For more, the observer's picture has to do.
const fewGuests = 32

// foresee plans for each guest and Disk of a proposal, and refuses what could never work.
func (l *leader) foresee(ctx context.Context, p *proposal, see func(spec.Ref, plan.Plan)) error {
	if p.attachesDisks() {
		// Both rule out a local Disk. Where they cannot be read, the last survey has to do.
		_, _ = l.observer.ReadHA(ctx), l.observer.ReadReplication(ctx)
	}
	previews := map[string]supply.Choice{}
	for ref := range p.changed {
		if ref.Kind == spec.KindImage {
			previews[ref.Name] = l.catalog.Preview(*p.set.Images[ref.Name])
		}
	}

	var problems spec.Problems
	for _, ref := range p.guests {
		in, _ := l.input(cmp.Or(l.state.resource(ref), &resource{ref: ref}))
		e, changed := p.changed[ref]
		if changed {
			in.Intent = e.intent
		}
		in.Set, in.Images = p.set, images{Catalog: l.catalog, state: l.state, previews: previews}
		foreseen, err := l.dryRun(ctx, in, l.plan)
		if err != nil {
			return err
		}
		for _, refusal := range foreseen.Refusals {
			if refusal.Field != "" && changed {
				problems = append(problems, p.documents[ref].Problem(refusal.Field, refusal.Message))
			}
		}
		see(ref, foreseen)
	}
	if len(problems) > 0 {
		return rejection(bus.CodeRefused, problems)
	}
	return nil
}

func (l *leader) vmidsToRead(p *proposal) []int {
	var vmids []int
	for ref := range p.changed {
		if guest := p.set.Guests[ref]; guest != nil && guest.VMID != 0 {
			vmids = append(vmids, guest.VMID)
		} else if isPlanned(ref) {
			for _, g := range l.observer.Marked(ref) {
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

// dryRun plans, and takes the steps that only read.
func (l *leader) dryRun(ctx context.Context, in input.Input, compute func(input.Input) plan.Plan) (plan.Plan, error) {
	for {
		p := compute(in)
		if p.Step == nil {
			return p, nil
		}
		look, reads := p.Step.Action.(step.Query)
		if !reads {
			return p, nil
		}
		if err := l.executor.Look(ctx, look, &in.Answers); err != nil {
			if ctx.Err() != nil {
				return p, unavailable(err)
			}
			// One silent node must not keep the other documents from being applied.
			p.Step, p.Condition = nil, status.Condition{Reason: status.Unreachable, Message: err.Error(), Next: "pvectl doctor"}
			return p, nil
		}
	}
}

func plannedOf(ref spec.Ref, p plan.Plan, set *spec.Set) bus.Planned {
	planned := bus.Planned{Ref: ref, Action: bus.PlanNone, Changes: p.Changes, Notes: p.Notes}
	switch {
	case p.Creates:
		planned.Action = bus.PlanCreate
	case p.Adopts:
		planned.Action = bus.PlanAdopt
	case len(p.Changes) > 0:
		planned.Action = bus.PlanUpdate
	}
	if guest := set.Guests[ref]; p.Guest != nil {
		planned.VMID, planned.Node = p.Guest.VMID, p.Guest.Node
	} else if guest != nil {
		planned.VMID, planned.Node = guest.VMID, guest.Node
	}
	if phase := p.Reason.Phase(); phase == status.Waiting || phase == status.Failed {
		planned.Wait = &bus.Wait{Reason: p.Reason, Message: p.Message, Next: p.Next}
	}
	return planned
}

// cloneWith returns a copy of a map with one more value, or without it for nil.
func cloneWith[K comparable, V any](m map[K]*V, key K, value *V) map[K]*V {
	clone := maps.Clone(m)
	if value == nil {
		delete(clone, key)
		return clone
	}
	if clone == nil {
		clone = map[K]*V{}
	}
	clone[key] = value
	return clone
}

// userOf returns a guest, other than except, that names an Image or a Profile.
func userOf(set *spec.Set, named, except spec.Ref) (spec.Ref, bool) {
	users := usersOf(set, named)
	if i := slices.IndexFunc(users, func(ref spec.Ref) bool { return ref != except }); i >= 0 {
		return users[i], true
	}
	return spec.Ref{}, false
}

func usersOf(set *spec.Set, named spec.Ref) []spec.Ref {
	var users []spec.Ref
	for ref, guest := range set.Guests {
		uses := named.Kind == spec.KindProfile && guest.Profile == named.Name
		for _, volume := range guest.Volumes {
			uses = uses || (named.Kind == spec.KindImage && volume.Image == named.Name)
		}
		if uses {
			users = append(users, ref)
		}
	}
	slices.SortFunc(users, compareRefs)
	return users
}
