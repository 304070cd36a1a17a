package api

import "strings"

// Digest identifies an image: "sha256:" and 64 lower-case hex digits, taken of
// the file as it was dropped. The zero value means unknown.
type Digest string

// Hex returns the digits without the scheme.
func (d Digest) Hex() string { return strings.TrimPrefix(string(d), "sha256:") }

// Prefix returns the first n digits, or all of them if there are fewer.
func (d Digest) Prefix(n int) string {
	digits := d.Hex()
	return digits[:min(n, len(digits))]
}

// Short returns enough digits for a person to tell images apart.
func (d Digest) Short() string { return d.Prefix(ShortDigits) }

// ShortDigits is how many digits Short gives.
const ShortDigits = 12

// Use is what a guest does with an image. It decides which of Proxmox's
// content folders the file must be in.
type Use string

// The uses, named as Proxmox's content types.
const (
	UseDisk     Use = "import"
	UseISO      Use = "iso"
	UseTemplate Use = "vztmpl"
)

var useNouns = map[Use]string{UseDisk: "a disk image", UseISO: "an ISO", UseTemplate: "a container template"}

// Noun names an image for this use in a sentence, article included.
func (u Use) Noun() string { return useNouns[u] }

// Valid reports whether u is one of the uses.
func (u Use) Valid() bool { return useNouns[u] != "" }

// Trust says what vouches for an image's bytes.
type Trust struct {
	Basis TrustBasis `json:"basis"`
	// Fingerprint and UserID are those of the Image's key that signed, or whose subkey did.
	Fingerprint string `json:"fingerprint,omitempty"`
	UserID      string `json:"userID,omitempty"`
}

// TrustBasis is what trust in an image rests on.
type TrustBasis string

// The bases, weakest first.
const (
	TrustNone      TrustBasis = "none"
	TrustChecksum  TrustBasis = "checksum"
	TrustSignature TrustBasis = "signature"
)

func (t Trust) String() string {
	switch t.Basis {
	case TrustNone:
		return "unverified"
	case TrustSignature:
		return "signed by " + t.Fingerprint + " (" + t.UserID + ")"
	default:
		return string(t.Basis)
	}
}
