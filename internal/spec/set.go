package spec

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/internal/cloudconfig"
	"pve-operator/internal/pve/option"
)

// Set is a consistent set of documents, with each guest's Profile merged in. A
// guest may name an Image that is not there yet. The values are shared with the
// documents: never change one.
type Set struct {
	Images map[string]*Image
	Disks  map[string]*Disk
	Guests map[Ref]*Guest
	// Fleets are the documents with replicas, which are in Guests.
	Fleets map[Ref]*Fleet
	// Followers are, by Image, the guests whose boot disks follow it, in the order of a rollout.
	Followers map[string][]Ref
	// Tests are the test guests. One may have left Guests since.
	Tests []Ref
	// Documents are all that the set was made from.
	Documents map[Ref]*Document
	// Borrowers are the guests that name a volume by its id. One may have left Guests since.
	Borrowers []Ref
}

// NewSet merges each guest with its Profile, and checks the documents against
// each other. With problems, the Set still holds the documents that have none.
func NewSet(documents []*Document) (*Set, Problems) {
	set, problems := combine(documents, wholeSet, nil)
	return set, tidy(problems, filesOf(documents))
}

func filesOf(documents []*Document) []string {
	var files []string
	for _, d := range documents {
		if d.origin != nil {
			files = append(files, d.origin.file)
		}
	}
	return slices.Compact(files)
}

// extent says whether a name that no document has is a mistake.
type extent bool

const (
	wholeSet  extent = true
	partOfSet extent = false
)

type combiner struct {
	extent    extent
	flawed    map[*Document]bool
	documents map[Ref]*Document
	profiles  map[profileUse]fittedProfile
	vmids     map[int]Ref
	disks     map[string]Ref // by the Disk's name, the VM that uses it
	templates map[string]compiled
	wipes     map[[2]string][]cloudconfig.Wipe // by user and vendor data, which many guests may share
	problems  Problems
}

func combine(documents []*Document, extent extent, flawed map[*Document]bool) (*Set, Problems) {
	c := combiner{
		extent: extent, flawed: flawed, documents: make(map[Ref]*Document, len(documents)),
		profiles: map[profileUse]fittedProfile{}, vmids: map[int]Ref{},
		disks: map[string]Ref{}, wipes: map[[2]string][]cloudconfig.Wipe{},
	}
	set := &Set{Images: map[string]*Image{}, Disks: map[string]*Disk{}, Guests: make(map[Ref]*Guest, len(documents))}
	distinct, replicas := c.addReplicas(c.index(documents)), map[Ref][]*Document{}
	for _, d := range distinct {
		switch {
		case d.Image != nil:
			set.Images[d.Name] = d.Image
		case d.Disk != nil:
			set.Disks[d.Name] = d.Disk
		case d.Notifier != nil:
			c.checkNotifier(d)
		case d.Kind == KindProfile:
			c.checkChain(d)
		case d.IsReplica():
			replicas[d.Guest.Fleet()] = append(replicas[d.Guest.Fleet()], d)
		}
	}
	for _, d := range distinct {
		switch before := len(c.problems); {
		case d.IsAbsent():
		case d.IsFleet():
			c.expand(set, d, replicas[d.Ref])
		case d.Kind.IsGuest() && !d.IsReplica():
			g, whole := c.resolve(d)
			if g = c.guest(d, g, whole); len(c.problems) == before {
				set.add(g)
			}
		}
		c.problems = c.problems[:min(len(c.problems), MaxProblems+1)]
	}
	for _, d := range distinct {
		if d.Image != nil {
			c.checkFromAndTest(set, d)
		}
	}
	set.orderFollowers()
	c.checkAfter(set, distinct)
	c.checkRanges(set, distinct)
	slices.SortFunc(set.Borrowers, func(a, b Ref) int { return strings.Compare(a.String(), b.String()) })
	set.Documents = c.documents
	for ref, d := range set.Documents {
		if d.origin != nil {
			set.Documents[ref] = d.Stored()
		}
	}
	return set, c.problems
}

func (s *Set) add(g *Guest) {
	if g.Tests != "" {
		s.Tests = append(s.Tests, g.Ref)
	}
	if s.Guests[g.Ref] = g; g.namesExisting() {
		s.Borrowers = append(s.Borrowers, g.Ref)
	}
}

// Without returns a copy of the set that lacks some documents.
func (s *Set) Without(refs ...Ref) *Set {
	set := Set{Images: maps.Clone(s.Images), Disks: maps.Clone(s.Disks), Guests: maps.Clone(s.Guests),
		Fleets: maps.Clone(s.Fleets), Documents: maps.Clone(s.Documents), Followers: maps.Clone(s.Followers), Borrowers: s.Borrowers, Tests: s.Tests}
	for _, ref := range refs {
		if d := s.Documents[ref]; d.IsReplica() && set.Fleets[d.Guest.Fleet()] != nil {
			fleet := *set.Fleets[d.Guest.Fleet()]
			fleet.Members = slices.DeleteFunc(slices.Clone(fleet.Members), func(member Ref) bool { return member == ref })
			set.Fleets[fleet.Ref] = &fleet
		}
		switch ref.Kind {
		case KindImage:
			delete(set.Images, ref.Name)
		case KindDisk:
			delete(set.Disks, ref.Name)
		default:
		}
		delete(set.Guests, ref)
		delete(set.Fleets, ref)
		delete(set.Documents, ref)
	}
	for name, followers := range set.Followers {
		set.Followers[name] = slices.DeleteFunc(slices.Clone(followers), func(ref Ref) bool { return set.Guests[ref] == nil })
	}
	return &set
}

