package spec

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"

	"pve-operator/internal/image"
)

const (
	maxCount         = 100_000
	maxFileNameBytes = 255
)

var imageFields = withHeader("match", "storage", "order", "pin", "verify", "key", "source", "keep", "rollout", "test", "from")

func (r *reader) image(root *node) *Image {
	i := &Image{Name: r.ref.Name}
	for field, n := range r.fields(root, imageFields...) {
		switch field {
		case "match":
			i.Match = parsed(r, n, parseGlob)
		case "storage":
			i.Storage = r.name(n, storageName)
		case "order":
			i.Order = choice(r, n, OrderVersion, OrderArrival)
		case "pin":
			if text := strings.ToLower(strings.TrimSpace(n.text)); strings.HasPrefix(text, "sha256:") || isDigest(text) {
				i.PinDigest = parsed(r, n, image.ParseDigestPrefix)
			} else {
				i.PinFile = parsed(r, n, parseFileName)
			}
		case "verify":
			i.Verify = choice(r, n, VerifyIfPresent, VerifyRequired, VerifySigned)
		case "key":
			r.imageKey(n, i)
		case "source":
			i.Source = r.imageSource(n, i)
		case "test":
			i.TestProfile = r.test(n)
		case "from":
			i.From = r.upstream(n)
		case "keep":
			i.Keep = r.integer(n, 1, maxCount)
		case "rollout":
			i.Rollout = r.rollout(n)
		}
	}
	if root.child("from") != nil {
		return i
	}
	if source := root.child("source"); source == nil || source.child("oci") == nil {
		r.require(root, "match", "give a pattern of file names such as debian-13-*.qcow2")
	}
	if len(r.problems) > 0 {
		return i
	}
	if i.IsPulled() {
		r.pulledImage(root, i)
		return i
	}
	r.signing(root, i)
	if i.PinFile != "" && !image.Matches(i.Match, i.PinFile) {
		r.fail(root.child("pin"), "%s does not fit match, %s; pin one of the Image's files, or sha256:DIGEST", quote(i.PinFile), quote(i.Match))
	}
	if i.Source != nil {
		if name := i.Source.File(); !image.Matches(i.Match, name) {
			r.fail(root.child("source"), "the download would be saved as %s, which does not fit match, %s; change match, or set filename", quote(name), quote(i.Match))
		}
	}
	return i
}

func isDigest(text string) bool {
	_, err := image.ParseDigestPrefix(text)
	return err == nil
}

func (r *reader) imageSource(root *node, i *Image) *ImageSource {
	s := &ImageSource{}
	if root.shape == scalar {
		s.URL = parsed(r, root, parseDownloadURL)
		return s
	}
	for field, n := range r.fields(root, "url", "oci", "auth", "filename", "checksum", "checksumURL", "signatureURL", "key", "every") {
		switch field {
		case "url":
			s.URL = parsed(r, n, parseDownloadURL)
		case "oci":
			s.OCI = parsed(r, n, image.ParseReference)
		case "auth":
			s.Auth = r.login(n)
		case "filename":
			s.Filename = parsed(r, n, parseFileName)
		case "checksum":
			if checksum := parsed(r, n, image.ParseChecksum); checksum.Hex != "" {
				s.Checksum = checksum.String()
			}
		case "checksumURL":
			s.ChecksumURL = parsed(r, n, parseDownloadURL)
		case "signatureURL":
			s.SignatureURL = parsed(r, n, parseDownloadURL)
		case "key":
			r.imageKey(n, i)
		case "every":
			s.Every = r.positiveDuration(n)
		}
	}
	if root.child("oci") != nil {
		r.registrySource(root)
		return s
	}
	r.require(root, "url", "give the address to download the image from, or oci with an image in a registry")
	if n := root.child("auth"); n != nil {
		r.failKey(n, "a login goes with oci; download a file that needs one yourself, and deliver it with pvectl push")
	}
	if s.Checksum != "" && s.ChecksumURL != "" {
		r.failKey(root.child("checksumURL"), "checksum is given too; keep one of the two")
	}
	return s
}

// File returns the name under which the download of a URL is saved.
func (s *ImageSource) File() string {
	if u, err := url.Parse(s.URL); s.Filename == "" && err == nil {
		return path.Base(u.Path)
	}
	return s.Filename
}

func (r *reader) rollout(root *node) Rollout {
	var rollout Rollout
	for field, n := range r.fields(root, "maxUnavailable", "soak", "window") {
		switch field {
		case "maxUnavailable":
			rollout.MaxUnavailable = r.integer(n, 1, maxCount)
		case "soak":
			rollout.Soak = r.duration(n)
		case "window":
			rollout.Window = parsed(r, n, ParseWindow)
		}
	}
	return rollout
}

func parseGlob(text string) (string, error) {
	if _, err := path.Match(text, ""); err != nil {
		return "", fmt.Errorf("%s is not a pattern; use * for any text, ? for one character and [0-9] for one of a set", quote(text))
	}
	return parseFileName(text)
}

func parseFileName(text string) (string, error) {
	switch {
	case strings.Contains(text, "/") || text == "." || text == "..":
		return "", fmt.Errorf("%s is a path; give the file's name alone, without its storage or folder", quote(text))
	case len(text) > maxFileNameBytes:
		return "", fmt.Errorf("the name is longer than the %d bytes that a file's name can have", maxFileNameBytes)
	}
	return text, nil
}

// parseDownloadURL never repeats the address, which may hold a token.
func parseDownloadURL(text string) (string, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "":
		return "", errors.New("this is not an address that starts with https:// or http://; for an image in a registry, write source: {oci: NAME:TAG}")
	case u.User != nil:
		return "", errors.New("the address holds a login, which status and events would show; download the file yourself and deliver it with pvectl push")
	}
	return text, nil
}
