package catalog

import (
	"cmp"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// index finds files without a walk over the storages. Its lists are in the order
// of node and volume id, so that equal facts give equal answers.
type index struct {
	// all includes the files that the maps leave out, such as deleted ones that are yet to be removed.
	all []*file
	// byImage holds every form of an image, under its identity.
	byImage map[image.Digest][]*file
	// byName leaves out derived files, which no Image matches.
	byName map[string][]*file
}

func newIndex(storages map[storageID]*storage, ignored func(*file) bool) index {
	x := index{byImage: map[image.Digest][]*file{}, byName: map[string][]*file{}}
	for _, s := range storages {
		for _, f := range s.files {
			x.all = append(x.all, f)
		}
	}
	slices.SortFunc(x.all, byLocation)
	for _, f := range x.all {
		if ignored(f) {
			continue
		}
		if !f.broken() {
			x.byImage[f.Identity()] = append(x.byImage[f.Identity()], f)
		}
		if !f.Derived() {
			x.byName[f.Name] = append(x.byName[f.Name], f)
		}
	}
	return x
}

func byLocation(a, b *file) int {
	return cmp.Or(cmp.Compare(a.announcer, b.announcer), cmp.Compare(a.Volume, b.Volume))
}

func (f *file) broken() bool { return f.Rejection != nil }

func (f *file) verified() bool { return f.Checksum.State == image.Verified }

// mismatch says how the file contradicts its checksum, if it does.
func (f *file) mismatch() string {
	if f.Checksum.State != image.Mismatch {
		return ""
	}
	return cmp.Or(f.Checksum.Message, "it does not match its checksum")
}

// isCopyOrDerived reports whether an agent made the file from another one.
func (f *file) isCopyOrDerived() bool {
	return f.Derived() || f.Made != nil && f.Made.By == bus.MadeByCopy
}

func (f *file) where() string {
	if f.storage.shared() {
		return f.Volume
	}
	return f.Volume + " on " + f.storage.node
}

// fileName returns the last part of a volume id.
func fileName(volume string) string { return volume[strings.LastIndexByte(volume, '/')+1:] }

// Files lists every image file, by node and volume id. A file on a shared
// storage appears once, under the node that reads it.
func (c *Catalog) Files() []api.FileStatus {
	c.mu.RLock()
	defer c.mu.RUnlock()
	files := make([]api.FileStatus, len(c.index.all))
	for i, f := range c.index.all {
		files[i] = api.FileStatus{
			Node: f.announcer, Volume: f.Volume, Shared: f.storage.shared(),
			SizeBytes: f.Size, VirtualSizeBytes: f.VirtualSize,
			Format: string(f.Format), Compression: string(f.Compression),
			Digest: f.Identity(), Checksum: string(cmp.Or(f.Checksum.State, image.Unverified)),
			MadeByAgent: f.Made != nil, Note: f.Note,
		}
		if f.isCopyOrDerived() && slices.ContainsFunc(c.index.byImage[f.Identity()], (*file).verified) {
			files[i].Checksum = string(image.Verified)
		}
		if c.isUnproven(f) {
			files[i].Checksum, files[i].Note = string(image.Unverified), "only its name says what it was unpacked from, so it is not used until an agent gets the same bytes from the original"
		}
		if c.isDeleted(f) {
			files[i].Note = "it is deleted, and goes once its agent answers and no guest has it mounted"
		}
		if f.Rejection != nil {
			files[i].Rejected = f.Rejection.Message
		}
	}
	return files
}

// Identify returns the image that a volume id holds, as node sees it.
func (c *Catalog) Identify(node, volume string) (image.Digest, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	s := c.storageOfVolume(node, volume)
	if s == nil || s.files[volume] == nil || s.files[volume].broken() {
		return "", false
	}
	return s.files[volume].Identity(), true
}

// OCI returns what an image says of its container, or nil if no file shows it to be an OCI archive.
func (c *Catalog) OCI(digest image.Digest) *image.OCI {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, f := range c.index.byImage[digest] {
		if f.OCI != nil {
			return f.OCI
		}
	}
	return nil
}

// storageOfVolume returns the storage that a volume id means on node, or nil.
func (c *Catalog) storageOfVolume(node, volume string) *storage {
	storage, _, _ := strings.Cut(volume, ":")
	return cmp.Or(c.storages[storageID{node, storage}], c.storages[storageID{name: storage}])
}
