// Package signature checks that an OpenPGP key has signed a list of checksums.
package signature

import (
	"slices"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"

	"pve-operator/internal/image"
	"pve-operator/internal/image/signature/keyfile"
)

// Keys are public keys, of which any may sign.
type Keys struct{ *keyfile.Keys }

// ParseKeys reads them from their file.
func ParseKeys(data []byte) (*Keys, error) {
	keys, err := keyfile.Parse(data)
	if err != nil {
		return nil, err
	}
	return &Keys{keys}, nil
}

// Accept reports whether a signer is among the keys, and not revoked there. It does not ask
// whether the key has expired since: that ends its right to sign, and undoes nothing.
func (k *Keys) Accept(signer image.Signer) (userID string, ok bool) {
	now := time.Now()
	for _, e := range k.Entities {
		if keyfile.Fingerprint(e.PrimaryKey) != signer.Key {
			continue
		}
		// A file may hold a key twice, as it was before its revocation and after.
		at := slices.IndexFunc(e.Subkeys, func(sub openpgp.Subkey) bool { return keyfile.Fingerprint(sub.PublicKey) == signer.Subkey })
		if e.Revoked(now) || at >= 0 && e.Subkeys[at].Revoked(now) {
			return "", false
		}
		if at >= 0 || signer.Subkey == "" {
			userID, ok = keyfile.UserID(e), true
		}
	}
	return userID, ok
}
