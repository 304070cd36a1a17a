package folder

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// Stamp changes whenever a file's bytes may have. The change time is what shows
// an overwrite that restores the size and the modification time, as cp -p does.
// The device is left out, since its number changes from one mount to the next.
type Stamp struct {
	Inode    uint64 `json:"inode"`
	Size     int64  `json:"size"`
	Modified int64  `json:"mtime"` // Unix nanoseconds
	Changed  int64  `json:"ctime"`
}

// StampOf returns the stamp of an open regular file.
func StampOf(file *os.File) (Stamp, error) {
	info, err := file.Stat()
	if err != nil {
		return Stamp{}, err
	}
	if !info.Mode().IsRegular() {
		return Stamp{}, fmt.Errorf("%s %w", info.Name(), ErrNotAFile)
	}
	return stampOf(info), nil
}

func stampOf(info fs.FileInfo) Stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return Stamp{Inode: stat.Ino, Size: stat.Size, Modified: stat.Mtim.Nano(), Changed: stat.Ctim.Nano()}
}

// Token returns the stamp as messages carry it.
func (s Stamp) Token() bus.FileStamp {
	return bus.FileStamp(fmt.Sprintf("%x-%x-%x-%x", s.Inode, s.Size, s.Modified, s.Changed))
}

// Relinked reports whether s differs from before only as a link, an unlink or a rename
// would change it. Only the caller that made that change may conclude that the bytes are
// the same.
func (s Stamp) Relinked(before Stamp) bool {
	s.Changed = before.Changed
	return s == before
}

// StampAt returns the current stamp of a file on a storage that must be mounted.
func StampAt(storage pmxcfs.Storage, content image.Use, name string) (Stamp, error) {
	f, err := OpenMounted(storage, content)
	if err != nil {
		return Stamp{}, err
	}
	defer f.Close()
	return f.CurrentStamp(name)
}
