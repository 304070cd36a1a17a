package pve

import (
	"log/slog"
	"regexp"
	"strings"
)

// Token is an API token, USER@REALM!ID=SECRET. It prints without its secret.
type Token string

var tokenForm = regexp.MustCompile(`^([^\s:/]+@[A-Za-z][\w.-]*![A-Za-z][\w.-]*)=([!-~]+)$`)

// split returns two empty strings for a malformed token, any part of which may
// be the secret.
func (t Token) split() (id, secret string) {
	parts := tokenForm.FindStringSubmatch(strings.TrimPrefix(trimmed(string(t)), "PVEAPIToken="))
	if parts == nil {
		return "", ""
	}
	return parts[1], parts[2]
}

// ID returns USER@REALM!ID, the name under which the token's tasks run.
func (t Token) ID() string {
	id, _ := t.split()
	return id
}

func (t Token) String() string { return t.ID() + "=" + hidden }

// GoString hides the secret from the %#v verb.
func (t Token) GoString() string { return t.String() }

// LogValue hides the secret from log/slog.
func (t Token) LogValue() slog.Value { return slog.StringValue(t.String()) }
