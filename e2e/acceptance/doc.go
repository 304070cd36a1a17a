// Package acceptance runs the built programs through what a user does with them,
// against a real Proxmox node or, with no settings, the simulator. Both go
// through the same code. docs/testing.md lists the settings.
package acceptance
