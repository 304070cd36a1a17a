package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"pve-operator/api"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/promotion"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// earning is a digest whose time counts, and up to when that is in the store. What
// passes while no orchestrator looks does not count.
type earning struct {
	upstream string
	digest   image.Digest
	stored   time.Time
}

// earningInterval bounds what a crash loses of that time.
const earningInterval = time.Minute

// stageOf counts the guests of an Image.
func (c *Controller) stageOf(name string) promotion.Stage {
	stage := promotion.Stage{Name: name, Choice: c.Choose(name), Serving: map[image.Digest]int{}, Blocked: map[image.Digest]bool{}}
	for _, file := range stage.Choice.Candidates {
		stage.Blocked[file.Digest] = c.state.HaltedBy(name, file.Digest) != ""
	}
	guests := c.state.Set().Guests
	for ref, s := range c.state.Statuses() {
		if want := guests[ref]; s.Image == name && want != nil && want.Tests == "" && want.State != spec.Stopped {
			stage.Add(s)
		}
	}
	return stage
}

func (c *Controller) advancePromotion(ctx context.Context, doc *spec.Image, clocks map[string]earning) (wake time.Time, err error) {
	record, stage, now := c.state.Image(doc.Name), c.stageOf(doc.From.Image), time.Now()
	if len(record.Promotions) == 0 {
		if running := c.proven(doc.Name); len(running) > 0 {
			record = record.Promoted(promotion.Of(fileOf(running[0], stage.Choice), now, "its guests ran it already"))
		}
	}
	file, held := stage.Next(record)
	counts := file.Digest != "" && held == "" && doc.From.After > 0
	before, counted := clocks[doc.Name]
	ends := before.stored.Add(min(earningInterval, doc.From.After-record.Earned[before.digest]))
	if counted && counts && before.digest == file.Digest && now.Before(ends) {
		return ends, c.storeImage(ctx, doc.Name, record)
	}
	if delete(clocks, doc.Name); counted {
		earned := map[image.Digest]time.Duration{before.digest: record.Earned[before.digest] + now.Sub(before.stored)}
		for _, candidate := range stage.Choice.Candidates {
			if d := record.Earned[candidate.Digest]; d > 0 && candidate.Digest != before.digest {
				earned[candidate.Digest] = d
			}
		}
		record.Upstream, record.Earned = stage.Name, earned
	}
	switch left := doc.From.After - record.Earned[file.Digest]; {
	case !counts:
	case left > 0:
		clocks[doc.Name], wake = earning{stage.Name, file.Digest, now}, now.Add(min(earningInterval, left))
	default:
		return now, c.promote(ctx, doc.Name, record, promotion.Of(file, now, fmt.Sprintf("the guests of image %s have served it for %s", stage.Name, spec.FormatDuration(doc.From.After))))
	}
	return wake, c.storeImage(ctx, doc.Name, record)
}

func fileOf(origin mark.Origin, choice supply.Choice) supply.Candidate {
	if i := slices.IndexFunc(choice.Candidates, func(file supply.Candidate) bool { return file.Digest == origin.Digest }); i >= 0 {
		return choice.Candidates[i]
	}
	return supply.Candidate{Digest: origin.Digest, File: origin.File}
}

// Promote has an Image take a file now. The caller holds Intake.
func (c *Controller) Promote(ctx context.Context, name string, file supply.Candidate) error {
	defer c.stageSoon.Notify()
	return c.promote(ctx, name, c.state.Image(name), promotion.Of(file, time.Now(), "someone promoted it"))
}

func (c *Controller) promote(ctx context.Context, name string, record stored.Image, p stored.Promotion) error {
	if err := c.storeImage(ctx, name, record.Promoted(p)); err != nil {
		return err
	}
	c.store.History().Record(api.Audit{Type: api.AuditRollout, Kind: spec.KindImage, Name: name, Message: "promoted " + p.File + " (" + p.Digest.Short() + ")", Why: p.Why})
	return nil
}

// RolledBackIn reports whether a digest was rolled back on a guest of an Image.
func (c *Controller) RolledBackIn(name string, digest image.Digest) bool {
	return c.stageOf(name).Blocked[digest]
}

// comingTo says which file an Image with from would take next, or is nil.
func (c *Controller) comingTo(doc *spec.Image) *api.Promotion {
	if doc.From.Image == "" {
		return nil
	}
	record := c.state.Image(doc.Name)
	coming := &api.Promotion{From: doc.From.Image, NeededSeconds: doc.From.After.Seconds()}
	if file, held := c.stageOf(doc.From.Image).Next(record); file.Digest != "" {
		coming.File, coming.Digest, coming.Held, coming.EarnedSeconds = file.File, file.Digest, held, record.Earned[file.Digest].Round(time.Second).Seconds()
	}
	return coming
}
