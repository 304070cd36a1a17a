package signature

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	pgperrors "github.com/ProtonMail/go-crypto/openpgp/errors"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"pve-operator/internal/image"
	"pve-operator/internal/image/signature/keyfile"
)

// MaxSize bounds a detached signature.
const MaxSize = 64 << 10

// Suffixes are what publishers add to a list's name for its detached signature.
var Suffixes = []string{".asc", ".gpg", ".sig", ".sign"}

const fetchAgain = "get the list and its signature from the publisher again, both of one release and unedited"

// IsInline reports whether a list claims to hold its own signature.
func IsInline(list []byte) bool {
	return bytes.Contains(keyfile.Text(list), []byte("-----BEGIN PGP SIGNED MESSAGE-----"))
}

// Verify returns the part of a list that one of the keys has signed, and who did. An empty
// detached means that the signature is inline. The fault is nil if it is good.
func (k *Keys) Verify(list, detached []byte) (signed []byte, by image.Signer, fault *image.SignatureFault) {
	if len(detached) > 0 {
		packets, err := keyfile.Packets(detached)
		if err != nil || len(detached) > MaxSize {
			return nil, by, errMalformed
		}
		by, fault = k.verify(list, packets)
		signed = list
	} else {
		block, _ := clearsign.Decode(keyfile.Text(list))
		if block == nil {
			return nil, by, errMalformed
		}
		packets, err := io.ReadAll(block.ArmoredSignature.Body)
		if err != nil {
			return nil, by, errMalformed
		}
		by, fault = k.verify(block.Bytes, packets)
		signed = block.Plaintext
	}
	if fault != nil {
		return nil, image.Signer{}, fault
	}
	return signed, by, nil
}

var errMalformed = &image.SignatureFault{
	Cause: "the signature is damaged, or is not one that gpg --detach-sign or --clearsign makes", Next: fetchAgain,
}

// verify tries each signature by itself, since during a change of keys a list bears two.
func (k *Keys) verify(text, packets []byte) (image.Signer, *image.SignatureFault) {
	var ours, others *image.SignatureFault
	for reader := packet.NewOpaqueReader(bytes.NewReader(packets)); ; {
		next, err := reader.Next()
		if err != nil {
			return image.Signer{}, cmp.Or(ours, others, errMalformed)
		}
		parsed, err := next.Parse()
		sig, ok := parsed.(*packet.Signature)
		if err != nil || !ok || sig.IssuerKeyId == nil {
			continue
		}
		keys := k.Entities.KeysByIdUsage(*sig.IssuerKeyId, packet.KeyFlagSign)
		if len(keys) == 0 {
			others = k.unknownSigner(sig)
		}
		var one bytes.Buffer
		_ = next.Serialize(&one) // A buffer takes every write.
		for _, key := range keys {
			_, _, err := openpgp.VerifyDetachedSignature(openpgp.EntityList{key.Entity}, bytes.NewReader(text), bytes.NewReader(one.Bytes()), nil)
			if _, accepted := k.Accept(signerOf(key)); err == nil && !accepted {
				err = pgperrors.ErrKeyRevoked
			}
			fault := faultOf(err, sig, keyfile.Name(key.Entity))
			if fault == nil {
				return signerOf(key), nil
			}
			ours = cmp.Or(ours, fault)
		}
	}
}

func signerOf(key openpgp.Key) image.Signer {
	signer := image.Signer{Key: keyfile.Fingerprint(key.Entity.PrimaryKey)}
	if key.PublicKey != key.Entity.PrimaryKey {
		signer.Subkey = keyfile.Fingerprint(key.PublicKey)
	}
	return signer
}

func (k *Keys) unknownSigner(sig *packet.Signature) *image.SignatureFault {
	issuer := cmp.Or(fmt.Sprintf("%X", sig.IssuerFingerprint), fmt.Sprintf("%016X", *sig.IssuerKeyId))
	return &image.SignatureFault{
		Cause: fmt.Sprintf("it is signed by another key, %s, than the Image's, %.200s", issuer, k),
		Next:  "if the publisher confirms that key, add it to the Image's key file and apply the Image again; otherwise do not use the file",
	}
}

func faultOf(err error, sig *packet.Signature, key string) *image.SignatureFault {
	fault := func(next, cause string, args ...any) *image.SignatureFault {
		return &image.SignatureFault{Cause: fmt.Sprintf(cause, args...), Next: next}
	}
	switch {
	case errors.Is(err, pgperrors.ErrKeyRevoked):
		return fault("give the Image the publisher's new key, and get a list that it has signed", "it is signed by a revoked key, %s", key)
	case (err == nil || errors.Is(err, pgperrors.ErrKeyExpired) || errors.Is(err, pgperrors.ErrSignatureExpired)) && sig.CreationTime.After(time.Now()):
		return fault("set the node's clock right, or wait until then", "its signature is dated %s, which is still to come", sig.CreationTime.UTC().Format(time.RFC3339))
	case errors.Is(err, pgperrors.ErrKeyExpired):
		return fault("get the publisher's key again, which may have been extended or replaced, and apply the Image with it", "it is signed by an expired key, %s", key)
	case errors.Is(err, pgperrors.ErrSignatureExpired):
		return fault("get a newer list and signature from the publisher", "its signature by %s has expired", key)
	case new(packet.Config).RejectMessageHashAlgorithm(sig.Hash):
		return fault("ask the publisher to sign with SHA-256 or better", "its signature uses %s, which can be forged", sig.Hash)
	case err != nil:
		return fault(fetchAgain, "it has a bad signature: this is not the text that %s signed", key)
	}
	return nil
}
