package cluster

import (
	"maps"
	"slices"
	"time"

	"pve-operator/internal/pve/option"
)

// Storage is a storage as one node sees it.
type Storage struct {
	Plugin    string
	Content   []string
	Shared    bool
	Available bool
	Free      option.Size
}

// StoredVolume is one row of a storage's list.
type StoredVolume struct {
	ID   string
	Size option.Size
}

// Snapshots maps each of a guest's snapshots to its config.
type Snapshots map[string]map[string]string

// Pinning returns a snapshot that refers to a volume, or "".
func (s Snapshots) Pinning(guest option.GuestType, volume string) string {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if _, found := (&Guest{Type: guest, Config: s[name]}).Find(volume); found {
			return name
		}
	}
	return ""
}

// PowerHistory is when, by its node's clock, a guest was last started, stopped by
// someone else, and migrated away. A time that the node does not tell is zero.
type PowerHistory struct{ Started, Stopped, Migrated time.Time }

// Belongings is what a guest has outside the options that the API can write.
type Belongings struct {
	ACLs     int
	Firewall bool
	// RawLXC are a container's lxc.* lines.
	RawLXC []string
	// Privileges are those that our token would have on the guest, were it made anew.
	Privileges []string
}

// StoppedOnPurpose reports whether someone's stop came after the last start.
func (h PowerHistory) StoppedOnPurpose() bool {
	return !h.Stopped.IsZero() && !h.Stopped.Before(h.Started)
}

// HasVolume reports whether a storage's list has a volume.
func HasVolume(volumes []StoredVolume, id string) bool {
	return slices.ContainsFunc(volumes, func(v StoredVolume) bool { return v.ID == id })
}

// Rounding is the most that a storage adds to the size that was asked for.
const Rounding = 16 * option.MiB
