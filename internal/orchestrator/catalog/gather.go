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

// incumbent is the file that an Image last resolved to. It keeps its place when
// no node shows it any more, so that only a better file or a changed document
// moves the Image.
type incumbent struct {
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

// contender is one set of bytes that an Image could mean.
type contender struct {
	supply.Candidate
	version  image.Version
	arrived  time.Time
	verified bool
	mismatch string
	// files are those that match the Image.
	files []*holding
	// hold is why it cannot be chosen.
	hold *status.Condition
}

// contest is an Image's contenders, best first.
type contest struct {
	doc        spec.Image
	contenders []*contender
	incumbent  *contender
	winner     *contender
}

func matches(doc spec.Image, name string) bool {
	return image.Matches(doc.Match, name) || doc.Source != nil && name == doc.Source.File()
}

// admits reports whether a file with a matching name counts for the Image. A
// copy on the Image's storage may stem from a storage that it does not trust.
func admits(doc spec.Image, h *holding) bool {
	return doc.Storage == "" || doc.Storage == h.Storage && !h.secondHand()
}

func (c *Catalog) gather(doc spec.Image, last incumbent) *contest {
	t := &contest{doc: doc}
	byDigest := map[image.Digest]*contender{}
	enter := func(digest image.Digest, name string, use image.Use, size int64) *contender {
		k := byDigest[digest]
		if k == nil {
			k = &contender{Candidate: supply.Candidate{Digest: digest, Use: use, VirtualSize: size}, arrived: c.records.arrivals[digest].Time}
			byDigest[digest] = k
			t.contenders = append(t.contenders, k)
		}
		k.offerName(name, doc.PinFile)
		return k
	}
	for name, files := range c.index.byName {
		if !matches(doc, name) {
			continue
		}
		var broken []*holding
		for _, h := range files {
			switch {
			case !admits(doc, h):
			case h.broken():
				broken = append(broken, h)
			default:
				k := enter(h.Digest, name, h.Format.Use(), h.VirtualSize)
				k.files = append(k.files, h)
			}
		}
		t.contenders = append(t.contenders, c.rejects(broken)...)
	}
	if last.Digest != "" && (last.Digest == doc.PinDigest || matches(doc, last.File) && (doc.Storage == "" || doc.Storage == last.Storage)) {
		t.incumbent = enter(last.Digest, last.File, last.Use, last.VirtualSize)
		t.incumbent.arrived, t.incumbent.verified, t.incumbent.mismatch = last.Arrived, last.Verified, last.Mismatch
	}
	if files := c.index.byImage[doc.PinDigest]; len(files) > 0 && byDigest[doc.PinDigest] == nil {
		h := files[0]
		enter(doc.PinDigest, c.nameOf(h), h.Format.Use(), h.VirtualSize)
	}
	for _, k := range byDigest {
		slices.SortFunc(k.files, byPlace)
		c.weigh(k)
	}
	slices.SortFunc(t.contenders, func(a, b *contender) int { return compare(doc.Order, b, a) })
	return t
}

// offerName keeps the name that ranks highest, or the pinned one.
func (k *contender) offerName(name, pin string) {
	if name == k.File || pin != "" && k.File == pin {
		return
	}
	version := image.VersionOf(name)
	if k.File == "" || name == pin || cmp.Or(version.Compare(k.version), cmp.Compare(k.File, name)) > 0 {
		k.File, k.version = name, version
	}
}

// nameOf returns the name of the image that a file is a form of.
func (c *Catalog) nameOf(h *holding) string {
	if h.Derived() {
		return cmp.Or(c.records.arrivals[h.Identity()].File, h.Name)
	}
	return h.Name
}

// weigh judges an image by all its files, under whatever name.
func (c *Catalog) weigh(k *contender) {
	files := c.index.byImage[k.Digest]
	if slices.ContainsFunc(files, func(h *holding) bool { return !h.secondHand() }) {
		k.mismatch = ""
	}
	for _, h := range files {
		k.verified = k.verified || h.verified()
		k.mismatch = cmp.Or(k.mismatch, h.mismatch())
	}
	if k.verified {
		k.mismatch = ""
	}
	k.Nodes = c.holders(files)
}

func (c *Catalog) holders(files []*holding) []string {
	var nodes []string
	for _, h := range files {
		if h.shelf.shared() {
			nodes = append(nodes, c.nodesOf(h.shelf.shelfID)...)
		} else {
			nodes = append(nodes, h.shelf.node)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// rejects makes a contender, that cannot win, of each digest among broken files of one name.
func (c *Catalog) rejects(broken []*holding) []*contender {
	byDigest := map[image.Digest][]*holding{}
	for _, h := range broken {
		byDigest[h.Digest] = append(byDigest[h.Digest], h)
	}
	var list []*contender
	for digest, files := range byDigest {
		h := files[0]
		list = append(list, &contender{
			Candidate: supply.Candidate{Digest: digest, File: h.Name, Nodes: c.holders(files), Rejected: true},
			version:   image.VersionOf(h.Name),
			arrived:   c.records.arrivals[digest].Time,
			hold: &status.Condition{
				Reason:  status.ImageRejected,
				Message: fmt.Sprintf("%s is rejected: %s", h.where(), h.Rejection.Message),
				Next:    "replace the file",
			},
		})
	}
	return list
}

// compare is positive if a is the better.
func compare(order spec.Order, a, b *contender) int {
	first, second := a.version.Compare(b.version), a.arrived.Compare(b.arrived)
	if order == spec.OrderArrival {
		first, second = second, first
	}
	return cmp.Or(first, second, cmp.Compare(a.File, b.File), cmp.Compare(a.Digest, b.Digest))
}

// akin reports whether one contender can take another's place in a guest. A
// name that only says more than the other, as publishers' names come to, is akin.
func akin(a, b *contender) bool {
	x, y := strings.Fields(image.Flavour(a.File)), strings.Fields(image.Flavour(b.File))
	if len(x) > len(y) {
		x, y = y, x
	}
	contradicts := slices.ContainsFunc(x, func(word string) bool { return !slices.Contains(y, word) })
	return a.File == b.File || a.Use == b.Use && !contradicts
}
