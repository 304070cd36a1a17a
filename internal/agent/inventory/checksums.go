package inventory

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/image"
	"pve-operator/internal/image/signature"
)

// maxChecksums bounds the memory that one folder's checksum files take.
const maxChecksums = 100_000

// checksums holds the checksum files of one folder.
type checksums struct {
	files   map[string]checksumFile
	count   int
	warning string

	stale      bool                            // a file has changed since the last reindex
	generation int                             // counts the changes to byImage
	byImage    map[string][]image.ChecksumFile // each cut down to that image's entries
}

type checksumFile struct {
	stamp   folder.Stamp // zero if it is to be read again
	entries []image.ChecksumEntry
	problem error
	// sum is that of a list or a detached signature.
	sum                       [sha256.Size]byte
	signedInline, isSignature bool
}

func newChecksums() *checksums { return &checksums{files: map[string]checksumFile{}} }

func (c *checksums) covering(name string) []image.ChecksumFile { return c.byImage[name] }

func (c *checksums) isList(name string) bool { return len(c.files[name].entries) > 0 }

// matters reports whether the file adds a checksum, a signature or a warning to its folder.
func (f checksumFile) matters() bool { return len(f.entries) > 0 || f.isSignature || f.problem != nil }

// refresh reads a checksum file if it has changed, and forgets it if it is gone.
// It reports false if the file may still be changing. dir may be nil.
func (c *checksums) refresh(dir *folder.Folder, name string) (settled bool) {
	known := c.files[name]
	var stamp folder.Stamp
	if dir != nil {
		stamp, _, _ = dir.Stat(name)
	}
	if stamp == (folder.Stamp{}) {
		c.count -= len(known.entries)
		c.stale = c.stale || known.matters()
		delete(c.files, name)
		return true
	}
	if stamp == known.stamp && known.problem == nil {
		return true
	}
	text, err := readChecksums(dir, name)
	if errors.Is(err, errChanged) {
		return false
	}
	var next checksumFile
	if err == nil {
		next.entries = image.ParseChecksumFile(name, text).Entries
		next.isSignature = len(text) > 0 && len(next.entries) == 0 && slices.Contains(signature.Suffixes, path.Ext(name))
		if next.matters() {
			next.sum, next.signedInline = sha256.Sum256(text), signature.IsInline(text)
		}
	} else if image.IsChecksumFile(name) { // any other may be an image, or a log
		next.problem = err
	}
	if c.count-len(known.entries)+len(next.entries) > maxChecksums {
		next = checksumFile{problem: fmt.Errorf("its folder lists more than %d checksums; delete the old lists", maxChecksums)}
	}
	// A second write within one tick of the file's clock would leave the stamp as it is.
	if settled = time.Since(time.Unix(0, stamp.Changed)).Abs() >= quietTime; settled {
		next.stamp = stamp
	}
	c.count += len(next.entries) - len(known.entries)
	c.files[name], c.stale = next, c.stale || known.matters() || next.matters()
	return settled
}

func readChecksums(dir *folder.Folder, name string) ([]byte, error) {
	file, stamp, err := dir.OpenFile(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	switch {
	case stamp.Size > image.MaxChecksumFileSize:
		return nil, fmt.Errorf("it is larger than %d MiB; keep only the lines of these images", image.MaxChecksumFileSize>>20)
	case folder.WritersOf(file) == folder.WritersPresent:
		return nil, errChanged
	}
	return io.ReadAll(io.LimitReader(file, image.MaxChecksumFileSize))
}

// reindex builds byImage anew from the files.
func (c *checksums) reindex() {
	c.generation++
	c.stale, c.warning, c.byImage = false, "", map[string][]image.ChecksumFile{}
	for _, name := range slices.Sorted(maps.Keys(c.files)) {
		file := c.files[name]
		if file.problem != nil {
			c.warning = fmt.Sprintf("checksum file %s is not used: %v", name, file.problem)
		}
		byImage := map[string][]image.ChecksumEntry{}
		for i, entry := range file.entries {
			if listed := byImage[entry.File]; listed != nil {
				byImage[entry.File] = append(listed, entry)
			} else {
				byImage[entry.File] = file.entries[i : i+1 : i+1]
			}
		}
		// A sidecar is named after its image, whatever it calls it inside.
		list := image.ChecksumFile{Name: name, Entries: file.entries}
		for stem := name; path.Ext(stem) != ""; {
			if stem = strings.TrimSuffix(stem, path.Ext(stem)); byImage[stem] == nil {
				byImage[stem] = list.For(stem)
			}
		}
		for imageName, entries := range byImage {
			if imageName != "" && len(entries) > 0 {
				c.byImage[imageName] = append(c.byImage[imageName], image.ChecksumFile{Name: name, Entries: entries})
			}
		}
	}
}
