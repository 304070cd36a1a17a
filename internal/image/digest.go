// Package image tells what an image file is: its format, its checksums, and
// its place in the order of versions.
package image

import (
	"encoding/hex"
	"fmt"
	"strings"

	"pve-operator/api"
)

const (
	digestScheme = "sha256:"
	shortDigits  = api.ShortDigits
)

// Digest identifies an image.
type Digest = api.Digest

// DigestOf returns the Digest for a SHA-256 sum.
func DigestOf(sum [32]byte) Digest {
	return Digest(digestScheme + hex.EncodeToString(sum[:]))
}

// ParseDigest reads a digest in either letter case, with or without "sha256:".
func ParseDigest(text string) (Digest, error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), digestScheme)
	sum, err := hex.DecodeString(digits)
	if err != nil || len(sum) != 32 {
		return "", fmt.Errorf("%q is not a SHA-256 digest; give 64 hex digits, as sha256sum prints them", text)
	}
	return DigestOf([32]byte(sum)), nil
}

// DigestPrefix is a Digest, or its start: "sha256:" and at least as many digits as Short gives.
type DigestPrefix string

// ParseDigestPrefix reads a prefix in either letter case, with or without "sha256:".
func ParseDigestPrefix(text string) (DigestPrefix, error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), digestScheme)
	if !isHex(digits) || len(digits) < shortDigits || len(digits) > hexDigits[SHA256] {
		return "", fmt.Errorf("%q is not a SHA-256 digest; give its 64 hex digits, or at least the first %d", text, shortDigits)
	}
	return DigestPrefix(digestScheme + digits), nil
}

// Fits reports whether the digest starts so. The zero value fits none.
func (p DigestPrefix) Fits(d Digest) bool { return p != "" && strings.HasPrefix(string(d), string(p)) }

// Short is as for a Digest.
func (p DigestPrefix) Short() string { return Digest(p).Short() }
