package image

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"path"
	"strings"
)

// Algorithm is a hash that is strong enough to verify an image.
type Algorithm string

// The algorithms.
const (
	SHA256 Algorithm = "sha256"
	SHA512 Algorithm = "sha512"
)

var hexDigits = map[Algorithm]int{SHA256: 64, SHA512: 128}

// Checksum is a hash that a publisher states for a file.
type Checksum struct {
	Algorithm Algorithm
	Hex       string // lower case
}

// ParseChecksum reads "sha256:HEX" or "sha512:HEX". It also takes base64 in
// place of hex, and bare hex, whose length then tells the algorithm.
func ParseChecksum(text string) (Checksum, error) {
	label, value, labelled := strings.Cut(strings.TrimSpace(text), ":")
	if !labelled {
		label, value = "", label
	}
	return newChecksum(Algorithm(strings.ToLower(label)), strings.TrimSpace(value))
}

func newChecksum(algorithm Algorithm, value string) (Checksum, error) {
	if algorithm == "" {
		algorithm = SHA256
		if len(value) == hexDigits[SHA512] {
			algorithm = SHA512
		}
	}
	want, known := hexDigits[algorithm]
	if !known {
		return Checksum{}, fmt.Errorf("%.20q is not a supported hash; use sha256 or sha512", algorithm)
	}
	if !isHex(value) {
		sum, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(value, "="))
		if err != nil || 2*len(sum) != want {
			return Checksum{}, fmt.Errorf("%.140q is not a %s checksum; give %d hex digits", value, algorithm, want)
		}
		value = hex.EncodeToString(sum)
	}
	if len(value) != want {
		return Checksum{}, fmt.Errorf("a %s checksum has %d hex digits, but this one has %d; check its label and its length", algorithm, want, len(value))
	}
	return Checksum{Algorithm: algorithm, Hex: strings.ToLower(value)}, nil
}

func isHex(text string) bool { return strings.Trim(text, "0123456789abcdefABCDEF") == "" }

func (c Checksum) String() string { return string(c.Algorithm) + ":" + c.Hex }

// Matches reports whether the file has this checksum. A SHA-512 checksum
// matches only if the file was read for one.
func (c Checksum) Matches(file Info) bool { return c.Hex != "" && c.Hex == file.sum(c.Algorithm) }

func (i Info) sum(algorithm Algorithm) string {
	if algorithm == SHA512 {
		return i.SHA512
	}
	return i.Digest.Hex()
}

// VerifyState is the outcome of checking a file against the checksums beside it.
type VerifyState string

// The outcomes. The zero value means the same as Unverified.
const (
	Unverified VerifyState = "unverified" // no checksum covers the file
	Verified   VerifyState = "verified"
	Mismatch   VerifyState = "mismatch" // the file is damaged, or its checksum is stale or malformed
)

// Verification is a VerifyState with its grounds.
type Verification struct {
	State VerifyState `json:"state,omitempty"`
	// Source is the name of the checksum file that decided.
	Source string `json:"source,omitempty"`
	// Expected is the checksum that a mismatched file should have had.
	Expected string `json:"expected,omitempty"`
	Message  string `json:"message,omitempty"`
	// Signer signed the list. Only the result of a download with a key has it.
	Signer *Signer `json:"signer,omitempty"`
}

// NeedsSHA512 reports whether verifying the named file takes its SHA-512.
func NeedsSHA512(name string, lists []ChecksumFile) bool {
	for _, list := range lists {
		for _, entry := range list.For(name) {
			if entry.Algorithm == SHA512 {
				return true
			}
		}
	}
	return false
}

// Verify checks a file against the checksum files of its folder. One match is
// enough, since a stale list often lies beside a fresh one.
func Verify(name string, file Info, lists []ChecksumFile) Verification {
	verdict := Verification{State: Unverified}
	for _, list := range lists {
		for _, entry := range list.For(name) {
			switch {
			case entry.Matches(file):
				return Verification{State: Verified, Source: list.Name}
			case verdict.State == Mismatch && !list.isSidecarOf(name):
			case entry.Err != nil:
				verdict = Verification{State: Mismatch, Source: list.Name, Message: fmt.Sprintf("%s: %v", list.Name, entry.Err)}
			case file.sum(entry.Algorithm) == "":
			case file.Compression == "" && file.Rejection == nil && compressionSuffix.MatchString(path.Ext(name)):
				// Unpacked but not renamed: the checksum is of bytes that are gone.
			default:
				verdict = Verification{State: Mismatch, Source: list.Name, Expected: entry.String(), Message: fmt.Sprintf(
					"%s expects %s %.12s, but the file has %.12s; copy the image again, or update the checksum",
					list.Name, entry.Algorithm, entry.Hex, file.sum(entry.Algorithm))}
			}
		}
	}
	return verdict
}
