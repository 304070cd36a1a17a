package jobs

import (
	"context"
	"errors"
	"io/fs"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/inventory"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/content"
)

// place gives a finished temp file the first of the names that is free, and announces it.
// If a file has one of the names and the same bytes, that file is used instead.
func (r *Runner) place(ctx context.Context, dir *folder.Folder, temp *folder.TempFile, info image.Info, record *folder.Record, names ...string) (bus.ImageFile, error) {
	for _, name := range names {
		stamp, err := temp.Place(name, record)
		if errors.Is(err, fs.ErrExist) {
			var serves bool
			if stamp, serves = hasBytes(ctx, dir, name, info); !serves || !asVerified(dir.Record(name, stamp), record) {
				continue
			}
		} else if err != nil {
			return bus.ImageFile{}, err
		}
		return r.Inventory.Adopt(ctx, inventory.File{Storage: dir.Storage, Content: dir.Content, Name: name, Stamp: stamp, Info: info})
	}
	return bus.ImageFile{}, bus.AgentConflict.Errorf("%s exists with other bytes; delete or rename it", dir.Volume(names[len(names)-1]))
}

// asVerified reports whether the existing file is at least as well verified as the new one.
func asVerified(have, want *folder.Record) bool {
	return want == nil || !want.Verified || have != nil && have.Verified
}

// hasBytes reports whether the named file has the bytes of info.
func hasBytes(ctx context.Context, dir *folder.Folder, name string, info image.Info) (folder.Stamp, bool) {
	file, stamp, err := dir.OpenFile(name)
	if err != nil {
		return stamp, false
	}
	defer file.Close()
	if stamp.Size != info.Size || folder.WritersOf(file) == folder.WritersPresent {
		return stamp, false
	}
	hasher := newHasher(false)
	if err := hashFile(ctx, hasher, file, stamp.Size); err != nil {
		return stamp, false
	}
	after, err := folder.StampOf(file)
	return stamp, err == nil && after == stamp && hasher.sums().Digest == info.Digest
}

// examine makes a temp file durable, and adds to its hashes what kind of image it
// is. One that is unusable is an error.
func (r *Runner) examine(ctx context.Context, temp *folder.TempFile, name string, sums image.Info) (image.Info, error) {
	if err := temp.Finish(folder.ImageMode); err != nil {
		return sums, err
	}
	info, err := content.Describe(ctx, temp, temp.Size(), name, content.Options{Limit: r.Limit})
	if err == nil && info.Rejection != nil {
		err = info.Rejection
	}
	info.Digest, info.SHA512 = sums.Digest, sums.SHA512
	return info, err
}
