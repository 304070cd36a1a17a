package inventory

import (
	"cmp"
	"path/filepath"
	"slices"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// File is a file whose bytes are known.
type File struct {
	Storage pmxcfs.Storage
	Content image.Use
	Name    string // in its folder
	Stamp   folder.Stamp
	Info    image.Info
	// Announced is how events describe it.
	Announced bus.ImageFile

	signedLists []signedList
}

// Find returns the usable files that match, on the storages that this agent
// reads. match runs under a lock.
func (inv *Inventory) Find(match func(*bus.ImageFile) bool) []File {
	var files []File
	for _, s := range inv.all() {
		found := s.find(match)
		slices.SortFunc(found, func(a, b File) int { return cmp.Compare(a.Announced.Volume, b.Announced.Volume) })
		files = append(files, found...)
	}
	return files
}

// WithDigest returns the usable files that have these very bytes.
func (inv *Inventory) WithDigest(digest image.Digest) []File {
	return inv.Find(func(f *bus.ImageFile) bool { return f.Digest == digest })
}

// NamesWith returns the names under which a storage has announced a stamp, usable or not,
// and whether the volume is among them.
func (inv *Inventory) NamesWith(id string, stamp bus.FileStamp, volume string) (names []string, listed bool) {
	s, err := inv.reachable(id)
	if err != nil {
		return nil, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for at, e := range s.entries {
		if e.announced != nil && e.announced.Stamp == stamp {
			names, listed = append(names, at.name), listed || e.announced.Volume == volume
		}
	}
	return names, listed
}

// Notice has a file looked at soon, whether or not inotify reports it.
func (inv *Inventory) Notice(id string, content image.Use, name string) {
	if s, err := inv.reachable(id); err == nil {
		if f, ok := s.config.Folder(content); ok {
			s.watcher.note(filepath.Join(s.config.Path, f.Dir, name))
		}
	}
}

func (s *storage) find(match func(*bus.ImageFile) bool) (files []File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.status.State != bus.StorageOnline {
		return nil
	}
	for at, e := range s.entries {
		if !e.pending && e.announced.Rejection == nil && match(e.announced) {
			files = append(files, File{s.config, at.content, at.name, e.reading.Stamp, e.reading.Info, *e.announced, e.signedLists})
		}
	}
	return files
}

// Storage returns the definition of a storage that is mounted and answers.
func (inv *Inventory) Storage(id string) (pmxcfs.Storage, error) {
	s, err := inv.reachable(id)
	if err != nil {
		return pmxcfs.Storage{}, err
	}
	return s.config, nil
}

func (inv *Inventory) reachable(id string) (*storage, error) {
	for _, s := range inv.all() {
		if s.config.ID != id {
			continue
		}
		if state := s.state(); state.State == bus.StorageUnknown {
			return nil, bus.AgentUnavailable.Errorf("storage %s is offline: %s", id, state.Reason)
		}
		return s, nil
	}
	return nil, bus.AgentNotFound.Errorf("this node has no enabled file storage %q that takes images or snippets; see Datacenter > Storage", id)
}

// Target returns the storage to write content to: the named one or, if id is
// empty, the first that takes it and answers, of the preferred kind if there is one.
func (inv *Inventory) Target(id string, content image.Use, preferShared bool) (pmxcfs.Storage, error) {
	if id != "" {
		return inv.Storage(id)
	}
	var offline error
	for _, shared := range []bool{preferShared, !preferShared} {
		for _, s := range inv.all() {
			if _, takes := s.config.Folder(content); takes && s.config.Shared == shared {
				config, err := inv.Storage(s.config.ID)
				if err == nil {
					return config, nil
				}
				offline = cmp.Or(offline, err)
			}
		}
	}
	return pmxcfs.Storage{}, cmp.Or(offline, bus.AgentNotFound.Errorf("no storage of this node takes %q content; add that to one under Datacenter > Storage", content))
}
