package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Link gives an open file a further name in this folder.
func (f *Folder) Link(source *os.File, name string) error {
	return f.withDescriptor(func(dir int) error {
		// Through /proc it is this very file, whatever has taken its name since.
		path := fmt.Sprintf("/proc/self/fd/%d", source.Fd())
		return unix.Linkat(unix.AT_FDCWD, path, dir, name, unix.AT_SYMLINK_FOLLOW)
	})
}

func (f *Folder) withDescriptor(use func(dir int) error) error {
	dir, err := f.dir.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(int(dir.Fd()))
}

func renameNoReplace(dir int, from, to string) error {
	err := unix.Renameat2(dir, from, dir, to, unix.RENAME_NOREPLACE)
	// NFS and CephFS lack the flag, but a link never replaces either.
	if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		if err = unix.Linkat(dir, from, dir, to, 0); err == nil {
			err = unix.Unlinkat(dir, from, 0)
		}
	}
	if err == nil {
		_ = unix.Fsync(dir) // not every file system can; a lost rename only costs the work again
	}
	return err
}

// HasOtherNames reports whether deleting one name of a file loses nothing.
func HasOtherNames(file *os.File) bool {
	var stat unix.Stat_t
	return unix.Fstat(int(file.Fd()), &stat) == nil && stat.Nlink > 1
}

// isLoneFile reports whether a name is a regular file, and its only name.
func isLoneFile(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && info.Sys().(*syscall.Stat_t).Nlink == 1
}
