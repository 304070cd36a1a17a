package spec

import "time"

// The fields by which an Image holds a file back: test and from.

// Upstream is the Image from which another takes its files.
type Upstream struct {
	Image string
	// After is how long the guests there must have served a file. With zero, only a command promotes one.
	After time.Duration
}

func (r *reader) test(root *node) (profile string) {
	if root.shape == scalar {
		r.fail(root, "it must be a map; write test: {profile: NAME}")
		return ""
	}
	for _, n := range r.fields(root, "profile") {
		profile = r.name(n, documentName)
	}
	if root.shape != list {
		r.require(root, "profile", "name the Profile of the guest in which each new file is tried")
	}
	return profile
}

func (r *reader) upstream(root *node) (u Upstream) {
	for _, field := range []string{"match", "storage", "order", "pin", "verify", "key", "source", "keep"} {
		if n := root.parent.child(field); n != nil {
			r.failKey(n, "an Image with from chooses no file itself; give that in the Image that it takes from, or run pvectl promote --digest")
		}
	}
	if root.shape == scalar {
		return Upstream{Image: r.name(root, documentName)}
	}
	for field, n := range r.fields(root, "image", "after") {
		if field == "image" {
			u.Image = r.name(n, documentName)
		} else {
			u.After = r.positiveDuration(n)
		}
	}
	r.require(root, "image", "name the Image whose files this one takes")
	return u
}

// OtherFile says how a person gets an Image, which may be nil, off a bad file.
func (i *Image) OtherFile() string {
	if i != nil && i.From.Image != "" {
		return "promote another file by its digest"
	}
	return "add a newer image, pin another file"
}

// ChosenFile says how to give an Image a file of one's choice.
func (i *Image) ChosenFile() string {
	if i != nil && i.From.Image != "" {
		return "promote the file that you want by its digest"
	}
	return "pin the Image to the file that you want"
}

// Names returns the other documents that an Image needs.
func (i *Image) Names() (refs []Ref) {
	if i.From.Image != "" {
		refs = append(refs, Ref{Kind: KindImage, Name: i.From.Image})
	}
	if i.TestProfile != "" {
		refs = append(refs, Ref{Kind: KindProfile, Name: i.TestProfile})
	}
	return refs
}

func (c *combiner) checkFromAndTest(set *Set, d *Document) {
	for _, ref := range d.Image.Names() {
		if c.documents[ref] == nil {
			c.missing(d, map[Kind]string{KindImage: "from", KindProfile: "test.profile"}[ref.Kind], ref)
			return
		}
	}
	for i, steps := set.Images[d.Image.From.Image], 0; i != nil && steps <= len(set.Images); i, steps = set.Images[i.From.Image], steps+1 {
		if i == d.Image {
			c.fail(d, "from", "it takes its files from itself, by way of image %s; give one of them a match in place of from", d.Image.From.Image)
			return
		}
	}
	if d.Image.TestProfile == "" || c.extent == partOfSet {
		return
	}
	test, why := c.testGuest(set, d.Image, "")
	if why == "" {
		trial := combiner{extent: wholeSet, documents: c.documents, vmids: map[int]Ref{}, wipes: c.wipes}
		if trial.guest(test, test.Guest, true); len(trial.problems) > 0 {
			why = trial.problems[0].Field + ": " + trial.problems[0].Message
		}
	}
	if why != "" {
		c.fail(d, "test.profile", "no test guest can be made from profile %s: %s", d.Image.TestProfile, why)
	}
}
