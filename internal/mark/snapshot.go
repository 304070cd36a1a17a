package mark

import (
	"slices"
	"time"
)

// SnapshotPrefix begins the name of each snapshot of ours.
const SnapshotPrefix = "before-rebuild-"

// Snapshot is one that a rebuild took before it changed the boot disk.
type Snapshot struct {
	Name string `json:"name"`
	// Taken is when that rebuild began.
	Taken time.Time `json:"taken"`
	// Disk is the boot disk in it, which goes with it unless it is Kept as data.
	Disk string `json:"disk"`
	Kept bool   `json:"kept,omitempty"`
	// Spent is true once it is only to be deleted.
	Spent bool `json:"spent,omitempty"`
}

// Rewind is a return to a snapshot.
type Rewind struct {
	Snapshot string `json:"snapshot"`
	// Keep are the options that have changed since, and that Proxmox takes back with the data. An empty one is absent.
	Keep map[string]string `json:"keep,omitempty"`
}

// Freeing is a detached boot disk that its guest has given up. Its id is
// trusted for as long as Layout, a fingerprint of all the guest's volumes, stays.
type Freeing struct {
	Volume string `json:"volume"`
	Layout string `json:"layout"`
}

// LatestSnapshot returns the one that a rollback would rewind to, or nil.
func (m *Mark) LatestSnapshot() *Snapshot {
	for _, s := range slices.Backward(m.Snapshots) {
		if !s.Spent {
			return &s
		}
	}
	return nil
}

// HasSnapshot reports whether a snapshot is ours.
func (m *Mark) HasSnapshot(name string) bool {
	return m != nil && slices.ContainsFunc(m.Snapshots, func(s Snapshot) bool { return s.Name == name })
}

// Spend has a snapshot deleted at the next chance.
func (m *Mark) Spend(name string) {
	for i := range m.Snapshots {
		m.Snapshots[i].Spent = m.Snapshots[i].Spent || m.Snapshots[i].Name == name
	}
}
