package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/spec"
)

// currentFile is the file that an Image last resolved to. It stays a candidate when no
// node has it any more, so that only a better file or a changed document moves the Image.
type currentFile struct {
	Digest      image.Digest `json:"digest"`
	File        string       `json:"file"`
	Use         image.Use    `json:"use"`
	VirtualSize int64        `json:"virtualSize"`
	Arrived     time.Time    `json:"arrived"`
	// Storage is the one that the Image was limited to.
	Storage string `json:"storage,omitempty"`
	// Verified outlasts the checksum file, which a mirror replaces ahead of the image.
	Verified bool `json:"verified,omitempty"`
	// Mismatch outlasts the file, whose copies have no checksum beside them.
	Mismatch string `json:"mismatch,omitempty"`
}

// candidate is one set of bytes that an Image could mean.
type candidate struct {
	supply.Candidate
	version image.Version
	flavour string
	// fromSource ranks an Image's latest download above those before, and these above all else.
	fromSource int
	arrived    time.Time
	verified   bool
	mismatch   string
	// files are those that match the Image.
	files []*file
	// blocked is why the candidate cannot be chosen.
	blocked *status.Condition
	// outside says why the Image's scope leaves it out, and ambiguity why it may not be the newest.
	outside, ambiguity string
}

// selection is an Image's candidates, best first.
type selection struct {
	scope
	record     imageRecord
	candidates []*candidate
	current    *candidate
	chosen     *candidate
	// toCheck are the files with signatures that have not passed, and checking tells of one that has no verdict yet.
	toCheck  []*file
	checking *status.Condition
}

func (c *Catalog) newSelection(within scope, entry imageRecord) *selection {
	sel, doc, last := &selection{scope: within, record: entry}, within.doc, entry.Chosen
	var flavour *string
	keeps := within.keeps(last, cmp.Or(entry.Home, c.storageOf(last.Digest)))
	if keeps {
		flavour = new(image.Flavour(last.File))
	}
	byDigest := map[image.Digest]*candidate{}
	enter := func(digest image.Digest, name string, use image.Use, size int64) *candidate {
		cand := byDigest[digest]
		if cand == nil {
			cand = &candidate{Candidate: supply.Candidate{Digest: digest, Use: use, VirtualSize: size}, arrived: c.records.arrivals[digest].Time}
			if at := slices.Index(within.downloads, digest); at >= 0 {
				cand.fromSource = len(within.downloads) - at
			}
			byDigest[digest] = cand
			sel.candidates = append(sel.candidates, cand)
		}
		cand.offerName(name, doc.PinFile, flavour)
		return cand
	}
	var outside []*file
	for name, files := range c.index.byName {
		if !doc.Matches(name) {
			continue
		}
		var broken []*file
		for _, f := range files {
			switch allowed := within.allows(f, c.records.arrivals[f.Digest]); {
			case allowed && f.broken():
				broken = append(broken, f)
			case allowed:
				cand := enter(f.Digest, name, f.Format.Use(), f.VirtualSize)
				cand.files = append(cand.files, f)
			case !f.broken() && !f.isCopyOrDerived():
				outside = append(outside, f)
			}
		}
		sel.candidates = append(sel.candidates, c.rejectedCandidates(broken)...)
	}
	if keeps {
		sel.current = enter(last.Digest, last.File, last.Use, last.VirtualSize)
		sel.current.arrived, sel.current.verified, sel.current.mismatch = last.Arrived, last.Verified, last.Mismatch
	}
	for _, f := range c.pinnedFiles(doc.PinDigest) {
		if byDigest[f.Identity()] == nil {
			enter(f.Identity(), c.nameOf(f), f.Format.Use(), f.VirtualSize)
		}
	}
	slices.SortFunc(outside, byLocation)
	for _, f := range outside {
		if byDigest[f.Digest] == nil {
			enter(f.Digest, f.Name, f.Format.Use(), f.VirtualSize).outside = within.whyNot(f)
		}
	}
	for _, cand := range byDigest {
		slices.SortFunc(cand.files, byLocation)
		c.applyChecksums(cand)
	}
	slices.SortFunc(sel.candidates, func(a, b *candidate) int { return compare(doc.Order, b, a) })
	ring := c.keyringOf(doc)
	for _, cand := range sel.candidates {
		if !cand.Rejected {
			c.applyTrust(sel, ring, cand)
		}
	}
	return sel
}

