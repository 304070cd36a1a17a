// Package option knows Proxmox's guest options: their names, types, sub-keys
// and defaults, how they read back, and what changing one costs. One table
// drives validation, comparison, export, the JSON Schema and the reference
// page. The package does no I/O.
package option

// GuestType is Proxmox's word for a kind of guest, as it stands in API paths.
type GuestType string

// The guest types.
const (
	VM        GuestType = "qemu"
	Container GuestType = "lxc"
)

// Value is an option's value by sub-key, each in canonical text. An option
// without sub-keys keeps its text under Scalar.
type Value map[string]string

// Scalar is the only key in the Value of an option without sub-keys.
const Scalar = ""

// Size is a number of bytes.
type Size int64

// Units of Size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)
