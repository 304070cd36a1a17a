package caveat

import (
	"fmt"
	"slices"

	"pve-operator/internal/plan/cloudinit"
	"pve-operator/internal/plan/stored"
)

// Formatting says what a VM's next start does to each volume that has not been mounted yet.
func Formatting(g *cloudinit.Guest) (notes []string) {
	for _, m := range g.Mounting.Mounts {
		switch record := g.RecordFor(m.Slot); {
		case record != nil && record.Mounted:
		case !m.Format:
			notes = append(notes, fmt.Sprintf("%s was not made blank by us, so it is never formatted; unless it holds %s, with no partition table, the guest powers off at boot", m.Slot, m.FS))
		case record != nil:
			notes = append(notes, fmt.Sprintf("%s is formatted as %s if it is blank; if it holds anything but %[2]s, the guest powers off at boot", m.Slot, m.FS))
		}
	}
	return notes
}

// GivenUp names the paths that go back to a VM's boot disk.
func GivenUp(g *cloudinit.Guest) (notes []string) {
	kept := pathsOf(g.Mounts())
	for _, path := range pathsOf(g.State.Mounts) {
		if !slices.Contains(kept, path) {
			notes = append(notes, path+" is no longer kept: it goes back to the boot disk, and its files stay on their volume")
		}
	}
	return notes
}

func pathsOf(mounts stored.Mounts) []string {
	paths := slices.Clone(mounts.Persist)
	for _, m := range mounts.Volumes {
		paths = append(paths, m.Path)
	}
	return paths
}
