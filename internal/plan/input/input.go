// Package input is all that a plan depends on, and the checks on it that guests
// and Disks share.
package input

import (
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/rootonly"
	"pve-operator/internal/spec"
)

// Input is all that a plan depends on. Within one plan, a question always gets the same answer.
type Input struct {
	Now  time.Time
	Site Site
	// Ref names the document, which is in Set unless only its helpers are left.
	Ref spec.Ref
	Set *spec.Set
	// Paused is true when the document, or everything, is paused.
	Paused bool
	Intent stored.Intent
	Stored stored.GuestState

	Cluster Cluster
	Images  Images
	// Secret returns the text of a named secret, and SecretHash what stands for that in a name that others can read.
	Secret, SecretHash func(name string) (string, error)
	// Leaving reports whether another document is being deleted or released.
	Leaving func(spec.Ref) bool
	// Recall returns the stored state of another document.
	Recall func(spec.Ref) stored.GuestState
	// Peer returns how another guest stands.
	Peer func(spec.Ref) Peer
	// Drained are the nodes that our guests keep off.
	Drained []string

	Answers  Answers
	Attempts map[step.ID]Attempt
	// Held is the permit that the guest has been given.
	Held step.Level
}

// Peer is what a guest that waits for another sees of its status.
type Peer struct {
	Reason  status.Reason
	Running bool
	// Digest is what it has, and Newest what its Image meant when it was last planned for.
	Digest, Newest image.Digest
	// Busy is true while it is down, or on its way to another boot disk.
	Busy, Soaks, Outdated bool
	Held                  step.Level
}

// Site is what is the same for every document.
type Site struct {
	Installation string
	// Store is the id of our store, which a standby shares.
	Store string
	// Pool holds our helper guests.
	Pool string
	// Release is the major release of Proxmox VE.
	Release int
	// Minor is the 2 of 9.2.
	Minor int `json:",omitempty"`
	// Self is the guest that the orchestrator runs in, or zero.
	Self int
}

// Cluster is Proxmox as last seen.
type Cluster interface {
	// Guest returns nil if the vmid is free, or its config has not been read.
	Guest(vmid int) *cluster.Guest
	// Taken reports whether some guest has the vmid, read or not.
	Taken(vmid int) bool
	// Marked returns the guests that bear our mark for a document, by vmid.
	Marked(spec.Ref) []*cluster.Guest
	// Named returns the guests with a name or hostname, by vmid.
	Named(name string) []*cluster.Guest
	// Users returns the guests whose References hold a volume, by vmid.
	Users(volume string) []*cluster.Guest
	// Hiding names a node that may hold the document's guest unseen, or is "".
	Hiding(spec.Ref) string
	Node(name string) (cluster.Node, bool)
	Online(node string) bool
	Storage(node, name string) (cluster.Storage, bool)
	// Replication returns a guest's jobs, as they stood up to a minute ago.
	Replication(vmid int) []cluster.ReplicationJob
}

// Images is what the agents have, and how each Image's rollout stands.
type Images interface {
	Choose(name string) supply.Choice
	Locate(supply.Need) supply.Delivery
	// Identify returns the image that a volume holds, as a node sees it.
	Identify(node, volume string) (image.Digest, bool)
	// OCI describes an image that is an OCI archive, and is nil for any other.
	OCI(image.Digest) *image.OCI
	// Intent is what people have asked of the Image.
	Intent(name string) stored.Intent
	// HaltedBy names the guest on which a digest failed, or is "".
	HaltedBy(name string, digest image.Digest) string
	// SnippetPlace returns a storage for a guest's snippets, and the nodes that
	// should have them.
	SnippetPlace(node string) (storage string, nodes []string, err error)
}

// Answers are those to queries. They hold until the next write.
type Answers struct {
	// Snapshots are part of a config, so they go by the Version that was read before them.
	Snapshots  map[string]cluster.Snapshots
	Belongings map[int]cluster.Belongings
	Volumes    map[string][]cluster.StoredVolume
	// Replication and Mounts go by Version too, and Migrations by node.
	Replication map[string][]cluster.ReplicationJob `json:",omitempty"`
	Mounts      map[string]cluster.Mounts           `json:",omitempty"`
	Migrations  map[string]cluster.Migration        `json:",omitempty"`
	// Missing says why something is not there. It is "" for what is, or may be.
	Missing map[string]string `json:",omitempty"`
	// Verdicts are what nodes say to changes that only root may make.
	Verdicts map[string]rootonly.Verdict `json:",omitempty"`
	// Privileges are the token's on the guest, and nil until they are read.
	Privileges []string
	// Power is the guest's, and nil until it is read.
	Power *cluster.PowerHistory
	// Reserved is what Reserve found.
	Reserved Reservation
	// Denied says why TakePermit got no permit.
	Denied *status.Condition
}

// Reservation is a free vmid in the range of a role.
type Reservation struct {
	Role mark.Role
	VMID int
}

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

const maxTries = 3

// GaveUp reports whether an operation should stop counting on the step.
func (a Attempt) GaveUp() bool { return a.Final || a.Refusals >= maxTries }

// KeepsFailing is GaveUp for a query, which others can do without whatever the cause.
func (a Attempt) KeepsFailing() bool { return a.Failures >= maxTries }

// Attempt returns what came of an outcome's step so far. A wait has none.
func (in *Input) Attempt(o *step.Outcome) Attempt {
	if !o.Runs() {
		return Attempt{}
	}
	return in.Attempts[o.Step.ID]
}

// Once is for a step that leaves no trace in Proxmox, and is safe to repeat after a crash.
func (in *Input) Once(o *step.Outcome) *step.Outcome { return o.If(!in.Attempt(o).Done) }

// Command returns a pvectl command on this document.
func (in *Input) Command(verb string) string { return "pvectl " + verb + " " + in.Ref.String() }

// ResumeCommand returns the command that ends the document's pause.
func (in *Input) ResumeCommand() string {
	if in.Intent.Paused {
		return in.Command("resume")
	}
	return "pvectl resume --all"
}

// MayAdopt reports whether an apply with --adopt is yet to be dealt with.
func (in *Input) MayAdopt() bool { return in.Intent.Adopt.After(in.Stored.Adopted) }

// LeavingReason is the reason in status while a delete or a release is served.
func (in *Input) LeavingReason() status.Reason {
	if in.Intent.Request.Type == stored.Release {
		return status.Releasing
	}
	return status.Deleting
}

// Forget is the last step of a delete or a release.
func (in *Input) Forget() *step.Outcome {
	return step.Run(step.Forget{}, "forget the document").Because(in.LeavingReason(), "").EvenIfPaused()
}
