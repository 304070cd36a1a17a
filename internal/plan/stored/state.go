package stored

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/mark"
)

// GuestState is what we remember of a guest outside its notes: what must outlast the
// guest, and what does not belong where every auditor can read it.
type GuestState struct {
	// VMID is that of the guest, or of a Disk's holder.
	VMID int `json:"vmid,omitempty"`
	// Made is true once the guest has been seen with our mark.
	Made bool   `json:"made,omitempty"`
	UUID string `json:"uuid,omitempty"`
	// These six are of the last look that found its volumes unambiguous. Keys has all that it owned, by key.
	Seen       Sighting  `json:"seen,omitzero"`
	Revision   int       `json:"revision,omitempty"`
	Keys       Volumes   `json:"keys,omitempty"`
	Operations int       `json:"operations,omitempty"`
	Volumes    Volumes   `json:"volumes,omitempty"`
	Unwritten  Unwritten `json:"unwritten,omitzero"`
	// SeenAt is the first look that found the present Seen, Revision and Keys.
	SeenAt time.Time `json:"seenAt,omitzero"`
	// Ambiguity is how the guest stood when its volumes were first found displaced.
	Ambiguity Ambiguity `json:"doubt,omitzero"`
	// Missed are the ids in its document that once named nothing, and so may name other data by now.
	Missed []string `json:"missed,omitempty"`
	// SentTo is the node of our migration, until the guest's notes have it.
	SentTo string `json:"sentTo,omitempty"`
	// AwayFrom is the home that a drain has moved it from, until it is back.
	AwayFrom string `json:"awayFrom,omitempty"`
	// Accepted is the revision of the notes that we last went by, whoever wrote them; nil before the first look.
	Accepted *int `json:"accepted,omitempty"`
	// Latest is the last operation that the notes had.
	Latest Operation `json:"latest,omitzero"`
	// Boot is the origin in the notes, and Open all of the notes during an operation. They are for --adopt, should someone overwrite the notes.
	Boot *mark.Origin `json:"boot,omitempty"`
	Open *mark.Mark   `json:"open,omitempty"`
	// Gone are the latest of its volumes that have left it.
	Gone []Gone `json:"gone,omitempty"`
	// Unfollowed is what its Image meant when its boot disk was found to be data.
	Unfollowed image.Digest `json:"unfollowed,omitempty"`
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
	// Starts are the latest of those starts that came soon after one another.
	Starts Starts `json:"starts,omitzero"`
	// Mounts are those that a check last saw, for a plan to say what a change gives up.
	Mounts Mounts `json:"mounts,omitzero"`
	// Waits is true while a guest with a Disk gets nowhere, so that the Disk does not claim to be growing.
	Waits bool `json:"waits,omitempty"`
	// Parking is the guest that holds its volumes during a recreation.
	Parking int `json:"parking,omitempty"`
	// Addresses are what the guest reported since its start.
	Addresses Addresses `json:"addresses,omitzero"`
	// SeenStopped is since when a soaking guest has been seen not to run.
	SeenStopped time.Time `json:"seenStopped,omitzero"`
	// CloudInitStale is true until the cloud-init drive has the latest options.
	CloudInitStale bool `json:"cloudInitStale,omitempty"`

	Ungrown  Ungrown  `json:"ungrown,omitzero"`
	Restore  Restore  `json:"restore,omitzero"`
	Replicas Replicas `json:"replicas,omitzero"`
	Root     Root     `json:"root,omitzero"`
	Disk     Disk     `json:"disk,omitzero"`
}

// Equal reports whether two states are the same. Copies share their lists, so
// those are replaced, and never changed in place.
func (s GuestState) Equal(other GuestState) bool { return reflect.DeepEqual(s, other) }

// Starts counts how often a guest has been started in a row.
type Starts struct {
	Count int       `json:"count"`
	Last  time.Time `json:"last"`
}

// Mounts is what a VM mounts and keeps.
type Mounts struct {
	Volumes []Mount  `json:"volumes,omitempty"`
	Persist []string `json:"persist,omitempty"`
}

// Mount is one volume with mp. Name is that of its record.
type Mount struct {
	Name string `json:"name"`
	Slot string `json:"slot"`
	Path string `json:"path"`
	FS   string `json:"fs"`
}

// Volumes are a guest's own volumes and its boot disk, in the order of their names.
type Volumes []Volume

// Volume is the store's copy of a record in the notes.
type Volume struct {
	Name string `json:"name"`
	// ID is empty for a volume that is gone.
	ID string `json:"id,omitempty"`
}

func (volumes Volumes) Named(name string) (Volume, bool) {
	if i := slices.IndexFunc(volumes, func(v Volume) bool { return v.Name == name }); i >= 0 {
		return volumes[i], true
	}
	return Volume{}, false
}

