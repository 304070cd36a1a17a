package inventory

import (
	"bufio"
	"encoding/json"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"pve-operator/internal/buildinfo"
	"pve-operator/internal/image"
)

const (
	cacheVersion = 1
	// rawAndTarChecks is the version of the checks on raw disks and tar archives.
	rawAndTarChecks = 2
	// describesOCI is the first such version that tells an OCI archive from another template.
	describesOCI = 2
	// cacheSlack is how many outdated lines a cache may hold, beyond one for each file.
	cacheSlack = 100
	retryCache = time.Minute
)

// cache keeps one storage's readings across restarts, as lines of JSON: a
// header, and then readings, of which a later one replaces an earlier. Losing
// any of it costs only the time to read those files again.
type cache struct {
	cacheHeader
	path  string
	log   *slog.Logger
	file  *os.File // nil until rewritten, and after a failure
	lines int
	retry time.Time
}

type cacheHeader struct {
	Version int    `json:"version"`
	Storage string `json:"path"`
	// Checker names the release and limit under which files were rejected. Others may accept them.
	Checker string `json:"judge"`
	// Checks is the rawAndTarChecks under which files were accepted.
	Checks int `json:"checks,omitempty"`
	// Mountpoints holds the mount point under which each folder was last read.
	Mountpoints map[image.Use]string `json:"homes"`
}

type cacheLine struct {
	Content image.Use `json:"content"`
	Name    string    `json:"name"`
	reading
}

func (s *storage) loadCache() {
	s.cache = &cache{path: filepath.Join(s.inv.CacheDir, s.config.ID+".jsonl"), log: s.log, cacheHeader: cacheHeader{
		Version: cacheVersion, Storage: s.config.Path, Mountpoints: map[image.Use]string{},
		Checker: fmt.Sprint(buildinfo.Version(), " ", s.inv.UnpackLimit), Checks: rawAndTarChecks,
	}}
	s.cache.load(func(at place, r reading) {
		if s.checksums[at.content] != nil && at.name == filepath.Base(at.name) && image.IsCandidate(at.name) {
			if e := s.ensureEntry(at); r.mayBeOCI {
				e.reading, e.knownAs = nil, r.Info.Digest
			} else {
				e.reading = &r
			}
		}
	})
}

func (s *storage) readings() iter.Seq2[place, *reading] {
	return func(yield func(place, *reading) bool) {
		for at, e := range s.entries {
			if e.reading != nil && e.reading.retryAt.IsZero() && !e.reading.outdated && !yield(at, e.reading) {
				return
			}
		}
	}
}

func (c *cache) load(found func(place, reading)) {
	file, err := os.Open(c.path)
	if err != nil {
		return
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	var header cacheHeader
	if !lines.Scan() || json.Unmarshal(lines.Bytes(), &header) != nil || header.Version != cacheVersion || header.Storage != c.Storage {
		c.log.Warn("the cache is damaged, of another version or of another path; reading all files again", "cache", c.path)
		return
	}
	if header.Mountpoints != nil {
		c.Mountpoints = header.Mountpoints
	}
	for lines.Scan() {
		var line cacheLine
		if json.Unmarshal(lines.Bytes(), &line) != nil {
			continue // cut short by a crash
		}
		if _, err := image.ParseDigest(string(line.Info.Digest)); err == nil && (line.Info.Rejection == nil || header.Checker == c.Checker) {
			line.outdated = (header.Checks == 0 && line.Info.Format == image.FormatRaw) || (header.Checks != c.Checks && line.Info.Format == image.FormatTar)
			line.mayBeOCI = header.Checks < describesOCI && line.Info.Format == image.FormatTar && line.Info.Compression == ""
			found(place{line.Content, line.Name}, line.reading)
		}
	}
}

func (c *cache) add(at place, r *reading) {
	if c.file != nil {
		c.lines++
		c.check(json.NewEncoder(c.file).Encode(cacheLine{at.content, at.name, *r}))
	}
}

func (c *cache) setMountpoint(content image.Use, mountpoint string) {
	if c.Mountpoints[content] != mountpoint {
		c.Mountpoints[content] = mountpoint
		c.close()
	}
}

func (c *cache) needsRewrite(files int) bool {
	return (c.file == nil || c.lines > 2*files+cacheSlack) && time.Now().After(c.retry)
}

func (c *cache) rewrite(readings iter.Seq2[place, *reading]) {
	c.close()
	err := c.replace(readings)
	if err == nil {
		c.file, err = os.OpenFile(c.path, os.O_WRONLY|os.O_APPEND, 0)
	}
	c.check(err)
}

func (c *cache) replace(readings iter.Seq2[place, *reading]) error {
	next, err := renameio.NewPendingFile(c.path, renameio.WithTempDir(filepath.Dir(c.path)))
	if err != nil {
		return err
	}
	defer func() { _ = next.Cleanup() }()
	buffer := bufio.NewWriter(next)
	encoder := json.NewEncoder(buffer)
	_ = encoder.Encode(c.cacheHeader) // Flush reports a failed write
	c.lines = 0
	for at, r := range readings {
		_ = encoder.Encode(cacheLine{at.content, at.name, *r})
		c.lines++
	}
	if err := buffer.Flush(); err != nil {
		return err
	}
	return next.CloseAtomicallyReplace()
}

func (c *cache) check(err error) {
	if err != nil {
		c.log.Warn("cannot write the cache, so a restart will read files again; make room in the state folder", "error", err)
		c.close()
		c.retry = time.Now().Add(retryCache)
	}
}

func (c *cache) close() {
	if c.file != nil {
		_ = c.file.Close()
		c.file = nil
	}
}
