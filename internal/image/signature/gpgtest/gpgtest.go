// Package gpgtest makes keys and signatures with the real gpg.
package gpgtest

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"pve-operator/internal/testkit/shared"
)

// LongAgo is the option under which gpg acts on the day after that on which every key is made.
const LongAgo = "--faked-system-time=19990102T000000!"

const atCreation = "--faked-system-time=19990101T000000!"

// Key is a key pair in a home of its own.
type Key struct {
	Fingerprint, UserID string

	tb   testing.TB
	home string
}

// NewKey takes gpg's words, such as ed25519, sign and never.
func NewKey(tb testing.TB, name, algorithm, usage, expiry string) *Key {
	tb.Helper()
	gpgconf := shared.Program(tb, "gpgconf")
	home, err := os.MkdirTemp("", "gpg") //nolint:usetesting // The path of a socket in it must be short.
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		_ = exec.Command(gpgconf, "--homedir", home, "--kill", "gpg-agent").Run()
		_ = os.RemoveAll(home)
	})
	k := &Key{UserID: name + " <" + name + "@example.org>", tb: tb, home: home}
	k.GPG(nil, atCreation, "--quick-generate-key", k.UserID, algorithm, usage, expiry)
	k.Fingerprint = string(regexp.MustCompile(`fpr:+(\w+)`).FindSubmatch(k.GPG(nil, "--list-keys", "--with-colons"))[1])
	return k
}

// New returns a key that signs and never expires.
func New(tb testing.TB, name string) *Key {
	tb.Helper()
	return NewKey(tb, name, "ed25519", "sign", "never")
}

// GPG runs gpg in the key's home, and returns its output.
func (k *Key) GPG(input []byte, args ...string) []byte {
	k.tb.Helper()
	cmd := exec.Command(shared.Program(k.tb, "gpg"), append([]string{"--homedir", k.home, "--batch", "--pinentry-mode=loopback", "--passphrase="}, args...)...)
	var complaints bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &complaints
	output, err := cmd.Output()
	if err != nil {
		k.tb.Fatalf("gpg %q: %v\n%s", args, err, &complaints)
	}
	return output
}

// Public returns the public key in armour.
func (k *Key) Public() []byte { return k.GPG(nil, "--export", "--armor") }

// Sign returns a detached signature, which is binary without --armor.
func (k *Key) Sign(text []byte, options ...string) []byte {
	return k.GPG(text, append(append([]string{LongAgo}, options...), "--detach-sign")...)
}

// ClearSign returns the text with its signature inline.
func (k *Key) ClearSign(text []byte) []byte { return k.GPG(text, LongAgo, "--clearsign") }

// AddSubkey adds a subkey, which signs from then on.
func (k *Key) AddSubkey(expiry string) {
	k.GPG(nil, atCreation, "--quick-add-key", k.Fingerprint, "ed25519", "sign", expiry)
}

// RevokeSubkey revokes the first subkey.
func (k *Key) RevokeSubkey() {
	k.GPG([]byte("key 1\nrevkey\ny\n1\n\ny\nsave\n"), LongAgo, "--command-fd=0", "--edit-key", k.Fingerprint)
}

// Revoke imports the certificate that gpg made with the key.
func (k *Key) Revoke() {
	k.tb.Helper()
	certificate, err := os.ReadFile(filepath.Join(k.home, "openpgp-revocs.d", k.Fingerprint+".rev"))
	if err != nil {
		k.tb.Fatal(err)
	}
	k.GPG(bytes.Replace(certificate, []byte(":-----BEGIN"), []byte("-----BEGIN"), 1), "--import")
}
