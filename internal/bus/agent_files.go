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
	Digest      image.Digest      `json:"digest,omitempty"`
	Format      image.Format      `json:"format,omitempty"` // from the header, beneath any compression
	Compression image.Compression `json:"compression,omitempty"`
	VirtualSize int64             `json:"virtualSize,omitempty"`
	OCI         *image.OCI        `json:"oci,omitempty"` // nil: no OCI archive
	// ReadyFor is the use that Proxmox can make of Volume as it is. When it is
	// empty, a PrepareJob makes a file that is ready.
	ReadyFor image.Use `json:"readyFor,omitempty"`
	// Checksum follows the checksum files as they come, change and go. A copy or
	// a derived file has none beside it: judge an image by all its files.
	Checksum image.Verification `json:"checksum"`
	// Signatures changes with the signed lists that have the file's checksum, and is empty if there are none.
	Signatures string           `json:"signatures,omitempty"`
	Made       *Provenance      `json:"made,omitempty"`      // nil: not an agent's, so never pruned
	Rejection  *image.Rejection `json:"rejection,omitempty"` // nil: usable
	Note       string           `json:"note,omitempty"`      // an oddity that does no harm
	// Pulled, only in the result of a PullJob, is the digest by which the registry knows the image.
	Pulled image.Digest `json:"pulled,omitempty"`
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

// IsPlainTar reports whether the file is a template without compression.
func (f ImageFile) IsPlainTar() bool { return f.Format == image.FormatTar && f.Compression == "" }

// FileStamp changes whenever a file is written to or replaced. It is opaque.
type FileStamp string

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
