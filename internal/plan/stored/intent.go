// Package stored defines what the store keeps of a document beside its text.
package stored

import (
	"cmp"
	"slices"
	"time"

	"pve-operator/internal/image"
)

// Intent is what people have asked of a document, beside its text. Its times are a
// sequence: each is later than all that was on record before, whatever the clock said.
type Intent struct {
	// Changed is when the document last changed.
	Changed time.Time `json:"changed,omitzero"`
	// Adopt and Retried are when an apply with --adopt, and a retry, last came.
	Adopt   time.Time `json:"adopt,omitzero"`
	Retried time.Time `json:"retried,omitzero"`
	Paused  bool      `json:"paused,omitempty"`
	Request Request   `json:"request,omitzero"`
	// Restored is true for a document from a backup, until it is applied again.
	Restored bool `json:"restored,omitempty"`
	// Set owns the document, or is "".
	Set string `json:"set,omitempty"`
	// Placement follows from the document, and from the drains that people have asked for.
	Placement Placement `json:"placement,omitzero"`
}

// Placement is the node that we have chosen for a guest.
type Placement struct {
	// Home is where it belongs. For a document that names one node, it is set only beside From.
	Home string `json:"home,omitempty"`
	// From is the node whose drain sent it to Refuge. It stays until the guest is home again.
	From   string `json:"from,omitempty"`
	Refuge string `json:"refuge,omitempty"`
	// Obstacle gives each node's cause, when none would do.
	Obstacle string `json:"obstacle,omitempty"`
}

// Target returns the node that the guest is to be on, or "". Named is that of its document, if that names one.
func (p Placement) Target(named string) string {
	if named != "" && named != p.Home {
		return named
	}
	return cmp.Or(p.Refuge, p.Home)
}

// Latest returns the place of the last command in the document's sequence.
func (i Intent) Latest() time.Time { return Latest(i.Changed, i.Adopt, i.Retried, i.Request.At) }

// Latest returns the latest of some times.
func Latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// Request is the latest command on a guest or Disk.
type Request struct {
	Type RequestType `json:"type"`
	At   time.Time   `json:"at"`
	// Digest ties a rollback or an abort to the image that it was asked about, so
	// that one which comes late takes no other away.
	Digest image.Digest `json:"digest,omitempty"`
	// Halts makes a rollback block its digest for every guest of the Image.
	Halts bool `json:"halts,omitempty"`
	// Snapshot is the one to which a rollback rewinds the data, if it does.
	Snapshot string `json:"snapshot,omitempty"`
	// Blank is set on a recreation that was asked for when the guest was gone already.
	Blank bool `json:"blank,omitempty"`
	// KeepData and DeleteData say what a delete does with own volumes.
	KeepData   bool `json:"keepData,omitempty"`
	DeleteData bool `json:"deleteData,omitempty"`
}

// RequestType names a command.
type RequestType string

// Leaves reports whether the request ends with the document gone.
func (r Request) Leaves() bool { return r.Type == Delete || r.Type == Release }

// The commands.
const (
	Rebuild  RequestType = "rebuild"
	Recreate RequestType = "recreate"
	Rollback RequestType = "rollback"
	Restart  RequestType = "restart"
	Abort    RequestType = "abort"
	Delete   RequestType = "delete"
	Release  RequestType = "release"
)
