package state

import (
	"context"
	"maps"
	"slices"

	"pve-operator/internal/spec"
)

// LastToLeave returns the released Images and Profiles, once no guest but this one still needs them.
func (s *State) LastToLeave(guest spec.Ref) []spec.Ref {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var released []spec.Ref
	for ref, r := range s.resources {
		switch {
		case !r.Intent.Request.Leaves() || ref == guest:
		case IsPlanned(ref):
			return nil
		default:
			released = append(released, ref)
		}
	}
	return slices.DeleteFunc(released, func(ref spec.Ref) bool {
		return slices.ContainsFunc(UsersOf(s.set, ref), func(user spec.Ref) bool { return user != guest })
	})
}

// Remove takes documents out of the store. The caller holds Intake.
func (s *State) Remove(ctx context.Context, refs []spec.Ref) error {
	set := *s.Set()
	set.Images, set.Disks, set.Guests = maps.Clone(set.Images), maps.Clone(set.Disks), maps.Clone(set.Guests)
	for _, ref := range refs {
		switch ref.Kind {
		case spec.KindImage:
			delete(set.Images, ref.Name)
		case spec.KindDisk:
			delete(set.Disks, ref.Name)
		default:
			delete(set.Guests, ref)
		}
	}
	return s.Commit(ctx, nil, refs, &set)
}
