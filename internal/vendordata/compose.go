package vendordata

import (
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"mime/quotedprintable"
	"strings"
	"unicode"
)

// maxUnpacked is the most that gzipped vendor data may hold. Larger data is passed on still packed.
const maxUnpacked = 16 << 20

// Compose returns vendor data in MIME multipart form: first the boothook that
// sets up l, then userVendor, if any, in a form that has the effect it has alone.
// The same arguments give the same text.
func Compose(l Layout, userVendor string) string {
	parts := []string{part("text/cloud-boothook", "pve-operator", "#cloud-boothook\n"+l.script())}
	switch user := unpacked(userVendor); {
	case user == "":
	case isMessage(user):
		parts = append(parts, user)
	default:
		// cloud-init gives this type and name to data that stands alone, and then goes by its first line.
		parts = append(parts, part("text/x-not-multipart", "part-001", user))
	}
	// No part can contain its own hash.
	boundary := fmt.Sprintf("pve-operator-%.16x", sha256.Sum256([]byte(strings.Join(parts, ""))))
	var out strings.Builder
	fmt.Fprintf(&out, "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=%q\n", boundary)
	for _, p := range parts {
		fmt.Fprintf(&out, "\n--%s\n%s", boundary, p)
	}
	fmt.Fprintf(&out, "\n--%s--\n", boundary)
	return out.String()
}

// part returns a MIME part that cloud-init decodes to exactly body.
func part(contentType, name, body string) string {
	header := fmt.Sprintf("Content-Type: %s\nContent-Disposition: attachment; filename=%q\n", contentType, name)
	// Python's mail parser garbles what is not ASCII, and takes a last CR for a part of the boundary.
	if !strings.ContainsFunc(body, func(r rune) bool { return r > unicode.MaxASCII || r == '\r' }) {
		return header + "\n" + body
	}
	var encoded strings.Builder
	w := quotedprintable.NewWriter(&encoded)
	w.Binary = true
	_, _ = io.WriteString(w, body) // A strings.Builder takes every write.
	_ = w.Close()
	return header + "Content-Transfer-Encoding: quoted-printable\n\n" + strings.ReplaceAll(encoded.String(), "\r\n", "\n")
}

// isMessage reports whether cloud-init would read data as a MIME message.
func isMessage(data string) bool {
	return strings.Contains(strings.ToLower(data[:min(len(data), 4096)]), "mime-version:")
}

// unpacked returns what gzipped data holds, and other data as it is.
func unpacked(data string) string {
	r, err := gzip.NewReader(strings.NewReader(data))
	if err != nil {
		return data
	}
	plain, err := io.ReadAll(io.LimitReader(r, maxUnpacked+1))
	if err != nil || len(plain) > maxUnpacked {
		return data
	}
	return string(plain)
}
