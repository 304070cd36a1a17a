package mark

import (
	"time"

	"pve-operator/internal/image"
)

// Operation is work that takes several writes and may stop the guest. It is
// written down before the first of them, and says what the config cannot.
type Operation struct {
	Type  OperationType `json:"type"`
	Phase Phase         `json:"phase"`
	// Node and Generation are where the guest was, and its vmgenid, when the ids of
	// its volumes were recorded.
	Node       string    `json:"node,omitempty"`
	Generation string    `json:"generation,omitempty"`
	Started    time.Time `json:"started"`
	// Running says that the guest is to run when the operation ends.
	Running bool `json:"running,omitempty"`
	// HAState and Protected are put back when the operation ends.
	HAState   string `json:"haState,omitempty"`
	Protected bool   `json:"protected,omitempty"`
	// Failure is why the operation is being undone, or the one that a rollback answers.
	Failure *Failure `json:"failure,omitempty"`

	// FailedCheck is true when that is a failed start or check, so the guest may hang.
	FailedCheck bool `json:"failedCheck,omitempty"`

	// Stopped is true once all that needs the guest stopped has been done.
	Stopped bool `json:"stopped,omitempty"`
	// Source is the file that a new guest was made from, until it is confirmed.
	Source Source `json:"source,omitzero"`
	// Cloned is true while a new guest still has the options of its base.
	Cloned bool `json:"cloned,omitempty"`

	// Slot gets New in place of Old: a boot disk, or a restart's boot medium.
	Slot string `json:"slot,omitempty"`
	Old  Boot   `json:"old,omitzero"`
	New  Boot   `json:"new,omitzero"`
	// Staging is the guest that hands New over, into the unused key Inbox.
	Staging int    `json:"staging,omitempty"`
	Inbox   string `json:"inbox,omitempty"`
	// Unlisted are the volumes that the guest owned outside its config when it began.
	// It is nil for an operation of version 1, which did not look.
	Unlisted []string `json:"unlisted,omitzero"`
	// Replicated is true if the stop, and the beforeStop hook with it, waits until New is on the other nodes.
	Replicated bool `json:"replicated,omitempty"`
	// Reset is what a recreation does to the options, beside the new boot disk.
	Reset *Reset `json:"reset,omitempty"`
	// Snapshot is the one to take once the guest has stopped.
	Snapshot string `json:"snapshot,omitempty"`
	// Rewind is set until the data is back as a snapshot has it, or that is given up.
	Rewind *Rewind `json:"rewind,omitempty"`
	// Rewound names that snapshot from then on.
	Rewound string `json:"rewound,omitempty"`
	// Unused are the unused keys that held other volumes when it began.
	Unused []string `json:"unused,omitempty"`
	// Others is a fingerprint of the ids of the guest's other volumes.
	Others string `json:"others,omitempty"`
}

// Digest returns the image that the operation puts in place, if it does so.
func (o *Operation) Digest() image.Digest {
	if o.New.Origin == nil {
		return ""
	}
	return o.New.Origin.Digest
}

// Reset has the options that a recreation changes, before and after. An empty one is absent.
type Reset struct {
	From map[string]string `json:"from"`
	To   map[string]string `json:"to"`
}

// OperationType names an operation.
type OperationType string

// The operations.
const (
	Create   OperationType = "create"
	Restart  OperationType = "restart"
	Stop     OperationType = "stop"
	Replace  OperationType = "replace"
	Rollback OperationType = "rollback"
	Recreate OperationType = "recreate"
)

// Phase is the direction in which an operation is going.
type Phase string

// The phases.
const (
	Forward Phase = "forward"
	Commit  Phase = "commit" // the guest is healthy; only tidying is left
	Undo    Phase = "undo"
)

// Soak is a second check that a guest still owes.
type Soak struct {
	// Rebuilt is true when a new boot disk is on trial, and not only a restart.
	Rebuilt bool `json:"rebuilt,omitempty"`
	// Failure is how the guest failed, from the verdict until its rollback begins.
	Failure string `json:"failure,omitempty"`
}

