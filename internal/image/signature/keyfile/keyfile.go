// Package keyfile reads OpenPGP public keys. It reads no clock, so documents can be checked with it.
package keyfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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
	Entities openpgp.EntityList
	armored  string
}

// Parse reads one or more public keys, binary or in armour. Its errors never quote data.
func Parse(data []byte) (*Keys, error) {
	if len(data) > MaxKeysSize {
		return nil, errTooLarge
	}
	packets, err := Packets(data)
	if bytes.Contains(Text(data), []byte("PRIVATE KEY")) || holdsSecret(packets) {
		return nil, errPrivate
	}
	keys := &Keys{}
	if err == nil {
		keys.Entities, err = openpgp.ReadKeyRing(bytes.NewReader(packets))
	}
	keys.Entities = slices.DeleteFunc(keys.Entities, func(e *openpgp.Entity) bool {
		selfSignature, _ := e.PrimarySelfSignature()
		return selfSignature == nil
	})
	if err != nil || len(keys.Entities) == 0 {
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
	names := make([]string, len(k.Entities))
	for i, e := range k.Entities {
		names[i] = Name(e)
	}
	return strings.Join(names, ", ")
}

// Fingerprint is as gpg prints it.
func Fingerprint(key *packet.PublicKey) string { return fmt.Sprintf("%X", key.Fingerprint) }

// UserID returns a key's primary one, cut short.
func UserID(e *openpgp.Entity) string {
	if identity := e.PrimaryIdentity(); identity != nil {
		return fmt.Sprintf("%.100s", strings.ToValidUTF8(identity.Name, "?"))
	}
	return ""
}

// Name returns a key's fingerprint and user id.
func Name(e *openpgp.Entity) string {
	return fmt.Sprintf("%s (%s)", Fingerprint(e.PrimaryKey), UserID(e))
}

// Text decodes by a byte order mark, such as PowerShell's redirection writes.
func Text(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // These decoders never fail.
	return text
}

// Packets returns binary data as it is, and of text the content of every block of armour.
func Packets(data []byte) (packets []byte, err error) {
	blocks := armoredBlock.FindAll(Text(data), -1)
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
