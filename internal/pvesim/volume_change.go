package pvesim

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// withStorage runs act under the lock that covers allocating, renaming and freeing.
func (w *worker) withStorage(n *node, s *storage, act func() error) error {
	if s.Shared && w.cluster.checkQuorum(n) != nil {
		return fail("cfs-lock 'storage-%s' error: no quorum!", s.ID)
	}
	key := s.lockKey(n)
	if t := w.task; t != nil && t.fate.StorageLockFails > 0 {
		if t.storageLocks++; t.storageLocks >= t.fate.StorageLockFails {
			return cmp.Or(w.sleep(lockWait), key.timeout())
		}
	}
	return w.holding(key, lockWait, act)
}

func (s *storage) lockKey(n *node) flockKey {
	if s.Shared {
		return flockKey{path: "storage-" + s.ID}
	}
	return flockKey{n, "/var/lock/pve-manager/pve-storage-" + s.ID}
}

var diskNumberPattern = regexp.MustCompile(`^(?:vm|base|subvol|basevol)-(\d+)-disk-(\d+)`)

// nextDiskFile names the owner's lowest free disk, so a freed name is soon used again.
func (c *Cluster) nextDiskFile(n *node, s *storage, owner int, format string) string {
	if plugin, ok := s.kind.(linstor); ok {
		return plugin.newFile(c.random.Uint32(), owner)
	}
	taken := map[string]bool{}
	for _, v := range c.guestVolumes(n, s, owner) {
		if match := diskNumberPattern.FindStringSubmatch(v.fileName); match != nil && match[1] == strconv.Itoa(owner) {
			taken[match[2]] = true
		}
	}
	number, prefix := 0, "vm-"
	for taken[strconv.Itoa(number)] {
		number++
	}
	if format == "subvol" {
		prefix = "subvol-"
	}
	return s.kind.diskFile(prefix+strconv.Itoa(owner)+"-disk-"+strconv.Itoa(number), format)
}

// allocate makes an empty volume on the worker's node. The file name and the
// format may be empty.
func (w *worker) allocate(s *storage, owner int, file, format string, size int64) (*volume, error) {
	return w.allocateOn(w.node, s, owner, file, format, size)
}

func (w *worker) allocateOn(n *node, s *storage, owner int, file, format string, size int64) (v *volume, err error) {
	if format == "" {
		format = s.pickFormat("")
	}
	if s.pickFormat(format) != format {
		return nil, fail("unsupported format '%s'", format)
	}
	err = w.withStorage(n, s, func() error {
		if file == "" {
			file = w.cluster.nextDiskFile(n, s, owner, format)
		}
		name, err := s.kind.parseFile(owner, file)
		if lvm, ok := s.kind.(thickLVM); ok && err == nil {
			err = lvm.checkName(name, format)
		}
		if err != nil {
			return err
		}
		if v = (&volume{name, w.cluster, s, n}); v.exists() {
			return s.kind.taken(v)
		}
		return v.create(roundUp(size, s.kind.granularity()))
	})
	if err != nil {
		return nil, err
	}
	if s.isFileBased() && format == "qcow2" {
		w.logf("Formatting '%s', fmt=qcow2 cluster_size=65536 extended_l2=off preallocation=metadata "+
			"compression_type=zlib size=%d lazy_refcounts=off refcount_bits=16", v.path(), size)
	}
	return v, nil
}

