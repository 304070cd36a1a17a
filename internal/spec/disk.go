package spec

import "pve-operator/internal/pve/option"

// Disk is a volume that outlives every VM.
type Disk struct {
	Name    string
	Node    string
	Storage string
	Size    option.Size // may be zero with Volume
	// Volume is an existing volume to take over without copying it.
	Volume string
}
