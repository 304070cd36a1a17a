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

// family is an Image and how it stands.
type family struct {
	doc    spec.Image
	choice supply.Choice
	// stale means that choice is out of date, though no file changed.
	stale bool
	fetch fetch
}

func (f *family) involves(digests map[image.Digest]bool) bool {
	return slices.ContainsFunc(f.choice.Candidates, func(c supply.Candidate) bool { return digests[c.Digest] })
}

// SetImages replaces the Image documents. Choose reflects them when it returns.
func (c *Catalog) SetImages(docs []spec.Image) {
	c.update(func() {
		families := make(map[string]*family, len(docs))
		for _, doc := range docs {
			f := c.families[doc.Name]
			if f == nil {
				f = &family{}
			}
			if wishOf(doc) != wishOf(f.doc) {
				f.fetch.abandon()
			}
			f.stale = f.stale || !reflect.DeepEqual(doc, f.doc)
			f.doc, families[doc.Name] = doc, f
		}
		for name, f := range c.families {
			if families[name] == nil {
				f.fetch.abandon()
				c.forgetImage(name)
			}
		}
		c.families = families
		c.refresh()
	})
}

// Choose returns what the named Image resolves to.
func (c *Catalog) Choose(name string) supply.Choice {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if f := c.families[name]; f != nil {
		return f.choice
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
	if f := c.families[doc.Name]; f != nil && wishOf(f.doc) == wishOf(doc) {
		state = f.fetch
	}
	choice, _ := c.resolve(doc, state)
	return choice
}

// refresh brings the index and the choices up to date.
func (c *Catalog) refresh() {
	if c.news.files {
		c.index = newIndex(c.shelves)
		c.forgetOldArrivals()
	}
	for name, f := range c.families {
		if !c.news.files && !c.news.reach && !f.stale {
			continue
		}
		entry := c.recordOf(name)
		choice, chosen := c.resolve(f.doc, f.fetch)
		if chosen.Digest != "" {
			if chosen.Digest != entry.Chosen.Digest {
				c.cfg.Log.Info("chose a file", "image", name, "file", chosen.File, "digest", chosen.Digest, "why", choice.Why)
			}
			entry.Chosen = chosen
			c.rememberImage(entry)
		}
		if f.stale || !reflect.DeepEqual(choice, f.choice) {
			c.news.images[name] = true
		}
		f.choice, f.stale = choice, false
	}
	c.news.files = false
}

func (c *Catalog) recordOf(name string) imageRecord {
	entry := c.records.images[name]
	entry.Name = name
	return entry
}

// resolve returns the choice, and what is to be remembered of it.
func (c *Catalog) resolve(doc spec.Image, state fetch) (supply.Choice, incumbent) {
	entry := c.recordOf(doc.Name)
	contest := c.gather(doc, entry.Chosen)
	choice := contest.decide(c.unread(contest))
	if contest.winner != nil && contest.winner != contest.incumbent {
		// The old incumbent may have been there by memory alone.
		contest = c.gather(doc, contest.remembered())
		choice = contest.decide(nil)
	}
	choice.Source = state.describe(doc, entry.Download)
	if wait := state.wait(doc, entry.Download); wait != nil && choice.Wait != nil && choice.Wait.Reason == status.ImageMissing {
		choice.Wait = wait
	}
	return choice, contest.remembered()
}

// unread says why it is too early to take a new file: a better one may be among
// those not heard of yet. Taking each as it is read would rebuild guests in vain.
func (c *Catalog) unread(contest *contest) *status.Condition {
	if !c.isSettled() {
		return &status.Condition{Reason: status.ImagePreparing, Message: "waiting for the agents to list their files"}
	}
	best := contest.best()
	var first string
	for id, s := range c.shelves {
		if !c.alive(s.reader) || contest.doc.Storage != "" && contest.doc.Storage != id.storage || best != nil && c.records.shelves[id] {
			continue
		}
		for volume := range s.pending {
			name := fileName(volume)
			better := best == nil || contest.doc.Order == spec.OrderArrival || image.VersionOf(name).Compare(best.version) > 0
			if text := fmt.Sprintf("%s on %s is being written or read", name, id); better && matches(contest.doc, name) && (first == "" || text < first) {
				first = text
			}
		}
	}
	if first == "" {
		return nil
	}
	return &status.Condition{Reason: status.ImagePreparing, Message: first}
}
