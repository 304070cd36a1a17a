package jobs

import (
	"errors"
	"io/fs"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/bus"
)

// Prune deletes a file that an agent made, if it is as it was announced and no
// guest's config names it.
func (r *Runner) Prune(file bus.StampedVolume) error {
	err := r.prune(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (r *Runner) prune(file bus.StampedVolume) error {
	id, content, name, err := folder.ParseVolume(file.Volume)
	if err != nil {
		return err
	}
	dir, err := r.openFolder(id, content)
	if err != nil {
		return err
	}
	defer dir.Close()
	// This takes the longest, so the look at the file comes after it.
	guest, err := r.PVE.GuestUsing(file.Volume)
	if err != nil {
		return bus.AgentUnavailable.Errorf("cannot tell whether a guest uses %s: %v", file.Volume, err)
	}
	made := r.Inventory.Find(func(f *bus.ImageFile) bool { return f.Volume == file.Volume && f.Stamp == file.Stamp && f.Made != nil })
	opened, stamp, err := dir.OpenFile(name)
	if err != nil {
		return err
	}
	isWritten := folder.WritersOf(opened) == folder.WritersPresent
	_ = opened.Close()
	switch {
	case stamp.Token() != file.Stamp || isWritten:
		return bus.AgentConflict.Errorf("%s has changed since it was announced, and is kept", file.Volume)
	case len(made) == 0:
		return bus.AgentConflict.Errorf("%s is not known as a file that an agent made, and is kept", file.Volume)
	case guest != "":
		return bus.AgentConflict.Errorf("%s is named in %s, and is kept", file.Volume, guest)
	}
	if err := dir.Remove(name); err != nil {
		return err
	}
	r.Log.Info("pruned a file", "volume", file.Volume, "digest", made[0].Info.Digest)
	r.Inventory.Notice(id, content, name)
	return nil
}
