package jobs

import (
	"errors"
	"io/fs"
	"os"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/inventory"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// Open opens the first of the files that is still as it was announced.
func Open(files []inventory.File) (*os.File, inventory.File, error) {
	problem := bus.AgentNotFound.Errorf("this node has no such image, or is still reading it")
	for _, file := range files {
		dir, err := folder.OpenMounted(file.Storage, file.Content)
		if err != nil {
			problem = err
			continue
		}
		opened, stamp, err := dir.OpenFile(file.Name)
		dir.Close()
		switch {
		case err == nil && stamp == file.Stamp:
			return opened, file, nil
		case err == nil:
			_ = opened.Close()
			problem = changed(file)
		case errors.Is(err, fs.ErrNotExist):
			problem = changed(file)
		default:
			problem = err
		}
	}
	return nil, inventory.File{}, problem
}

// openFolder opens a content folder on a storage that is mounted and answers.
func (r *Runner) openFolder(id string, content image.Use) (*folder.Folder, error) {
	storage, err := r.Inventory.Storage(id)
	if err != nil {
		return nil, err
	}
	return folder.OpenMounted(storage, content)
}

// changed is the error for a file that is no longer as it was announced.
func changed(file inventory.File) error {
	return bus.AgentConflict.Errorf("%s has changed since it was announced; ask again once it has been read", file.Announced.Volume)
}

// present returns an announced file that matches and is still there.
func (r *Runner) present(match func(*bus.ImageFile) bool) (bus.ImageFile, bool) {
	opened, file, err := Open(r.Inventory.Find(match))
	if err != nil {
		return bus.ImageFile{}, false
	}
	_ = opened.Close()
	return file.Announced, true
}