// pinnedFiles returns one file, under any name and on any storage, of each image that a pin fits.
func (c *Catalog) pinnedFiles(pin image.DigestPrefix) (pinned []*file) {
	if pin == "" {
		return nil
	}
	for digest, files := range c.index.byImage {
		if pin.Fits(digest) {
			pinned = append(pinned, files[0])
		}
	}
	return pinned
}

// offerName keeps the pinned name, else one of the Image's flavour if it has one, and
// among those the highest.
func (cand *candidate) offerName(name, pin string, wanted *string) {
	if name == cand.File || pin != "" && cand.File == pin {
		return
	}
	version, flavour := image.VersionOf(name), image.Flavour(name)
	better := cmp.Or(version.Compare(cand.version), cmp.Compare(cand.File, name)) > 0
	if wanted != nil && (flavour == *wanted) != (cand.flavour == *wanted) {
		better = flavour == *wanted
	}
	if cand.File == "" || name == pin || better {
		cand.File, cand.version, cand.flavour = name, version, flavour
	}
}

// nameOf returns the name of the image that a file is a form of.
func (c *Catalog) nameOf(f *file) string {
	if f.Derived() {
		return cmp.Or(c.records.arrivals[f.Identity()].File, f.Name)
	}
	return f.Name
}

// applyChecksums sets a candidate's verdict and nodes from all its files, under any name.
func (c *Catalog) applyChecksums(cand *candidate) {
	files := c.index.byImage[cand.Digest]
	if slices.ContainsFunc(files, func(f *file) bool { return !f.isCopyOrDerived() }) {
		cand.mismatch = ""
	}
	for _, f := range files {
		cand.verified = cand.verified || f.verified()
		cand.mismatch = cmp.Or(cand.mismatch, f.mismatch())
	}
	if cand.verified {
		cand.mismatch = ""
	}
	cand.Nodes = c.nodesWith(files)
}

func (c *Catalog) nodesWith(files []*file) []string {
	var nodes []string
	for _, f := range files {
		if f.storage.shared() {
			nodes = append(nodes, c.nodesOf(f.storage.storageID)...)
		} else {
			nodes = append(nodes, f.storage.node)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// rejectedCandidates makes one blocked candidate for each digest among the broken files of one name.
func (c *Catalog) rejectedCandidates(broken []*file) []*candidate {
	byDigest := map[image.Digest][]*file{}
	for _, f := range broken {
		byDigest[f.Digest] = append(byDigest[f.Digest], f)
	}
	var list []*candidate
	for digest, files := range byDigest {
		f := files[0]
		list = append(list, &candidate{
			Candidate: supply.Candidate{Digest: digest, File: f.Name, Nodes: c.nodesWith(files), Rejected: true},
			version:   image.VersionOf(f.Name),
			arrived:   c.records.arrivals[digest].Time,
			blocked: &status.Condition{
				Reason:  status.ImageRejected,
				Message: fmt.Sprintf("%s is rejected: %s", f.where(), f.Rejection.Message),
				Next:    "replace the file",
			},
		})
	}
	return list
}

// compare is positive if a is the better.
func compare(order spec.Order, a, b *candidate) int {
	first, second := a.version.Compare(b.version), a.arrived.Compare(b.arrived)
	if order == spec.OrderArrival {
		first, second = second, first
	}
	return cmp.Or(cmp.Compare(a.fromSource, b.fromSource), first, second, cmp.Compare(a.File, b.File), cmp.Compare(a.Digest, b.Digest))
}

// compatible reports whether one candidate can replace another in a guest.
func compatible(a, b *candidate) bool {
	return a.File == b.File || a.Use == b.Use && a.flavour == b.flavour
}
