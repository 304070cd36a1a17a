package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

const (
	pruneEvery = 2 * time.Second
	// pruneRetryAfter is how long a file that an agent would not delete is left alone.
	pruneRetryAfter = 10 * time.Minute
)

type pruning struct {
	running bool
	last    time.Time
	refused map[*file]time.Time
}

func (c *Catalog) startPruning(ctx context.Context, now time.Time) {
	p := &c.pruning
	if c.cfg.InUse == nil || p.running || now.Sub(p.last) < pruneEvery {
		return
	}
	p.last = now
	maps.DeleteFunc(p.refused, func(_ *file, when time.Time) bool { return now.Sub(when) > pruneRetryAfter })
	if surplus := c.surplus(); len(surplus) > 0 {
		p.running = true
		c.workers.Go(func() {
			defer c.update(func() { p.running = false })
			for digest, name := range surplus {
				c.prune(ctx, digest, name)
			}
		})
	}
}

// surplus returns the images whose agent-made files no Image wants, each with
// the name of an Image whose keep lets it go.
func (c *Catalog) surplus() map[image.Digest]string {
	images := inOrder(c.images)
	if !slices.ContainsFunc(images, func(img *imageState) bool { return img.doc.Keep > 0 }) {
		return nil
	}
	made := map[string][]*file{}
	for _, f := range c.index.all {
		if f.Made != nil && !f.broken() {
			made[c.nameOf(f)] = append(made[c.nameOf(f)], f)
		}
	}
	surplus, wanted := map[image.Digest]string{}, map[image.Digest]bool{}
	for _, img := range images {
		entry := c.recordOf(img.doc.Name)
		wanted[entry.Chosen.Digest] = true
		for _, f := range c.pinnedFiles(img.doc.PinDigest) {
			wanted[f.Identity()] = true
		}
		if img.doc.Source != nil {
			wanted[entry.Download.Digest] = true // or it would be downloaded again
		}
		for rank, cand := range c.madeFor(c.scopeOf(img.doc, entry), made) {
			if img.doc.Keep == 0 || rank < img.doc.Keep || img.choice.Wait != nil || cand.File == img.doc.PinFile {
				wanted[cand.Digest] = true
			} else {
				surplus[cand.Digest] = img.doc.Name
			}
		}
	}
	for id := range c.deliveries {
		wanted[id.digest] = true
	}
	maps.DeleteFunc(surplus, func(digest image.Digest, _ string) bool { return wanted[digest] })
	return surplus
}

// madeFor ranks the Image's digests of which agents have made files, best first.
func (c *Catalog) madeFor(within scope, made map[string][]*file) []*candidate {
	doc, byDigest := within.doc, map[image.Digest]*candidate{}
	for name, files := range made {
		if !doc.Matches(name) {
			continue
		}
		for _, f := range files {
			digest := f.Identity()
			if !f.isCopyOrDerived() && !within.owns(f) {
				continue
			}
			if byDigest[digest] == nil {
				byDigest[digest] = &candidate{arrived: c.records.arrivals[digest].Time}
				byDigest[digest].Digest = digest
			}
			if at := slices.Index(within.downloads, digest); at >= 0 {
				byDigest[digest].fromSource = len(within.downloads) - at // a source may go back to earlier bytes
			}
			byDigest[digest].offerName(name, doc.PinFile, nil)
		}
	}
	if doc.IsPulled() && doc.Order == "" {
		doc.Order = spec.OrderArrival // a tag need be no version
	}
	return slices.SortedFunc(maps.Values(byDigest), func(a, b *candidate) int { return compare(doc.Order, b, a) })
}

// prune asks about each file afresh, since a guest or a pin may have come meanwhile.
func (c *Catalog) prune(ctx context.Context, digest image.Digest, name string) {
	for _, f := range c.prunable(digest) {
		if ctx.Err() != nil || c.cfg.InUse(digest) || !c.stillSurplus(digest) {
			return
		}
		if _, err := ask(ctx, c, bus.AgentPrune, f.announcer, bus.StampedVolume{Volume: f.Volume, Stamp: f.Stamp}); err != nil {
			c.cfg.Log.Info("kept a file beyond keep", "image", name, "node", f.announcer, "volume", f.Volume, "why", err)
			c.update(func() { c.pruning.refused[f] = time.Now() })
			continue
		}
		c.audit(api.Audit{
			Type: api.AuditOutcome, Kind: spec.KindImage, Name: name, Node: f.announcer,
			Message: fmt.Sprintf("deleted %s, which an agent had made", f.where()), Why: "it is older than the files that keep asks for",
		})
	}
}

func (c *Catalog) prunable(digest image.Digest) []*file {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(c.index.byImage[digest]), func(f *file) bool {
		_, refused := c.pruning.refused[f]
		return f.Made == nil || refused || c.unavailable(f) != nil
	})
}

func (c *Catalog) stillSurplus(digest image.Digest) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.surplus()[digest] != ""
}
