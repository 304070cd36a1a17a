package pvesim

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// mount is a container's rootfs, one of its mount points, or an unused entry.
type mount struct {
	key   string
	parts params
}

func mountParts(key string) schema {
	switch family(key) {
	case "mp":
		return mountPointParts
	case "unused":
		return unusedMountParts
	}
	return rootFSParts
}

func isMountKey(key string) bool { return key == "rootfs" || family(key) == "mp" }

func readMount(key, value string) mount { return mount{key, mountParts(key).read(value)} }

// mountAt fails for a key that the config lacks as Proxmox does: by parsing nothing.
func mountAt(section params, key string) (mount, error) {
	m := readMount(key, section[key])
	if problems := mountParts(key).check(m.parts, Release9); len(problems) > 0 {
		return m, &apiError{status: http.StatusInternalServerError, message: "format error", fields: problems}
	}
	return m, nil
}

// mountsOf lists rootfs, and then the mount points by number.
func mountsOf(section params) []mount {
	var list []mount
	for key, value := range section {
		if isMountKey(key) {
			list = append(list, readMount(key, value))
		}
	}
	rank := func(m mount) int {
		number, err := strconv.Atoi(strings.TrimPrefix(m.key, "mp"))
		if err != nil {
			return -1
		}
		return number
	}
	slices.SortFunc(list, func(a, b mount) int { return cmp.Compare(rank(a), rank(b)) })
	return list
}

func isMounted(section params, volid string) bool {
	return slices.ContainsFunc(mountsOf(section), func(m mount) bool { return m.volid() == volid })
}

func (m mount) volid() string  { return m.parts["volume"] }
func (m mount) String() string { return mountPointParts.print(m.parts) }
func (m mount) isVolume() bool { return m.kind() == "volume" }

func (m mount) kind() string {
	switch {
	case strings.HasPrefix(m.volid(), "/dev/"):
		return "device"
	case strings.HasPrefix(m.volid(), "/"):
		return "bind"
	}
	return "volume"
}

// on returns the mount with another volume, and that volume's size.
func (m mount) on(v *volume, size int64) mount {
	parts := m.parts.clone()
	parts["volume"], parts["size"] = v.id(), strconv.FormatInt(size, 10)
	return mount{m.key, parts}
}

func (m mount) storageID() (string, error) {
	if match := volidPattern.FindStringSubmatch(m.volid()); match != nil {
		return match[1], nil
	}
	return "", fail("unable to parse volume ID '%s'", m.volid())
}

var newMountPattern = regexp.MustCompile(`^[^:\s]+:(\d+(?:\.\d+)?)$`)

// newSize reads STORAGE:GiB, the form that asks for a new volume.
func (m mount) newSize() (size int64, isNew bool) {
	match := newMountPattern.FindStringSubmatch(m.volid())
	if match == nil {
		return 0, false
	}
	amount, err := strconv.ParseFloat(match[1], 64)
	return int64(amount*1024) * mib, err == nil
}

// allocateMount makes a volume with an empty file system.
func (w *worker) allocateMount(storageID string, owner int, size int64) (*volume, error) {
	s, err := w.cluster.storage(w.node, storageID)
	if err != nil {
		return nil, err
	}
	if !s.holds("rootdir") {
		return nil, fail("content type 'rootdir' is not available or configured on storage '%s'", s.ID)
	}
	format := "raw"
	if s.Type == "zfspool" || size == 0 && slices.Contains(s.kind.formats(), "subvol") {
		format = "subvol"
	}
	v, err := w.allocate(s, owner, "", format, size)
	if err == nil {
		v.state().hasFileSystem = true
	}
	return v, err
}

// provideMount allocates the volume that a mount asks for, if it asks for one.
func (w *worker) provideMount(m mount, owner int) (mount, *volume, error) {
	size, isNew := m.newSize()
	if !isNew {
		return m, nil, nil
	}
	storageID, _, _ := strings.Cut(m.volid(), ":")
	v, err := w.allocateMount(storageID, owner, size)
	if err != nil {
		return m, nil, err
	}
	return m.on(v, size), v, nil
}

// copyMount copies a mount's files, as they are or were at a snapshot, into a new volume.
func (w *worker) copyMount(m mount, snapshot, storageID string, owner int) (mount, *volume, error) {
	if !m.isVolume() {
		return m, nil, fail("cannot copy volumes of type %s", m.kind())
	}
	source, err := w.mountable(m, containerFolder(owner)+"/.copy-volume-2")
	if err != nil {
		return m, nil, err
	}
	file := source.file()
	for _, s := range source.state().snapshots {
		if s.name == snapshot {
			file = s.file
		}
	}
	v, err := w.allocateMount(cmp.Or(storageID, source.storage.ID), owner, source.size())
	if err != nil {
		return m, nil, err
	}
	if err := w.fill(v, file); err != nil {
		w.discard(v)
		return m, nil, err
	}
	v.state().copyContents(source.state())
	return m.on(v, source.size()), v, nil
}

// mountable returns a mount's volume if it exists and has a file system.
func (w *worker) mountable(m mount, at string) (*volume, error) {
	v, err := w.cluster.existingVolume(w.node, m.volid())
	if err == nil && v.format != "subvol" && !v.state().hasFileSystem {
		return nil, fail("command 'mount /dev/loop1 %s' failed: exit code 32", at)
	}
	return v, err
}

func containerFolder(vmid int) string { return "/var/lib/lxc/" + strconv.Itoa(vmid) }

// freeMount leaves alone paths, and the volumes of other guests.
func (w *worker) freeMount(owner int, volid string) error {
	if strings.HasPrefix(volid, "/") {
		return nil
	}
	v, err := w.cluster.volume(w.node, volid)
	switch {
	case err != nil:
		return err
	case v.owner != owner:
		w.logf("ignore deletion of '%s', CT %d isn't the owner!", volid, owner)
		return nil
	}
	return w.free(v)
}

// needsMount reports whether a mount, a pending one or a snapshot has the volume.
func (f *guestFile) needsMount(volid string) bool {
	return isMounted(f.config, volid) || isMounted(f.pending, volid) || f.snapshotMounts(volid)
}

func (f *guestFile) snapshotMounts(volid string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(f.snapshots)), func(s params) bool { return isMounted(s, volid) })
}
