package server

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/cluster"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// What credentials that are limited to sets may do: change their own documents, and name only what is theirs.

// confinement judges one offer of such a caller.
type confinement struct {
	*Server
	p        *proposal
	caller   bus.Caller
	problems spec.Problems
}

func (c *confinement) refuse(ref spec.Ref, field, format string, args ...any) {
	message := fmt.Sprintf(format, args...) + ", and " + c.caller.Limit()
	if c.p.documents[ref] == nil {
		c.problems = append(c.problems, spec.Problem{Kind: ref.Kind, Name: ref.Name, Message: message})
		return
	}
	c.problems = append(c.problems, c.p.problem(ref, field, message))
}

// mayOffer refuses documents whose names are taken outside the caller's sets, even by what a deleted guest has left.
func (s *Server) mayOffer(p *proposal, documents []*spec.Document) (problems spec.Problems) {
	caller := p.offer.caller
	if !caller.IsLimited() {
		return nil
	}
	for _, d := range slices.Concat(documents, p.offer.absent) {
		e, stored := s.state.Entry(d.Ref)
		if (stored && !caller.Reaches(e.Intent.Set)) || slices.ContainsFunc(s.observer.Marked(d.Ref), func(g *cluster.Guest) bool { return !s.reaches(caller, g) }) {
			problems = append(problems, d.Problem("name", "that name is taken outside the set, and "+caller.Limit()))
		}
	}
	return problems
}

// reaches reports whether a guest, which may be nil, serves one of the caller's documents or is left of one.
func (s *Server) reaches(caller bus.Caller, g *cluster.Guest) bool {
	if g == nil || g.Mark == nil {
		return !caller.IsLimited()
	}
	if e, stored := s.state.Entry(g.Mark.Ref()); stored {
		return caller.Reaches(e.Intent.Set)
	}
	return caller.Reaches(g.Mark.Set)
}

// confine refuses a proposal that changes or names anything outside the caller's sets.
func (s *Server) confine(p *proposal) spec.Problems {
	c := confinement{Server: s, p: p, caller: p.offer.caller}
	if !c.caller.IsLimited() {
		return nil
	}
	groups := map[string]spec.Ref{}
	for ref, g := range p.set.Guests {
		if !c.owns(ref) {
			groups[g.Group] = ref
		}
	}
	for _, ref := range slices.SortedFunc(maps.Keys(p.documents), state.CompareRefs) {
		switch d, g := p.documents[ref], p.set.Guests[ref]; {
		case !p.affected[ref] && p.results[ref] == "", p.left[ref] == api.Deleted:
		case !c.owns(ref):
			c.problems = append(c.problems, spec.Problem{Kind: ref.Kind, Name: ref.Name, Message: "it names one of these documents, so it would change too, and " + c.caller.Limit()})
		case g != nil:
			c.guest(g, groups)
		case d.Guest != nil:
			c.documents(ref, "profile", p.set.ProfilesOf(d.Guest)...)
		case d.Disk != nil && d.Disk.Volume != "" && !c.isKept(d):
			c.volume(ref, "volume", d.Disk.Volume)
		case d.Image != nil:
			c.image(ref, d.Image)
		case d.Notifier != nil:
			c.refuse(ref, "kind", "a Notifier tells of every set, from the orchestrator's own host")
		}
	}
	// A change of any Profile could reach a test guest.
	for _, name := range slices.Sorted(maps.Keys(p.set.Images)) {
		ref, i := state.ImageRef(name), p.set.Images[name]
		switch test := p.set.TestGuest(i, ""); {
		case !c.owns(ref) && slices.ContainsFunc(slices.Concat(i.Names(), p.set.ProfilesOf(&spec.Guest{Profile: i.TestProfile})), func(named spec.Ref) bool { return p.results[named] == api.Updated }):
			c.refuse(ref, "", "it names one of these documents, so it would change too")
		case c.owns(ref) && i.TestProfile != "" && test != nil:
			test.Guest.Ref, test.Guest.Profile = ref, i.TestProfile
			c.guest(test.Guest, nil)
			c.secrets(ref, "test", namedSecrets(test.Guest))
		}
	}
	return firstPerField(c.problems)
}

func (c *confinement) owns(ref spec.Ref) bool {
	return c.p.documents[ref] != nil && c.caller.Reaches(c.p.entry(c.state, ref).Intent.Set)
}

// isKept reports whether a Disk names the volume that it named before, whose guest may be gone by now.
func (c *confinement) isKept(d *spec.Document) bool {
	before, stored := c.state.Entry(d.Ref)
	return stored && before.Document.Disk.Volume == d.Disk.Volume
}

func (c *confinement) documents(ref spec.Ref, field string, named ...spec.Ref) {
	for _, other := range named {
		if !c.owns(other) {
			c.refuse(ref, field, "%s is not in the set", other)
		}
	}
}

