package jobs

import (
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// PruneSnippets deletes the snippets that are as they were written, and that no guest's config names.
func (r *Runner) PruneSnippets(ctx context.Context, request bus.PruneSnippetsRequest) (result bus.PruneSnippetsResult, err error) {
	storage, err := r.Inventory.Target(request.Storage, pmxcfs.Snippets, true)
	if err != nil {
		return result, err
	}
	dir, err := folder.OpenToWrite(storage, pmxcfs.Snippets)
	if err != nil {
		return result, err
	}
	defer dir.Close()
	named, err := r.PVE.NamedSnippets()
	if err != nil {
		return result, bus.AgentUnavailable.Errorf("cannot tell which snippets the guests use: %v", err)
	}
	for name, digest := range request.Snippets {
		// Once the orchestrator has given up on the answer, it may write the file again.
		if named[name] || !snippetName.MatchString(name) || ctx.Err() != nil {
			continue
		}
		if err := r.pruneSnippet(dir, name, digest); err != nil && !errors.Is(err, fs.ErrNotExist) {
			r.Log.Warn("cannot delete a snippet", "volume", dir.Volume(name), "error", err)
			continue
		}
		result.Done = append(result.Done, name)
	}
	return result, nil
}

// pruneSnippet leaves alone what someone has put in the snippet's place.
func (r *Runner) pruneSnippet(dir *folder.Folder, name string, digest image.Digest) error {
	content, err := readSnippet(dir, name)
	if errors.Is(err, errNotRegular) {
		return nil
	}
	if err != nil || image.DigestOf(sha256.Sum256(content)) != digest {
		return err
	}
	if err := dir.Remove(name); err != nil {
		return err
	}
	r.Log.Info("deleted a snippet that nothing uses", "volume", dir.Volume(name))
	return nil
}
