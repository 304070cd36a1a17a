package state

import (
	"context"
	"slices"

	"pve-operator/internal/spec"
)

// Unneeded returns the leaving documents that have no steps of their own, and that nothing needs
// once some guests are gone: fleets without a replica, and Images and Profiles that nothing names.
func (s *State) Unneeded(gone ...spec.Ref) []spec.Ref {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var fleets, passive []spec.Ref
	for ref, r := range s.resources {
		switch {
		case !r.Intent.Request.Leaves() || r.isPlanned():
		case !r.Document.IsFleet():
			passive = append(passive, ref)
		case !slices.ContainsFunc(s.set.Fleets[ref].Members, func(member spec.Ref) bool { return !slices.Contains(gone, member) }):
			fleets = append(fleets, ref)
		}
	}
	if len(passive) == 0 {
		return fleets
	}
	return append(fleets, Unused(s.set.Without(slices.Concat(fleets, gone)...), passive)...)
}

// Departing is Unneeded once each guest that is leaving has gone.
func (s *State) Departing() []spec.Ref {
	return s.Unneeded(slices.DeleteFunc(s.Refs(), func(ref spec.Ref) bool {
		e, _ := s.Entry(ref)
		return !ref.Kind.IsGuest() || !e.Intent.Request.Leaves() || e.Again
	})...)
}

// Unused returns those of some documents that only each other name.
func Unused(set *spec.Set, refs []spec.Ref) []spec.Ref {
	for {
		others := set.Without(refs...)
		unnamed := slices.DeleteFunc(slices.Clone(refs), func(ref spec.Ref) bool { return len(NamersOf(others, ref)) > 0 })
		if len(unnamed) == len(refs) {
			return refs
		}
		refs = unnamed
	}
}

// Remove takes documents out of the store. The caller holds Intake.
func (s *State) Remove(ctx context.Context, refs []spec.Ref) error {
	return s.Commit(ctx, nil, refs, s.Set().Without(refs...))
}
