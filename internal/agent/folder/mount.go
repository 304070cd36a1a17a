package folder

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"pve-operator/internal/agent/pmxcfs"
)

// Mount describes the file system under an online storage.
type Mount struct {
	Device uint64
	Free   int64
	// Remote says that other hosts can write to it unseen by this kernel.
	Remote bool
}

// Probe returns an error that says why, unless the storage is online.
func Probe(storage pmxcfs.Storage) (Mount, error) {
	if storage.Mountpoint != "" {
		if err := checkMounted(storage.Mountpoint); err != nil {
			return Mount{}, err
		}
	}
	var fileSystem unix.Statfs_t
	var dir unix.Stat_t
	err := unix.Statfs(storage.Path, &fileSystem)
	if err == nil {
		err = unix.Stat(storage.Path, &dir)
	}
	if err != nil {
		return Mount{}, fmt.Errorf("%s: %w", storage.Path, err)
	}
	return Mount{Device: dir.Dev, Free: freeBytes(&fileSystem), Remote: isRemote(&fileSystem)}, nil
}

// Mountpoint returns where the file system that holds path, or would hold it,
// is mounted.
func Mountpoint(path string) string {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		var stat unix.Statx_t
		if unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, 0, &stat) == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
			break
		}
	}
	return path
}

var mountinfoEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// checkMounted reads the kernel's list, because comparing device numbers
// misses a bind mount and takes a btrfs subvolume for a mount.
func checkMounted(path string) error {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return fmt.Errorf("%s is not mounted: %w", path, err)
	}
	mounts, err := os.Open("/proc/self/mountinfo")
	if err != nil {
		return err
	}
	defer mounts.Close()
	lines := bufio.NewScanner(mounts)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		const mountpointField = 4
		fields := strings.SplitN(lines.Text(), " ", mountpointField+2)
		if len(fields) > mountpointField && mountinfoEscapes.Replace(fields[mountpointField]) == resolved {
			return nil
		}
	}
	if err := lines.Err(); err != nil {
		return err
	}
	return fmt.Errorf("%s is not mounted", path)
}

func freeBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bavail) * stat.Bsize }

func isRemote(stat *unix.Statfs_t) bool {
	const gfs2, lustre = 0x01161970, 0x0bd00bd0
	switch stat.Type {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.SMB_SUPER_MAGIC,
		unix.CEPH_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.OCFS2_SUPER_MAGIC, unix.V9FS_MAGIC,
		unix.AFS_SUPER_MAGIC, gfs2, lustre:
		return true
	}
	return false
}