// WithDisk returns a copy of the set that has one more Disk.
func (s *Set) WithDisk(d *Document) *Set {
	set := s.Without()
	set.Disks[d.Name], set.Documents[d.Ref] = d.Disk, d
	return set
}

func (g *Guest) namesExisting() bool {
	for _, volume := range g.Volumes {
		if volume.Source == Existing {
			return true
		}
	}
	return false
}

// index returns one document of each name. Stored ones come first, so that a conflict is
// reported in the file that brings it.
func (c *combiner) index(documents []*Document) []*Document {
	distinct := make([]*Document, 0, len(documents))
	for _, stored := range []bool{true, false} {
		for _, d := range documents {
			if (d.origin == nil) != stored {
				continue
			}
			if first := c.documents[d.Ref]; first != nil {
				c.fail(d, "name", "there is a %s already; rename or remove one of the two", first.mention("name"))
				continue
			}
			c.documents[d.Ref] = d
			distinct = append(distinct, d)
		}
	}
	return distinct
}

func (c *combiner) fail(d *Document, field, format string, args ...any) {
	c.problems = append(c.problems, d.Problem(field, fmt.Sprintf(format, args...)))
}

// mention names a document in a message about another, with a field's place.
func (d *Document) mention(field string) string {
	if place := d.Problem(field, "").Place(); place != "" {
		return fmt.Sprintf("%s (%s)", d.Ref, place)
	}
	return d.String()
}

// mentionGuest is mention for a guest, which may be a replica.
func (c *combiner) mentionGuest(ref Ref, field string) string {
	author := c.authorOf(c.documents[ref])
	return ref.String() + strings.TrimPrefix(author.mention(field), author.String())
}

// guest checks g, which is written in d, and returns it with its vars filled in.
func (c *combiner) guest(d *Document, g *Guest, whole bool) *Guest {
	whole = whole && !c.flawed[d]
	for _, part := range option.Keys(g.Snippets) {
		if g.Snippets[part] == "" && c.extent == wholeSet {
			c.fail(d, "config.cicustom."+part, "the snippet is hidden, and none is stored; give {file: PATH} or {text: …}")
		}
		for _, name := range option.Keys(g.Vars[part]) {
			if g.Vars[part][name].Hidden && c.extent == wholeSet {
				c.fail(d, "config.cicustom."+part+".vars."+name, "the value is hidden, and none is stored; give it, or {secret: NAME}")
			}
		}
	}
	g = c.fillSnippets(d, g, whole)
	c.problems = append(c.problems, checkGuest(d, g, whole)...)
	if g.Replica.Index <= 1 || d.Guest.Each[g.Replica.Index] != nil || d.Guest.Each[g.Replica.Index-1] != nil {
		c.refuseWipes(d, g, whole) // Other replicas differ from these only in name and address.
	}
	if first, taken := c.vmids[g.VMID]; taken && g.Replica.Of != "" {
		c.fail(d, "vmid", "%s would have vmid %d, which %s has; start the run where it is free, or give that replica another under each", g.Name, g.VMID, c.mentionGuest(first, "vmid"))
	} else if taken {
		c.fail(d, "vmid", "%s has vmid %d too; give each guest its own, or leave vmid out for a free one", c.mentionGuest(first, "vmid"), g.VMID)
	} else if g.VMID != 0 {
		c.vmids[g.VMID] = g.Ref
	}
	for _, slot := range option.Keys(g.Volumes) {
		c.claimDisk(d, g.Ref, "config."+slot, g.Volumes[slot])
	}
	return g
}

func (c *combiner) claimDisk(d *Document, user Ref, field string, v Volume) {
	if v.Disk == "" {
		return
	}
	if c.documents[Ref{Kind: KindDisk, Name: v.Disk}] == nil {
		c.missing(d, field+".disk", Ref{Kind: KindDisk, Name: v.Disk})
	}
	switch first, taken := c.disks[v.Disk]; {
	case !taken:
		c.disks[v.Disk] = user
	case first == user:
		c.fail(d, field+".disk", "disk %s is in another slot of this VM too; keep one", v.Disk)
	case c.authorOf(c.documents[first]) == d:
		c.fail(d, field+".disk", "%s and %s would both use disk %s, and corrupt it; give storage and size for a volume each, or name the Disk under each", first.Name, user.Name, v.Disk)
	default:
		c.fail(d, field+".disk", "%s uses disk %s too, and two VMs would corrupt it; to hand it over, drop it there in the same apply", c.mentionGuest(first, "config"), v.Disk)
	}
}

func (c *combiner) missing(d *Document, field string, ref Ref) {
	// Looking for the likely word takes a pass over all names.
	const mostSuggestions = 20
	if c.extent == partOfSet {
		return
	}
	advice := "apply its document together with this one"
	if len(c.problems) < mostSuggestions {
		var names []string
		for other := range c.documents {
			if other.Kind == ref.Kind {
				names = append(names, other.Name)
			}
		}
		slices.Sort(names)
		if word := likelyWord(ref.Name, names); word != "" {
			advice = fmt.Sprintf("did you mean %q?", word)
		}
	}
	c.fail(d, field, "there is no %s; %s", ref, advice)
}
