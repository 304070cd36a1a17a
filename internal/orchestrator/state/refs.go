package state

import (
	"cmp"
	"slices"

	"pve-operator/internal/spec"
)

// IsPlanned reports whether a document has steps of its own, as a guest and a Disk do.
func IsPlanned(ref spec.Ref) bool { return ref.Kind.IsGuest() || ref.Kind == spec.KindDisk }

// ImageRef returns the reference to an Image.
func ImageRef(name string) spec.Ref { return spec.Ref{Kind: spec.KindImage, Name: name} }

// Kinds are in the order of lists: each before those that can name it.
var Kinds = []spec.Kind{spec.KindProfile, spec.KindImage, spec.KindDisk, spec.KindVM, spec.KindContainer, spec.KindNotifier}

// CompareRefs orders by kind, and then by name.
func CompareRefs(a, b spec.Ref) int {
	if a.Kind == b.Kind {
		return spec.CompareNames(a.Name, b.Name)
	}
	return cmp.Compare(slices.Index(Kinds, a.Kind), slices.Index(Kinds, b.Kind))
}

// NamersOf is UsersOf with the fleets, Profiles and Images that name it too, but no replica.
func NamersOf(set *spec.Set, named spec.Ref) []spec.Ref {
	users := slices.DeleteFunc(UsersOf(set, named), func(ref spec.Ref) bool { return named.Kind == spec.KindProfile && set.Documents[ref].IsReplica() })
	for ref, d := range set.Documents {
		if (d.IsFleet() || ref.Kind == spec.KindProfile) && named.Kind == spec.KindProfile && d.Guest.Profile == named.Name {
			users = append(users, ref)
		} else if d.Image != nil && slices.Contains(d.Image.Names(), named) {
			users = append(users, ref)
		}
	}
	slices.SortFunc(users, CompareRefs)
	return users
}

// UsersOf returns the guests that name an Image or a Profile, in order.
func UsersOf(set *spec.Set, named spec.Ref) []spec.Ref {
	var users []spec.Ref
	for ref, guest := range set.Guests {
		uses := named.Kind == spec.KindProfile && slices.Contains(set.ProfilesOf(guest), named)
		for _, volume := range guest.Volumes {
			uses = uses || (named.Kind == spec.KindImage && volume.Image == named.Name)
		}
		if uses && guest.Tests == "" {
			users = append(users, ref)
		}
	}
	slices.SortFunc(users, CompareRefs)
	return users
}
