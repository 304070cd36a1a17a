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
