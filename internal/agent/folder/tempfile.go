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

// Author identifies the node and the run of the agent that writes a file.
type Author struct {
	Node, Run string
	// Reserve is the space that a write must leave free, for the guests' sake.
	Reserve int64
}

// TempFile is a file that is being written under a hidden name. Runs of zeros
// become holes.
type TempFile struct {
	folder    *Folder
	file      *os.File
	name      string
	reserve   int64
	size      int64
	unchecked int64
	// written is the stamp that the file had when Place closed it.
	written Stamp
}

// NewTempFile starts a file that is of no use after a crash.
func (f *Folder) NewTempFile(author Author) (*TempFile, error) {
	return f.openTempFile(author, author.scratchPrefix()+rand.Text()+scratchSuffix, os.O_EXCL)
}

// ResumeTempFile continues the file that an earlier attempt with this key left, or
// starts it. The caller keeps two attempts from running at once.
func (f *Folder) ResumeTempFile(author Author, key string) (*TempFile, error) {
	sum := sha256.Sum256([]byte(key))
	name := fmt.Sprintf("%s%x%s", author.prefix(), sum[:12], resumableSuffix)
	// The name can be foreseen, so it may have been made a link to a real file.
	if info, err := f.dir.Lstat(name); err == nil && !isLoneFile(info) {
		if err := f.dir.Remove(name); err != nil {
			return nil, err
		}
	}
	return f.openTempFile(author, name, 0)
}

func (f *Folder) openTempFile(author Author, name string, flags int) (*TempFile, error) {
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
	return &TempFile{folder: f, file: file, name: name, reserve: author.Reserve, size: stamp.Size}, nil
}

// Size returns the number of bytes written, in earlier attempts too.
func (t *TempFile) Size() int64 { return t.size }

// Reset empties the temp file.
func (t *TempFile) Reset() error {
	t.size = 0
	return t.file.Truncate(0)
}

// Require fails unless n more bytes fit.
func (t *TempFile) Require(n int64) error {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(t.file.Fd()), &stat); err != nil {
		return err
	}
	if free := freeBytes(&stat); free-t.reserve < n {
		return bus.AgentNoSpace.Errorf("storage %s has %d MiB free, too little for %d MiB and the %d MiB that the agent leaves free; make room, or use another storage",
			t.folder.Storage.ID, free>>20, (n+1<<20-1)>>20, t.reserve>>20)
	}
	return nil
}

var zeros [holeSize]byte

// Write appends p.
func (t *TempFile) Write(p []byte) (int, error) {
	start := 0 // of the bytes that are neither written nor skipped yet
	for at := 0; at < len(p); {
		end := min(len(p), at+holeSize-int((t.size+int64(at))%holeSize))
		if bytes.Equal(p[at:end], zeros[:end-at]) {
			if err := t.writeAt(p[start:at], t.size+int64(start)); err != nil {
				return 0, err
			}
			start = end
		}
		at = end
	}
	if err := t.writeAt(p[start:], t.size+int64(start)); err != nil {
		return 0, err
	}
	t.size += int64(len(p))
	return len(p), nil
}

func (t *TempFile) writeAt(p []byte, offset int64) error {
	if len(p) == 0 {
		return nil
	}
	if err := t.checkReserve(len(p)); err != nil {
		return err
	}
	_, err := t.file.WriteAt(p, offset)
	return t.explain(err)
}

// checkReserve counts n more bytes, and now and then fails if the free space is below the reserve.
func (t *TempFile) checkReserve(n int) error {
	if t.unchecked += int64(n); t.unchecked < spaceCheckEvery {
		return nil
	}
	t.unchecked = 0
	// Writing back as we go spares the guests one long burst, and shortens Finish.
	_ = unix.SyncFileRange(int(t.file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
	return t.Require(0)
}

// ReadAt reads what was written.
func (t *TempFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := t.file.ReadAt(p, offset)
	if errors.Is(err, io.EOF) && offset+int64(n) < t.size {
		// Zeros at the end are not in the file until Finish.
		end := int(min(int64(len(p)), t.size-offset))
		clear(p[n:end])
		if n = end; n == len(p) {
			err = nil
		}
	}
	return n, err
}

func (t *TempFile) explain(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return bus.AgentNoSpace.Errorf("storage %s is full; make room, or use another storage", t.folder.Storage.ID)
	}
	return err
}

// Clone makes the temp file share source's blocks, on file systems that can.
func (t *TempFile) Clone(source *os.File, size int64) error {
	if err := unix.IoctlFileClone(int(t.file.Fd()), int(source.Fd())); err != nil {
		return err
	}
	t.size = size
	return nil
}

// The modes of finished files. A snippet may hold secrets, and only root reads it.
const (
	ImageMode   fs.FileMode = 0o644
	SnippetMode fs.FileMode = 0o600
)

// Finish makes what was written durable.
func (t *TempFile) Finish(mode fs.FileMode) error {
	if err := t.file.Truncate(t.size); err != nil {
		return t.explain(err)
	}
	_ = t.file.Chmod(mode) // a CIFS share has no modes, and may say so
	return t.explain(t.file.Sync())
}

// Place gives a finished temp file its name, and its record if it has one. It fails
// with fs.ErrExist, and can be tried again, if the name is taken.
func (t *TempFile) Place(name string, record *Record) (Stamp, error) {
	if _, err := t.folder.dir.Lstat(name); err == nil {
		return Stamp{}, fmt.Errorf("%s: %w", t.folder.Volume(name), fs.ErrExist)
	}
	if err := t.closeOnce(); err != nil {
		return Stamp{}, err
	}
	// The record comes first, so that no scan finds the file without it.
	if record != nil {
		if err := t.folder.writeRecord(name, *record, t.written); err != nil {
			return Stamp{}, err
		}
	}
	if err := t.folder.withDescriptor(func(dir int) error { return renameNoReplace(dir, t.name, name) }); err != nil {
		return Stamp{}, fmt.Errorf("%s: %w", t.folder.Volume(name), err)
	}
	t.name = ""
	placed, err := t.folder.CurrentStamp(name)
	if err == nil && !placed.Relinked(t.written) {
		return Stamp{}, bus.AgentConflict.Errorf("%s was changed as soon as it was written; ask again", t.folder.Volume(name))
	}
	return placed, err
}

// closeOnce comes before the rename. On NFS that is a link and an unlink, and the client
// puts off unlinking an open file until it is closed, which would then change its stamp.
func (t *TempFile) closeOnce() (err error) {
	if t.written != (Stamp{}) {
		return nil
	}
	if t.written, err = StampOf(t.file); err != nil {
		return err
	}
	return t.explain(t.file.Close())
}

// Discard deletes the temp file, unless it was placed.
func (t *TempFile) Discard() {
	_ = t.file.Close()
	if t.name != "" {
		_ = t.folder.dir.Remove(t.name) // Sweep takes a leftover
		t.name = ""
	}
}

// Suspend leaves what was written for ResumeTempFile.
func (t *TempFile) Suspend() {
	if t.size > 0 && t.name != "" {
		if stamp, err := StampOf(t.file); err == nil && stamp.Size < t.size {
			_ = t.file.Truncate(t.size) // without it, the zeros at the end come again
		}
		t.name = ""
	}
	t.Discard()
}
