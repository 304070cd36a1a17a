package folder

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

const (
	recordVersion = 1
	recordsDir    = ".pveop"
	maxRecordSize = 4 << 10
)

// Record says that an agent made a file. It is kept in the storage, so that it
// outlives the agent's cache and reaches whichever agent reads a shared storage.
// A file without a fitting record is a person's, and is never pruned.
type Record struct {
	Version int          `json:"version"`
	By      bus.MadeBy   `json:"by"`
	Digest  image.Digest `json:"digest"`
	// Verified says that the bytes matched a checksum from their publisher.
	Verified bool  `json:"verified,omitempty"`
	Size     int64 `json:"size"`
	Modified int64 `json:"mtime"`
}

// Record returns the record of the file that now has this name and stamp, or nil.
func (f *Folder) Record(name string, stamp Stamp) *Record {
	file, err := f.top.OpenFile(f.recordPath(name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	var record Record
	if json.NewDecoder(io.LimitReader(file, maxRecordSize)).Decode(&record) != nil ||
		record.Version != recordVersion || record.Size != stamp.Size || record.Modified != stamp.Modified {
		return nil
	}
	return &record
}

// writeRecord needs no rename: a partial record reads as none, which is the safe side.
func (f *Folder) writeRecord(name string, record Record, stamp Stamp) error {
	record.Version, record.Size, record.Modified = recordVersion, stamp.Size, stamp.Modified
	path := f.recordPath(name)
	if err := f.top.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	_ = f.top.Remove(path) // if this fails, so does O_EXCL
	file, err := f.top.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := json.NewEncoder(file).Encode(record); err != nil {
		return err
	}
	return file.Sync()
}

func (f *Folder) recordPath(name string) string {
	return filepath.Join(recordsDir, string(f.Content), name)
}
