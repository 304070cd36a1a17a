package spec

import "pve-operator/internal/pve/option"

// Disk is a volume that outlives every VM.
type Disk struct {
	Name    string
	Node    string
	Storage string
	Size    option.Size // may be zero with Volume
	// Format is raw, qcow2 or vmdk, and is used only when the volume is made.
	// Empty leaves it to the storage.
	Format string
	// Volume is an existing volume to take over without copying it.
	Volume string
}
