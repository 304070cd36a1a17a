package folder

import (
	"crypto/rand"
	"regexp"
	"strings"

	"pve-operator/internal/image"
)

// fittedName is that of a template that serves one creation. Proxmox takes a hidden name, and lists none.
var fittedName = regexp.MustCompile(`^\.pveop\.[^/]+\.fitted\.tar(\.zst)?$`)

// FittedName returns a new name for a fitted template.
func (a Author) FittedName(extension string) string {
	return a.prefix() + rand.Text() + ".fitted" + extension
}

// ParseFitted takes apart the volume id of a fitted template.
func ParseFitted(volume string) (storage, name string, ok bool) {
	storage, name, _ = strings.Cut(volume, ":"+string(image.UseTemplate)+"/")
	return storage, name, fittedName.MatchString(name)
}
