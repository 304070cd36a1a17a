package jobs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"regexp"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/bus"
)

// snippetName leaves out what would break the property string of cicustom.
var snippetName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.+-]{0,219}$`)

// WriteSnippet makes sure that a snippet with this name and content exists.
func (r *Runner) WriteSnippet(request bus.SnippetRequest) (bus.SnippetResult, error) {
	var none bus.SnippetResult
	if !snippetName.MatchString(request.Name) {
		return none, bus.AgentInvalid.Errorf("%.250q is no name for a snippet; use up to 220 letters, digits and _.+-", request.Name)
	}
	if len(request.Content) > bus.MaxSnippetSize {
		return none, bus.AgentInvalid.Errorf("snippet %s is larger than %d KiB; have it fetch the rest", request.Name, bus.MaxSnippetSize>>10)
	}
	storage, err := r.Inventory.Target(request.Storage, pmxcfs.Snippets, true)
	if err != nil {
		return none, err
	}
	dir, err := folder.OpenToWrite(storage, pmxcfs.Snippets)
	if err != nil {
		return none, err
	}
	defer dir.Close()
	if err = compareSnippet(dir, request); errors.Is(err, fs.ErrNotExist) {
		// On a shared storage, another node's agent may be writing it too.
		if err = r.placeSnippet(dir, request); errors.Is(err, fs.ErrExist) {
			err = compareSnippet(dir, request)
		}
	}
	if err != nil {
		return none, err
	}
	return bus.SnippetResult{Volume: dir.Volume(request.Name)}, nil
}

// FindSnippet looks for a snippet, and reads nothing of it.
func (r *Runner) FindSnippet(request bus.FindSnippetRequest) (bus.FindSnippetResult, error) {
	storage, err := r.Inventory.Target(request.Storage, pmxcfs.Snippets, true)
	if err != nil || !snippetName.MatchString(request.Name) {
		return bus.FindSnippetResult{}, err
	}
	dir, err := folder.Open(storage, pmxcfs.Snippets)
	if err != nil {
		return bus.FindSnippetResult{Missing: errors.Is(err, fs.ErrNotExist)}, nil
	}
	defer dir.Close()
	_, _, err = dir.Stat(request.Name)
	return bus.FindSnippetResult{Missing: errors.Is(err, fs.ErrNotExist)}, nil
}

// errNotRegular is for a link too, since the agent writes no snippet as one.
var errNotRegular = errors.New("the snippet is not a regular file")

func readSnippet(dir *folder.Folder, name string) ([]byte, error) {
	if _, isLink, err := dir.Stat(name); isLink || errors.Is(err, folder.ErrNotAFile) || errors.Is(err, folder.ErrFolder) {
		return nil, errNotRegular
	}
	file, _, err := dir.OpenFile(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, bus.MaxSnippetSize+1))
}

func compareSnippet(dir *folder.Folder, request bus.SnippetRequest) error {
	content, err := readSnippet(dir, request.Name)
	if errors.Is(err, errNotRegular) || err == nil && !bytes.Equal(content, request.Content) {
		return bus.AgentConflict.Errorf("%s exists with other content; delete it, or use another name", dir.Volume(request.Name))
	}
	return err
}

func (r *Runner) placeSnippet(dir *folder.Folder, request bus.SnippetRequest) error {
	temp, err := dir.NewTempFile(r.Author)
	if err != nil {
		return err
	}
	defer temp.Discard()
	if _, err := temp.Write(request.Content); err != nil {
		return err
	}
	if err := temp.Finish(folder.SnippetMode); err != nil {
		return err
	}
	if _, err := temp.Place(request.Name, nil); err != nil {
		return err
	}
	r.Log.Info("wrote a snippet", "volume", dir.Volume(request.Name))
	return nil
}
