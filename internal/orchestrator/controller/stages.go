package controller

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"pve-operator/internal/clock"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan/promotion"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// Tests and promotions stand between the catalog's choice and an Image's guests.

// Choose returns the file that an Image's guests may have.
func (c *Controller) Choose(name string) supply.Choice {
	doc := c.state.Set().Images[name]
	if doc == nil {
		return c.catalog.Choose(name)
	}
	choice, _ := c.gate(doc, c.untested(doc))
	return choice
}

// Preview is Choose for a document that is not stored yet.
func (c *Controller) Preview(doc *spec.Image) supply.Choice {
	choice := c.untested(doc)
	if doc.From.Image == "" {
		choice = c.catalog.Preview(*doc)
	}
	choice, _ = c.gate(doc, choice)
	return choice
}

func (c *Controller) untested(doc *spec.Image) supply.Choice {
	if doc.From.Image != "" {
		return promotion.WithOrigins(promotion.Promoted(doc, c.state.Image(doc.Name)), c.Choose(doc.From.Image))
	}
	return c.catalog.Choose(doc.Name)
}

func (c *Controller) gate(doc *spec.Image, choice supply.Choice) (_ supply.Choice, toTest supply.Candidate) {
	if doc.TestProfile == "" {
		return choice, toTest
	}
	return promotion.Tested(doc.Name, choice, c.state.Image(doc.Name), c.state.Intent(state.ImageRef(doc.Name)).Retried)
}

// keepStaged runs the tests and the promotions, until ctx ends.
func (c *Controller) keepStaged(ctx context.Context) {
	clocks := map[string]earning{}
	for {
		c.state.Intake.Lock()
		wake, err := c.advanceStages(ctx, clocks)
		c.state.Intake.Unlock()
		if err != nil && ctx.Err() == nil {
			c.cfg.Log.Warn("tests and promotions have to wait", "error", c.StoreFailed(err))
			wake = time.Now().Add(c.cfg.Timing.Survey)
		}
		var due <-chan time.Time
		if !wake.IsZero() {
			due = time.After(time.Until(wake))
		}
		const pause = 100 * time.Millisecond
		if !clock.Sleep(ctx, pause) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-c.stageSoon:
		case <-due:
		}
	}
}

// advanceStages returns when to look again although nothing has happened. The caller holds Intake.
func (c *Controller) advanceStages(ctx context.Context, clocks map[string]earning) (wake time.Time, err error) {
	set := c.state.Set()
	for _, name := range c.state.ImageNames() {
		record, doc := c.state.Image(name), cmp.Or(set.Images[name], &spec.Image{})
		if doc.TestProfile == "" {
			record.Verdicts = nil
		}
		if doc.From.Image != record.Upstream {
			record.Upstream, record.Earned = "", nil
		}
		if doc.From.Image == "" {
			record.Promotions = nil
		}
		err = errors.Join(err, c.storeImage(ctx, name, record))
	}
	maps.DeleteFunc(clocks, func(name string, e earning) bool {
		return set.Images[name] == nil || set.Images[name].From.Image != e.upstream
	})
	for _, name := range slices.Sorted(maps.Keys(set.Images)) {
		if doc := set.Images[name]; doc.From.Image != "" {
			due, failure := c.advancePromotion(ctx, doc, clocks)
			wake, err = step.Earlier(wake, due), errors.Join(err, failure)
		}
	}
	due, failure := c.advanceTests(ctx)
	return step.Earlier(wake, due), errors.Join(err, failure)
}

// storeImage stores an Image's record, and has its guests look at it.
func (c *Controller) storeImage(ctx context.Context, name string, record stored.Image) error {
	changed, err := c.state.SetImage(ctx, name, record)
	if changed {
		c.pending.images([]string{name})
	}
	return err
}

// proven returns the boot disks and media from an Image that real guests have passed a check on, the latest first.
func (c *Controller) proven(name string) (origins []mark.Origin) {
	for _, g := range c.observer.All() {
		if m := g.Mark; g.HasRole(mark.RoleGuest) && !m.Test && m.Operation == nil && !m.Failure.Unproven() {
			origins = slices.AppendSeq(origins, maps.Values(m.Media))
			if m.Boot != nil && !m.Boot.LacksCheck() {
				origins = append(origins, *m.Boot)
			}
		}
	}
	origins = slices.DeleteFunc(origins, func(o mark.Origin) bool { return o.Image != name || o.Digest == "" })
	slices.SortFunc(origins, func(a, b mark.Origin) int { return b.Since.Compare(a.Since) })
	return origins
}

// isStaged reports whether an Image gives its guests a digest that the catalog has not chosen for it.
func (c *Controller) isStaged(digest image.Digest) bool {
	for name, doc := range c.state.Set().Images {
		if len(doc.Names()) > 0 && (c.Choose(name).Digest == digest || c.untested(doc).Digest == digest) {
			return true
		}
	}
	return false
}

// imageInUse reports whether a guest runs an image, may go back to it or is about
// to get it. Any image may be that of a guest whose mark cannot be read.
func (c *Controller) imageInUse(digest image.Digest) bool {
	if !c.HasObserved() || len(c.observer.Unread()) > 0 || c.isStaged(digest) {
		return true
	}
	return c.observer.Any(func(g *cluster.Guest) bool {
		return g.Mark != nil && slices.Contains(g.Mark.Digests(), digest)
	}) || slices.ContainsFunc(c.state.KnownVMIDs(), c.observer.Unmarked)
}
