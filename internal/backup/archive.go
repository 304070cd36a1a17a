// Package backup puts all that an orchestrator's host holds in one file, and sets a
// new host up from that.
package backup

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/orchestrator/store"
)

const (
	archiveFormat = 1
	manifestName  = "pve-orchestrator-backup.json"
	maxBytes      = 1 << 30

	// The two folders of an archive, and where it has the files that were in neither.
	configRoot  = "config"
	stateRoot   = "state"
	outsideRoot = configRoot + "/restored"
)

// manifest is an archive's first file.
type manifest struct {
	Format  int       `json:"format"`
	Release string    `json:"release"`
	Time    time.Time `json:"time"`
	// Settings are the daemon's, by flag. Paths has those that name a file or folder, as in the archive.
	Settings map[string]string `json:"settings"`
	Paths    map[string]string `json:"paths"`
	Tables   store.Tables      `json:"tables"`
}

// entry is a file or a folder.
type entry struct {
	header  tar.Header
	content []byte
}

func (e entry) isFolder() bool { return e.header.Typeflag == tar.TypeDir }

// archive is a gzipped tar file, whose checksum shows a cut or a changed byte.
type archive struct {
	manifest
	entries map[string]entry
}

// names has each folder before what is in it.
func (a *archive) names() []string { return slices.Sorted(maps.Keys(a.entries)) }

func (a *archive) write(w io.Writer) error {
	text, err := json.Marshal(a.manifest)
	if err != nil {
		return err
	}
	zipped := gzip.NewWriter(w)
	files := tar.NewWriter(zipped)
	add := func(name string, e entry) error {
		e.header.Name, e.header.Size = name, int64(len(e.content))
		if err := files.WriteHeader(&e.header); err != nil {
			return err
		}
		_, err := files.Write(e.content)
		return err
	}
	if err := add(manifestName, entry{tar.Header{Mode: 0o600, ModTime: a.Time}, text}); err != nil {
		return err
	}
	for _, name := range a.names() {
		if err := add(name, a.entries[name]); err != nil {
			return err
		}
	}
	return errors.Join(files.Close(), zipped.Close())
}

var errForeign = errors.New(`it is not a file that "pve-orchestrator backup" wrote`)

func damaged(err error) error {
	return fmt.Errorf("it is cut short or damaged (%w); use another copy", err)
}

// readArchive returns an archive only if all of it is sound.
func readArchive(r io.Reader) (*archive, error) {
	unzipped, err := gzip.NewReader(r)
	if err != nil {
		return nil, errForeign
	}
	limited := &io.LimitedReader{R: unzipped, N: maxBytes}
	files := tar.NewReader(limited)
	if first, err := files.Next(); errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, fmt.Errorf("%w, or it is cut short", errForeign)
	} else if err != nil || first.Name != manifestName {
		return nil, errForeign
	}
	a := &archive{entries: map[string]entry{}}
	if err := json.NewDecoder(files).Decode(&a.manifest); err != nil {
		return nil, damaged(err)
	}
	if a.Format != archiveFormat {
		return nil, fmt.Errorf("release %.40q wrote it in another format; restore it with that release", a.Release)
	}
	for {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, damaged(err)
		}
		content, err := io.ReadAll(files)
		if err != nil {
			return nil, damaged(err)
		}
		a.entries[header.Name] = entry{*header, content}
	}
	// The checksum is behind the last file.
	if _, err := io.Copy(io.Discard, limited); err != nil {
		return nil, damaged(err)
	}
	if limited.N == 0 || !a.isWhole() {
		return nil, errForeign
	}
	return a, nil
}

// isWhole reports whether each entry is a plain file or folder within the two roots, and each path names one.
func (a *archive) isWhole() bool {
	for name, e := range a.entries {
		root, _, below := strings.Cut(name, "/")
		if !fs.ValidPath(name) || (root != configRoot && root != stateRoot) || (below && !a.entries[path.Dir(name)].isFolder()) ||
			(!e.isFolder() && e.header.Typeflag != tar.TypeReg) {
			return false
		}
	}
	for _, name := range a.Paths {
		if _, found := a.entries[name]; !found {
			return false
		}
	}
	return a.entries[configRoot].isFolder() && a.entries[stateRoot].isFolder()
}
