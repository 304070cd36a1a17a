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

// Guest returns a guest as one of its snapshots has it.
func (s Snapshots) Guest(guest option.GuestType, name string) *Guest {
	return &Guest{Type: guest, Config: s[name]}
}

// Pinning returns a snapshot that refers to a volume, or "".
func (s Snapshots) Pinning(guest option.GuestType, volume string) string {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if _, found := s.Guest(guest, name).Find(volume); found {
			return name
		}
	}
	return ""
}

// PowerHistory is when, by its node's clock, a guest was last started, stopped by
// someone else, migrated away, restored, and rolled back to a snapshot with success. A time that the node does not tell is zero.
type PowerHistory struct {
	Started, Stopped, Migrated, Restored, Rewound time.Time
	// Hidden is true if the token may not list others' tasks.
	Hidden bool
}

// Belongings is what a guest has outside the options that the API can write.
type Belongings struct {
	ACLs     int
	Firewall bool
	// RawLXC are a container's lxc.* lines.
	RawLXC []string
	// RawLXCOnly is true if nothing else was read.
	RawLXCOnly bool `json:",omitempty"`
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

// Reserves returns the free space that a new volume needs. Only plain LVM is known to set
// all of it aside; elsewhere a volume takes what is written, and the storage must not be full.
func (s Storage) Reserves(size option.Size) option.Size {
	if s.Plugin == "lvm" {
		return size
	}
	return min(size, option.GiB)
}

// HoldsFiles reports whether a VM's volumes are files there, of which only qcow2 can both grow and take snapshots.
func (s Storage) HoldsFiles() bool {
	return slices.Contains([]string{"dir", "nfs", "cifs", "glusterfs"}, s.Plugin)
}

// Replicates reports whether a replication job can send the storage's volumes.
func (s Storage) Replicates() bool { return s.Plugin == "zfspool" }

// TakesSnapshots reports whether a volume of a format can have snapshots there. A plugin that we do not know may.
func (s Storage) TakesSnapshots(format string) bool {
	if s.HoldsFiles() || s.Plugin == "lvm" {
		return format == "qcow2"
	}
	return s.Plugin != "iscsi" && s.Plugin != "iscsidirect"
}

// RewindsOnlyToNewest reports whether a later snapshot stands in the way of a rollback.
func (s Storage) RewindsOnlyToNewest() bool {
	return slices.Contains([]string{"zfspool", "zfs", "lvm"}, s.Plugin)
}

// Clones reports whether the storage makes linked clones of a VM template's disk.
func (s Storage) Clones() bool {
	return s.HoldsFiles() || slices.Contains([]string{"lvmthin", "zfspool", "rbd", "btrfs"}, s.Plugin)
}

// ClonesOutliveBase reports whether such a clone is a volume like any other, which can migrate and needs no base.
func (s Storage) ClonesOutliveBase() bool { return s.Plugin == "lvmthin" }
