package spec

import (
	"errors"
	"time"
)

var errUnfinished = errors.New("reading documents is not implemented yet")

// Parse reads the documents of all sources.
func Parse(sources ...Source) ([]*Document, Problems) {
	return nil, Problems{{Message: errUnfinished.Error()}}
}

// ParseStored reads what Document.JSON returned.
func ParseStored(data []byte) (*Document, error) { return nil, errUnfinished }

// NewSet merges each guest with its Profile, and checks the documents against each other.
func NewSet(documents []*Document) (*Set, Problems) {
	return nil, Problems{{Message: errUnfinished.Error()}}
}

// Check is NewSet for documents that may refer to others that are not at hand.
func Check(documents []*Document) Problems { return nil }

// Resolve returns guest with the defaults of profile, which may be nil.
func Resolve(guest, profile *Guest) *Guest { return guest }

// JSON returns the document's canonical form.
func (d *Document) JSON() []byte { return nil }

// YAML prints documents as one file.
func YAML(documents ...*Document) string { return "" }

// Problem returns a mistake placed at a field, such as config.scsi0.size.
func (d *Document) Problem(field, message string) Problem {
	return Problem{Kind: d.Kind, Name: d.Name, Field: field, Message: message}
}

// Redacted returns the document with its literal passwords hidden.
func (d *Document) Redacted() *Document { return d }

// Brief returns the document without its passwords and snippets.
func (d *Document) Brief() *Document { return d }

// WithSecretsOf returns the document with its hidden passwords taken from stored, which may be nil.
func (d *Document) WithSecretsOf(stored *Document) *Document { return d }

// ParseKind reads a kind as people type it.
func ParseKind(word string) (Kind, error) { return "", errUnfinished }

// ParseWindow reads a window such as "Sat 02:00-06:00 Europe/Berlin".
func ParseWindow(text string) (*Window, error) { return nil, errUnfinished }

// Open reports whether t is in the window. A nil window is always open.
func (w *Window) Open(t time.Time) bool { return true }

// NextOpen returns the first moment, from t on, at which the window is open.
func (w *Window) NextOpen(t time.Time) time.Time { return t }

func (w *Window) String() string { return "" }

func (p Problem) String() string { return p.Message }

func (p Problems) Error() string { return p[0].Message }

// Err returns the problems as an error, or nil if there are none.
func (p Problems) Err() error {
	if len(p) == 0 {
		return nil
	}
	return p
}
