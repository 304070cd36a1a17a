package spec

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"pve-operator/internal/image/signature/keyfile"
)

// imageKey reads the key of an Image, which may stand in its source too.
func (r *reader) imageKey(n *node, i *Image) {
	if i.Key != "" {
		r.failKey(n, "given twice, in source and beside it; keep one")
	}
	i.Key = r.key(n)
}

// key reads {file: PATH} or {text: …}, and returns the public keys in armour.
func (r *reader) key(root *node) (armored string) {
	if root.shape != mapping || len(root.children) != 1 {
		r.fail(root, "give the publisher's public key, as either {file: PATH} or {text: …}")
		return ""
	}
	for field, n := range r.fields(root, "file", "text") {
		text, ok := r.raw(n)
		if ok && field == "file" {
			if text, ok = r.source.Files[strings.TrimSpace(text)]; !ok {
				r.fail(n, "the key's file did not come with the document; apply it with pvectl, or write {text: …}")
			}
			r.inlinedBytes += len(text)
		}
		if !ok {
			return ""
		}
		keys, err := keyfile.Parse([]byte(text))
		if err != nil {
			r.fail(n, "%v", err)
			return ""
		}
		armored = keys.Armored()
	}
	return armored
}

// signing checks the fields of an Image that go with verify: signed, which a key implies.
func (r *reader) signing(root *node, i *Image) {
	source := root.child("source")
	switch s := i.Source; {
	case i.Key == "" && i.Verify == VerifySigned:
		r.require(root, "key", "verify: signed needs the publisher's public key, such as key: {file: publisher.asc}")
	case i.Key == "" && s != nil && s.SignatureURL != "":
		r.require(source, "key", "a signature is checked with the publisher's public key, such as key: {file: publisher.asc}")
	case i.Key == "":
	case i.Verify != "" && i.Verify != VerifySigned:
		r.fail(root.child("verify"), "this would leave the key unused; write verify: signed, or leave the key out")
	case s != nil && s.ChecksumURL == "":
		r.failKey(source, "a signed download needs checksumURL, the address of the list that the key has signed")
	default:
		i.Verify = VerifySigned
	}
}

// keyPaths returns the nodes that name the file of an Image's key.
func keyPaths(root *node) (paths []*node) {
	if root == nil {
		return nil
	}
	for _, holder := range []*node{root, root.child("source")} {
		if holder == nil || holder.child("key") == nil {
			continue
		}
		if path := holder.child("key").child("file"); path != nil && path.shape == scalar && strings.TrimSpace(path.text) != "" {
			paths = append(paths, path)
		}
	}
	return paths
}

// readKey returns a key file as text. A private key stops here, and so is never sent.
func readKey(path string, readFile fileReader) (string, error) {
	data, err := readFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the key: %w", err)
	}
	keys, err := keyfile.Parse(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", quote(path), err)
	}
	return keys.Armored(), nil
}

// keyNames stands for keys in a Difference. The digest tells a renewed key from what it was.
func keyNames(armored string) string {
	if keys, err := keyfile.Parse([]byte(armored)); err == nil {
		return fmt.Sprintf("%s [%.4x]", keys, sha256.Sum256([]byte(armored)))
	}
	return armored
}
