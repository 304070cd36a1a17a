package folder

import (
	"errors"
	"io/fs"
	"strings"
	"time"
)

const (
	tempPrefix      = ".pveop."
	scratchSuffix   = ".tmp"
	resumableSuffix = ".part"
	// abandonedAfter is how long a temp file waits to be resumed.
	abandonedAfter = time.Hour
)

func (a Author) prefix() string        { return tempPrefix + a.Node + "." }
func (a Author) scratchPrefix() string { return a.prefix() + a.Run + "." }

// Sweep deletes what crashes left: the scratch files of this node's earlier
// runs, any agent's abandoned temp files, and records whose file is gone. What it
// cannot delete is left for next time.
func (f *Folder) Sweep(author Author) {
	names, _ := f.Names()
	for _, name := range names {
		isScratch := strings.HasSuffix(name, scratchSuffix)
		if !strings.HasPrefix(name, tempPrefix) || !isScratch && !strings.HasSuffix(name, resumableSuffix) && !fittedName.MatchString(name) {
			continue
		}
		crashed := isScratch && strings.HasPrefix(name, author.prefix()) && !strings.HasPrefix(name, author.scratchPrefix())
		if crashed || isAbandoned(f.dir.Lstat(name)) {
			_ = f.dir.Remove(name)
		}
	}
	recorded, _ := list(f.top, f.recordPath(""))
	for _, name := range recorded {
		if _, err := f.dir.Lstat(name); errors.Is(err, fs.ErrNotExist) && isAbandoned(f.top.Lstat(f.recordPath(name))) {
			_ = f.top.Remove(f.recordPath(name))
		}
	}
}

func isAbandoned(info fs.FileInfo, err error) bool {
	return err == nil && time.Since(info.ModTime()) > abandonedAfter
}
