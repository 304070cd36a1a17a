package catalog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/signature"
	"pve-operator/internal/spec"
)

// Agents check signatures, with the key that a request brings. The catalog stores who signed
// which digest, so that this outlasts the list and holds for every copy.

// judgeAgainAfter is how long a rejection stands, since a wrong clock can cause one.
const judgeAgainAfter = 10 * time.Minute

// signedRecord says that a key has signed a list with an image's checksum.
type signedRecord struct {
	Digest image.Digest `json:"digest"`
	Signer image.Signer `json:"signer"`
}

func (r signedRecord) key() string {
	return hashedKey("signed", string(r.Digest)+r.Signer.Key+r.Signer.Subkey)
}

// keyring is an Image's key, with the files that it did not pass.
type keyring struct {
	// keys is nil if they cannot be read, and then nothing is signed.
	keys     *signature.Keys
	verdicts map[*file]verdict
}

// verdict is why a file's signatures did not count. Its wait is nil if it has none after all.
type verdict struct {
	wait  *status.Condition
	until time.Time
}

func (c *Catalog) keyringOf(doc spec.Image) *keyring {
	if img := c.images[doc.Name]; img != nil && img.keyring != nil && img.doc.Key == doc.Key {
		return img.keyring
	}
	keys, _ := signature.ParseKeys([]byte(doc.Key)) // The document's reader has refused a bad one.
	return &keyring{keys: keys, verdicts: map[*file]verdict{}}
}

func (k *keyring) accept(signer image.Signer) (api.Trust, bool) {
	if k.keys == nil {
		return api.Trust{}, false
	}
	userID, ok := k.keys.Accept(signer)
	return api.Trust{Basis: api.TrustSignature, Fingerprint: signer.Key, UserID: userID}, ok
}

// signedBy returns the signature of an image that a keyring accepts.
func (c *Catalog) signedBy(ring *keyring, digest image.Digest) (api.Trust, bool) {
	for _, signer := range c.records.signers[digest] {
		if trust, ok := ring.accept(signer); ok {
			return trust, true
		}
	}
	return api.Trust{}, false
}

func (c *Catalog) rememberSigner(digest image.Digest, signer image.Signer) {
	if !slices.Contains(c.records.signers[digest], signer) {
		entry := signedRecord{digest, signer}
		c.records.signers[digest], c.changes.files = append(c.records.signers[digest], signer), true
		c.save(entry.key(), &record{Signed: &entry})
	}
}

// applyTrust says what a candidate's trust rests on, and blocks it if its signature fails or is unchecked.
func (c *Catalog) applyTrust(sel *selection, ring *keyring, cand *candidate) {
	if cand.Trust.Basis = api.TrustNone; cand.verified {
		cand.Trust.Basis = api.TrustChecksum
	}
	if sel.doc.Verify != spec.VerifySigned || cand.outside != "" {
		return
	}
	if trust, ok := c.signedBy(ring, cand.Digest); ok {
		cand.Trust, cand.verified, cand.mismatch = trust, true, ""
		return
	}
	var checking *status.Condition
	for _, f := range c.index.byImage[cand.Digest] {
		if f.Signatures == "" || f.Derived() {
			continue
		}
		obstacle := c.unavailable(f)
		if obstacle == nil {
			sel.toCheck = append(sel.toCheck, f)
		}
		if known, judged := ring.verdicts[f]; judged || obstacle != nil {
			cand.blocked = cmp.Or(cand.blocked, known.wait, obstacle)
		} else {
			checking = &status.Condition{Reason: status.ImagePreparing, Message: "the signature of " + f.where() + " is about to be checked"}
		}
	}
	cand.blocked, sel.checking = cmp.Or(checking, cand.blocked), cmp.Or(sel.checking, checking)
	cand.Rejected = cand.blocked != nil && cand.blocked.Reason == status.ImageRejected
}

func (sel *selection) unsigned(cand *candidate) *status.Condition {
	wait := &status.Condition{
		Reason:  status.ImageUnverified,
		Message: fmt.Sprintf("%s is in no list of checksums that the Image's key has signed", cand.File),
		Next:    "put the publisher's list and its signature in the same folder, such as SHA256SUMS and SHA256SUMS.gpg, .sig, .sign or .asc",
	}
	if sel.bySource() {
		wait.Next = "correct the Image's key, or wait for its source to be asked again"
	}
	return wait
}

// startSignatureChecks has each agent check one file at a time.
func (c *Catalog) startSignatureChecks(ctx context.Context, now time.Time) {
	for _, img := range c.images {
		ring, key := img.keyring, img.doc.Key
		maps.DeleteFunc(ring.verdicts, func(f *file, _ verdict) bool { return f.storage.files[f.Volume] != f })
		for _, f := range img.toCheck {
			a := c.agents[f.announcer]
			if a == nil || a.checksSignature || now.Before(ring.verdicts[f].until) {
				continue
			}
			a.checksSignature = true
			c.workers.Go(func() {
				answer, err := ask(ctx, c, bus.AgentCheckSignature, f.announcer, bus.SignatureRequest{Volume: f.Volume, Digest: f.Digest, Keys: key})
				c.update(func() {
					a.checksSignature, img.stale = false, true
					ring.verdicts[f] = verdictOn(f, answer, err)
					if answer.Signer == nil {
						return
					}
					if _, ok := ring.accept(*answer.Signer); ok {
						c.rememberSigner(f.Digest, *answer.Signer)
					}
				})
			})
		}
	}
}

func verdictOn(f *file, answer bus.SignatureVerdict, err error) verdict {
	switch {
	case err != nil:
		return verdict{&status.Condition{
			Reason:  status.ImageUnverified,
			Message: fmt.Sprintf("the signature of %s could not be checked: %s", f.where(), clip(err.Error())),
			Next:    "remove the cause; it is tried again",
		}, time.Now().Add(askAgainAfter)}
	case answer.Fault != nil:
		return verdict{&status.Condition{
			Reason:  status.ImageRejected,
			Message: fmt.Sprintf("%s is rejected for its list %s: %s", f.where(), clip(answer.List), clip(answer.Fault.Cause)),
			Next:    clip(answer.Fault.Next),
		}, time.Now().Add(judgeAgainAfter)}
	}
	return verdict{until: time.Now().Add(judgeAgainAfter)}
}

// checkSigner refuses a download whose list the key has not signed. An older agent ignores the key.
func checkSigner(ring *keyring, node string, announced bus.ImageFile) error {
	if signer := announced.Checksum.Signer; signer != nil {
		if _, ok := ring.accept(*signer); ok {
			return nil
		}
	}
	return bus.AgentInvalid.Errorf("the agent on %s did not check the signature; upgrade it", node)
}
