// Package data holds the scenarios in which a user's data is at stake: Disks,
// own volumes, recreation, deletion and containers, and what people do to them
// in Proxmox meanwhile.
package data
