package diff

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// How a plan shows values.

// Hidden stands for a secret.
const Hidden = "(hidden)"

// Show returns an option's value for people to read.
func Show(o *option.Option, value option.Value) string {
	switch {
	case len(value) == 0:
		return ""
	case o.Secret:
		return Hidden
	case !o.HasSubKeys():
		return value[option.Scalar]
	}
	return o.Format(value)
}

// ShowVolume describes a volume that is to be made or attached.
func ShowVolume(v spec.Volume) string {
	size := "a volume"
	if v.Size != 0 {
		size = v.Size.String()
	}
	switch v.Source {
	case spec.FromImage:
		if v.Linked != nil && *v.Linked {
			size += " linked"
		}
		return fmt.Sprintf("%s on %s, from image %s", size, v.Storage, v.Image)
	case spec.FromDisk:
		return "disk " + v.Disk
	case spec.CDROM:
		return "CD-ROM " + cmp.Or(v.Image, v.ID)
	case spec.CloudInit:
		return "a cloud-init drive on " + v.Storage
	case spec.Existing:
		return v.ID
	default:
		return size + " on " + v.Storage
	}
}

// ByRoot is the note of a change that no token may make, and that its node makes.
const ByRoot = "as root, which the node allows"

// noteRoot says in the plan who makes a change.
func (p *builder) noteRoot(key string) {
	for i, change := range slices.Backward(p.Changes) {
		if change.Field == key {
			p.Changes[i].Note = ByRoot
			return
		}
	}
}
