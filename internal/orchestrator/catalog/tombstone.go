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
	"pve-operator/internal/image"
)

// deleteAgainAfter is how long a deleted file that an agent did not remove is left alone.
const deleteAgainAfter = time.Minute

// tombstone is a deleted file that some storages may still hold. There it counts for nothing, and
// is removed. On a storage that has been seen without it, the same file is a new one.
type tombstone struct {
	Digest image.Digest `json:"digest"`
	Names  []string     `json:"names"`
	// Unpacked is true if what agents made of the bytes goes too.
	Unpacked bool            `json:"unpacked,omitempty"`
	Storages []storageRecord `json:"storages"`

	// busy is true while agents are being asked.
	busy  bool
	retry time.Time
}

func (t *tombstone) key() string { return hashedKey("deleted", fmt.Sprint(t.Digest, t.Names)) }

func (t *tombstone) covers(f bus.ImageFile) bool {
	return f.Identity() == t.Digest && (t.Unpacked && f.Derived() || slices.ContainsFunc(t.Names, func(name string) bool {
		return f.Name == name || f.Made != nil && f.Name == unfitInName.ReplaceAllString(name, "_")
	}))
}

func (t *tombstone) awaits(id storageID) bool {
	return slices.Contains(t.Storages, storageRecord{id.node, id.name})
}

func (c *Catalog) isDeleted(f *file) bool {
	for _, t := range c.records.tombstones {
		if t.covers(f.ImageFile) && t.awaits(f.storage.storageID) {
			return true
		}
	}
	return false
}

// placeTombstone stores a tombstone for every storage there has been, and has the Images choose anew.
// Its notes say what becomes of each Image that had the file.
func (c *Catalog) placeTombstone(t *tombstone) (notes []string) {
	storages := maps.Clone(c.records.storages)
	for id := range c.storages {
		storages[id] = true
	}
	for id := range storages {
		t.Storages = append(t.Storages, storageRecord{id.node, id.name})
	}
	t.busy = true
	c.saveTombstone(t)

	var moved []*imageState
	for _, img := range inOrder(c.images) {
		switch entry := c.recordOf(img.doc.Name); {
		case entry.Download.Digest == t.Digest && c.scopeOf(img.doc, entry).downloaded(t.Digest):
			// It keeps its choice, or its guests would go back to the download before, and then forth.
			notes = append(notes, fmt.Sprintf("image %s downloads whatever its source offers now, which may be this file again; to prevent that, change its source", entry.Name))
		case entry.Chosen.Digest == t.Digest && slices.Contains(t.Names, entry.Chosen.File):
			entry.Chosen, entry.Inherited, moved = currentFile{}, time.Time{}, append(moved, img)
			c.rememberImage(entry)
		}
	}
	if t.Unpacked {
		c.forgetDigest(t.Digest)
	}
	c.changes.digests[t.Digest] = true
	c.refresh()
	for _, img := range moved {
		if choice := img.choice; choice.Digest != "" {
			notes = append(notes, fmt.Sprintf("image %s is now %s (%s)", img.doc.Name, choice.File, choice.Digest.Short()))
		} else {
			notes = append(notes, fmt.Sprintf("image %s now waits: %s", img.doc.Name, choice.Wait.Message))
		}
	}
	return notes
}

func (c *Catalog) saveTombstone(t *tombstone) {
	c.changes.files = true
	if len(t.Storages) == 0 {
		delete(c.records.tombstones, t.key())
		c.save(t.key(), nil)
		return
	}
	c.records.tombstones[t.key()] = t
	c.save(t.key(), &record{Deleted: &tombstone{Digest: t.Digest, Names: t.Names, Unpacked: t.Unpacked, Storages: slices.Clone(t.Storages)}})
}

// reviewTombstone strikes off the storages that are seen to be without the file, and
// returns the files that agents can remove now, by node.
func (c *Catalog) reviewTombstone(t *tombstone) map[string][]*file {
	byNode, before := map[string][]*file{}, len(t.Storages)
	t.Storages = slices.DeleteFunc(t.Storages, func(on storageRecord) bool {
		id := storageID{on.Node, on.Storage}
		s := c.storages[id]
		if s == nil || !c.isListed(s) {
			return !id.shared() && c.agents[id.node] == nil // Its node has left the cluster.
		}
		clean := !c.mayYetShow(s, t)
		for _, f := range s.files {
			if !t.covers(f.ImageFile) {
				continue
			}
			if clean = false; c.unavailable(f) == nil {
				byNode[f.announcer] = append(byNode[f.announcer], f)
			}
		}
		return clean
	})
	if len(t.Storages) < before && c.records.tombstones[t.key()] == t {
		c.saveTombstone(t)
	}
	return byNode
}

func (c *Catalog) isListed(s *storage) bool {
	return c.unwritable(s) == nil && c.mountOf(s.reader, s.name).listed
}

// mayYetShow reports whether the file may be among those that a storage has not announced yet.
func (c *Catalog) mayYetShow(s *storage, t *tombstone) bool {
	for id := range c.deliveries {
		if id.digest == t.Digest && id.to == s.storageID {
			return true
		}
	}
	for volume := range s.pending {
		if name := fileName(volume); slices.Contains(t.Names, name) || strings.Contains(name, t.Digest.Short()) {
			return true
		}
	}
	return false
}

// unreachedBy names the agents and storages that could not be asked for a deleted file.
func (c *Catalog) unreachedBy(t *tombstone) (notes []string) {
	for _, on := range t.Storages {
		id := storageID{on.Node, on.Storage}
		if s := c.storages[id]; s != nil && !c.isListed(s) || !id.shared() && !c.alive(id.node) {
			notes = append(notes, id.String()+" is out of reach; if the file is there, it does not count, and is removed when that returns")
		}
	}
	slices.Sort(notes)
	return notes
}

// startDeletions removes deleted files from the storages that have come back.
func (c *Catalog) startDeletions(ctx context.Context, now time.Time) {
	for _, t := range c.records.tombstones {
		if t.busy {
			continue
		}
		byNode := c.reviewTombstone(t)
		if len(byNode) == 0 || now.Before(t.retry) {
			continue
		}
		t.busy = true
		c.workers.Go(func() {
			var failure error
			for node, files := range byNode {
				failure = cmp.Or(c.deleteLate(ctx, node, files), failure)
			}
			c.update(func() {
				// The files stay listed until their agents' events have come.
				if t.busy, t.retry = false, time.Now().Add(askAgainAfter); failure != nil {
					t.retry = time.Now().Add(deleteAgainAfter)
				}
			})
		})
	}
}

func (c *Catalog) deleteLate(ctx context.Context, node string, files []*file) error {
	if err := c.askDeletion(ctx, node, files, false); err != nil {
		c.cfg.Log.Warn("a deleted file is still there; trying again", "node", node, "error", err)
		return err
	}
	for _, f := range files {
		c.audit(api.Audit{Type: api.AuditOutcome, Node: node, Message: "removed " + f.where(), Why: "it was deleted while it was out of reach"})
	}
	return nil
}

// awaitsDeletion reports whether a download to a storage could find the deleted file still there.
func (c *Catalog) awaitsDeletion(last download) bool {
	for _, t := range c.records.tombstones {
		if t.Digest == last.Digest && t.awaits(storageID{last.Node, last.Storage}) {
			return true
		}
	}
	return false
}
