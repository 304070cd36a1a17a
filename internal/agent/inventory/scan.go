package inventory

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// pass brings the storage up to date. Events, timers and requests all end here:
// they only choose whether it looks at some files or at all.
func (s *storage) pass() {
	s.markBusy()
	s.nextPass = time.Now().Add(probeOnline)
	announce := s.inventoryWanted.Swap(false)
	state, err := s.refresh(announce)
	s.busySince.Store(nil)

	reason := s.warning
	if err != nil {
		reason = err.Error()
		s.nextPass = time.Now().Add(probeOffline)
	}
	if state == bus.StorageOnline {
		s.schedulePass(s.nextScan)
	} else {
		for _, e := range s.entries {
			e.cancelRead()
		}
	}
	s.setState(state, reason, announce)
}

func (s *storage) refresh(scanAll bool) (bus.StorageState, error) {
	touched, lostTrack := s.watcher.take()
	mount, err := folder.Probe(s.config)
	if err != nil {
		return bus.StorageUnknown, err
	}
	now := time.Now()
	scanAll = scanAll || lostTrack || !s.online() || mount.Device != s.mount.Device || !now.Before(s.nextScan)
	s.mount = mount
	if now.After(s.nextSweep) {
		s.sweep()
		s.nextSweep = now.Add(sweepEvery)
	}
	if s.config.Shared && !s.assigned.Load() {
		s.watcher.close()
		s.warning = ""
		return bus.StorageStandby, nil
	}

	for at, when := range s.due {
		if when.After(now) {
			s.schedulePass(when.Add(dueSlack))
		} else {
			touched[at] = struct{}{}
			delete(s.due, at)
		}
	}
	if scanAll {
		s.nextScan, s.warning = now.Add(s.inv.Rescan), ""
		// Watching comes first, so that nothing falls between it and the listing.
		if err := s.watcher.watch(); err != nil {
			s.warning = fmt.Sprintf("new files are found only every %s: %v; raise the fs.inotify limits", s.inv.Rescan, err)
		}
	}
	for _, f := range s.config.Folders {
		if f.Content == pmxcfs.Snippets {
			continue
		}
		if err := s.refreshFolder(f, touched, scanAll); err != nil {
			return bus.StorageUnknown, err
		}
	}
	if scanAll {
		s.markScanned()
	}
	return bus.StorageOnline, nil
}

func (s *storage) refreshFolder(f pmxcfs.Folder, touched map[place]struct{}, scanAll bool) error {
	s.markBusy()
	path := filepath.Join(s.config.Path, f.Dir)
	mountpoint, lastMountpoint := folder.Mountpoint(path), s.cache.Mountpoints[f.Content]
	scanAll = scanAll || mountpoint != lastMountpoint
	names := namesIn(f.Content, touched)
	if !scanAll && len(names) == 0 {
		return nil
	}

	dir, err := folder.Open(s.config, f.Content)
	switch {
	case err == nil:
		defer dir.Close()
	case errors.Is(err, folder.ErrOutside):
		s.warning = fmt.Sprintf("%v, and is not read; make what it leads to a storage of its own", err)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if scanAll || dir == nil {
		if names, err = s.list(dir); err != nil {
			return err
		}
		known := namesIn(f.Content, s.entries)
		// Without is_mountpoint, an unmounted disk leaves an empty folder behind.
		if len(known) > 0 && isBeneath(lastMountpoint, mountpoint) && !slices.ContainsFunc(names, image.IsCandidate) {
			return fmt.Errorf("%s held images while %s was mounted; mount that again, or put an image there to say that the move is meant", path, lastMountpoint)
		}
		s.cache.setMountpoint(f.Content, mountpoint)
		names = slices.AppendSeq(append(names, known...), maps.Keys(s.checksums[f.Content].files))
	}

	vanished, err := s.checkAll(dir, f.Content, names)
	if err != nil || len(vanished) == 0 {
		return err
	}
	// An unmount during the pass must not read as deletion.
	if mount, err := folder.Probe(s.config); err != nil || mount.Device != s.mount.Device || folder.Mountpoint(path) != mountpoint {
		return fmt.Errorf("%s was mounted or unmounted while it was read", path)
	}
	for _, at := range vanished {
		s.remove(at)
	}
	return nil
}

// checkAll returns the files that are no longer there. dir is nil if the whole
// folder is not.
func (s *storage) checkAll(dir *folder.Folder, content image.Use, names []string) (vanished []place, err error) {
	slices.Sort(names)
	names = slices.Compact(names)
	// Checksums come first, so that no image is announced without its verdict.
	sums := s.checksums[content]
	images := names[:0]
	for _, name := range names {
		if s.knows(content, name) || image.IsCandidate(name) {
			images = append(images, name)
		}
		if !s.mayListChecksums(content, name) {
			continue
		}
		s.markBusy()
		if settled := sums.refresh(dir, name); !settled {
			s.recheck(place{content, name}, quietTime)
		}
	}
	if sums.stale {
		sums.reindex()
		images = append(images, namesIn(content, s.entries)...)
	}
	if sums.warning != "" {
		s.warning = sums.warning
	}
	for _, name := range images {
		s.markBusy()
		at, err := place{content, name}, fs.ErrNotExist
		switch isList := sums.isList(name); {
		case isList && !s.knows(content, name):
			continue
		case dir != nil && !isList:
			err = s.check(dir, at)
		}
		if errors.Is(err, fs.ErrNotExist) {
			vanished = append(vanished, at)
		} else if err != nil {
			return nil, err
		}
	}
	return vanished, nil
}

func (s *storage) sweep() {
	for _, f := range s.config.Folders {
		s.markBusy()
		if dir, err := folder.Open(s.config, f.Content); err == nil {
			dir.Sweep(s.inv.Author)
			dir.Close()
		}
	}
}

func (s *storage) list(dir *folder.Folder) ([]string, error) {
	if dir == nil {
		return nil, nil
	}
	names, err := dir.Names()
	return slices.DeleteFunc(names, func(name string) bool { return !s.knows(dir.Content, name) && !isRelevant(name) }), err
}

// knows reports whether a name has been seen before, so that a scan need not match it
// against the patterns.
func (s *storage) knows(content image.Use, name string) bool {
	return s.entries[place{content, name}] != nil
}

// mayListChecksums spares a scan the patterns for each file that is known as an image.
func (s *storage) mayListChecksums(content image.Use, name string) bool {
	e := s.entries[place{content, name}]
	isImage := e != nil && !e.pending && e.announced != nil && e.announced.Rejection == nil
	return !isImage && image.MayListChecksums(name)
}

// isRelevant reports whether a name may be that of an image or of a checksum file.
func isRelevant(name string) bool { return image.IsCandidate(name) || image.MayListChecksums(name) }

func namesIn[Value any](content image.Use, files map[place]Value) (names []string) {
	for at := range files {
		if at.content == content {
			names = append(names, at.name)
		}
	}
	return names
}

func isBeneath(path, ancestor string) bool {
	return path != ancestor && strings.HasPrefix(path, strings.TrimSuffix(ancestor, "/")+"/")
}
