package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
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
	version  image.Version
	arrived  time.Time
	verified bool
	mismatch string
	// files are those that match the Image.
	files []*file
	// blocked is why the candidate cannot be chosen.
	blocked *status.Condition
}

// selection is an Image's candidates, best first.
type selection struct {
	doc        spec.Image
	candidates []*candidate
	current    *candidate
	chosen     *candidate
}

func matches(doc spec.Image, name string) bool {
	return image.Matches(doc.Match, name) || doc.Source != nil && name == doc.Source.File()
}

// storageAllows reports whether a file with a matching name counts for the Image. A
// copy on the Image's storage may stem from a storage that it does not trust.
func storageAllows(doc spec.Image, f *file) bool {
	return doc.Storage == "" || doc.Storage == f.Storage && !f.isCopyOrDerived()
}

func (c *Catalog) newSelection(doc spec.Image, last currentFile) *selection {
	sel := &selection{doc: doc}
	byDigest := map[image.Digest]*candidate{}
	enter := func(digest image.Digest, name string, use image.Use, size int64) *candidate {
		cand := byDigest[digest]
		if cand == nil {
			cand = &candidate{Candidate: supply.Candidate{Digest: digest, Use: use, VirtualSize: size}, arrived: c.records.arrivals[digest].Time}
			byDigest[digest] = cand
			sel.candidates = append(sel.candidates, cand)
		}
		cand.offerName(name, doc.PinFile)
		return cand
	}
	for name, files := range c.index.byName {
		if !matches(doc, name) {
			continue
		}
		var broken []*file
		for _, f := range files {
			switch {
			case !storageAllows(doc, f):
			case f.broken():
				broken = append(broken, f)
			default:
				cand := enter(f.Digest, name, f.Format.Use(), f.VirtualSize)
				cand.files = append(cand.files, f)
			}
		}
		sel.candidates = append(sel.candidates, c.rejectedCandidates(broken)...)
	}
	if last.Digest != "" && (last.Digest == doc.PinDigest || matches(doc, last.File) && (doc.Storage == "" || doc.Storage == last.Storage)) {
		sel.current = enter(last.Digest, last.File, last.Use, last.VirtualSize)
		sel.current.arrived, sel.current.verified, sel.current.mismatch = last.Arrived, last.Verified, last.Mismatch
	}
	if files := c.index.byImage[doc.PinDigest]; len(files) > 0 && byDigest[doc.PinDigest] == nil {
		f := files[0]
		enter(doc.PinDigest, c.nameOf(f), f.Format.Use(), f.VirtualSize)
	}
	for _, cand := range byDigest {
		slices.SortFunc(cand.files, byLocation)
		c.applyChecksums(cand)
	}
	slices.SortFunc(sel.candidates, func(a, b *candidate) int { return compare(doc.Order, b, a) })
	return sel
}

// offerName keeps the name that ranks highest, or the pinned one.
func (cand *candidate) offerName(name, pin string) {
	if name == cand.File || pin != "" && cand.File == pin {
		return
	}
	version := image.VersionOf(name)
	if cand.File == "" || name == pin || cmp.Or(version.Compare(cand.version), cmp.Compare(cand.File, name)) > 0 {
		cand.File, cand.version = name, version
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
	return cmp.Or(first, second, cmp.Compare(a.File, b.File), cmp.Compare(a.Digest, b.Digest))
}

// compatible reports whether one candidate can replace another in a guest. A name that
// only adds flavour words to the other's is compatible, since publishers add such words
// over time.
func compatible(a, b *candidate) bool {
	x, y := strings.Fields(image.Flavour(a.File)), strings.Fields(image.Flavour(b.File))
	if len(x) > len(y) {
		x, y = y, x
	}
	contradicts := slices.ContainsFunc(x, func(word string) bool { return !slices.Contains(y, word) })
	return a.File == b.File || a.Use == b.Use && !contradicts
}
