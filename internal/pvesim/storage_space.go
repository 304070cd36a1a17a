package pvesim

// This file is the room on a storage, which only SetFree limits.

// isThick reports whether a volume takes its whole size at once. On other storages only its data takes room.
func (s *storage) isThick() bool {
	return s.Type == "lvm" || s.Type == "zfspool" && !s.settings.flag("sparse")
}

// reserve takes the room for a volume's size. A thin storage refuses only when it is full.
func (v *volume) reserve(size int64) error {
	free := v.storage.available(v.node)
	switch {
	case v.storage.Type == "lvm" && size-v.state().claimed > free:
		return fail("not enough free space (%d < %d)", free/kib, size/kib)
	case v.storage.isThick() && v.format != "subvol":
		return v.claim(size)
	case free == 0:
		return errNoSpace
	}
	return nil
}

var errNoSpace = fail("No space left on device")

// claim makes the volume take at least that much room.
func (v *volume) claim(size int64) error {
	dir, more := v.storage.dir(v.node), max(size-v.state().claimed, 0)
	if free, limited := v.storage.free[dir]; limited {
		if more > free {
			return errNoSpace
		}
		v.storage.free[dir] -= more
	}
	v.state().claimed += more
	return nil
}

// forget drops all that is kept of a volume whose file is gone, and gives its room back.
func (v *volume) forget() {
	v.keepSnapshots(func(volumeSnapshot) bool { return false })
	dir := v.storage.dir(v.node)
	if _, limited := v.storage.free[dir]; limited {
		v.storage.free[dir] += v.state().claimed
	}
	delete(v.cluster.volumes, v.file())
}
