// Package vendordata writes the cloud-init vendor data that mounts a VM's data
// volumes from outside its image. It does no I/O. What happens in the guest is
// in boothook.sh.
package vendordata

import (
	_ "embed"
	"fmt"
	"strings"
)

// A Mount is a data volume and the path at which the guest shows it.
type Mount struct {
	Serial string // the drive's serial number, by which the guest finds it
	Path   string // must pass CheckPath
	FS     string // ext4 or xfs
	Format bool   // we made the volume, so it may be formatted while it is blank
	Disk   bool   // a Disk, which can travel to another VM
}

// A Layout is all that a guest keeps across a new boot disk.
//
// The SSH host keys and the Persist paths live on the first Mount that is not a
// Disk; with none, they are not kept. Each volume records its own files' owners.
//
// A Layout without Mounts undoes what an earlier one set up on the boot disk.
type Layout struct {
	Mounts  []Mount
	Persist []string // each must pass CheckPath
}

//go:embed boothook.sh
var boothook string

//go:embed owners.py
var owners string

// script returns boothook.sh with the layout and owners.py in its here-documents.
func (l Layout) script() string {
	var settings strings.Builder
	for _, m := range l.Mounts {
		blank, kind := "keep", "own"
		if m.Format {
			blank = "format"
		}
		if m.Disk {
			kind = "disk"
		}
		fmt.Fprintf(&settings, "mount\t%s\t%s\t%s\t%s\t%s\n", m.Serial, m.FS, blank, kind, m.Path)
	}
	for _, path := range l.Persist {
		fmt.Fprintf(&settings, "persist\t%s\n", path)
	}
	return strings.NewReplacer("@SETTINGS@\n", settings.String(), "@OWNERS@\n", owners).Replace(boothook)
}
