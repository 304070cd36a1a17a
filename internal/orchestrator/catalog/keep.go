package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

const (
	pruneEvery = 2 * time.Second
	// refusalLasts is how long a file that an agent would not delete is left alone.
	refusalLasts = 10 * time.Minute
)

type pruning struct {
	running bool
	last    time.Time
	refused map[*holding]time.Time
}

func (c *Catalog) startPruning(ctx context.Context, now time.Time) {
	p := &c.pruning
	if c.cfg.InUse == nil || p.running || now.Sub(p.last) < pruneEvery {
		return
	}
	p.last = now
	maps.DeleteFunc(p.refused, func(_ *holding, when time.Time) bool { return now.Sub(when) > refusalLasts })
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
	families := inOrder(c.families)
	if !slices.ContainsFunc(families, func(f *family) bool { return f.doc.Keep > 0 }) {
		return nil
	}
	made := map[string][]*holding{}
	for _, h := range c.index.all {
		if h.Made != nil && !h.broken() {
			made[c.nameOf(h)] = append(made[c.nameOf(h)], h)
		}
	}
	surplus, wanted := map[image.Digest]string{}, map[image.Digest]bool{}
	for _, f := range families {
		entry := c.recordOf(f.doc.Name)
		wanted[entry.Chosen.Digest], wanted[f.doc.PinDigest] = true, true
		if f.doc.Source != nil {
			wanted[entry.Download.Digest] = true // or it would be downloaded again
		}
		for rank, k := range c.madeFor(f.doc, made) {
			if f.doc.Keep == 0 || rank < f.doc.Keep || f.choice.Wait != nil || k.File == f.doc.PinFile {
				wanted[k.Digest] = true
			} else {
				surplus[k.Digest] = f.doc.Name
			}
		}
	}
	for id := range c.deliveries {
		wanted[id.digest] = true
	}
	maps.DeleteFunc(surplus, func(digest image.Digest, _ string) bool { return wanted[digest] })
	return surplus
}

// madeFor ranks the images of a family that agents have made files of, best first.
func (c *Catalog) madeFor(doc spec.Image, made map[string][]*holding) []*contender {
	byDigest := map[image.Digest]*contender{}
	for name, files := range made {
		if !matches(doc, name) {
			continue
		}
		for _, h := range files {
			digest := h.Identity()
			if !h.secondHand() && !admits(doc, h) {
				continue
			}
			if byDigest[digest] == nil {
				byDigest[digest] = &contender{arrived: c.records.arrivals[digest].Time}
				byDigest[digest].Digest = digest
			}
			byDigest[digest].offerName(name, doc.PinFile)
		}
	}
	return slices.SortedFunc(maps.Values(byDigest), func(a, b *contender) int { return compare(doc.Order, b, a) })
}

// prune asks about each file afresh, since a guest or a pin may have come meanwhile.
func (c *Catalog) prune(ctx context.Context, digest image.Digest, name string) {
	for _, h := range c.prunable(digest) {
		if ctx.Err() != nil || c.cfg.InUse(digest) || !c.stillSurplus(digest) {
			return
		}
		if _, err := ask(ctx, c, bus.AgentPrune, h.witness, bus.StampedVolume{Volume: h.Volume, Stamp: h.Stamp}); err != nil {
			c.cfg.Log.Info("kept a file beyond keep", "image", name, "node", h.witness, "volume", h.Volume, "why", err)
			c.update(func() { c.pruning.refused[h] = time.Now() })
			continue
		}
		c.audit(bus.Audit{
			Type: bus.AuditOutcome, Kind: spec.KindImage, Name: name, Node: h.witness,
			Message: fmt.Sprintf("deleted %s, which an agent had made", h.where()), Why: "it is older than the files that keep asks for",
		})
	}
}

func (c *Catalog) prunable(digest image.Digest) []*holding {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(c.index.byImage[digest]), func(h *holding) bool {
		_, refused := c.pruning.refused[h]
		return h.Made == nil || refused || c.obstacle(h) != nil
	})
}

func (c *Catalog) stillSurplus(digest image.Digest) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.surplus()[digest] != ""
}
