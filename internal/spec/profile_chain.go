package spec

import (
	"fmt"
	"slices"

	"pve-operator/internal/pve/option"
)

// ProfilesOf returns the Profiles that a guest or a Profile builds on, nearest first.
func (s *Set) ProfilesOf(g *Guest) []Ref { return chainOf(g, s.Documents) }

// chainOf ends with a Profile that is missing, or with the first that is too deep.
func chainOf(g *Guest, documents map[Ref]*Document) (chain []Ref) {
	for g.Profile != "" && len(chain) <= MaxProfileDepth {
		ref := Ref{Kind: KindProfile, Name: g.Profile}
		if chain = append(chain, ref); documents[ref] == nil {
			break
		}
		g = documents[ref].Guest
	}
	return chain
}

// isOffered reports whether a guest's document is being applied, or one of its Profiles.
func (c *combiner) isOffered(d *Document) bool {
	return d.origin != nil || slices.ContainsFunc(chainOf(d.Guest, c.documents), func(ref Ref) bool {
		return c.documents[ref] != nil && c.documents[ref].origin != nil
	})
}

func (c *combiner) checkChain(profile *Document) {
	switch chain := chainOf(profile.Guest, c.documents); {
	case len(chain) == 0:
	case c.documents[chain[0]] == nil:
		c.missing(profile, "profile", chain[0])
	case slices.Contains(chain, profile.Ref):
		c.fail(profile, "profile", "it builds on itself, by way of %s; take one profile out of that circle", chain[0])
	case len(chain) >= MaxProfileDepth:
		c.fail(profile, "profile", "more than %d Profiles build on each other here; merge some", MaxProfileDepth)
	}
}

type profileUse struct {
	name      string
	guestType option.GuestType
}

type fittedProfile struct {
	guest *Guest
	// misfit is why a Profile of the chain does not suit the type of guest.
	misfit string
}

// resolve also reports whether the guest is whole, which it is not while a Profile is missing or unfit.
func (c *combiner) resolve(d *Document) (g *Guest, whole bool) {
	name := d.Guest.Profile
	if name == "" {
		return d.Guest, true
	}
	if c.documents[Ref{Kind: KindProfile, Name: name}] == nil {
		c.missing(d, "profile", Ref{Kind: KindProfile, Name: name})
		return d.Guest, false
	}
	use := profileUse{name, d.Guest.Type()}
	fitted, known := c.profiles[use]
	if !known {
		fitted = c.fit(d)
		c.profiles[use] = fitted
	}
	if fitted.misfit != "" {
		c.fail(d, "profile", "%s", fitted.misfit)
	}
	return Resolve(d.Guest, fitted.guest), fitted.guest != nil
}

// fit merges a guest's Profiles into one for its type. It has no guest if the chain is broken.
func (c *combiner) fit(d *Document) (fitted fittedProfile) {
	chain := chainOf(d.Guest, c.documents)
	for _, ref := range slices.Backward(chain) {
		profile := c.documents[ref]
		if profile == nil || c.flawed[profile] || len(chain) > MaxProfileDepth {
			return fittedProfile{}
		}
		own, misfits := profileFor(profile.Guest, d.Guest.Type())
		if len(misfits) > 0 {
			first := misfits[0]
			return fittedProfile{misfit: fmt.Sprintf("%s does not suit a %s: %s: %s", profile.mention(first.Field), d.Kind.Word(), first.Field, first.Message)}
		}
		fitted.guest = Resolve(own, fitted.guest)
	}
	return fitted
}
