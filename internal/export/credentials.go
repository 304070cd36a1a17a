package export

import (
	"regexp"
	"strings"

	"pve-operator/internal/spec"
)

// credential matches what may be a password, its hash or a key in a snippet. Encoded text counts, since it may hold anything.
var credential = regexp.MustCompile(`(?i)` + strings.Join([]string{
	`\$(1|2[abxy]?|5|6|7|y|gy|argon2\w*|pbkdf2[\w-]*)\$\S{8,}`,
	`(passw(or)?d|passphrase|secret|token|credential|psk|_private|(api|auth|access|private)[_-]?key)\w*["']?\s*[:=]`,
	`--\S*(passw|secret|token|authkey)`,
	`chpasswd|PRIVATE KEY|Bearer |\bkey: \S{40}`,
	`://[^/\s:@]+:[^/\s@]+@`,
	`base64|\bb64\b|!!binary`,
}, "|"))

// harmless are the switches whose names are like a credential's.
var harmless = regexp.MustCompile(`(?im)\w*passw\w*["']?\s*:\s*(true|false)\b|NOPASSWD\s*:`)

// WithoutCredentials returns the document with each snippet hidden that may hold a
// password, its hash or a key, and the names of those.
func WithoutCredentials(document *spec.Document) (_ *spec.Document, hidden []string) {
	return document.Hiding(func(text string) bool { return credential.MatchString(harmless.ReplaceAllString(text, "")) })
}