// Unwritten are the records of a guest's own volumes while its notes are behind.
type Unwritten struct {
	Records []mark.Volume `json:"records,omitempty"`
	// Over is a fingerprint of the records in the notes, which these replace.
	Over string `json:"over"`
}

// Ambiguity is what changes when a guest's volumes may get other ids. The zero value is none.
type Ambiguity struct {
	Sighting
	// Parent is the guest's latest snapshot.
	Parent string `json:"parent,omitempty"`
	// IDs is a fingerprint of its volumes' ids, or empty if an operation was changing them.
	IDs string `json:"ids,omitempty"`
	// Reused is true if ids may have been given out anew, so that no change by hand shows which volume is which.
	Reused bool `json:"reused,omitempty"`
}

func (a Ambiguity) Stands() bool { return a != Ambiguity{} }

// Operation tells an operation that is under way from one that old notes bring back.
type Operation struct {
	Started time.Time `json:"started"`
	Ended   bool      `json:"ended,omitempty"`
}

// Disk is what we remember of a Disk.
type Disk struct {
	// Volume is empty until its holder has one.
	Volume string `json:"volume,omitempty"`
	// User is the guest that last had it, or zero once that has let go.
	User   int    `json:"user,omitempty"`
	Source Source `json:"source,omitzero"`
}

// Source is the volume that a Disk is yet to take over.
type Source struct {
	ID string `json:"id"`
	// Owner is how the guest that has it stood when it was first seen there, and
	// Name what that guest's document called it.
	Owner Sighting `json:"owner,omitzero"`
	Name  string   `json:"name,omitempty"`
	// Ambiguity is why the id may name other data by now.
	Ambiguity string `json:"doubt,omitempty"`
}

// Sighting changes with each event that may give a guest's volumes other ids or keys.
type Sighting struct {
	Node string `json:"node"`
	// Generation is a VM's vmgenid, which a restore and a rollback renew.
	Generation string `json:"generation,omitempty"`
}

// Sight returns how a guest stands.
func Sight(g *cluster.Guest) Sighting { return Sighting{Node: g.Node, Generation: g.Config["vmgenid"]} }

// Fingerprint returns a digest of some texts, to store in their place.
func Fingerprint(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

// Root is what the notes cannot say of a container's root, or of a VM's boot disk.
type Root struct {
	// Replaced is the origin whose root was once found replaced. A migration or a
	// restore may give another volume that id, so no later id proves it again.
	Replaced string `json:"doubted,omitempty"`
	// Move is stored before a step that may change the id, and lasts until the notes have the new one.
	Move RootMove `json:"move,omitzero"`
}

// RootMove takes the root with the id From to a node and a storage. To is the id first seen there.
type RootMove struct {
	From    string `json:"from"`
	Node    string `json:"node"`
	Storage string `json:"storage"`
	To      string `json:"to,omitempty"`
}

// Ungrown lists a container's volumes whose file systems Proxmox failed to grow with them.
type Ungrown []Growth

// Growth is one try to grow the volume in a slot.
type Growth struct {
	Slot string    `json:"slot"`
	At   time.Time `json:"at"`
}

// Of returns the failed growth of a slot.
func (u Ungrown) Of(slot string) (Growth, bool) {
	if i := slices.IndexFunc(u, func(g Growth) bool { return g.Slot == slot }); i >= 0 {
		return u[i], true
	}
	return Growth{}, false
}

// Without returns a new list that lacks a slot, and is nil if it is empty.
func (u Ungrown) Without(slot string) (rest Ungrown) {
	for _, g := range u {
		if g.Slot != slot {
			rest = append(rest, g)
		}
	}
	return rest
}

// Restore is for a container with a mount point that backups leave out.
type Restore struct {
	// Since is from when a restore is news, and Started the start since which we know of none.
	Since   time.Time `json:"since"`
	Started time.Time `json:"started,omitzero"`
	// Blank is true from a restore until --adopt.
	Blank bool `json:"blank,omitempty"`
}

// Replicas is how the other nodes of a replicated guest may differ from it.
type Replicas struct {
	Node    string   `json:"node"`
	Volumes []string `json:"volumes,omitempty"`
	// Stale is true while they may have a volume that has left it, and Lacking while they may lack a new one.
	Stale   bool `json:"stale,omitempty"`
	Lacking bool `json:"lacking,omitempty"`
	// After is the latest run that is known to have begun before that change, or nil.
	After *int64 `json:"after,omitempty"`
}

// Gone is a volume that was freed or given to another guest, and so may come back under another id.
type Gone struct {
	Name string `json:"name"`
	// Others are the volumes with no name that the guest had then.
	Others []string `json:"others,omitempty"`
}
