package lease

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const bootIDFile = "/proc/sys/kernel/random/boot_id"

// lockFile is a locked file. The kernel frees the lock when its process dies, so taking it
// proves that the previous holder has exited.
type lockFile struct {
	file *os.File
	// id names the running kernel and the inode, and so differs on a clone of the
	// machine and in a copy of the folder. It is empty where the kernel has no id.
	id string
}

func openLockFile(dir string) (*lockFile, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, "lease.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	lock := &lockFile{file: file}
	var stat unix.Stat_t
	err = errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.Fstat(int(file.Fd()), &stat))
	if errors.Is(err, unix.EWOULDBLOCK) {
		return lock, nil // another process on this machine holds the lock, so stand by with no id
	}
	if err != nil {
		lock.close()
		return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	if boot, err := os.ReadFile(bootIDFile); err == nil {
		lock.id = fmt.Sprintf("%s:%d:%d", bytes.TrimSpace(boot), stat.Dev, stat.Ino)
	}
	return lock, nil
}

func (lock *lockFile) close() { lock.file.Close() }
