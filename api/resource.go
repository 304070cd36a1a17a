package api

import (
	"encoding/json"
	"net/netip"
	"time"

	"pve-operator/api/status"
)

// Resource is a document's name and how it stands.
type Resource struct {
	Ref
	// Document is the stored document without its passwords and snippets. It is
	// set only when one resource is asked for by name.
	Document json.RawMessage `json:"document,omitempty"`
	Status   Status          `json:"status"`
}

// Status is how a resource stands.
type Status struct {
	Phase   status.Phase  `json:"phase"`
	Reason  status.Reason `json:"reason"`
	Message string        `json:"message"`
	// Next is what a person can do about it, often a command.
	Next string `json:"next,omitempty"`
	// Since is when the reason last changed.
	Since  time.Time `json:"since,omitzero"`
	Paused bool      `json:"paused,omitempty"`
	Notes  []string  `json:"notes,omitempty"`

	// Generation counts the changes of the stored document, and ObservedGeneration is the one that this status is about.
	Generation         int64 `json:"generation,omitempty"`
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Set owns the document, and Orphaned is true if its last apply left that out.
	Set      string `json:"set,omitempty"`
	Orphaned bool   `json:"orphaned,omitempty"`

	// VMID is the guest's, or that of a Disk's holder.
	VMID int    `json:"vmid,omitempty"`
	Node string `json:"node,omitempty"`
	// Digest and File are what a guest runs, or what an Image resolves to.
	Digest Digest `json:"digest,omitempty"`
	File   string `json:"file,omitempty"`
	// Blocked are the digests that failed or were rolled back: on this guest, or
	// on any guest of this Image.
	Blocked []Digest `json:"blocked,omitempty"`
	// GoingBack is true while a guest, or a guest of an Image, is being rolled back to its
	// previous boot disk, even if that waits or is stuck.
	GoingBack bool `json:"goingBack,omitempty"`
	// Step is the step that is running, or that failed last.
	Step *StepStatus `json:"step,omitempty"`

	// Guests only.

	Power string `json:"power,omitempty"` // running or stopped
	// Addresses are those on the guest's own NICs, the first NIC's first, and IPv4 before IPv6.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	// Down is true for a guest that served until we stopped it, and is not back yet.
	Down  bool   `json:"down,omitempty"`
	Image string `json:"image,omitempty"`
	// Follows is true when a new image is put in place without being asked for.
	Follows  bool `json:"follows,omitempty"`
	Outdated bool `json:"outdated,omitempty"`
	// Requested is a command, such as rebuild or delete, that is yet to be served.
	Requested string `json:"requested,omitempty"`
	// Target is the image that a rebuild under way puts in place.
	Target Digest `json:"target,omitempty"`
	// FailedDigest is the image that phase Failed is about, if it is about one.
	FailedDigest Digest `json:"failedDigest,omitempty"`
	// SoaksUntil is set until a new image has passed the check at the end of its soak.
	SoaksUntil time.Time `json:"soaksUntil,omitzero"`
	// Changes are the differences from the document that remain.
	Changes  []status.Change `json:"changes,omitempty"`
	Previous *PreviousDisk   `json:"previous,omitempty"`
	Snapshot *Snapshot       `json:"snapshot,omitempty"`
	// DowntimeSeconds runs from our last shutdown request to the end of the start.
	DowntimeSeconds float64 `json:"downtimeSeconds,omitempty"`
	// OutageSeconds runs from that operation's first shutdown request until the guest passed its check.
	OutageSeconds float64 `json:"outageSeconds,omitempty"`

	// ReplicaOf names a replica's fleet, and Spare is true while that is scaled in below it.
	ReplicaOf string `json:"replicaOf,omitempty"`
	Spare     bool   `json:"spare,omitempty"`

	// Test is true for a guest that only tries a file of its Image, and is then deleted.
	Test bool `json:"test,omitempty"`

	// Replicas is set for a fleet, which has no guest of its own.
	Replicas *Replicas `json:"replicas,omitempty"`

	// Disks only.

	Volume    string `json:"volume,omitempty"`
	SizeBytes int64  `json:"sizeBytes,omitempty"`
	// UsedBy is the guest that has the Disk attached, such as "vm db-1".
	UsedBy string `json:"usedBy,omitempty"`

	// Images only.

	Rollout *Rollout     `json:"rollout,omitempty"`
	Detail  *ImageDetail `json:"detail,omitempty"`
}

// StepStatus is one step of an operation.
type StepStatus struct {
	Summary string    `json:"summary"`
	Since   time.Time `json:"since"`
	// Task is the id of Proxmox's task, which names its node.
	Task     string   `json:"task,omitempty"`
	Error    string   `json:"error,omitempty"`
	Failures int      `json:"failures,omitempty"`
	Log      []string `json:"log,omitempty"`
}

