package plan

import (
	"reflect"
	"slices"
	"time"

	"pve-operator/internal/mark"
)

// Known is what we remember of a guest outside its notes: what must outlast the
// guest, and what does not belong where every auditor can read it.
type Known struct {
	// VMID is that of the guest, or of a Disk's holder.
	VMID int `json:"vmid,omitempty"`
	// Made is true once the guest has been seen with our mark.
	Made bool   `json:"made,omitempty"`
	UUID string `json:"uuid,omitempty"`
	// Seen, Operations and Volumes are how the guest stood, its count of operations
	// and its volumes, at the last look that left no doubt about them.
	Seen       Sighting     `json:"seen,omitzero"`
	Operations int          `json:"operations,omitempty"`
	Volumes    KnownVolumes `json:"volumes,omitempty"`
	Unwritten  Unwritten    `json:"unwritten,omitzero"`
	// Doubt is how the guest stood when its volumes were first found displaced.
	Doubt Doubt `json:"doubt,omitzero"`
	// Missed are the ids in its document that once named nothing, and so may name other data by now.
	Missed []string `json:"missed,omitempty"`
	// Latest is the last operation that the notes had.
	Latest KnownOperation `json:"latest,omitzero"`
	// Original is true while the boot disk is one that we did not make.
	Original bool `json:"original,omitempty"`
	// Adopted and Served are the times of the last adoption and request dealt with.
	Adopted time.Time `json:"adopted,omitzero"`
	Served  time.Time `json:"served,omitzero"`
	// Password and Snippets are fingerprints of what was last sent.
	Password string `json:"password,omitempty"`
	Snippets string `json:"snippets,omitempty"`
	// Unseen lists the options, written at UnseenSince, that the guest sees only
	// at its next start although Proxmox does not show them as pending.
	Unseen      []string  `json:"unseen,omitempty"`
	UnseenSince time.Time `json:"unseenSince,omitzero"`
	// Drained is true from a beforeStop hook until afterStart has run, or an
	// operation that will run it has begun.
	Drained bool `json:"drained,omitempty"`
	// Unchecked is true from a start outside an operation until its mounts are checked.
	Unchecked bool `json:"unchecked,omitempty"`
	// Parking is the guest that holds its volumes during a recreation.
	Parking int `json:"parking,omitempty"`
	// SeenStopped is since when a soaking guest has been seen not to run.
	SeenStopped time.Time `json:"seenStopped,omitzero"`
	// CloudInitStale is true until the cloud-init drive has the latest options.
	CloudInitStale bool `json:"cloudInitStale,omitempty"`

	Root KnownRoot `json:"root,omitzero"`
	Disk KnownDisk `json:"disk,omitzero"`
}

// Equal reports whether two memories are the same. Copies share their lists, so
// those are replaced, and never changed in place.
func (k Known) Equal(other Known) bool { return reflect.DeepEqual(k, other) }

// KnownVolumes are a guest's own volumes and its boot disk, in the order of their names.
type KnownVolumes []KnownVolume

// KnownVolume is the store's copy of a record in the notes.
type KnownVolume struct {
	Name string `json:"name"`
	// ID is empty for a volume that is gone.
	ID string `json:"id,omitempty"`
}

func (volumes KnownVolumes) named(name string) (KnownVolume, bool) {
	if i := slices.IndexFunc(volumes, func(v KnownVolume) bool { return v.Name == name }); i >= 0 {
		return volumes[i], true
	}
	return KnownVolume{}, false
}

// Unwritten are the records of a guest's own volumes while its notes are behind.
type Unwritten struct {
	Records []mark.Volume `json:"records,omitempty"`
	// Over is a fingerprint of the records in the notes, which these replace.
	Over string `json:"over"`
}

// Doubt is what changes when a guest's volumes may get other ids. The zero value is no doubt.
type Doubt struct {
	Sighting
	// Parent is the guest's latest snapshot.
	Parent string `json:"parent,omitempty"`
	// IDs is a fingerprint of its volumes' ids, or empty if an operation was changing them.
	IDs string `json:"ids,omitempty"`
}

func (d Doubt) stands() bool { return d != Doubt{} }

// KnownOperation tells an operation that is under way from one that old notes bring back.
type KnownOperation struct {
	Started time.Time `json:"started"`
	Ended   bool      `json:"ended,omitempty"`
}

// KnownDisk is what we remember of a Disk.
type KnownDisk struct {
	// Volume is empty until its holder has one.
	Volume string `json:"volume,omitempty"`
	// User is the guest that last had it, or zero once that has let go.
	User   int         `json:"user,omitempty"`
	Source KnownSource `json:"source,omitzero"`
}

// KnownSource is the volume that a Disk is yet to take over.
type KnownSource struct {
	ID string `json:"id"`
	// Owner is how the guest that has it stood when it was first seen there, and
	// Name what that guest's document called it.
	Owner Sighting `json:"owner,omitzero"`
	Name  string   `json:"name,omitempty"`
	// Doubt is why the id may name other data by now.
	Doubt string `json:"doubt,omitempty"`
}

// Sighting changes with each event that may give a guest's volumes other ids or keys.
type Sighting struct {
	Node string `json:"node"`
	// Generation is a VM's vmgenid, which a restore and a rollback renew.
	Generation string `json:"generation,omitempty"`
}

func (g *Guest) sighting() Sighting { return Sighting{Node: g.Node, Generation: g.Config["vmgenid"]} }
