package catalog

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/spec"
)

// imageState is an Image document, with its choice and the state of its download.
type imageState struct {
	doc    spec.Image
	choice supply.Choice
	// stale means that choice is out of date, though no file changed.
	stale   bool
	fetch   fetch
	keyring *keyring
	toCheck []*file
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
			img.keyring = c.keyringOf(doc)
			if !sameDownload(doc, img.doc) {
				img.fetch.abandon()
			}
			if entry := c.recordUnder(doc); !reflect.DeepEqual(entry, c.recordOf(doc.Name)) {
				c.rememberImage(entry)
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
	if img := c.images[doc.Name]; img != nil && sameDownload(doc, img.doc) {
		state = img.fetch
	}
	choice, _, _ := c.resolve(doc, state)
	return choice
}

// refresh brings the index and the choices up to date.
func (c *Catalog) refresh() {
	if c.changes.files {
		c.index = newIndex(c.storages, func(f *file) bool { return c.isDeleted(f) || c.isUnproven(f) })
		c.forgetOldArrivals()
	}
	for name, img := range c.images {
		if !c.changes.files && !c.changes.reachability && !img.stale {
			continue
		}
		choice, entry, toCheck := c.resolve(img.doc, img.fetch)
		if chosen := entry.Chosen; chosen.Digest != "" {
			if chosen.Digest != c.recordOf(name).Chosen.Digest {
				c.cfg.Log.Info("chose a file", "image", name, "file", chosen.File, "digest", chosen.Digest, "why", choice.Why)
			}
			c.rememberImage(entry)
		}
		if img.stale || !reflect.DeepEqual(choice, img.choice) {
			c.changes.images[name] = true
		}
		img.choice, img.toCheck, img.stale = choice, toCheck, false
	}
	c.changes.files = false
}

func (c *Catalog) recordOf(name string) imageRecord {
	entry := c.records.images[name]
	entry.Name = name
	return entry
}

// recordUnder returns an Image's record as it is once doc is applied.
func (c *Catalog) recordUnder(doc spec.Image) imageRecord {
	entry := c.recordOf(doc.Name)
	choosing := func(d spec.Image) spec.Image {
		return spec.Image{Match: d.Match, Storage: d.Storage, Order: d.Order, PinFile: d.PinFile, PinDigest: d.PinDigest, Verify: d.Verify, Key: d.Key}
	}
	if img := c.images[doc.Name]; img != nil && (choosing(img.doc) != choosing(doc) || sourceHash(img.doc) != sourceHash(doc)) {
		entry.Inherited = time.Time{}
	}
	return entry
}

// resolve returns the choice, the Image's record with what is to be remembered of it, and
// the files whose signatures are to be checked.
func (c *Catalog) resolve(doc spec.Image, state fetch) (supply.Choice, imageRecord, []*file) {
	entry := c.recordUnder(doc)
	within := c.scopeOf(doc, entry)
	within.awaitsSource = within.bySource() && (state.cancel != nil || within.downloads == nil)
	sel := c.newSelection(within, entry)
	tooEarly := c.whyTooEarly(sel)
	choice := sel.decide(tooEarly)
	if sel.chosen != nil && tooEarly == nil {
		within.storage = cmp.Or(within.storage, c.storageOf(sel.chosen.Digest))
		entry.Home = within.storage
	}
	if sel.chosen != nil && sel.chosen != sel.current {
		// The old current file may be on no node any more, and must then leave the candidates.
		entry.Chosen, entry.Inherited = sel.nextCurrent(), time.Time{}
		sel = c.newSelection(within, entry)
		choice = sel.decide(nil)
	}
	entry.Chosen = cmp.Or(sel.nextCurrent(), entry.Chosen)

	choice.Source = state.describe(doc, entry.Download)
	if choice.Wait == nil {
		choice.Wait = state.failure
	} else if choice.Wait.Reason == status.ImageMissing && doc.Source != nil || within.bySource() && c.lacksSignature(doc, entry.Download) {
		choice.Wait = cmp.Or(state.failure, state.wait(doc, entry.Download), choice.Wait)
	}
	return choice, entry, sel.toCheck
}

// whyTooEarly says why it is too early to take a new file: a better one may be among
// those not heard of yet. Taking each as it is read would rebuild guests in vain.
func (c *Catalog) whyTooEarly(sel *selection) *status.Condition {
	if !c.isSettled() {
		return &status.Condition{Reason: status.ImagePreparing, Message: "waiting for the agents to list their files"}
	}
	if sel.bySource() {
		return nil
	}
	if sel.checking != nil {
		return sel.checking
	}
	best := sel.best()
	var first string
	for id, s := range c.storages {
		if !c.alive(s.reader) || sel.storage != "" && sel.storage != id.name || best != nil && c.records.storages[id] {
			continue
		}
		for volume := range s.pending {
			name := fileName(volume)
			better := best == nil || sel.doc.Order == spec.OrderArrival || image.VersionOf(name).Compare(best.version) > 0
			if text := fmt.Sprintf("%s on %s is being written or read", name, id); better && sel.doc.Matches(name) && (first == "" || text < first) {
				first = text
			}
		}
	}
	if first == "" {
		return nil
	}
	return &status.Condition{Reason: status.ImagePreparing, Message: first}
}
