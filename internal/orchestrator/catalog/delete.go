package catalog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/clock"
	"pve-operator/internal/image"
)

// deleteSaveLimit is how long a deletion waits for the store, and then for the files to leave the list.
const deleteSaveLimit = 5 * time.Second

// FileDeletion is what deleting a file would remove.
type FileDeletion struct {
	Digest image.Digest
	// Names are those that the file and its copies have, or that it had when it was unpacked.
	Names []string

	// staying is a file with the same bytes and another name, or nil.
	staying *file
	files   []*file
}

// FindFile works out the deletion of a file that is given by its name, its volume id or its digest.
func (c *Catalog) FindFile(name string) (FileDeletion, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if !c.isSettled() {
		return FileDeletion{}, api.Errorf(api.CodeUnavailable, "the agents are still listing their files; try again in a few seconds")
	}
	found := c.namesByDigest(name)
	digests := slices.Sorted(maps.Keys(found))
	switch {
	case len(digests) == 0:
		return FileDeletion{}, api.Errorf(api.CodeNotFound, "no agent lists an image file %.255q; see: pvectl get file", name)
	case digests[0] == "":
		return FileDeletion{}, api.Errorf(api.CodeRefused, "an agent cannot read %s, and so cannot tell what it is; remove it on its node", name)
	case len(digests) > 1:
		return FileDeletion{}, api.Errorf(api.CodeRefused, "%s stands for %d different files; name one by its digest, which `pvectl get file` shows, such as: pvectl delete file %s",
			name, len(digests), digests[0].Short())
	}
	d := FileDeletion{Digest: digests[0], Names: found[digests[0]]}
	forms := slices.DeleteFunc(slices.Clone(c.index.all), func(f *file) bool { return f.Identity() != d.Digest })
	if at := slices.IndexFunc(forms, func(f *file) bool { return !f.isCopyOrDerived() && !d.tombstone().covers(f.ImageFile) }); at >= 0 {
		d.staying = forms[at]
	}
	for _, f := range forms {
		if d.staying == nil {
			d.Names = append(d.Names, c.nameOf(f))
		}
		if d.tombstone().covers(f.ImageFile) {
			d.files = append(d.files, f)
		}
	}
	d.Names = slices.Compact(slices.Sorted(slices.Values(d.Names)))
	return d, nil
}

// namesByDigest returns the images that a name, volume id or digest means. Copies count only if no
// original fits, since they keep its name when it is overwritten. Last come choices whose file is gone.
func (c *Catalog) namesByDigest(word string) map[image.Digest][]string {
	prefix, _ := image.ParseDigestPrefix(word)
	originals, copies, chosen := map[image.Digest][]string{}, map[image.Digest][]string{}, map[image.Digest][]string{}
	for _, f := range c.index.all {
		switch digest := f.Identity(); {
		case f.Volume != word && fileName(f.Volume) != word && c.nameOf(f) != word && !prefix.Fits(digest):
		case !f.isCopyOrDerived():
			originals[digest] = append(originals[digest], f.Name)
		default:
			copies[digest] = append(copies[digest], f.Name)
		}
	}
	for _, entry := range c.records.images {
		if last := entry.Chosen; last.Digest != "" && (last.File == word || prefix.Fits(last.Digest)) {
			chosen[last.Digest] = append(chosen[last.Digest], last.File)
		}
	}
	for _, found := range []map[image.Digest][]string{originals, copies} {
		if len(found) > 0 {
			return found
		}
	}
	return chosen
}

func (d FileDeletion) tombstone() *tombstone {
	return &tombstone{Digest: d.Digest, Names: d.Names, Unpacked: d.staying == nil}
}

