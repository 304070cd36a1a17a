package api

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"
)

// The limits on secrets.
const (
	MaxSecretBytes = 64 << 10
	MaxSecrets     = 500
)

// SecretRequest is the body of VerbSecret. With neither Set nor Delete, it lists.
type SecretRequest struct {
	// Set names the secret that is to have Value.
	Set    string `json:"set,omitempty"`
	Value  string `json:"value,omitempty"`
	Delete string `json:"delete,omitempty"`
}

// SecretReply never holds a value. The status of each guest that a change concerns is Working by then.
type SecretReply struct {
	Message string   `json:"message,omitempty"`
	Notes   []string `json:"notes,omitempty"`
	Secrets []Secret `json:"secrets,omitempty"`
}

// Secret is a secret that exists, or that a document names.
type Secret struct {
	Name string `json:"name"`
	// Stored is when its value was put in the store, and zero if it is not there.
	Stored time.Time `json:"stored,omitzero"`
	// File is the file of that name on the orchestrator, which wins over a stored value.
	File   string `json:"file,omitempty"`
	UsedBy []Ref  `json:"usedBy,omitempty"`
}

var secretName = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

// CheckSecretName does not repeat the text, which may be a value in the wrong place.
func CheckSecretName(name string) error {
	if !secretName.MatchString(name) {
		return errors.New("a secret's name has up to 128 letters, digits and . _ -, and begins with none of . -")
	}
	return nil
}

// CheckSecretValue says why a text cannot be a secret, and repeats none of it.
func CheckSecretValue(value string) error {
	switch {
	case len(value) > MaxSecretBytes:
		return fmt.Errorf("the value is larger than %d KiB; have the guest fetch the rest", MaxSecretBytes>>10)
	case !utf8.ValidString(value), strings.ContainsRune(value, 0):
		return errors.New("the value is not UTF-8 text; save it as UTF-8, or encode binary data with base64")
	case strings.TrimSpace(value) == "":
		return errors.New("the value is empty; check the file or variable that it came from")
	}
	return nil
}
