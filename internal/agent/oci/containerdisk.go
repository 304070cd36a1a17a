package oci

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"pve-operator/internal/bus"
)

const (
	diskFolder = "/disk"
	// A whiteout removes a file of the layers below, and an opaque one all those of its folder.
	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
	// maxDiskFiles is more than a containerdisk's layers ever add.
	maxDiskFiles = 64
)

// diskFinder follows the members of an image's layers, to tell a containerdisk from a root file system.
type diskFinder struct {
	isRoot bool
	disks  map[string]diskMember
}

type diskMember struct {
	layer    digest.Digest
	position int
}

func (f *diskFinder) add(member *tar.Header, layer digest.Digest, position int) {
	if f.isRoot || member.Typeflag == tar.TypeDir || member.Typeflag == tar.TypeXGlobalHeader {
		return
	}
	folder, name := path.Split(path.Join("/", member.Name))
	removed, isWhiteout := strings.CutPrefix(name, whiteoutPrefix)
	switch {
	case isWhiteout && folder == "/": // some builders mark the root as opaque
	case folder != diskFolder+"/" || len(f.disks) == maxDiskFiles:
		f.isRoot = true
	case name == opaqueWhiteout:
		maps.DeleteFunc(f.disks, func(_ string, disk diskMember) bool { return disk.layer != layer })
	case isWhiteout:
		delete(f.disks, removed)
	case member.Typeflag == tar.TypeReg || member.Typeflag == tar.TypeGNUSparse:
		if f.disks == nil {
			f.disks = map[string]diskMember{}
		}
		f.disks[name] = diskMember{layer, position}
	}
}

// Disk returns the name of a containerdisk's file, or "" for an image that has files outside /disk.
func (c *Contents) Disk() (string, error) {
	switch names := slices.Sorted(maps.Keys(c.files.disks)); {
	case c.files.isRoot:
		return "", nil
	case len(names) == 0:
		return "", malformed("the image holds no file")
	case len(names) > 1:
		return "", bus.AgentBadImage.Advise("build the containerdisk with the boot disk alone",
			"the image has %d files in %s, such as %.80q and %.80q", len(names), diskFolder, names[0], names[1])
	default:
		return names[0], nil
	}
}

// WriteDisk writes the file that Disk has named.
func (c *Contents) WriteDisk(ctx context.Context, w io.Writer, name string) error {
	disk := c.files.disks[name]
	unpacked, err := newUnpacker(c.packed(ctx, disk.layer), c.limit)
	if err != nil {
		return err
	}
	defer unpacked.Close()
	members := tar.NewReader(unpacked)
	for range disk.position + 1 {
		if _, err := members.Next(); err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
	}
	_, err = io.Copy(w, interruptible{ctx, members})
	return err
}
