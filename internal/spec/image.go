package spec

import (
	"time"

	"pve-operator/internal/image"
)

// Image is a family of files that resolves to one digest.
type Image struct {
	Name    string
	Match   string // a glob over file names; a pulled Image needs none
	Storage string // empty: the one on which it first resolved
	Order   Order
	// At most one pin is set; it is chosen instead of the newest file.
	PinFile   string
	PinDigest image.DigestPrefix
	Verify    Verify
	Key       string // with VerifySigned: OpenPGP public keys, in armour
	Source    *ImageSource
	Keep      int // of the files that agents made; zero deletes none
	// TestProfile is that of the guest in which each file is tried first.
	TestProfile string
	// From stands in place of Match, and of all else that chooses a file.
	From    Upstream
	Rollout Rollout
}

// Order says which of an Image's files is the newest. Empty is OrderVersion.
type Order string

// The orders.
const (
	OrderVersion Order = "version"
	OrderArrival Order = "arrival"
)

// Verify says whether a file needs a checksum. Empty is VerifyIfPresent.
type Verify string

// The checksum policies.
const (
	VerifyIfPresent Verify = "ifPresent"
	VerifyRequired  Verify = "required"
	VerifySigned    Verify = "signed"
)

// ImageSource is where an agent downloads an Image's file from: a URL, or else a registry.
type ImageSource struct {
	URL          string
	OCI          image.Reference
	Auth         string // with OCI: the secret that holds the login
	Filename     string // empty: the last part of the URL, or one from the Image's name and the tag
	Checksum     string // "sha256:HEX" or "sha512:HEX"
	ChecksumURL  string
	SignatureURL string        // empty: a signed list holds its own signature
	Every        time.Duration // zero: once
}

// Rollout is the pace at which an Image's guests are disturbed.
type Rollout struct {
	MaxUnavailable int // zero: one
	Soak           time.Duration
	Window         *Window // nil: always open
}