// Source is an image file as it was when a copy began.
type Source struct {
	Volume string `json:"volume"`
	Stamp  string `json:"stamp"`
	// Witness is the node whose agent can tell whether the file changed.
	Witness string `json:"witness,omitempty"`
}

// Boot is a boot disk, with all that it takes to put it in its slot.
type Boot struct {
	Volume string `json:"volume,omitempty"`
	// Options is the drive's property string without its volume.
	Options string `json:"options,omitempty"`
	// Settings are the guest's options that belong to this disk, such as a
	// container's ostype. An empty one is absent.
	Settings map[string]string `json:"settings,omitempty"`
	// OCI is set for a root from an OCI image.
	OCI *OCI `json:"oci,omitempty"`
	// Origin is nil for a disk that we did not make. Such a disk is data.
	Origin *Origin `json:"origin,omitempty"`
	// Inferred is true once Volume may name other data. It is then never freed.
	Inferred bool `json:"inferred,omitempty"`
	// Kept is true for a disk that its guest's document did not give up.
	Kept bool `json:"kept,omitempty"`
}

// IsData reports whether only a request may free the disk.
func (b Boot) IsData() bool { return b.Origin == nil || b.Inferred || b.Kept }

// Staged is the next boot disk, on a staging guest, or the image in a base.
type Staged struct {
	Origin Origin `json:"origin"`
	// Source is zero for a clone, and for a base once its copy is confirmed.
	Source  Source `json:"source,omitzero"`
	Storage string `json:"storage"`
	// Slot is where a base has the disk, and so where its clones have it.
	Slot string `json:"slot,omitempty"`
	// SizeBytes is the size that the document asked for.
	SizeBytes int64 `json:"sizeBytes,omitempty"`
	// Volume is set once the file is known not to have changed during the copy.
	Volume string `json:"volume,omitempty"`
}

// Previous is a boot disk that has been replaced.
type Previous struct {
	Boot
	Since time.Time `json:"since"`
	// Storage is where the disk is while it changes hands, and so has no id.
	Storage string `json:"storage,omitempty"`
	// Discarded is true for a disk that nobody will roll back to.
	Discarded bool `json:"discarded,omitempty"`
}

// Recreation is what a parking guest knows of the guest that it stands in for:
// enough to make that guest again as it was.
type Recreation struct {
	Phase RecreationPhase `json:"phase"`
	// Guest is the old guest's mark, with the operation in it.
	Guest   *Mark             `json:"guest"`
	Notes   string            `json:"notes,omitempty"`
	Config  map[string]string `json:"config"`
	Pool    string            `json:"pool,omitempty"`
	HAGroup string            `json:"haGroup,omitempty"`
	Parked  []Parked          `json:"parked"`
	// StandIn is the root that a restored container has until its own is back.
	StandIn string `json:"standIn,omitempty"`
	// OldTemplate and NewTemplate are files that give a container the raw lines of the old root, and of a rollback's new one.
	OldTemplate string `json:"oldTemplate,omitempty"`
	NewTemplate string `json:"newTemplate,omitempty"`
}

// RecreationPhase is how far a Recreation has come.
type RecreationPhase string

// The phases of a Recreation. The last two are reached only on failure.
const (
	Park    RecreationPhase = "park"    // empty and destroy the old guest
	Build   RecreationPhase = "build"   // make, fill and check the new one
	Repark  RecreationPhase = "repark"  // empty and destroy the new one
	Restore RecreationPhase = "restore" // make and fill the old one again
)

// Parked is one volume's way to a parking guest and back.
type Parked struct {
	// Key and Volume are its key and id in the guest that gives it up.
	Key    string `json:"key"`
	Volume string `json:"volume"`
	// Was is its id in the old guest, once Volume is that in the new one.
	Was string `json:"was,omitempty"`
	// At is its key in the parking guest.
	At string `json:"at"`
	// Stays is true for a volume that the new guest has a replacement for.
	Stays bool `json:"stays,omitempty"`
	// Incoming is true for the previous root that a rollback puts back. The parking guest had it from the start.
	Incoming bool `json:"incoming,omitempty"`
}
