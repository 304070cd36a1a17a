package catalog

import (
	"fmt"
	"reflect"
	"slices"

	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// imageState is an Image document, with its choice and the state of its download.
type imageState struct {
	doc    spec.Image
	choice supply.Choice
	// stale means that choice is out of date, though no file changed.
	stale bool
	fetch fetch
}

func (img *imageState) involves(digests map[image.Digest]bool) bool {
	return slices.ContainsFunc(img.choice.Candidates, func(c supply.Candidate) bool { return digests[c.Digest] })
}

// SetImages replaces the Image documents. Choose reflects them when it returns.
func (c *Catalog) SetImages(docs []spec.Image) {
	c.update(func() {
		images := make(map[string]*imageState, len(docs))
		for _, doc := range docs {
			img := c.images[doc.Name]
			if img == nil {
				img = &imageState{}
			}
			if sourceHash(doc) != sourceHash(img.doc) {
				img.fetch.abandon()
			}
			img.stale = img.stale || !reflect.DeepEqual(doc, img.doc)
			img.doc, images[doc.Name] = doc, img
		}
		for name, img := range c.images {
			if images[name] == nil {
				img.fetch.abandon()
				c.forgetImage(name)
			}
		}
		c.images = images
		c.refresh()
	})
}

// Choose returns what the named Image resolves to.
func (c *Catalog) Choose(name string) supply.Choice {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if img := c.images[name]; img != nil {
		return img.choice
	}
	return supply.Choice{Wait: &status.Condition{
		Reason:  status.ImageMissing,
		Message: fmt.Sprintf("there is no Image named %s", name),
		Next:    "apply its document",
	}}
}

// Preview returns what a document would resolve to, and changes nothing.
func (c *Catalog) Preview(doc spec.Image) supply.Choice {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var state fetch
	if img := c.images[doc.Name]; img != nil && sourceHash(img.doc) == sourceHash(doc) {
		state = img.fetch
	}
	choice, _ := c.resolve(doc, state)
	return choice
}

// refresh brings the index and the choices up to date.
func (c *Catalog) refresh() {
	if c.changes.files {
		c.index = newIndex(c.storages)
		c.forgetOldArrivals()
	}
	for name, img := range c.images {
		if !c.changes.files && !c.changes.reachability && !img.stale {
			continue
		}
		entry := c.recordOf(name)
		choice, chosen := c.resolve(img.doc, img.fetch)
		if chosen.Digest != "" {
			if chosen.Digest != entry.Chosen.Digest {
				c.cfg.Log.Info("chose a file", "image", name, "file", chosen.File, "digest", chosen.Digest, "why", choice.Why)
			}
			entry.Chosen = chosen
			c.rememberImage(entry)
		}
		if img.stale || !reflect.DeepEqual(choice, img.choice) {
			c.changes.images[name] = true
		}
		img.choice, img.stale = choice, false
	}
	c.changes.files = false
}

func (c *Catalog) recordOf(name string) imageRecord {
	entry := c.records.images[name]
	entry.Name = name
	return entry
}

// resolve returns the choice, and what is to be remembered of it.
func (c *Catalog) resolve(doc spec.Image, state fetch) (supply.Choice, currentFile) {
	entry := c.recordOf(doc.Name)
	sel := c.newSelection(doc, entry.Chosen)
	choice := sel.decide(c.unread(sel))
	if sel.chosen != nil && sel.chosen != sel.current {
		// The old current file may be on no node any more, and must then leave the candidates.
		sel = c.newSelection(doc, sel.nextCurrent())
		choice = sel.decide(nil)
	}
	choice.Source = state.describe(doc, entry.Download)
	if wait := state.wait(doc, entry.Download); wait != nil && choice.Wait != nil && choice.Wait.Reason == status.ImageMissing {
		choice.Wait = wait
	}
	return choice, sel.nextCurrent()
}

// unread says why it is too early to take a new file: a better one may be among
// those not heard of yet. Taking each as it is read would rebuild guests in vain.
func (c *Catalog) unread(sel *selection) *status.Condition {
	if !c.isSettled() {
		return &status.Condition{Reason: status.ImagePreparing, Message: "waiting for the agents to list their files"}
	}
	best := sel.best()
	var first string
	for id, s := range c.storages {
		if !c.alive(s.reader) || sel.doc.Storage != "" && sel.doc.Storage != id.name || best != nil && c.records.storages[id] {
			continue
		}
		for volume := range s.pending {
			name := fileName(volume)
			better := best == nil || sel.doc.Order == spec.OrderArrival || image.VersionOf(name).Compare(best.version) > 0
			if text := fmt.Sprintf("%s on %s is being written or read", name, id); better && matches(sel.doc, name) && (first == "" || text < first) {
				first = text
			}
		}
	}
	if first == "" {
		return nil
	}
	return &status.Condition{Reason: status.ImagePreparing, Message: first}
}
