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

// Stored returns the document without its place in a file, which is of use only
// to the request that brought it.
func (d *Document) Stored() *Document {
	stored := *d
	stored.origin = nil
	return &stored
}