func (v *volume) create(size int64) error {
	v.cluster.volumes[v.file()] = &volumeState{size: size}
	if err := v.reserve(size); err != nil {
		v.forget()
		if v.storage.isFileBased() {
			return fail("unable to create image: qemu-img: %s: %w", v.path(), err)
		}
		return err
	}
	if err := os.MkdirAll(filepath.Dir(v.file()), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(v.file(), nil, 0o644); err != nil {
		return err
	}
	return extend(v.file(), size)
}

// grow makes a volume at least that large.
func (v *volume) grow(size int64) error {
	size = roundUp(size, v.storage.kind.granularity())
	if err := v.reserve(size); err != nil && size > v.size() {
		return fail("could not resize '%s': %w", v.path(), err)
	}
	v.state().size = size
	return extend(v.file(), size)
}

// hasClones reports whether linked clones pin the volume.
func (v *volume) hasClones() bool {
	return v.isBase() && slices.ContainsFunc(v.cluster.guestVolumes(v.node, v.storage, 0), func(other *volume) bool {
		return other.baseOwner == v.owner && other.baseFile == v.fileName
	})
}

// free deletes a volume, whoever uses it. One that is missing is no error.
func (w *worker) free(v *volume) error {
	return w.withStorage(v.node, v.storage, func() error {
		if v.hasClones() {
			return fail("base volume '%s' is still in use by linked clones", v.storage.kind.print(v.volumeName))
		}
		c := w.cluster
		if err := os.Remove(v.file()); errors.Is(err, fs.ErrNotExist) {
			w.logf("disk image '%s' does not exist", v.path())
			return nil
		} else if err != nil {
			return err
		}
		v.forget()
		v.removeEmptyFolder()
		c.history.freed = append(c.history.freed, FreedVolume{v.node.name, v.id(), time.Now()})
		return nil
	})
}

// discard frees volumes while cleaning up, where a failure is only logged.
func (w *worker) discard(volumes ...*volume) {
	for _, v := range volumes {
		if err := w.free(v); err != nil {
			w.logf("%v", err)
		}
	}
}

func (v *volume) removeEmptyFolder() {
	if v.content == "images" {
		_ = os.Remove(filepath.Dir(v.file())) // fails while the owner has other volumes
	}
}

// reassign renames a volume to the lowest free disk of another owner, and deletes its replication snapshots.
func (w *worker) reassign(v *volume, owner int) (renamed *volume, err error) {
	err = w.withStorage(v.node, v.storage, func() error {
		renamed, err = v.rename(owner, w.cluster.nextDiskFile(v.node, v.storage, owner, v.format))
		return err
	})
	if err == nil {
		renamed.state().replicationSnapshots = nil
	}
	return renamed, err
}

// makeBase renames a volume to one that linked clones can share.
func (w *worker) makeBase(v *volume) (base *volume, err error) {
	if !v.can(featureTemplate) {
		return v, nil
	}
	err = w.withStorage(v.node, v.storage, func() error {
		base, err = v.renameToBase()
		return err
	})
	return base, err
}

func (v *volume) renameToBase() (*volume, error) {
	if rest, ok := strings.CutPrefix(v.fileName, "vm-"); ok {
		return v.rename(v.owner, "base-"+rest)
	}
	if rest, ok := strings.CutPrefix(v.fileName, "subvol-"); ok {
		return v.rename(v.owner, "basevol-"+rest)
	}
	return v, nil
}

func (v *volume) rename(owner int, file string) (*volume, error) {
	name, err := v.storage.kind.parseFile(owner, file)
	if err != nil {
		return nil, err
	}
	name.baseOwner, name.baseFile = v.baseOwner, v.baseFile
	renamed := &volume{name, v.cluster, v.storage, v.node}
	switch {
	case renamed.exists():
		return nil, fail("target volume '%s' already exists", file)
	case !v.exists():
		return nil, fail("rename '%s' to '%s' failed - No such file or directory", v.path(), renamed.path())
	}
	if err := os.MkdirAll(filepath.Dir(renamed.file()), 0o755); err != nil {
		return nil, err
	}
	if err := os.Rename(v.file(), renamed.file()); err != nil {
		return nil, err
	}
	v.cluster.volumes[renamed.file()] = v.state()
	delete(v.cluster.volumes, v.file())
	v.removeEmptyFolder()
	return renamed, nil
}

// copyVolume makes a full copy under the owner's lowest free name. The format may be empty.
func (w *worker) copyVolume(source *volume, target *storage, owner int, format string) (*volume, error) {
	if !source.exists() {
		return nil, fail("volume '%s' does not exist", source.id())
	}
	if format == "" {
		format = source.format
	}
	v, err := w.allocate(target, owner, "", target.pickFormat(format), source.size())
	if err != nil {
		return nil, err
	}
	v.state().hasFileSystem, v.state().imported = source.state().hasFileSystem, source.state().imported
	defer w.cluster.holdWrites(source.owner)()
	if err := w.fill(v, source.file()); err != nil {
		w.discard(v)
		return nil, fail("copy failed: %w", err)
	}
	return v, nil
}

// linkClone makes a clone that shares a base volume. The bytes are copied all the same.
func (w *worker) linkClone(base *volume, owner int, format string) (*volume, error) {
	v, err := w.copyVolume(base, base.storage, owner, format)
	if err == nil && base.can(featureClonePinsBase) {
		v.baseOwner, v.baseFile = base.owner, base.fileName
		v.state().baseOwner, v.state().baseFile = base.owner, base.fileName
	}
	return v, err
}

// noteImport records that a guest's new volume was filled from an image.
func (w *worker) noteImport(source string, target *volume) {
	history := &w.cluster.history
	history.imports = append(history.imports, Import{target.owner, target.node.name, source, target.id(), time.Now()})
}