// DeleteFile removes a file from the nodes that answer, and from the others when they return.
// It calls accepted once nothing can refuse it.
func (c *Catalog) DeleteFile(ctx context.Context, d FileDeletion, accepted func()) (reply api.ActionReply, err error) {
	byNode, err := c.deletable(d)
	if err != nil {
		return reply, err
	}
	nodes := slices.Sorted(maps.Keys(byNode))
	for _, node := range nodes {
		switch err := c.askDeletion(ctx, node, byNode[node], true); {
		case err == nil:
		case codeOf(err) == bus.AgentUnavailable:
			return reply, api.Errorf(api.CodeUnavailable, "%v; nothing was deleted, so try again", err)
		default:
			return reply, api.Errorf(api.CodeRefused, "%v", err)
		}
	}
	stone := d.tombstone()
	c.update(func() {
		// An import may have begun while the agents were asked.
		if err = c.whyKept(d); err == nil {
			reply.Notes = c.placeTombstone(stone)
		}
	})
	if err != nil {
		return reply, err
	}
	accepted()
	if !c.holdsSoon(ctx, func() bool { return len(c.records.unsaved) == 0 }) {
		reply.Notes = append(reply.Notes, "the store has not taken the deletion yet; if the orchestrator restarts before it does, give the command again")
	}

	var deleted []*file
	for _, node := range nodes {
		if err := c.askDeletion(ctx, node, byNode[node], false); err != nil {
			reply.Notes = append(reply.Notes, fmt.Sprintf("%v; it is tried again", err))
		} else {
			deleted = append(deleted, byNode[node]...)
		}
	}
	c.holdsSoon(ctx, func() bool {
		return !slices.ContainsFunc(deleted, func(f *file) bool { return slices.Contains(c.index.all, f) })
	})
	c.update(func() {
		stone.busy = false
		c.reviewTombstone(stone)
		reply.Notes = append(reply.Notes, c.unreachedBy(stone)...)
	})
	reply.Message = fmt.Sprintf("file %s (%s) is deleted", strings.Join(d.Names, ", "), d.Digest.Short())
	for _, f := range deleted {
		reply.Notes = append(reply.Notes, "removed "+f.where())
	}
	if d.staying != nil {
		reply.Notes = append(reply.Notes, fmt.Sprintf("%s has the same bytes and stays, with what agents unpacked; to delete them under every name: pvectl delete file %s", d.staying.where(), d.Digest.Short()))
	}
	return reply, nil
}

// deletable returns the files that agents can remove now, by node.
func (c *Catalog) deletable(d FileDeletion) (map[string][]*file, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	byNode := map[string][]*file{}
	for _, f := range d.files {
		if c.unavailable(f) == nil {
			byNode[f.announcer] = append(byNode[f.announcer], f)
		}
	}
	return byNode, c.whyKept(d)
}

func (c *Catalog) whyKept(d FileDeletion) error {
	for _, img := range inOrder(c.images) {
		doc, chosen := img.doc, c.recordOf(img.doc.Name).Chosen
		// A pin by name means the bytes that it first meant, once it has meant any.
		byName := slices.Contains(d.Names, doc.PinFile) && (chosen.File != doc.PinFile || chosen.Digest == d.Digest)
		if byName || d.staying == nil && doc.PinDigest.Fits(d.Digest) {
			return api.Errorf(api.CodeRefused, "%s is pinned by image %s; change or remove its pin first", d.Names[0], doc.Name)
		}
	}
	if c.imports[d.Digest] > 0 {
		return api.Errorf(api.CodeRefused, "%s is being imported; try again when that has ended, and keep the next import from starting with: pvectl pause image NAME", d.Names[0])
	}
	return nil
}

// Importing keeps the files that a new guest's options name from being deleted, until done is called.
func (c *Catalog) Importing(node string, options map[string]string) (done func()) {
	var digests []image.Digest
	for _, value := range options {
		_, source, _ := strings.Cut(value, "import-from=")
		if digest, known := c.Identify(node, cmp.Or(source, value)); known {
			digests = append(digests, digest)
		}
	}
	count := func(change int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, digest := range digests {
			if c.imports[digest] += change; c.imports[digest] == 0 {
				delete(c.imports, digest)
			}
		}
	}
	count(1)
	return func() { count(-1) }
}

func (c *Catalog) askDeletion(ctx context.Context, node string, files []*file, checkOnly bool) error {
	request := bus.DeleteFilesRequest{CheckOnly: checkOnly}
	for _, f := range files {
		request.Files = append(request.Files, bus.StampedVolume{Volume: f.Volume, Stamp: f.Stamp})
	}
	_, err := ask(ctx, c, bus.AgentDeleteFiles, node, request)
	return err
}

// holdsSoon reports whether a condition, which is asked under the lock, comes to hold within deleteSaveLimit.
func (c *Catalog) holdsSoon(ctx context.Context, holds func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, deleteSaveLimit)
	defer cancel()
	for {
		c.mu.RLock()
		ok := holds()
		c.mu.RUnlock()
		if ok || !clock.Sleep(ctx, batchPause) {
			return ok
		}
	}
}
