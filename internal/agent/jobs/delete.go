package jobs

import (
	"errors"
	"io/fs"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/bus"
)

// Delete removes announced files, whoever made them. It looks at all of them before it removes
// one, so that a refusal leaves them all, and since an unlink changes the stamp of a file's other names.
func (r *Runner) Delete(request bus.DeleteFilesRequest) error {
	for _, file := range request.Files {
		if err := r.inFolderOf(file.Volume, func(dir *folder.Folder, name string) error { return r.checkDeletable(dir, name, file.Stamp) }); err != nil {
			return err
		}
	}
	if request.CheckOnly {
		return nil
	}
	for _, file := range request.Files {
		err := r.inFolderOf(file.Volume, func(dir *folder.Folder, name string) error {
			defer r.Inventory.Notice(dir.Storage.ID, dir.Content, name)
			return dir.Remove(name)
		})
		if err != nil {
			return err
		}
		r.Log.Info("deleted a file", "volume", file.Volume)
	}
	return nil
}

// inFolderOf calls do with a volume's folder and name. A file or folder that is gone is no error.
func (r *Runner) inFolderOf(volume string, do func(dir *folder.Folder, name string) error) error {
	id, content, name, err := folder.ParseVolume(volume)
	if err != nil {
		return err
	}
	if !content.Valid() {
		return bus.AgentInvalid.Errorf("%s is in no folder of images", volume)
	}
	dir, err := r.openFolder(id, content)
	if err == nil {
		defer dir.Close()
		err = do(dir, name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (r *Runner) checkDeletable(dir *folder.Folder, name string, announced bus.FileStamp) error {
	volume := dir.Volume(name)
	// A symbolic link has its target's stamp, and a guest that has the link has the file.
	names, listed := r.Inventory.NamesWith(dir.Storage.ID, announced, volume)
	guest, err := r.PVE.GuestNaming(names)
	if err != nil {
		return bus.AgentUnavailable.Errorf("cannot tell whether a guest uses %s: %v", volume, err)
	}
	opened, stamp, err := dir.OpenFile(name)
	if err != nil {
		return err
	}
	defer opened.Close()
	switch {
	case !listed || stamp.Token() != announced || folder.WritersOf(opened) == folder.WritersPresent:
		return bus.AgentConflict.Errorf("%s is not as it was listed; try again once `pvectl get file` shows it anew", volume)
	case guest != "":
		return bus.AgentConflict.Errorf("%s is mounted: /etc/pve/%s names it; take it out of that guest's drive, and delete the snapshots that have it", volume, guest)
	}
	return nil
}
