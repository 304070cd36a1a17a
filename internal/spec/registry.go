package spec

import (
	"cmp"
	"slices"
	"strings"

	"pve-operator/internal/image"
)

// The source of an Image that is pulled from a registry.

// pulledSuffix sets the files of a pull apart from those that people name after the same Image.
const pulledSuffix = ".oci"

// pulledFormats are what a pull can give: an OCI archive, or the disk of a containerdisk.
var pulledFormats = []image.Format{image.FormatTar, image.FormatQCOW2, image.FormatRaw, image.FormatISO}

// registrySource checks the fields that go with oci.
func (r *reader) registrySource(root *node) {
	if n := root.child("url"); n != nil {
		r.failKey(n, "oci is given too; keep one of the two")
	}
	for _, n := range []*node{
		root.child("checksum"), root.child("checksumURL"), root.child("signatureURL"), root.child("key"), root.parent.child("key"),
	} {
		if n != nil {
			r.failKey(n, "this goes with url, and an image from a registry is checked by its digests; to allow only one, write oci: NAME@sha256:DIGEST")
		}
	}
}

// pulledImage checks the fields of an Image that mean something else beside oci.
func (r *reader) pulledImage(root *node, i *Image) {
	if i.Verify == VerifySigned {
		r.fail(root.child("verify"), "signatures in a registry are not checked; to allow only one image, write oci: NAME@sha256:DIGEST")
	}
	if i.PinFile != "" && !i.Matches(i.PinFile) {
		r.fail(root.child("pin"), "%s is no file of this Image; give another tag in oci, or pin a file's sha256:DIGEST", quote(i.PinFile))
	}
}

// login reads auth, and returns the secret's name. Its messages repeat nothing of what was typed.
func (r *reader) login(n *node) string {
	if n.shape != mapping || len(n.children) != 1 || !sameWord(n.children[0].key, "secret") {
		r.fail(n, "give {secret: NAME}, and store USER:PASSWORD under that name with pvectl secret set")
	} else if secret := r.secret(n); secret != nil {
		return secret.Name
	}
	return ""
}

// IsPulled reports whether the Image's source is a registry.
func (i *Image) IsPulled() bool { return i.Source != nil && i.Source.OCI != image.Reference{} }

// SecretName returns the secret that the Image names, or "".
func (i *Image) SecretName() string {
	if i.Source == nil {
		return ""
	}
	return i.Source.Auth
}

// SourceFiles returns the names under which the source's file may be saved. For a pull the
// first is the archive's, and the content decides among them.
func (i *Image) SourceFiles() (names []string) {
	switch {
	case i.Source == nil:
		return nil
	case !i.IsPulled():
		return []string{i.Source.File()}
	}
	stem := image.Stem(i.Source.Filename)
	if stem == "" {
		stem = i.Name + "_" + cmp.Or(i.Source.OCI.Tag, i.Source.OCI.Digest.Short()) + pulledSuffix
	}
	for _, format := range pulledFormats {
		names = append(names, stem+"."+string(format))
	}
	return names
}

// Matches reports whether a file of this name is in the Image's family. That includes what
// it pulled under other tags, so that keep reaches those.
func (i *Image) Matches(name string) bool {
	if i.IsPulled() && i.Source.Filename == "" && strings.HasPrefix(name, i.Name+"_") && strings.HasSuffix(image.Stem(name), pulledSuffix) {
		return true
	}
	return image.Matches(i.Match, name) || slices.Contains(i.SourceFiles(), name)
}
