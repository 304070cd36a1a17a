// Package access keeps who may use the embedded NATS server: the list of public
// keys, and the CA that clients trust. Both live in the state folder, where the
// daemon and `pve-orchestrator init` may change them at the same time.
package access

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

const lockName = "access.lock"

// Folder is an orchestrator's state folder.
type Folder string

func (f Folder) path(name string) string { return filepath.Join(string(f), name) }

// change runs edit while no other process does.
func (f Folder) change(edit func(*os.Root) error) error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	// Root runs init in a folder that the daemon owns, so no link may lead out.
	root, err := os.OpenRoot(string(f))
	if err != nil {
		return err
	}
	defer root.Close()
	lock, err := root.OpenFile(lockName, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := errors.Join(chownToOwner(root, lock), syscall.Flock(int(lock.Fd()), syscall.LOCK_EX)); err != nil {
		return fmt.Errorf("lock %s: %w", f.path(lockName), err)
	}
	return edit(root)
}

// replace writes a file atomically and durably.
func replace(root *os.Root, name string, content []byte) error {
	tempName := name + ".new"
	if err := root.Remove(tempName); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := root.OpenFile(tempName, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, chownToOwner(root, file), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := root.Rename(tempName, name); err != nil {
		return err
	}
	dir, err := root.Open(".")
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// chownToOwner gives a file that root made to the folder's owner, the daemon.
func chownToOwner(root *os.Root, file *os.File) error {
	if os.Geteuid() != 0 {
		return nil
	}
	info, err := root.Stat(".")
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return file.Chown(int(owner.Uid), int(owner.Gid))
}
