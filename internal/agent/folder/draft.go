package folder

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"pve-operator/internal/bus"
)

const (
	holeSize = 4 << 10
	// spaceCheckEvery is how much is written between two looks at the free space.
	spaceCheckEvery = 16 << 20
)

// Author is one run of one node's agent, as a writer of files.
type Author struct {
	Node, Run string
	// Reserve is the space that a write must leave free, for the guests' sake.
	Reserve int64
}

// Draft is a file that is being written under a hidden name. Runs of zeros
// become holes.
type Draft struct {
	folder    *Folder
	file      *os.File
	name      string
	reserve   int64
	size      int64
	unchecked int64
}

// NewDraft starts a file that is of no use after a crash.
func (f *Folder) NewDraft(author Author) (*Draft, error) {
	return f.openDraft(author, author.scratchPrefix()+rand.Text()+scratchSuffix, os.O_EXCL)
}

// ResumeDraft continues the file that an earlier attempt with this key left, or
// starts it. The caller keeps two attempts from running at once.
func (f *Folder) ResumeDraft(author Author, key string) (*Draft, error) {
	sum := sha256.Sum256([]byte(key))
	name := fmt.Sprintf("%s%x%s", author.prefix(), sum[:12], resumableSuffix)
	// The name can be foreseen, so it may have been made a link to a real file.
	if info, err := f.dir.Lstat(name); err == nil && !isLoneFile(info) {
		if err := f.dir.Remove(name); err != nil {
			return nil, err
		}
	}
	return f.openDraft(author, name, 0)
}

func (f *Folder) openDraft(author Author, name string, flags int) (*Draft, error) {
	var fd int
	err := f.withDescriptor(func(dir int) (err error) {
		fd, err = unix.Openat(dir, name, unix.O_RDWR|unix.O_CREAT|unix.O_NOFOLLOW|unix.O_CLOEXEC|flags, 0o600)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("write to storage %s: %w", f.Storage.ID, err)
	}
	file := os.NewFile(uintptr(fd), f.Volume(name))
	stamp, err := StampOf(file)
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return &Draft{folder: f, file: file, name: name, reserve: author.Reserve, size: stamp.Size}, nil
}

// Size returns the number of bytes written, in earlier attempts too.
func (d *Draft) Size() int64 { return d.size }

// Reset empties the draft.
func (d *Draft) Reset() error {
	d.size = 0
	return d.file.Truncate(0)
}

// Require fails unless n more bytes fit.
func (d *Draft) Require(n int64) error {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(d.file.Fd()), &stat); err != nil {
		return err
	}
	if free := freeBytes(&stat); free-d.reserve < n {
		return bus.AgentNoSpace.Errorf("storage %s has %d MiB free, too little for %d MiB and the %d MiB that the agent leaves free; make room, or use another storage",
			d.folder.Storage.ID, free>>20, (n+1<<20-1)>>20, d.reserve>>20)
	}
	return nil
}

var zeros [holeSize]byte

// Write appends p.
func (d *Draft) Write(p []byte) (int, error) {
	start := 0 // of the bytes that are neither written nor skipped yet
	for at := 0; at < len(p); {
		end := min(len(p), at+holeSize-int((d.size+int64(at))%holeSize))
		if bytes.Equal(p[at:end], zeros[:end-at]) {
			if err := d.writeAt(p[start:at], d.size+int64(start)); err != nil {
				return 0, err
			}
			start = end
		}
		at = end
	}
	if err := d.writeAt(p[start:], d.size+int64(start)); err != nil {
		return 0, err
	}
	d.size += int64(len(p))
	return len(p), nil
}

func (d *Draft) writeAt(p []byte, offset int64) error {
	if len(p) == 0 {
		return nil
	}
	if err := d.count(len(p)); err != nil {
		return err
	}
	_, err := d.file.WriteAt(p, offset)
	return d.explain(err)
}

// count notes n more bytes, and fails if they eat into the reserve.
func (d *Draft) count(n int) error {
	if d.unchecked += int64(n); d.unchecked < spaceCheckEvery {
		return nil
	}
	d.unchecked = 0
	// Writing back as we go spares the guests one long burst, and shortens Finish.
	_ = unix.SyncFileRange(int(d.file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
	return d.Require(0)
}

// ReadAt reads what was written.
func (d *Draft) ReadAt(p []byte, offset int64) (int, error) {
	n, err := d.file.ReadAt(p, offset)
	if errors.Is(err, io.EOF) && offset+int64(n) < d.size {
		// Zeros at the end are not in the file until Finish.
		end := int(min(int64(len(p)), d.size-offset))
		clear(p[n:end])
		if n = end; n == len(p) {
			err = nil
		}
	}
	return n, err
}

func (d *Draft) explain(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return bus.AgentNoSpace.Errorf("storage %s is full; make room, or use another storage", d.folder.Storage.ID)
	}
	return err
}

// Clone makes the draft share source's blocks, on file systems that can.
func (d *Draft) Clone(source *os.File, size int64) bool {
	if unix.IoctlFileClone(int(d.file.Fd()), int(source.Fd())) != nil {
		return false
	}
	d.size = size
	return true
}

// The modes of finished files. A snippet may hold secrets, and only root reads it.
const (
	ImageMode   fs.FileMode = 0o644
	SnippetMode fs.FileMode = 0o600
)

// Finish makes what was written durable.
func (d *Draft) Finish(mode fs.FileMode) error {
	if err := d.file.Truncate(d.size); err != nil {
		return d.explain(err)
	}
	_ = d.file.Chmod(mode) // a CIFS share has no modes, and may say so
	return d.explain(d.file.Sync())
}

// Place gives a finished draft its name, and its record if it has one. It fails
// with fs.ErrExist, and can be tried again, if the name is taken.
func (d *Draft) Place(name string, record *Record) (Stamp, error) {
	if _, err := d.folder.dir.Lstat(name); err == nil {
		return Stamp{}, fmt.Errorf("%s: %w", d.folder.Volume(name), fs.ErrExist)
	}
	written, err := StampOf(d.file)
	if err != nil {
		return Stamp{}, err
	}
	// The record comes first, so that no scan finds the file without it.
	if record != nil {
		if err := d.folder.writeRecord(name, *record, written); err != nil {
			return Stamp{}, err
		}
	}
	if err := d.folder.withDescriptor(func(dir int) error { return renameNoReplace(dir, d.name, name) }); err != nil {
		return Stamp{}, fmt.Errorf("%s: %w", d.folder.Volume(name), err)
	}
	d.name = ""
	placed, err := StampOf(d.file)
	if err == nil && !placed.Relinked(written) {
		return Stamp{}, bus.AgentConflict.Errorf("%s was changed as soon as it was written; ask again", d.folder.Volume(name))
	}
	return placed, err
}

// Discard deletes the draft, unless it was placed.
func (d *Draft) Discard() {
	_ = d.file.Close()
	if d.name != "" {
		_ = d.folder.dir.Remove(d.name) // Sweep takes a leftover
		d.name = ""
	}
}

// Suspend leaves what was written for ResumeDraft.
func (d *Draft) Suspend() {
	if d.size > 0 && d.name != "" {
		if stamp, err := StampOf(d.file); err == nil && stamp.Size < d.size {
			_ = d.file.Truncate(d.size) // without it, the zeros at the end come again
		}
		d.name = ""
	}
	d.Discard()
}
