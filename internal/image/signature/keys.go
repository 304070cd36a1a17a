// Package signature checks that an OpenPGP key has signed a list of checksums.
package signature

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"pve-operator/internal/image"
)

// MaxKeysSize bounds a file of keys, both as it is given and in armour.
const MaxKeysSize = 256 << 10

// The tags of the packets that hold secrets, from RFC 9580.
const (
	secretKeyTag    = 5
	secretSubkeyTag = 7
)

var (
	errPrivate  = errors.New("this holds a private key, which must stay with its owner; give the public one: gpg --export --armor KEY-ID")
	errTooLarge = fmt.Errorf("the keys are larger than %d KiB in armour; give only those that sign: gpg --export --armor --export-options export-minimal KEY-ID", MaxKeysSize>>10)

	armoredBlock = regexp.MustCompile(`(?s)-----BEGIN PGP .*?-----END PGP [^\n]*?-----`)
)

// Keys are public keys, of which any may sign.
type Keys struct {
	entities openpgp.EntityList
	armored  string
}

// ParseKeys reads one or more public keys, binary or in armour. Its errors never quote data.
func ParseKeys(data []byte) (*Keys, error) {
	if len(data) > MaxKeysSize {
		return nil, errTooLarge
	}
	packets, err := packetsOf(data)
	if bytes.Contains(textOf(data), []byte("PRIVATE KEY")) || holdsSecret(packets) {
		return nil, errPrivate
	}
	keys := &Keys{}
	if err == nil {
		keys.entities, err = openpgp.ReadKeyRing(bytes.NewReader(packets))
	}
	keys.entities = slices.DeleteFunc(keys.entities, func(e *openpgp.Entity) bool {
		selfSignature, _ := e.PrimarySelfSignature()
		return selfSignature == nil
	})
	if err != nil || len(keys.entities) == 0 {
		return nil, errors.New("this is not a whole OpenPGP public key; give the publisher's key file, or the output of: gpg --export --armor KEY-ID")
	}
	if keys.armored = inArmor(packets); len(keys.armored) > MaxKeysSize {
		return nil, errTooLarge
	}
	return keys, nil
}

// Armored returns the keys as text, which is the same however their file was saved.
func (k *Keys) Armored() string { return k.armored }

// String names each key by its fingerprint and user id.
func (k *Keys) String() string {
	names := make([]string, len(k.entities))
	for i, e := range k.entities {
		names[i] = nameOf(e)
	}
	return strings.Join(names, ", ")
}

// Accept reports whether a signer is among the keys, and not revoked there. It does not ask
// whether the key has expired since: that ends its right to sign, and undoes nothing.
func (k *Keys) Accept(signer image.Signer) (userID string, ok bool) {
	now := time.Now()
	for _, e := range k.entities {
		if fingerprint(e.PrimaryKey) != signer.Key {
			continue
		}
		// A file may hold a key twice, as it was before its revocation and after.
		at := slices.IndexFunc(e.Subkeys, func(sub openpgp.Subkey) bool { return fingerprint(sub.PublicKey) == signer.Subkey })
		if e.Revoked(now) || at >= 0 && e.Subkeys[at].Revoked(now) {
			return "", false
		}
		if at >= 0 || signer.Subkey == "" {
			userID, ok = userIDOf(e), true
		}
	}
	return userID, ok
}

func fingerprint(key *packet.PublicKey) string { return fmt.Sprintf("%X", key.Fingerprint) }

func userIDOf(e *openpgp.Entity) string {
	if identity := e.PrimaryIdentity(); identity != nil {
		return fmt.Sprintf("%.100s", strings.ToValidUTF8(identity.Name, "?"))
	}
	return ""
}

func nameOf(e *openpgp.Entity) string {
	return fmt.Sprintf("%s (%s)", fingerprint(e.PrimaryKey), userIDOf(e))
}

// textOf decodes by a byte order mark, such as PowerShell's redirection writes.
func textOf(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // These decoders never fail.
	return text
}

// packetsOf returns binary data as it is, and of text the content of every block of armour.
func packetsOf(data []byte) (packets []byte, err error) {
	blocks := armoredBlock.FindAll(textOf(data), -1)
	if blocks == nil {
		return data, nil
	}
	for _, text := range blocks {
		block, err := armor.Decode(bytes.NewReader(text))
		if err != nil {
			return nil, err
		}
		body, err := io.ReadAll(block.Body)
		if err != nil {
			return nil, err
		}
		packets = append(packets, body...)
	}
	return packets, nil
}

func holdsSecret(packets []byte) bool {
	for reader := packet.NewOpaqueReader(bytes.NewReader(packets)); ; {
		next, err := reader.Next()
		if next != nil && (next.Tag == secretKeyTag || next.Tag == secretSubkeyTag) {
			return true
		}
		if err != nil {
			return false
		}
	}
}

func inArmor(packets []byte) string {
	var text strings.Builder // which takes every write
	w, _ := armor.Encode(&text, openpgp.PublicKeyType, nil)
	_, _ = w.Write(packets)
	_ = w.Close()
	return text.String() + "\n"
}
