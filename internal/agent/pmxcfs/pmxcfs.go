// Package pmxcfs reads what an agent needs from /etc/pve, Proxmox's cluster
// file system: the storages and the list of guests. It is FUSE, and other
// nodes' edits raise no inotify event, so everything here is polled.
package pmxcfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
)

// maxFileSize is well above the 1 MiB that pmxcfs allows a stored file, and
// the generated list of 100,000 guests.
const maxFileSize = 16 << 20

// Dir is the folder on which pmxcfs is mounted.
type Dir string

// DefaultDir is that folder on a real node.
const DefaultDir = "/etc/pve"

// StorageConfig returns the text of storage.cfg. A fresh installation has
// none, which reads as empty; an unmounted Dir is an error.
func (d Dir) StorageConfig() ([]byte, error) {
	text, err := d.read("storage.cfg", new(bytes.Buffer))
	if !errors.Is(err, fs.ErrNotExist) {
		return text, err
	}
	if _, err := os.Stat(filepath.Join(string(d), ".version")); err != nil {
		return nil, fmt.Errorf("%s holds neither storage.cfg nor .version; check that pve-cluster is running", d)
	}
	// It may have been mounted between the two looks.
	if text, err = d.read("storage.cfg", new(bytes.Buffer)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return text, err
}

// GuestUsing returns the config file of a guest, on any node, that names the
// volume in any section, or "" if none does.
func (d Dir) GuestUsing(volume string) (user string, err error) {
	err = d.eachOption(func(config string, line []byte) {
		if user == "" && bytes.Contains(line, []byte(volume)) {
			user = config
		}
	})
	return user, err
}

// GuestNaming returns the config file of a guest, on any node, that names one of the image files in any
// section, by a volume id or a path. It leaves out their storages, since two can share a folder.
func (d Dir) GuestNaming(names []string) (user string, err error) {
	for _, name := range names {
		pattern := regexp.MustCompile(`(:(iso|import|vztmpl)|[\s=]/[^,]*)/` + regexp.QuoteMeta(name) + `($|[,\s"'])`)
		err := d.eachOption(func(config string, line []byte) {
			if user == "" && bytes.Contains(line, []byte(name)) && pattern.Match(line) {
				user = config
			}
		})
		if err != nil {
			return "", err
		}
	}
	return user, nil
}

var snippetInOption = regexp.MustCompile(`:snippets/([^,\s]+)`)

// NamedSnippets returns the names of the snippets that any guest, on any node, has in
// any section. It leaves out their storages, since two can share a folder.
func (d Dir) NamedSnippets() (map[string]bool, error) {
	names := map[string]bool{}
	return names, d.eachOption(func(_ string, line []byte) {
		for _, match := range snippetInOption.FindAllSubmatch(line, -1) {
			names[string(match[1])] = true
		}
	})
}

// eachOption visits each line of each guest's config, with its snapshots and what is pending.
func (d Dir) eachOption(visit func(config string, line []byte)) error {
	// An unmounted Dir has no guests either, and must not read as "unused".
	if _, err := d.StorageConfig(); err != nil {
		return err
	}
	nodes, err := d.list("nodes")
	if err != nil {
		return err
	}
	for _, node := range nodes {
		for _, kind := range []string{"qemu-server", "lxc"} {
			if err := d.eachOptionIn(filepath.Join(node, kind), visit); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d Dir) eachOptionIn(folder string, visit func(config string, line []byte)) error {
	configs, err := d.list(folder)
	if err != nil {
		return err
	}
	var buffer bytes.Buffer
	for _, config := range configs {
		text, err := d.read(config, &buffer)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for line := range bytes.Lines(text) {
			// Notes are stored as comments, and may well mention a file.
			if line[0] != '#' {
				visit(config, line)
			}
		}
	}
	return nil
}

// list returns the paths, relative to d, of what is in a folder that may not exist.
func (d Dir) list(folder string) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(string(d), folder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	paths := make([]string, len(entries))
	for i, entry := range entries {
		paths[i] = filepath.Join(folder, entry.Name())
	}
	return paths, nil
}

// read returns a file's content, which lives in buffer until its next use.
func (d Dir) read(name string, buffer *bytes.Buffer) ([]byte, error) {
	file, err := os.Open(filepath.Join(string(d), name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	buffer.Reset()
	if _, err := buffer.ReadFrom(io.LimitReader(file, maxFileSize+1)); err != nil {
		return nil, err
	}
	if buffer.Len() > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB, which Proxmox never writes", file.Name(), maxFileSize>>20)
	}
	return buffer.Bytes(), nil
}
