package catalog

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

// scope says which of the files that fit an Image's match it may mean: those that its
// source gave, or else those on one storage. A name proves nothing, since whoever may
// upload to any storage can choose it.
type scope struct {
	doc spec.Image
	// storage is empty until the Image has first resolved.
	storage string
	// downloads are what the source gave, the latest first.
	downloads []image.Digest
	// awaitsSource is true while a download may yet bring any file.
	awaitsSource bool
}

func (c *Catalog) scopeOf(doc spec.Image, entry imageRecord) scope {
	s := scope{doc: doc, storage: cmp.Or(doc.Storage, entry.Home)}
	if s.storage == "" {
		s.storage = c.storageOf(entry.Chosen.Digest)
	}
	if last := entry.Download; doc.Source != nil && last.SourceHash == sourceHash(doc) {
		s.downloads = last.all()
	}
	return s
}

// storageOf returns the storage on which an image came in, or "". Among several it is
// that of the oldest file.
func (c *Catalog) storageOf(digest image.Digest) string {
	originals := slices.DeleteFunc(slices.Clone(c.index.byImage[digest]), (*file).isCopyOrDerived)
	first := c.records.arrivals[digest].Storage
	if len(originals) == 0 || slices.ContainsFunc(originals, func(f *file) bool { return f.Storage == first }) {
		return first
	}
	return slices.MinFunc(originals, func(a, b *file) int { return a.Modified.Compare(b.Modified) }).Storage
}

// bySource reports whether only a download can be chosen. A pin may name any other file.
func (s scope) bySource() bool {
	return s.doc.Source != nil && s.doc.PinDigest == "" && (s.doc.PinFile == "" || slices.Contains(s.doc.SourceFiles(), s.doc.PinFile))
}

// allows reports whether a file with a matching name counts. A copy counts where its
// original came in, since agents copy to any storage.
func (s scope) allows(f *file, first arrival) bool {
	switch {
	case s.bySource():
		return s.downloaded(f.Digest)
	case s.storage == "":
		return true
	case f.isCopyOrDerived():
		return first.Storage == s.storage
	}
	return f.Storage == s.storage
}

// owns reports whether a download or a push may have been for this Image.
func (s scope) owns(f *file) bool {
	if s.doc.Source != nil { // without a storage of its own, it downloads to any
		return s.doc.Storage == "" || s.doc.Storage == f.Storage
	}
	return s.storage == "" || s.storage == f.Storage
}

func (s scope) downloaded(digest image.Digest) bool {
	return digest != "" && slices.Contains(s.downloads, digest)
}

// keeps reports whether the file that the Image last resolved to still counts.
func (s scope) keeps(last currentFile, home string) bool {
	switch {
	case last.Digest == "":
		return false
	case s.doc.PinDigest.Fits(last.Digest):
		return true
	case s.bySource() && last.File != s.doc.PinFile:
		return s.downloaded(last.Digest)
	}
	return s.doc.Matches(last.File) && (s.doc.Storage == "" || s.doc.Storage == cmp.Or(last.Storage, home))
}

// whyNot says why a file that is not allowed is left out, and what would take it.
func (s scope) whyNot(f *file) string {
	if s.bySource() {
		return "it is not what the Image's source gave"
	}
	return fmt.Sprintf("it is on storage %s, and the Image takes its files from %s; to change that, give it the line: storage: %[1]s", f.Storage, s.storage)
}
