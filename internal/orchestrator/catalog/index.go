package catalog

import (
	"cmp"
	"slices"
	"strings"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// index finds files without a walk over the shelves. Its lists are in the order
// of node and volume id, so that equal facts give equal answers.
type index struct {
	all []*holding
	// byImage holds every form of an image, under its identity.
	byImage map[image.Digest][]*holding
	// byName leaves out derived files, which no Image matches.
	byName map[string][]*holding
}

func newIndex(shelves map[shelfID]*shelf) index {
	x := index{byImage: map[image.Digest][]*holding{}, byName: map[string][]*holding{}}
	for _, s := range shelves {
		for _, h := range s.files {
			x.all = append(x.all, h)
		}
	}
	slices.SortFunc(x.all, byPlace)
	for _, h := range x.all {
		if !h.broken() {
			x.byImage[h.Identity()] = append(x.byImage[h.Identity()], h)
		}
		if !h.Derived() {
			x.byName[h.Name] = append(x.byName[h.Name], h)
		}
	}
	return x
}

func byPlace(a, b *holding) int {
	return cmp.Or(cmp.Compare(a.witness, b.witness), cmp.Compare(a.Volume, b.Volume))
}

func (h *holding) broken() bool { return h.Rejection != nil }

func (h *holding) verified() bool { return h.Checksum.State == image.Verified }

// mismatch says how the file contradicts its checksum, if it does.
func (h *holding) mismatch() string {
	if h.Checksum.State != image.Mismatch {
		return ""
	}
	return cmp.Or(h.Checksum.Message, "it does not match its checksum")
}

// secondHand reports whether an agent made the file from another one.
func (h *holding) secondHand() bool {
	return h.Derived() || h.Made != nil && h.Made.By == bus.MadeByCopy
}

func (h *holding) where() string {
	if h.shelf.shared() {
		return h.Volume
	}
	return h.Volume + " on " + h.shelf.node
}

// fileName returns the last part of a volume id.
func fileName(volume string) string { return volume[strings.LastIndexByte(volume, '/')+1:] }

// Files lists every image file, by node and volume id. A file on a shared
// storage appears once, under the node that reads it.
func (c *Catalog) Files() []bus.FileStatus {
	c.mu.RLock()
	defer c.mu.RUnlock()
	files := make([]bus.FileStatus, len(c.index.all))
	for i, h := range c.index.all {
		files[i] = bus.FileStatus{
			Node: h.witness, Volume: h.Volume, Shared: h.shelf.shared(),
			SizeBytes: h.Size, VirtualSizeBytes: h.VirtualSize,
			Format: string(h.Format), Compression: string(h.Compression),
			Digest: h.Identity(), Checksum: string(cmp.Or(h.Checksum.State, image.Unverified)),
			MadeByAgent: h.Made != nil, Note: h.Note,
		}
		if h.secondHand() && slices.ContainsFunc(c.index.byImage[h.Identity()], (*holding).verified) {
			files[i].Checksum = string(image.Verified)
		}
		if h.Rejection != nil {
			files[i].Rejected = h.Rejection.Message
		}
	}
	return files
}

// Identify returns the image that a volume id holds, as node sees it.
func (c *Catalog) Identify(node, volume string) (image.Digest, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	s := c.shelfWith(node, volume)
	if s == nil || s.files[volume] == nil || s.files[volume].broken() {
		return "", false
	}
	return s.files[volume].Identity(), true
}

// shelfWith returns the shelf that a volume id means on node, or nil.
func (c *Catalog) shelfWith(node, volume string) *shelf {
	storage, _, _ := strings.Cut(volume, ":")
	return cmp.Or(c.shelves[shelfID{node, storage}], c.shelves[shelfID{storage: storage}])
}
