package folder

import (
	"fmt"
	"regexp"
	"strings"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// Volume returns Proxmox's id for a file.
func Volume(storage string, content image.Use, name string) string {
	return storage + ":" + string(content) + "/" + name
}

// ParseVolume is the reverse of Volume.
func ParseVolume(volume string) (storage string, content image.Use, name string, err error) {
	storage, path, _ := strings.Cut(volume, ":")
	kind, name, _ := strings.Cut(path, "/")
	if name == "" || name[0] == '.' || strings.ContainsAny(name, "/\x00") {
		return "", "", "", bus.AgentInvalid.Errorf("%q is not a volume id such as local:import/debian-13.qcow2", volume)
	}
	return storage, image.Use(kind), name, nil
}

// newName leaves room for a tag within a file system's 255 bytes.
var newName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.+=~@ ()-]{0,219}$`)

// CheckName refuses a name that an agent must not give to a file.
func CheckName(name string) error {
	if !newName.MatchString(name) {
		return bus.AgentInvalid.Errorf("%q is not a plain file name; use up to 220 letters, digits and _.+=-, starting with a letter or digit", name)
	}
	return nil
}

var (
	tag         = regexp.MustCompile(`\.pveop-[0-9a-f]{12}(\.|$)`)
	derivedName = regexp.MustCompile(`\.pveop-([0-9a-f]{64})-([0-9a-f]{16})\.[a-z0-9.]+$`)
	unlisted    = regexp.MustCompile(`[^A-Za-z0-9_.+-]`)
)

// Tagged returns the name that a file gets when other bytes have its own.
func Tagged(name string, digest image.Digest) string {
	stem := image.Stem(name)
	return stem + ".pveop-" + digest.Prefix(12) + name[len(stem):]
}

// Untagged is the reverse of Tagged, and leaves any other name alone.
func Untagged(name string) string {
	if !strings.Contains(name, ".pveop-") {
		return name
	}
	return tag.ReplaceAllString(name, "$1")
}

// Derivation is what the name of a derived file says. The name alone, on any
// node and with no cache, shows that the file is no new image, and whether its
// bytes are still those that the agent wrote.
type Derivation struct {
	From      image.Digest
	ownPrefix string
}

// DerivedName names the file with digest own that was made from source.
func DerivedName(source string, from, own image.Digest, extension string) string {
	stem := unlisted.ReplaceAllString(image.Stem(source), "_")
	if strings.HasPrefix(stem, "+") || strings.HasPrefix(stem, "-") {
		stem = "_" + stem
	}
	return fmt.Sprintf("%.100s.pveop-%s-%s%s", stem, from.Hex(), own.Prefix(16), extension)
}

// ParseDerivedName is the reverse of DerivedName.
func ParseDerivedName(name string) (Derivation, bool) {
	match := derivedName.FindStringSubmatch(name)
	if match == nil {
		return Derivation{}, false
	}
	from, err := image.ParseDigest(match[1])
	return Derivation{From: from, ownPrefix: match[2]}, err == nil
}

// Intact reports whether a file with this digest is the one that was named.
func (d Derivation) Intact(own image.Digest) bool { return own.Prefix(16) == d.ownPrefix }
