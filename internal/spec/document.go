// Package spec holds the documents in which people say what they want: their
// types, parsing and validation. It does no I/O.
package spec

// Document is one document as it was written. Exactly one of Image, Disk, Guest and
// Notifier is set; a Profile is a Guest that may leave anything out.
type Document struct {
	Ref
	Image    *Image
	Disk     *Disk
	Guest    *Guest
	Notifier *Notifier

	origin *origin // nil unless the document came from Parse
}

// Stored returns the document without its place in a file, which is of use only
// to the request that brought it.
func (d *Document) Stored() *Document {
	stored := *d
	stored.origin = nil
	return &stored
}
