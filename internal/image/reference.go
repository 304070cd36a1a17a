package image

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

const (
	defaultRegistry    = "docker.io"
	maxRepositoryBytes = 255
)

var (
	registryName   = regexp.MustCompile(`^([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?$`)
	repositoryPart = regexp.MustCompile(`^[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*$`)
	tagName        = regexp.MustCompile(`^\w[\w.-]{0,127}$`)
)

// Reference names an image in a registry. It has a Tag, a Digest or both, and then the Digest decides.
type Reference struct {
	Registry   string // a host, with its port if it has one
	Repository string
	Tag        string
	Digest     Digest // of a manifest or an index, and so of no file
}

// ParseReference reads a reference as docker does: without a host it means Docker Hub, and
// without a tag or digest, latest. Its errors repeat nothing that could be a login.
func ParseReference(text string) (r Reference, err error) {
	text = strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(text), "docker://"), "oci://")
	name, digest, pinned := strings.Cut(text, "@")
	switch {
	case strings.Contains(text, "://"):
		return r, errors.New("this is a URL; give the name that docker pull takes, such as ghcr.io/team/app:1.4")
	case strings.ContainsAny(digest, "/@"):
		return r, errors.New("the reference holds a login, which status and events would show; give that as auth: {secret: NAME}")
	case pinned:
		if r.Digest, err = ParseDigest(digest); err != nil {
			return r, errors.New("after the @ must come sha256: and all 64 hex digits of the digest")
		}
	}
	r.Registry = defaultRegistry
	if host, rest, found := strings.Cut(name, "/"); found && (strings.ContainsAny(host, ".:") || strings.EqualFold(host, "localhost")) {
		r.Registry, name = strings.ToLower(host), rest
	}
	if r.Registry == "index.docker.io" || r.Registry == "registry-1.docker.io" {
		r.Registry = defaultRegistry
	}
	name, tag, tagged := strings.Cut(name, ":")
	if r.Repository, r.Tag = name, tag; !tagged && !pinned {
		r.Tag = "latest"
	}
	if r.Registry == defaultRegistry && !strings.Contains(name, "/") {
		r.Repository = "library/" + name
	}
	switch {
	case !isRegistry(r.Registry):
		return Reference{}, errors.New("the part before the first / is no host, or host and port, such as registry.example.org:5000")
	case !isRepository(r.Repository):
		return Reference{}, fmt.Errorf("%.80q is not a repository's name; use lower-case letters and digits, joined by . _ - or /", name)
	case tagged && !tagName.MatchString(tag):
		return Reference{}, errors.New("the part after the colon is no tag; use up to 128 letters, digits and . _ -, with no pattern or range")
	}
	return r, nil
}

func isRegistry(name string) bool {
	match := registryName.FindStringSubmatch(name)
	if match == nil {
		return false
	}
	if address, bracketed := strings.CutPrefix(match[1], "["); bracketed {
		if ip, err := netip.ParseAddr(strings.TrimSuffix(address, "]")); err != nil || !ip.Is6() {
			return false
		}
	}
	port, err := strconv.ParseUint(match[3], 10, 16)
	return match[3] == "" || err == nil && port > 0
}

func isRepository(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if !repositoryPart.MatchString(part) {
			return false
		}
	}
	return len(name) <= maxRepositoryBytes
}

// String returns the reference in full, or "" for the zero value.
func (r Reference) String() string {
	if r == (Reference{}) {
		return ""
	}
	text := r.Registry + "/" + r.Repository
	if r.Tag != "" {
		text += ":" + r.Tag
	}
	if r.Digest != "" {
		text += "@" + string(r.Digest)
	}
	return text
}