func (c *confinement) guest(g *spec.Guest, groups map[string]spec.Ref) {
	ref := g.Ref
	c.documents(ref, "profile", c.p.set.ProfilesOf(g)...)
	c.secrets(ref, "config", g.SecretNames())
	for _, slot := range option.Keys(g.Volumes) {
		switch v, field := g.Volumes[slot], "config."+slot; {
		case v.Image != "":
			c.documents(ref, field, state.ImageRef(v.Image))
		case v.Disk != "":
			c.documents(ref, field, input.DiskRef(v.Disk))
		case v.ID != "" && v.ID != "none" && (v.Source != spec.CDROM || !plainISO.MatchString(v.ID)):
			c.volume(ref, field, v.ID)
		}
	}
	// A node's list does not say whose a device is, and one may be a disk.
	before := cmp.Or(c.state.Set().Guests[ref], &spec.Guest{})
	for _, key := range option.KeysOfFamily(g.Settings, "dev") {
		if !maps.Equal(g.Settings[key], before.Settings[key]) {
			c.refuse(ref, "config."+key, "%s is a device of the node, which only credentials with no such limit may give a guest", g.Settings[key]["path"])
		}
	}
	if other, shared := groups[g.Group]; shared && g.Group != "" {
		c.refuse(ref, "group", "%s is in the group %s too, and could be held up", other, g.Group)
	}
	if source := c.observer.Guest(g.Create.Clone); g.Create.Clone != 0 && !c.reaches(c.caller, source) && !c.isPublicTemplate(source) {
		c.refuse(ref, "create.clone", "guest %d is neither in the set nor a template that is in none", g.Create.Clone)
	}
	for _, unchecked := range []struct {
		field string
		named bool
	}{
		{"create.restore", g.Create.Restore != ""}, {"config.cicustom", len(g.Settings["cicustom"]) > 0},
		{"config.hookscript", len(g.Settings["hookscript"]) > 0}, {"extra", len(g.Extra) > 0},
	} {
		if unchecked.named {
			c.refuse(ref, unchecked.field, "nothing shows whose file or volume this names")
		}
	}
}

var plainISO = regexp.MustCompile(`^[^:/]+:iso/[^/]+$`)

func (c *confinement) isPublicTemplate(g *cluster.Guest) bool {
	return g != nil && g.IsTemplate() && g.Foreign == nil && (g.Mark == nil || (g.Mark.Set == "" && c.state.Intent(g.Mark.Ref()).Set == ""))
}

// volume wants the owner's config to list the id, since the name alone can be made up.
func (c *confinement) volume(ref spec.Ref, field, id string) {
	vmid, _ := option.OwnerOf(id)
	if owner := c.observer.Guest(vmid); !c.reaches(c.caller, owner) || !owner.Has(id) {
		c.refuse(ref, field, "%s is no volume of a guest in the set", id)
	}
}

func (c *confinement) secrets(ref spec.Ref, field string, names []string) {
	for _, name := range names {
		if !c.caller.Owns(name) {
			c.refuse(ref, field, "the name of the secret %s does not begin with the set's and a dot", name)
		}
	}
}

// image keeps agents from making or removing files that other Images could mean.
func (c *confinement) image(ref spec.Ref, i *spec.Image) {
	c.documents(ref, "from", i.Names()...)
	for _, name := range i.SourceFiles() {
		if why := c.cannotMakeFile(c.caller, name); why != "" {
			if i.IsPulled() && i.Source.Filename == "" {
				why = "it needs a filename such as SET." + i.Name + ", since " + why
			}
			c.refuse(ref, "source", "%s", why)
			break
		}
	}
	if name := i.SecretName(); name != "" {
		c.secrets(ref, "source.auth", []string{name})
	}
	if i.Keep > 0 && i.Match != "" && !c.caller.Owns(i.Match) {
		c.refuse(ref, "keep", "it removes files, whose names match does not begin with the set's and a dot")
	}
}

// cannotMakeFile says why a caller may not have an image file made, or is "".
func (s *Server) cannotMakeFile(caller bus.Caller, name string) string {
	if !caller.Owns(name) {
		return fmt.Sprintf("the name of the file %s does not begin with the set's and a dot", name)
	}
	images := s.state.Set().Images
	for _, other := range slices.Sorted(maps.Keys(images)) {
		if !caller.Reaches(s.state.Intent(state.ImageRef(other)).Set) && images[other].Matches(name) {
			return fmt.Sprintf("image %s, which is not in the set, could take the file %s", other, name)
		}
	}
	return ""
}

// mayCommand refuses a command on anything outside the caller's sets, or one that reaches beyond them.
func (s *Server) mayCommand(caller bus.Caller, ref spec.Ref) error {
	if !caller.IsLimited() || (ref.Kind != "" && s.state.Resource(ref) == nil) {
		return nil
	}
	for _, reached := range append([]spec.Ref{ref}, state.UsersOf(s.state.Set(), ref)...) {
		if !caller.Reaches(s.state.Intent(reached).Set) {
			return api.Errorf(api.CodeForbidden, "this concerns %s, and %s", cmp.Or(strings.TrimSpace(reached.String()), "everything"), caller.Limit())
		}
	}
	return nil
}

// noteLimited records a limited caller's sets before it changes them, so that no failure in them halts another's Image.
func (s *Server) noteLimited(ctx context.Context, caller bus.Caller) error {
	if err := s.state.AddLimited(ctx, caller.Sets); err != nil {
		return s.storeFailed(err)
	}
	return nil
}
