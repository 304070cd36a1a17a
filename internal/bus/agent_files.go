package bus

import (
	"time"

	"pve-operator/internal/image"
)

// ImageFile is a complete file in one of a storage's image folders.
type ImageFile struct {
	Volume  string    `json:"volume"` // such as local:import/debian-13.qcow2
	Storage string    `json:"storage"`
	Content image.Use `json:"content"` // the folder that it is in
	// Name is what an Image's match sees. It is the file's name, less the tag
	// that an agent adds when the name it wants is taken.
	Name     string    `json:"name"`
	Size     int64     `json:"size"`
	Modified time.Time `json:"modified"`
	Stamp    FileStamp `json:"stamp"`
	// Digest is of this file's own bytes. See Identity.
	Digest      image.Digest `json:"digest,omitempty"`
	Format      string       `json:"format,omitempty"` // from the header, beneath any compression
	Compression string       `json:"compression,omitempty"`
	VirtualSize int64        `json:"virtualSize,omitempty"` // zero when only unpacking can tell
	// ReadyFor is the use that Proxmox can make of Volume as it is. When it is
	// empty, a PrepareJob makes a file that is ready.
	ReadyFor  image.Use       `json:"readyFor,omitempty"`
	Checksum  ChecksumVerdict `json:"checksum"`
	Made      *Provenance     `json:"made,omitempty"`      // nil: not an agent's, so never pruned
	Rejection *FileRejection  `json:"rejection,omitempty"` // nil: usable
	Note      string          `json:"note,omitempty"`      // an oddity that does no harm
}

// Derived reports whether an agent made f from another image. Such a file is
// a form of that image, and never a candidate of its own.
func (f ImageFile) Derived() bool { return f.Made != nil && f.Made.By == MadeByPrepare }

// Identity returns the digest of the image that f stands for.
func (f ImageFile) Identity() image.Digest {
	if f.Derived() {
		return f.Made.From
	}
	return f.Digest
}

// FileStamp changes whenever a file is written to or replaced. It is opaque.
type FileStamp string

// ChecksumState is how a file compares with the checksums published for it.
type ChecksumState string

// The checksum states.
const (
	ChecksumAbsent   ChecksumState = "absent"
	ChecksumVerified ChecksumState = "verified"
	ChecksumMismatch ChecksumState = "mismatch" // the file is corrupt, or the checksum file is stale or malformed
)

// ChecksumVerdict follows the checksum files as they come, change and go. A
// copy or a derived file has none beside it: judge an image by all its files.
type ChecksumVerdict struct {
	State  ChecksumState `json:"state"`
	Source string        `json:"source,omitempty"` // the checksum file's name, or "download" or "push"
	Detail string        `json:"detail,omitempty"`
}

// MadeBy says how an agent came to write a file.
type MadeBy string

// The ways in which an agent makes a file.
const (
	MadeByPrepare  MadeBy = "prepare"
	MadeByCopy     MadeBy = "copy"
	MadeByDownload MadeBy = "download"
	MadeByPush     MadeBy = "push"
)

// Provenance describes a file that an agent made.
type Provenance struct {
	By   MadeBy       `json:"by"`
	From image.Digest `json:"from,omitempty"` // with MadeByPrepare: the image as it was dropped
}

// FileRejection says why a file cannot be used.
type FileRejection struct {
	Reason  string `json:"reason"` // one of a few fixed words, fit for a metric's label
	Message string `json:"message"`
}
