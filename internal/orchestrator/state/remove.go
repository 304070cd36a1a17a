package state

import (
	"context"
	"slices"

	"pve-operator/internal/spec"
)

// LastToLeave returns what goes with a guest: the fleet that is leaving and has no other replica,
// and the released Images and Profiles, once no other guest still needs them.
func (s *State) LastToLeave(guest spec.Ref) []spec.Ref {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var fleets, released []spec.Ref
	alone := true
	for ref, r := range s.resources {
		switch {
		case !r.Intent.Request.Leaves() || ref == guest:
		case r.Document.IsFleet():
			if !slices.ContainsFunc(s.set.Fleets[ref].Members, func(member spec.Ref) bool { return member != guest }) {
				fleets = append(fleets, ref)
			}
		case IsPlanned(ref):
			alone = false
		default:
			released = append(released, ref)
		}
	}
	if !alone || len(released) == 0 {
		return fleets
	}
	// What stays keeps all that it names, and so may a Profile that is kept for it.
	rest := s.set.Without(append(fleets, guest)...)
	for kept := true; kept; {
		count, others := len(released), rest.Without(released...)
		released = slices.DeleteFunc(released, func(ref spec.Ref) bool { return len(NamersOf(others, ref)) > 0 })
		kept = len(released) < count
	}
	return append(fleets, released...)
}

// Remove takes documents out of the store. The caller holds Intake.
func (s *State) Remove(ctx context.Context, refs []spec.Ref) error {
	return s.Commit(ctx, nil, refs, s.Set().Without(refs...))
}
