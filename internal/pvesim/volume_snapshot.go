package pvesim

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// volumeSnapshot is a copy of a volume, kept outside the storage's folder.
type volumeSnapshot struct {
	name, file string
	size       int64
	// guid stays the same in a copy that was sent to another node.
	guid int
}

func (v *volume) takeSnapshot(name string) error {
	return v.addSnapshot(volumeSnapshot{name, v.file(), v.size(), v.cluster.nextPID()})
}

// addSnapshot keeps a copy of the snapshot's file.
func (v *volume) addSnapshot(snapshot volumeSnapshot) error {
	c := v.cluster
	file := filepath.Join(c.options.Dir, "snapshots", strconv.Itoa(c.nextPID()))
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	if err := replaceFile(file, snapshot.file); err != nil {
		return err
	}
	snapshot.file = file
	v.state().snapshots = append(v.state().snapshots, snapshot)
	return nil
}

func (s *volumeState) hasSnapshot(wanted volumeSnapshot) bool {
	return slices.ContainsFunc(s.snapshots, func(snapshot volumeSnapshot) bool { return snapshot.guid == wanted.guid })
}

// findSnapshot returns a snapshot that the volume can go back to.
func (v *volume) findSnapshot(name string) (volumeSnapshot, error) {
	snapshots := v.state().snapshots
	i := slices.IndexFunc(snapshots, func(s volumeSnapshot) bool { return s.name == name })
	switch {
	case i < 0:
		return volumeSnapshot{}, fail("can't rollback, snapshot '%s' does not exist on '%s'", name, v.id())
	case i < len(snapshots)-1 && !v.can(featureRollbackAny):
		return volumeSnapshot{}, fail("can't rollback, '%s' is not most recent snapshot on '%s'", name, v.id())
	}
	return snapshots[i], nil
}

func (v *volume) rollBack(name string) error {
	snapshot, err := v.findSnapshot(name)
	if err != nil {
		return err
	}
	v.state().size = snapshot.size
	return replaceFile(v.file(), snapshot.file)
}

func (v *volume) dropSnapshot(name string) {
	v.keepSnapshots(func(s volumeSnapshot) bool { return s.name != name })
}

func (v *volume) keepSnapshots(keep func(volumeSnapshot) bool) {
	v.state().snapshots = slices.DeleteFunc(v.state().snapshots, func(s volumeSnapshot) bool {
		if !keep(s) {
			_ = os.Remove(s.file) // a leftover only takes room
		}
		return !keep(s)
	})
}
