// Package spec holds the documents in which people say what they want: their
// types, parsing and validation. It does no I/O.
package spec

import "strings"

// Kind is a document's kind.
type Kind string

// The kinds of document.
const (
	KindImage     Kind = "Image"
	KindDisk      Kind = "Disk"
	KindVM        Kind = "VM"
	KindContainer Kind = "Container"
	KindProfile   Kind = "Profile"
	KindNotifier  Kind = "Notifier"
)

// Word returns the kind as it stands in commands, subjects and labels.
func (k Kind) Word() string { return strings.ToLower(string(k)) }

// IsGuest reports whether documents of this kind describe a guest.
func (k Kind) IsGuest() bool { return k == KindVM || k == KindContainer }

// Ref identifies a document.
type Ref struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
}

// String returns the form that pvectl's commands take, such as "vm web-1".
func (r Ref) String() string { return r.Kind.Word() + " " + r.Name }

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
	// Documents are all that the set was made from.
	Documents map[Ref]*Document
	// Borrowers are the guests that name a volume by its id. One may have left Guests since.
	Borrowers []Ref
}

// Problem is one mistake in a document. Line and Column count from 1, and are
// zero when the mistake has no place in a file.
type Problem struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Column  int    `json:"column,omitempty"`
	Kind    Kind   `json:"kind,omitempty"`
	Name    string `json:"name,omitempty"`
	Field   string `json:"field,omitempty"`
	Message string `json:"message"`
}

// Problems is every mistake found, in the order of the files.
type Problems []Problem

// Stored returns the document without its place in a file, which is of use only
// to the request that brought it.
func (d *Document) Stored() *Document {
	stored := *d
	stored.origin = nil
	return &stored
}
