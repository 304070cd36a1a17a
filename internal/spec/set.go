package spec

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"pve-operator/internal/cloudconfig"
	"pve-operator/internal/pve/option"
)

// NewSet merges each guest with its Profile, and checks the documents against
// each other. With problems, the Set still holds the documents that have none.
func NewSet(documents []*Document) (*Set, Problems) {
	set, problems := combine(documents, wholeSet, nil)
	return set, problems.tidy(filesOf(documents))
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
	vmids     map[int]*Document
	disks     map[string]*Document             // by the Disk's name, the VM that uses it
	wipes     map[[2]string][]cloudconfig.Wipe // by user and vendor data, which many guests may share
	problems  Problems
}

type profileUse struct {
	name      string
	guestType option.GuestType
}

type fittedProfile struct {
	guest   *Guest
	misfits Problems
}

func combine(documents []*Document, extent extent, flawed map[*Document]bool) (*Set, Problems) {
	c := combiner{
		extent: extent, flawed: flawed, documents: make(map[Ref]*Document, len(documents)),
		profiles: map[profileUse]fittedProfile{}, vmids: map[int]*Document{},
		disks: map[string]*Document{}, wipes: map[[2]string][]cloudconfig.Wipe{},
	}
	set := &Set{Images: map[string]*Image{}, Disks: map[string]*Disk{}, Guests: make(map[Ref]*Guest, len(documents))}
	distinct := c.index(documents)
	for _, d := range distinct {
		switch {
		case d.Image != nil:
			set.Images[d.Name] = d.Image
		case d.Disk != nil:
			set.Disks[d.Name] = d.Disk
		}
	}
	for _, d := range distinct {
		if d.Kind.IsGuest() {
			before := len(c.problems)
			if g := c.guest(d); len(c.problems) == before {
				if set.Guests[d.Ref] = g; g.namesExisting() {
					set.Borrowers = append(set.Borrowers, d.Ref)
				}
			}
			c.problems = c.problems[:min(len(c.problems), MaxProblems+1)]
		}
	}
	slices.SortFunc(set.Borrowers, func(a, b Ref) int { return strings.Compare(a.String(), b.String()) })
	return set, c.problems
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
	if place := d.Problem(field, "").place(); place != "" {
		return fmt.Sprintf("%s (%s)", d.Ref, place)
	}
	return d.String()
}

func (c *combiner) guest(d *Document) *Guest {
	g, whole := c.resolve(d)
	c.problems = append(c.problems, checkGuest(d, g, whole && !c.flawed[d])...)
	c.refuseWipes(d, g, whole && !c.flawed[d])
	if first := c.vmids[g.VMID]; first != nil {
		c.fail(d, "vmid", "%s has vmid %d too; give each guest its own, or leave vmid out for a free one", first.mention("vmid"), g.VMID)
	} else if g.VMID != 0 {
		c.vmids[g.VMID] = d
	}
	for _, slot := range sortedKeys(g.Volumes) {
		c.claimDisk(d, "config."+slot, g.Volumes[slot])
	}
	for _, part := range sortedKeys(g.Snippets) {
		if g.Snippets[part] == "" && c.extent == wholeSet {
			c.fail(d, "config.cicustom."+part, "the snippet is hidden, and none is stored; give {file: PATH} or {text: …}")
		}
	}
	return g
}

// resolve also reports whether the guest is whole, which it is not while its Profile is missing or unfit.
func (c *combiner) resolve(d *Document) (g *Guest, whole bool) {
	name := d.Guest.Profile
	profile := c.documents[Ref{KindProfile, name}]
	if name == "" {
		return d.Guest, true
	}
	if profile == nil {
		c.missing(d, "profile", Ref{KindProfile, name})
		return d.Guest, false
	}
	if c.flawed[profile] {
		return d.Guest, false
	}
	use := profileUse{name, d.Guest.Type()}
	fitted, known := c.profiles[use]
	if !known {
		fitted.guest, fitted.misfits = profileFor(profile.Guest, use.guestType)
		c.profiles[use] = fitted
	}
	if len(fitted.misfits) > 0 {
		first := fitted.misfits[0]
		c.fail(d, "profile", "%s does not suit a %s: %s: %s", profile.mention(first.Field), d.Kind.Word(), first.Field, first.Message)
		return d.Guest, false
	}
	return Resolve(d.Guest, fitted.guest), true
}

func (c *combiner) claimDisk(d *Document, field string, v Volume) {
	if v.Disk == "" {
		return
	}
	if c.documents[Ref{KindDisk, v.Disk}] == nil {
		c.missing(d, field+".disk", Ref{KindDisk, v.Disk})
	}
	switch first := c.disks[v.Disk]; first {
	case nil:
		c.disks[v.Disk] = d
	case d:
		c.fail(d, field+".disk", "disk %s is in another slot of this VM too; keep one", v.Disk)
	default:
		c.fail(d, field+".disk", "%s uses disk %s too, and two VMs would corrupt it; to hand it over, drop it there in the same apply", first.mention("config"), v.Disk)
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

func sortedKeys[M ~map[string]V, V any](m M) []string {
	keys := slices.AppendSeq(make([]string, 0, len(m)), maps.Keys(m))
	slices.SortFunc(keys, option.CompareKeys)
	return keys
}
