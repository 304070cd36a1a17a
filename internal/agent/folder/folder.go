// Package folder is the only way in which an agent touches a storage. It keeps
// every read and write inside the storage, whatever a name or a link says, and
// makes files appear whole and never in place of another.
//
// Any call here can hang on a dead network share, so none is made under a lock.
package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// ErrOutside is the cause when a link leads to where an agent must not go.
var ErrOutside = errors.New("is a link that leads outside")

// ErrNotAFile is the cause when a name is a device, a pipe or a socket.
var ErrNotAFile = errors.New("is not a regular file")

// ErrFolder is the cause when a name is a folder.
var ErrFolder = errors.New("is a folder")

// Folder is an open content folder. Close it soon: it keeps its storage from
// being unmounted.
type Folder struct {
	Storage pmxcfs.Storage
	Content image.Use

	top, dir *os.Root // the storage and the folder, both free of links
}

// Open opens the folder of a content type. If that does not exist yet, the
// error is fs.ErrNotExist.
func Open(storage pmxcfs.Storage, content image.Use) (*Folder, error) {
	return open(storage, content, false)
}

// OpenMounted is Open for a storage that must be mounted.
func OpenMounted(storage pmxcfs.Storage, content image.Use) (*Folder, error) {
	return openMounted(storage, content, false)
}

// OpenToWrite is OpenMounted, and makes the folder.
func OpenToWrite(storage pmxcfs.Storage, content image.Use) (*Folder, error) {
	return openMounted(storage, content, true)
}

func openMounted(storage pmxcfs.Storage, content image.Use, create bool) (*Folder, error) {
	if _, err := Probe(storage); err != nil {
		return nil, bus.AgentUnavailable.Errorf("storage %s is offline: %v", storage.ID, err)
	}
	return open(storage, content, create)
}

func open(storage pmxcfs.Storage, content image.Use, create bool) (_ *Folder, err error) {
	definition, ok := storage.Folder(content)
	if !ok {
		return nil, bus.AgentNotFound.Errorf("storage %s does not take %q content; add that under Datacenter > Storage", storage.ID, content)
	}
	path, err := filepath.EvalSymlinks(storage.Path)
	if err != nil {
		return nil, err
	}
	f := &Folder{Storage: storage, Content: content}
	if f.top, err = os.OpenRoot(path); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = f.top.Close()
		}
	}()
	dir, err := f.resolve(definition.Dir)
	if create && errors.Is(err, fs.ErrNotExist) {
		if err = f.top.MkdirAll(definition.Dir, 0o755); err == nil {
			dir, err = f.resolve(definition.Dir)
		}
	}
	if err != nil {
		return nil, err
	}
	if f.dir, err = f.top.OpenRoot(dir); err != nil {
		return nil, err
	}
	return f, nil
}

// Close releases the folder. Files opened through it stay open.
func (f *Folder) Close() {
	_ = f.dir.Close()
	_ = f.top.Close()
}

// Volume returns the volume id of a file in the folder.
func (f *Folder) Volume(name string) string { return Volume(f.Storage.ID, f.Content, name) }

// Names lists the folder, hidden files included.
func (f *Folder) Names() ([]string, error) { return list(f.dir, ".") }

// Stat returns the stamp of a regular file, and whether name is a link to it.
func (f *Folder) Stat(name string) (stamp Stamp, isLink bool, err error) {
	info, err := f.dir.Lstat(name)
	if err != nil {
		return Stamp{}, false, err
	}
	if isLink = info.Mode()&fs.ModeSymlink != 0; isLink {
		target, err := f.linkTarget(name)
		if err != nil {
			return Stamp{}, true, err
		}
		if info, err = f.top.Lstat(target); err != nil {
			return Stamp{}, true, err
		}
	}
	if info.IsDir() {
		return Stamp{}, isLink, fmt.Errorf("%s %w", name, ErrFolder)
	}
	if !info.Mode().IsRegular() {
		return Stamp{}, isLink, fmt.Errorf("%s %w", name, ErrNotAFile)
	}
	return stampOf(info), isLink, nil
}

// OpenFile opens a regular file for reading. The stamp comes from the open
// file, which makes an NFS client ask the server and not its cache.
func (f *Folder) OpenFile(name string) (*os.File, Stamp, error) {
	root, path, err := f.locate(name)
	if err != nil {
		return nil, Stamp{}, err
	}
	// Without O_NONBLOCK, a pipe swapped in since the check would block for ever.
	file, err := root.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, Stamp{}, err
	}
	stamp, err := StampOf(file)
	if err != nil {
		_ = file.Close()
		return nil, Stamp{}, err
	}
	return file, stamp, nil
}

// CurrentStamp is Stat for when a cached answer will not do.
func (f *Folder) CurrentStamp(name string) (Stamp, error) {
	file, stamp, err := f.OpenFile(name)
	if err == nil {
		_ = file.Close()
	}
	return stamp, err
}

// Remove deletes a name, and the record of who made it.
func (f *Folder) Remove(name string) error {
	if err := f.dir.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_ = f.top.Remove(f.recordPath(name)) // most files have none, and Sweep takes a leftover
	return nil
}

// locate returns where the regular file that name stands for is.
func (f *Folder) locate(name string) (root *os.Root, path string, err error) {
	_, isLink, err := f.Stat(name)
	if err != nil || !isLink {
		return f.dir, name, err
	}
	path, err = f.linkTarget(name)
	return f.top, path, err
}

// linkTarget follows a link that stays within the storage's image folders.
// The rest of the storage holds guests' disks and backups, which no agent reads.
func (f *Folder) linkTarget(name string) (string, error) {
	own, _ := f.Storage.Folder(f.Content)
	target, err := f.resolve(filepath.Join(own.Dir, name))
	if err != nil {
		return "", err
	}
	for _, other := range f.Storage.Folders {
		dir, err := f.resolve(other.Dir)
		if err == nil && other.Content != pmxcfs.Snippets && (dir == "." || strings.HasPrefix(target, dir+"/")) {
			return target, nil
		}
	}
	return "", fmt.Errorf("%s %w the image folders of storage %s", name, ErrOutside, f.Storage.ID)
}

// resolve returns a path in the storage with its links followed. os.Root alone
// would refuse an absolute link that stays inside; it still guards each use.
func (f *Folder) resolve(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(filepath.Join(f.top.Name(), path))
	if err != nil {
		return "", err
	}
	inside, err := filepath.Rel(f.top.Name(), resolved)
	if err != nil || !filepath.IsLocal(inside) {
		return "", fmt.Errorf("%s %w storage %s", path, ErrOutside, f.Storage.ID)
	}
	return inside, nil
}

func list(root *os.Root, path string) ([]string, error) {
	dir, err := root.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(-1)
}
