package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// A test guest is an ordinary guest whose document we store ourselves. Its first
// start is the test, and an ordinary delete ends it.

// retestAfter is the pause before a test that came to no verdict is made again.
const retestAfter = time.Minute

func (c *Controller) advanceTests(ctx context.Context) (wake time.Time, err error) {
	set := c.state.Set()
	wanted := map[string]image.Digest{}
	for name, doc := range set.Images {
		if doc.TestProfile != "" {
			wanted[name], err = c.nextToTest(ctx, doc)
			if err != nil {
				return wake, err
			}
		}
	}
	// A Profile's address is for one test guest at a time. One that is left over may have any.
	busy := map[string]bool{}
	for _, ref := range set.Tests {
		want := set.Guests[ref]
		if want == nil {
			continue
		}
		name := want.TestedImage()
		busy[cmp.Or(set.Images[name], &spec.Image{}).TestProfile] = true
		due, failure := c.concludeTest(ctx, want, wanted[name] == want.Tests)
		wake, err = step.Earlier(wake, due), errors.Join(err, failure)
		delete(wanted, name)
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		doc := set.Images[name]
		switch left := c.leftOverFrom(name); {
		case left != nil:
			return wake, errors.Join(err, c.storeTest(ctx, doc, left, true))
		case wanted[name] != "" && !busy[doc.TestProfile] && !busy[""] && !c.state.Intent(state.ImageRef(name)).Paused:
			busy[doc.TestProfile] = true
			err = errors.Join(err, c.storeTest(ctx, doc, c.state.Set().TestGuest(doc, wanted[name]), false))
		}
	}
	return wake, err
}

// nextToTest first takes what real guests run already for passed, so that no test ever takes them back to an older file.
func (c *Controller) nextToTest(ctx context.Context, doc *spec.Image) (image.Digest, error) {
	if _, next := c.gate(doc, c.untested(doc)); next.Digest == "" {
		return "", nil
	}
	record := c.state.Image(doc.Name)
	for _, origin := range c.proven(doc.Name) {
		if !slices.ContainsFunc(record.Verdicts, func(v stored.Verdict) bool { return v.Digest == origin.Digest }) {
			record = record.Judged(stored.Verdict{Digest: origin.Digest, Passed: true, Seen: "a guest of the Image ran it already", At: time.Now()})
		}
	}
	err := c.storeImage(ctx, doc.Name, record)
	_, next := c.gate(doc, c.untested(doc))
	return next.Digest, err
}

// concludeTest records a test's verdict once it has one, and has its guest deleted once that is of no more use.
func (c *Controller) concludeTest(ctx context.Context, want *spec.Guest, wanted bool) (wake time.Time, err error) {
	e, _ := c.state.Entry(want.Ref)
	s, name := c.state.Status(want.Ref), want.TestedImage()
	if e.Intent.Request.Leaves() {
		return wake, nil
	}
	verdict := stored.Verdict{Digest: want.Tests, At: c.Stamp(state.ImageRef(name))}
	g := c.observer.Guest(s.VMID)
	ended := g != nil && g.Mark != nil && g.Mark.Operation == nil && s.Phase != status.Working
	switch {
	case !wanted || e.Intent.Request.Type != "" || s.Reason == status.GuestGone: // Someone has interfered with it.
	case s.Phase == status.Waiting && c.isOutdated(want, name):
	case !ended:
		return wake, nil
	case g.Mark.Failure == nil && g.Running:
		verdict.Passed, verdict.Seen = true, "it started, and passed its check"
	case g.Mark.Failure != nil && !g.Mark.Failure.Unstarted:
		verdict.Seen = g.Mark.Failure.Message
	case time.Since(s.Since) < retestAfter:
		return s.Since.Add(retestAfter), nil
	}
	if verdict.Seen != "" {
		if err := c.storeImage(ctx, name, c.state.Image(name).Judged(verdict)); err != nil {
			return wake, err
		}
		audit := api.Audit{Type: api.AuditOutcome, Kind: spec.KindImage, Name: name, Message: "the test of " + s.File + " succeeded"}
		if c.metrics.Tested(name, verdict.Passed); !verdict.Passed {
			audit.Message, audit.Error = "the test of "+s.File+" failed", verdict.Seen
		}
		c.store.History().Record(audit)
	}
	e.Intent.Request = stored.Request{Type: stored.Delete, At: c.Stamp(want.Ref), DeleteData: true}
	if err := c.state.Commit(ctx, map[spec.Ref]state.Entry{want.Ref: e}, nil, nil); err != nil {
		return wake, err
	}
	c.state.Interrupt(want.Ref)
	c.Wake(want.Ref)
	return wake, nil
}

