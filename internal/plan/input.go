package plan

import (
	"time"

	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// Input is all that a plan depends on.
type Input struct {
	Now  time.Time
	Site Site
	// Ref names the document, which is in Set unless only its helpers are left.
	Ref spec.Ref
	Set *spec.Set
	// Paused is true when the document, or everything, is paused.
	Paused bool
	Intent Intent
	Memory Known

	Cluster Cluster
	Images  Images
	// Secret returns the text of a named secret.
	Secret func(name string) (string, error)
	// Leaving reports whether another document is being deleted or released.
	Leaving func(spec.Ref) bool
	// Recall returns the Memory of another document.
	Recall func(spec.Ref) Known

	Facts    Facts
	Attempts map[string]Attempt
	// Held is the turn that the guest has been given.
	Held Level
}

// Site is what is the same for every document.
type Site struct {
	Installation string
	// Pool holds our helper guests.
	Pool string
	// Release is the major release of Proxmox VE.
	Release int
	// Self is the guest that the orchestrator runs in, or zero.
	Self int
}

// Intent is what people have asked of a document, beside its text.
type Intent struct {
	// Changed is when the document last changed.
	Changed time.Time `json:"changed,omitzero"`
	// Adopt and Retried are when an apply with --adopt, and a retry, last came.
	Adopt   time.Time `json:"adopt,omitzero"`
	Retried time.Time `json:"retried,omitzero"`
	Paused  bool      `json:"paused,omitempty"`
	Request Request   `json:"request,omitzero"`
}

// Request is the latest command on a guest or Disk.
type Request struct {
	Type RequestType `json:"type"`
	At   time.Time   `json:"at"`
	// Digest ties a rollback or an abort to the image that it was asked about, so
	// that one which comes late takes no other away.
	Digest image.Digest `json:"digest,omitempty"`
	// Halts makes a rollback block its digest for every guest of the Image.
	Halts bool `json:"halts,omitempty"`
	// Blank is set on a recreation that was asked for when the guest was gone already.
	Blank bool `json:"blank,omitempty"`
	// KeepData and DeleteData say what a delete does with own volumes.
	KeepData   bool `json:"keepData,omitempty"`
	DeleteData bool `json:"deleteData,omitempty"`
}

// RequestType names a command.
type RequestType string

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

// Leaves reports whether the request ends with the document gone.
func (r Request) Leaves() bool { return r.Type == Delete || r.Type == Release }

// Cluster is Proxmox as last seen.
type Cluster interface {
	// Guest returns nil if the vmid is free, or its config has not been read.
	Guest(vmid int) *Guest
	// Taken reports whether some guest has the vmid, read or not.
	Taken(vmid int) bool
	// Marked returns the guests that bear our mark for a document, by vmid.
	Marked(spec.Ref) []*Guest
	// Named returns the guests with a name or hostname, by vmid.
	Named(name string) []*Guest
	// Users returns the guests whose References hold a volume, by vmid.
	Users(volume string) []*Guest
	// Hiding names a node that may hold the document's guest unseen, or is "".
	Hiding(spec.Ref) string
	HasNode(node string) bool
	Online(node string) bool
	Storage(node, name string) (Storage, bool)
	Replicated(vmid int) bool
}

// Images is what the agents have, and how each Image's rollout stands.
type Images interface {
	Choose(name string) supply.Choice
	Locate(supply.Need) supply.Delivery
	// Identify returns the image that a volume holds, as a node sees it.
	Identify(node, volume string) (image.Digest, bool)
	// Intent is what people have asked of the Image.
	Intent(name string) Intent
	// HaltedBy names the guest on which a digest failed, or is "".
	HaltedBy(name string, digest image.Digest) string
	// SnippetPlace returns a storage for a guest's snippets, and the nodes that
	// should have them.
	SnippetPlace(node string) (storage string, nodes []string, err error)
}

// Facts are the answers to Looks. They hold until the next write.
type Facts struct {
	// Snapshots are part of a config, and hold only for the version that was read before them.
	Snapshots  map[ConfigVersion]Snapshots
	Belongings map[int]Belongings
	Volumes    map[LookVolumes][]StoredVolume
	// Privileges are the token's on the guest, and nil until they are read.
	Privileges []string
	// Power is the guest's, and nil until it is read.
	Power *PowerHistory
	// Reserved is the vmid that Reserve found.
	Reserved int
	// Denied says why TakeTurn got no turn.
	Denied *status.Condition
}

// ConfigVersion is one state of a guest's config.
type ConfigVersion struct {
	VMID   int
	Digest string
}

// Version returns the state in which the guest was read.
func (g *Guest) Version() ConfigVersion { return ConfigVersion{g.VMID, g.Digest} }

// Attempt is what came of a step so far.
type Attempt struct {
	Done     bool
	Failures int
	// Refusals counts the failures that are not likely to pass by themselves.
	Refusals int
	// Final is true for a failure that no retry would mend.
	Final bool
	// Taken is the vmid that the first try to make a guest found in use.
	Taken int
	// Futile is true when Proxmox accepts the step, and nothing changes.
	Futile    bool
	Condition status.Condition
	RetryAt   time.Time
}

const maxRefusals = 3

// GaveUp reports whether an operation should stop counting on the step.
func (a Attempt) GaveUp() bool { return a.Final || a.Refusals >= maxRefusals }

// Turn is a guest's place in the pace of its Image and group.
type Turn struct {
	Level Level
	Image string
	Group string
	// Urgent does not wait for a soak.
	Urgent bool
}

// Level says how far a Turn lets a guest go.
type Level int

// The levels.
const (
	NoTurn  Level = iota
	Prepare       // may copy the image
	Disrupt       // may be down
)
