package pvesim

import (
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// quickCopy is the most data that is copied without letting go of the mutex.
const quickCopy = 4 * mib

// fill copies the bytes of a file into a new volume, undecoded. This is where a
// task spends its time. Deleting the source meanwhile does no harm.
func (w *worker) fill(v *volume, sourceFile string) error {
	source, err := os.Open(sourceFile)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if err := w.work(); err != nil {
		return err
	}
	if err := v.claim(usedBytes(info)); err != nil {
		return err
	}
	if limit := v.storage.bandwidth(); limit > 0 {
		if err := w.sleep(time.Duration(info.Size()/limit) * time.Second); err != nil {
			return err
		}
	}
	if target := v.file(); usedBytes(info) <= quickCopy {
		err = copySparse(target, source)
	} else {
		w.unlocked(func() { err = copySparse(target, source) })
	}
	return err
}

// bandwidth is the storage's limit for copies in bytes a second, or 0.
func (s *storage) bandwidth() int64 {
	limits := params{}
	for _, part := range splitList(s.settings["bwlimit"]) {
		key, value, _ := strings.Cut(part, "=")
		limits[key] = value
	}
	return int64(limits.integer("default")) * kib
}

// replaceFile makes target a sparse copy of source.
func replaceFile(target, sourceFile string) error {
	source, err := os.Open(sourceFile)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if err := os.WriteFile(target, nil, 0o644); err != nil {
		return err
	}
	return errors.Join(copySparse(target, source), extend(target, info.Size()))
}

// copySparse writes the blocks of source that are not all zeros into an existing file.
func copySparse(targetFile string, source *os.File) error {
	target, err := os.OpenFile(targetFile, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	buffer := make([]byte, 32*kib)
	err = eachExtent(source, 1<<62, func(offset, length int64) error {
		for end := offset + length; offset < end; offset += int64(len(buffer)) {
			n, err := source.ReadAt(buffer[:min(int64(len(buffer)), end-offset)], offset)
			if err != nil && !errors.Is(err, io.EOF) {
				return err
			}
			if isBlank(buffer[:n]) {
				continue
			}
			if _, err := target.WriteAt(buffer[:n], offset); err != nil {
				return err
			}
		}
		return nil
	})
	return errors.Join(err, target.Close())
}

// eachExtent visits the parts of a file before limit that are not holes.
func eachExtent(file *os.File, limit int64, visit func(offset, length int64) error) error {
	for offset := int64(0); ; {
		start, err := file.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, syscall.ENXIO) || start >= limit {
			return nil
		} else if err != nil {
			return err
		}
		if offset, err = file.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		if err := visit(start, min(offset, limit)-start); err != nil {
			return err
		}
	}
}

// extend lengthens a file with a hole. Past the limit of the host's file system it stays shorter.
func extend(path string, size int64) error {
	info, err := os.Stat(path)
	if err != nil || info.Size() >= size {
		return err
	}
	if err := os.Truncate(path, size); !errors.Is(err, syscall.EFBIG) {
		return err
	}
	return nil
}

func usedBytes(info os.FileInfo) int64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Blocks * 512
	}
	return info.Size()
}