// isOutdated reports whether a test guest's Profile has changed, which may be to end its wait.
func (c *Controller) isOutdated(want *spec.Guest, name string) bool {
	set := c.state.Set()
	return !set.Documents[want.Ref].Equal(set.TestGuest(set.Images[name], want.Tests))
}

// leftOverFrom returns a document for a test guest of an Image that has none, as after a lost store.
func (c *Controller) leftOverFrom(name string) *spec.Document {
	for _, g := range c.observer.Where(func(g *cluster.Guest) bool { return g.HasRole(mark.RoleGuest) && g.Mark.Test }) {
		m := g.Mark
		for _, origin := range append(slices.Collect(maps.Values(m.Media)), *cmp.Or(m.Boot, &mark.Origin{})) {
			if origin.Image == name && c.state.Resource(m.Ref()) == nil {
				return &spec.Document{Ref: m.Ref(), Guest: &spec.Guest{Ref: m.Ref(), Node: g.Node, Tests: cmp.Or(origin.Digest, "unknown"), Shutdown: spec.Shutdown{Timeout: time.Second}}}
			}
		}
	}
	return nil
}

func (c *Controller) storeTest(ctx context.Context, of *spec.Image, test *spec.Document, leftOver bool) error {
	if test == nil || c.state.Resource(test.Ref) != nil {
		return fmt.Errorf("no test guest can be made for image %s; apply it again, to see why", of.Name)
	}
	e := state.Entry{Document: test, Generation: 1, Intent: stored.Intent{Changed: c.Stamp(test.Ref), Set: c.state.Intent(state.ImageRef(of.Name)).Set}}
	if leftOver {
		e.Intent.Adopt, e.Intent.Request = e.Intent.Changed, stored.Request{Type: stored.Delete, At: e.Intent.Changed, DeleteData: true}
	}
	set, _ := spec.NewSet(append(slices.Collect(maps.Values(c.state.Documents())), test))
	if err := c.state.Commit(ctx, map[spec.Ref]state.Entry{test.Ref: e}, nil, set); err != nil {
		return err
	}
	c.Wake(test.Ref)
	return nil
}

// imagesForTest returns what stands for the Image of a test guest: its one file, whatever is held against that.
func (c *Controller) imagesForTest(want *spec.Guest) images {
	name := want.TestedImage()
	choice := supply.Choice{Wait: &status.Condition{Reason: status.ImagePreparing, Message: "its file is no longer to be tested"}}
	if doc := c.state.Set().Images[name]; doc != nil {
		for _, file := range c.untested(doc).Candidates {
			if file.Digest == want.Tests && file.Usable {
				choice = supply.Choice{Candidate: file, Candidates: []supply.Candidate{file}}
			}
		}
	}
	return images{Catalog: c.catalog, controller: c, previews: map[string]supply.Choice{name: choice}, tests: true}
}

// testHoldup returns why an Image's test gets nowhere, or else the condition as it is.
func (c *Controller) testHoldup(name string, condition status.Condition) status.Condition {
	set := c.state.Set()
	for _, ref := range set.Tests {
		s := c.state.Status(ref)
		if want := set.Guests[ref]; want == nil || cmp.Or(want.TestedImage(), name) != name || (s.Phase != status.Waiting && s.Phase != status.Failed) {
			continue
		}
		if s.Reason == status.Unhealthy {
			s.Reason, s.Next = status.Retrying, ""
		}
		return status.Condition{Reason: s.Reason, Message: fmt.Sprintf("%s, but %s: %s", condition.Message, ref, s.Message), Next: s.Next}
	}
	if c.state.Intent(state.ImageRef(name)).Paused {
		return status.Condition{Reason: status.Paused, Message: "a file is to be tested", Next: "pvectl resume image " + name}
	}
	return condition
}