// Snapshot is the one to which a rollback can rewind a guest's data.
type Snapshot struct {
	Name  string    `json:"name"`
	Taken time.Time `json:"taken"`
	// Until is when it is deleted. It is left out while the guest has yet to pass a check.
	Until time.Time `json:"until,omitzero"`
}

// PreviousDisk is the boot disk that a rollback would put back.
type PreviousDisk struct {
	Digest    Digest `json:"digest,omitempty"`
	File      string `json:"file,omitempty"`
	Volume    string `json:"volume"`
	SizeBytes int64  `json:"sizeBytes,omitempty"`
	// Until is when it is freed; zero when it is kept until someone deletes it.
	Until time.Time `json:"until,omitzero"`
}

// Rollout counts an Image's guests.
type Rollout struct {
	Guests   int `json:"guests"`
	UpToDate int `json:"upToDate"`
	// Behind are those that follow the Image and do not run it, healthy, yet.
	Behind int `json:"behind"`
	// FailedGuests names those that failed on the Image's present digest.
	FailedGuests []string `json:"failedGuests,omitempty"`
	// Order has the first 50 of the guests that follow it, as they take a new file.
	Order []string `json:"order,omitempty"`
	// Excluded names those that do not run it and cannot follow, although their documents say to.
	Excluded []string `json:"excluded,omitempty"`
}

// ImageDetail says how an Image's file was chosen.
type ImageDetail struct {
	// Why says why the chosen file won.
	Why string `json:"why,omitempty"`
	// Candidates are the matching files, best first.
	Candidates []Candidate `json:"candidates,omitempty"`
	// Promotion is set for an Image that takes its files from another.
	Promotion *Promotion `json:"promotion,omitempty"`
	// Source says how the download stands.
	Source string `json:"source,omitempty"`
}

// Promotion is the file that an Image would take next. Without one, it has only From and NeededSeconds.
type Promotion struct {
	From   string `json:"from"`
	File   string `json:"file,omitempty"`
	Digest Digest `json:"digest,omitempty"`
	// EarnedSeconds is how long the guests there have served it, up to a minute ago.
	EarnedSeconds float64 `json:"earnedSeconds,omitempty"`
	// NeededSeconds is zero if only a command promotes it.
	NeededSeconds float64 `json:"neededSeconds,omitempty"`
	// Held says why its time does not count now.
	Held string `json:"held,omitempty"`
}

// Candidate is a file that matches an Image.
type Candidate struct {
	File   string   `json:"file"`
	Digest Digest   `json:"digest,omitempty"`
	Nodes  []string `json:"nodes,omitempty"`
	Chosen bool     `json:"chosen,omitempty"`
	// Rejected is true for a file that can never be used as it is.
	Rejected bool `json:"rejected,omitempty"`
	// FailsChecksum is true while a checksum file contradicts it.
	FailsChecksum bool `json:"failsChecksum,omitempty"`
	// Trust is empty for a file that is no image.
	Trust Trust `json:"trust,omitzero"`
	// Test is passed or failed once it has a verdict, and Guests counts those of the Image that have it.
	Test   string `json:"test,omitempty"`
	Guests int    `json:"guests,omitempty"`
	// Lost says why this file cannot be chosen while the Image stays as it is, if that is so.
	Lost string `json:"lost,omitempty"`
	// Note says why the file lost, waits or was rejected.
	Note string `json:"note,omitempty"`
}

// FileStatus is an image file on one node.
type FileStatus struct {
	Node             string `json:"node"`
	Volume           string `json:"volume"`
	Shared           bool   `json:"shared,omitempty"`
	SizeBytes        int64  `json:"sizeBytes"`
	VirtualSizeBytes int64  `json:"virtualSizeBytes,omitempty"`
	Format           string `json:"format,omitempty"`
	Compression      string `json:"compression,omitempty"`
	Digest           Digest `json:"digest,omitempty"`
	// Checksum is the verdict of the checksum files beside it.
	Checksum string `json:"checksum,omitempty"`
	// MadeByAgent is true for a download, a copy or an unpacked file.
	MadeByAgent bool `json:"madeByAgent,omitempty"`
	// Rejected says why the file cannot be used.
	Rejected string `json:"rejected,omitempty"`
	// Note is an oddity that does no harm.
	Note string `json:"note,omitempty"`
}

// DetachedVolume is a volume that no guest uses, and that we keep until a
// request names it.
type DetachedVolume struct {
	Volume string `json:"volume"`
	Node   string `json:"node"`
	// VMID is the guest whose config lists the volume.
	VMID int `json:"vmid"`
	// Guest is the document that it came from, such as "vm db-1".
	Guest string `json:"guest"`
	// Name is what the document called it: its name, or its slot.
	Name      string `json:"name,omitempty"`
	SizeBytes int64  `json:"sizeBytes,omitempty"`
	// Why says how it came to be detached.
	Why string `json:"why"`
}
