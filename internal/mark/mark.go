// Package mark defines the block that we keep in a guest's notes. It says that
// the guest is ours and holds all that a later run needs to go on, so Proxmox
// remembers even when our store does not.
package mark

import (
	"maps"
	"slices"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

// Version is the format that this release writes. Every earlier one is read.
const Version = 2

// Mark is the content of the block.
type Mark struct {
	Version      int    `json:"version"`
	Installation string `json:"installation"`
	Role         Role   `json:"role"`
	// Kind and Name are the document that the guest is, or that it serves.
	Kind spec.Kind `json:"kind"`
	Name string    `json:"name"`
	// Set owns that document.
	Set string `json:"set,omitempty"`
	// VMID and UUID are the bearer's own, so that a clone is not taken for it.
	VMID int    `json:"vmid"`
	UUID string `json:"uuid,omitempty"`
	// Revision rises with each write, which tells the notes of a backup from the latest. A guest's begins at the time.
	Revision int `json:"revision,omitempty"`
	// Writer tells apart orchestrators that share an installation's name and no store.
	Writer Writer `json:"writer,omitzero"`

	// RoleGuest.

	// Boot is set while the boot disk is one that we made, and so may discard.
	Boot *Origin `json:"boot,omitempty"`
	// OCI is set while a container's root is from an OCI image. Overridden then has the image's
	// value of each option or variable that the document names. It is never changed in place.
	OCI        *OCI              `json:"oci,omitempty"`
	Overridden map[string]string `json:"overridden,omitempty"`
	// Media are the Images in CD drives, by slot.
	Media map[string]Origin `json:"media,omitempty"`
	// Home is the node that the document named when we last acted on it.
	Home    string   `json:"home,omitempty"`
	Managed Managed  `json:"managed,omitempty"`
	Volumes []Volume `json:"volumes,omitempty"`
	// Allocating are the empty slots in which we are making a VM's data volumes, or mount points with keepattrs.
	Allocating []string `json:"allocating,omitempty"`
	// Mounts is the id of the mounts that a check last saw in the VM.
	Mounts  string   `json:"mounts,omitempty"`
	Blocked []Block  `json:"blocked,omitempty"`
	Failure *Failure `json:"failure,omitempty"`
	// Orphans are the boot disks that version 1 left in no config, after a reassignment was cut.
	Orphans []string `json:"strays,omitempty"`
	// Operations counts the operations begun.
	Operations int `json:"operations,omitempty"`
	// Test marks a guest that we made to try a file, and delete with all its volumes.
	Test bool `json:"test,omitempty"`
	// Spare is true from a scale-in until the replica is started again.
	Spare bool `json:"spare,omitempty"`
	// Returned is when the guest last passed its check after a rebuild or restart,
	// which is where a soak begins.
	Returned time.Time `json:"returned,omitzero"`
	// Soak is set from the start of an operation until the check at the end of its soak.
	Soak *Soak `json:"soak,omitempty"`
	// Served is when the last request that began an operation was made.
	Served    time.Time  `json:"served,omitzero"`
	Operation *Operation `json:"operation,omitempty"`

	// Previous is on a staging guest, or on the guest itself when a snapshot
	// kept the disk from leaving it.
	Previous *Previous `json:"previous,omitempty"`
	// Snapshots are the ones that we took or are about to, oldest first. We touch no other.
	Snapshots []Snapshot `json:"snapshots,omitempty"`
	Freeing   *Freeing   `json:"freeing,omitempty"`

	Staged     *Staged     `json:"staged,omitempty"`     // RoleStaging, RoleBase
	Recreation *Recreation `json:"recreation,omitempty"` // RoleParking
	Held       *Held       `json:"held,omitempty"`       // RoleHolder
}

// Writer is who last changed a guest, and for which document.
type Writer struct {
	// Store is the id of the orchestrator's store.
	Store string `json:"store"`
	// Document is a fingerprint of what the document asked of Proxmox.
	Document string `json:"document"`
}

// Role says what a marked guest is for.
type Role string

// The roles. Only RoleGuest is ever started.
const (
	RoleGuest   Role = "guest"   // what a VM or Container document describes
	RoleStaging Role = "staging" // holds a guest's next or previous boot disk
	RoleParking Role = "parking" // holds a guest's volumes while it is recreated
	RoleHolder  Role = "holder"  // owns a Disk, or a deleted container's data
	RoleBase    Role = "base"    // a template with an Image's file, from which boot disks are cloned
)

// Ref returns the document that the mark belongs to.
func (m *Mark) Ref() spec.Ref { return spec.Ref{Kind: m.Kind, Name: m.Name} }

// Clone returns a copy whose maps, lists and Operation can be changed. What
// the other pointers lead to is never changed in place.
func (m *Mark) Clone() *Mark {
	clone := *m
	clone.Media = maps.Clone(m.Media)
	clone.Managed = maps.Clone(m.Managed)
	clone.Volumes = slices.Clone(m.Volumes)
	clone.Allocating = slices.Clone(m.Allocating)
	clone.Blocked = slices.Clone(m.Blocked)
	clone.Snapshots = slices.Clone(m.Snapshots)
	clone.Orphans = slices.Clone(m.Orphans)
	if m.Operation != nil {
		clone.Operation = new(*m.Operation)
	}
	return &clone
}

// Latest returns the last time in the mark that a later command must come after.
func (m *Mark) Latest() time.Time {
	times := []time.Time{m.Served}
	for _, block := range m.Blocked {
		times = append(times, block.At)
	}
	if m.Failure != nil {
		times = append(times, m.Failure.At)
	}
	if op := m.Operation; op != nil && op.Failure != nil {
		times = append(times, op.Failure.At)
	}
	if m.Recreation != nil {
		times = append(times, m.Recreation.Guest.Latest())
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

// Digests returns every image that the bearer runs, holds or is about to get.
func (m *Mark) Digests() []image.Digest {
	origins := []*Origin{m.Boot}
	for _, origin := range m.Media {
		origins = append(origins, &origin)
	}
	if m.Operation != nil {
		origins = append(origins, m.Operation.Old.Origin, m.Operation.New.Origin)
	}
	if m.Previous != nil {
		origins = append(origins, m.Previous.Origin)
	}
	if m.Staged != nil {
		origins = append(origins, &m.Staged.Origin)
	}
	var digests []image.Digest
	if m.Recreation != nil && m.Recreation.Guest != nil {
		digests = m.Recreation.Guest.Digests()
	}
	for _, origin := range origins {
		if origin != nil {
			digests = append(digests, origin.Digest)
		}
	}
	return digests
}

// Origin is the image that a boot disk was made from, or that a CD drive holds.
type Origin struct {
	Image string `json:"image"`
	File  string `json:"file"`
	// Digest is empty when the file changed while it was being copied.
	Digest image.Digest `json:"digest,omitempty"`
	Since  time.Time    `json:"since,omitzero"`
	// Untried is true for a boot disk that its guest got while stopped, until it is seen to run.
	Untried bool `json:"untried,omitempty"`
	// Unchecked is true for one that we started the guest on, and that has yet to pass its check.
	Unchecked bool `json:"unchecked,omitempty"`
	// Volume and Node identify a container's root or an ISO, which have no serial.
	Volume string `json:"volume,omitempty"`
	Node   string `json:"node,omitempty"`
	// Fitted is true for a root whose template was fitted. KeysOn names the volume that was made with a folder for the host keys.
	Fitted bool   `json:"fitted,omitempty"`
	KeysOn string `json:"keysOn,omitempty"`
}

// serialLength is all that Proxmox allows.
const serialLength = 20

// Serial returns the drive serial that shows a disk to be of this origin. It
// follows the disk through snapshots and restores, where the notes do not.
func (o Origin) Serial() string { return o.Digest.Prefix(serialLength) }

// Volume ties what a document calls a volume to where it was last seen.
type Volume struct {
	// Name is an own volume's name or slot. Other names start with "@".
	Name string `json:"name"`
	// Slot is where it is attached, or is about to be. Unused is its key while
	// it is detached.
	Slot   string `json:"slot,omitempty"`
	Unused string `json:"unused,omitempty"`
	// ID is empty for a volume that is gone.
	ID string `json:"id,omitempty"`
	// Options are the sub-keys that no document named, and that detaching forgets.
	Options string `json:"options,omitempty"`
	// SizeBytes is the size of a volume that we detached, which the config forgets too.
	SizeBytes int64 `json:"sizeBytes,omitempty"`
	// Left is true for a dropped volume that someone attached again, where it stays.
	Left bool `json:"left,omitempty"`
	// MovedFrom is set when someone else moved the volume off that storage.
	MovedFrom string `json:"movedFrom,omitempty"`
	// Boots is true for a volume in the boot order, which detaching forgets.
	Boots bool `json:"boots,omitempty"`
	// Inferred is true for an earlier boot disk that may be other data.
	Inferred bool `json:"inferred,omitempty"`
	// Made is true for an own volume that we allocated, and Mounted once a check has
	// seen a volume mounted. Only one that is made and never mounted may be formatted.
	Made    bool `json:"made,omitempty"`
	Mounted bool `json:"mounted,omitempty"`
	// Serial is that of its drive, if no other drive had it too.
	Serial string `json:"serial,omitempty"`
	// Mount is true for a volume with mp, and Persists for the one that keeps host keys and persist.
	Mount    bool `json:"mount,omitempty"`
	Persists bool `json:"persists,omitempty"`
}

// Block is a digest that the guest must not be given again.
type Block struct {
	Digest image.Digest `json:"digest"`
	At     time.Time    `json:"at"`
	// Halts is true when the image failed, which stops it for every guest.
	Halts bool `json:"halts,omitempty"`
	// Asked is true for a halt that a command on the Image made, and not this guest.
	Asked bool `json:"asked,omitempty"`
}

// Failure is how the last operation went wrong.
type Failure struct {
	Reason  status.Reason `json:"reason"`
	Message string        `json:"message"`
	At      time.Time     `json:"at"`
	Digest  image.Digest  `json:"digest,omitempty"`
	// Down is true when the guest served before, and does not now.
	Down bool `json:"down,omitempty"`
	// Unstarted is true when Proxmox did not start a VM, which says nothing of its image.
	Unstarted bool `json:"unstarted,omitempty"`
	// Revive is true while a shutdown that timed out may still take effect.
	Revive bool `json:"revive,omitempty"`
}

// Held is what a holder owns.
type Held struct {
	// Volume is empty until it is allocated or handed over, and on a container.
	Volume    string `json:"volume,omitempty"`
	SizeBytes int64  `json:"sizeBytes,omitempty"`
	// Node is where the volume was made, which a migration of its holder does not change.
	Node string `json:"node,omitempty"`
	// Source is the id that a Disk, or the latest of a container's volumes, had
	// before it was handed over.
	Source string `json:"source,omitempty"`
	// Key is where that volume of a container goes in its holder.
	Key string `json:"key,omitempty"`
	// Existed is true when the Disk was there before this mark, so none is to be made.
	Existed bool `json:"existed,omitempty"`
	// Mounted is true once a VM has been seen to mount the Disk, which is then never formatted.
	Mounted bool `json:"mounted,omitempty"`
	// From is the container that the data came from, and Since its delete.
	From  spec.Ref  `json:"from,omitzero"`
	Since time.Time `json:"since,omitzero"`
	// PlaceholderRoot is true when the holder's root is only there because it needs one.
	PlaceholderRoot bool `json:"stubRoot,omitempty"`
	// Names and Sizes describe a container's volumes, by key in the holder.
	Names map[string]string `json:"names,omitempty"`
	Sizes map[string]int64  `json:"sizes,omitempty"`
}
