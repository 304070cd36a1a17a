package controller

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan/guest"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// An Image has no steps of its own: its status sums up its files and its guests.

// tally is how one Image's guests stand.
type tally struct {
	api.Rollout
	// generation is the Image's, read before choice, so that choice is no older.
	generation int64
	choice     supply.Choice
	blocked    []image.Digest
	// failure is the status of a guest that failed on the chosen file.
	failure *api.Resource
	// halts names the guest on which each halted file failed.
	halts map[image.Digest]string
	// runs counts the guests on each digest.
	runs map[image.Digest]int
	// undoing is true while a guest is at work on its way back, or on a file that is
	// halted. stranded is one that waits or has failed there.
	undoing  bool
	stranded *api.Resource
	// holdup is the guest that tells most of why the rollout is not over.
	holdup *api.Resource
}

func (t *tally) add(ref spec.Ref, s *api.Status) {
	t.Guests++
	t.runs[s.Digest]++
	digest := t.choice.Digest
	busy := s.Reason == status.Creating || s.Reason == status.Rebuilding || s.Reason == status.RollingBack || s.Down || !s.SoaksUntil.IsZero() ||
		(s.Reason == status.Retrying && s.Power != "running")
	switch back := s.GoingBack || t.halts[s.Target] != ""; {
	case back && s.Phase == status.Working:
		t.undoing = true
	case back && (t.stranded == nil || state.CompareRefs(ref, t.stranded.Ref) < 0):
		t.stranded = &api.Resource{Ref: ref, Status: *s}
	}
	for _, blocked := range s.Blocked {
		if !slices.Contains(t.blocked, blocked) {
			t.blocked = append(t.blocked, blocked)
		}
	}
	switch {
	case s.Phase == status.Failed && digest != "" && s.FailedDigest == digest:
		t.FailedGuests = append(t.FailedGuests, ref.String())
		if t.failure == nil || state.CompareRefs(ref, t.failure.Ref) < 0 {
			t.failure = &api.Resource{Ref: ref, Status: *s}
		}
		t.Behind++
	case s.Digest == digest && digest != "" && !busy:
		t.UpToDate++
	case s.Follows && digest != "" && (busy || !slices.Contains(s.Blocked, digest)):
		t.Behind++
		if h := t.holdup; h == nil || cmp.Or(urgency(s)-urgency(&h.Status), state.CompareRefs(h.Ref, ref)) > 0 {
			t.holdup = &api.Resource{Ref: ref, Status: *s}
		}
	}
}

func asksToFollow(guest *spec.Guest) bool {
	return (guest.OnNewImage == spec.Replace || guest.OnNewImage == spec.Recreate) && guest.State != spec.Template
}

func urgency(s *api.Status) int {
	switch {
	case s.Down:
		return 2
	case s.Phase == status.Working || s.Reason == status.AwaitingTurn:
		return 0
	}
	return 1
}

// SumUp brings the status of each fleet and Image up to date, and publishes those that changed.
func (c *Controller) SumUp() {
	c.pending.summing.Lock()
	defer c.pending.summing.Unlock()
	for _, fleet := range c.state.SumFleets() {
		c.Announce(fleet)
	}
	tallies := map[string]*tally{}
	for name := range c.state.Set().Images {
		// Halts are read before the statuses, so that no status is older than a halt that it led to.
		t := &tally{generation: c.state.Shared(state.ImageRef(name)), choice: c.Choose(name), runs: map[image.Digest]int{}, halts: map[image.Digest]string{}}
		for _, candidate := range append([]supply.Candidate{t.choice.Candidate}, t.choice.Candidates...) {
			if guest := c.state.HaltedBy(name, candidate.Digest); guest != "" {
				t.halts[candidate.Digest] = guest
			}
		}
		tallies[name] = t
	}
	guests := c.state.Set().Guests
	for ref, s := range c.state.Statuses() {
		if t := tallies[s.Image]; t != nil && (guests[ref] == nil || guests[ref].Tests == "") {
			t.add(ref, s)
			if want := guests[ref]; want != nil && asksToFollow(want) && (!s.Follows || s.Reason == status.RebuildNeeded) && s.Digest != t.choice.Digest && s.Phase != status.Working {
				t.Excluded = append(t.Excluded, ref.String())
			}
		}
	}

	for name, t := range tallies {
		r := c.state.Resource(state.ImageRef(name))
		if r == nil {
			continue
		}
		c.timeRollout(r, t)
		if c.state.SetStatus(r, c.imageStatus(name, t)) {
			c.Announce(r)
		}
	}
}

func (c *Controller) imageStatus(name string, t *tally) api.Status {
	choice := t.choice
	haltedBy := t.halts[choice.Digest]
	condition := status.Condition{Reason: status.Converged, Message: fmt.Sprintf("%d of %d guests are up to date with %s", t.UpToDate, t.Guests, choice.File)}
	switch {
	case t.undoing:
		condition.Reason, condition.Message = status.RollingBack, "a guest is being rolled back, or is ending its try of a blocked file"
	case choice.Wait != nil && (choice.Digest == "" || (haltedBy == "" && t.failure == nil)):
		if condition = *choice.Wait; condition.Reason == status.Testing {
			condition = c.testHoldup(name, condition)
		}
	case haltedBy != "" && t.failure != nil && t.failure.Status.Reason == status.RollbackFailed:
		condition = status.Condition{Reason: status.RolledBack, Next: "pvectl describe " + t.failure.String(),
			Message: fmt.Sprintf("%s is blocked, and %s does not serve on its old disk yet, which holds up any other file", choice.NameOf(choice.Candidate), t.failure)}
	case haltedBy != "":
		condition = status.Condition{Reason: status.RolledBack, Message: fmt.Sprintf("%s is blocked, since it %s", choice.NameOf(choice.Candidate), guest.HaltCause(haltedBy)),
			Next: c.state.Set().Images[name].OtherFile() + ", or: pvectl retry image " + name}
	case t.failure != nil:
		condition = status.Condition{Reason: t.failure.Status.Reason, Message: t.failure.String() + ": " + t.failure.Status.Message, Next: "pvectl describe " + t.failure.String()}
	case t.Behind > 0 && c.state.Intent(state.ImageRef(name)).Paused:
		condition.Reason, condition.Next = status.Paused, "pvectl resume image "+name
	case t.Behind > 0 && c.state.AllPaused():
		condition.Reason, condition.Next = status.Paused, "pvectl resume --all"
	case t.Behind > 0:
		condition.Reason = status.RollingOut
		if h := t.holdup; h != nil && urgency(&h.Status) > 0 {
			reason := h.Status.Reason
			if h.Status.Phase == status.Ready && !h.Status.SoaksUntil.IsZero() {
				reason = status.Soaking
			}
			condition.Message, condition.Next = fmt.Sprintf("%s; %s is %s", condition.Message, h.Ref, reason), "pvectl describe "+h.String()
		}
	}

	if g := t.stranded; g != nil && !t.undoing {
		condition.Message = fmt.Sprintf("%s; %s is not back on its previous disk (%s): %s", condition.Message, g.Ref, g.Status.Reason, g.Status.Message)
		condition.Next = cmp.Or(g.Status.Next, "pvectl describe "+g.String())
	}

	s := state.ConditionStatus(condition)
	s.GoingBack, s.ObservedGeneration = t.undoing || t.stranded != nil, t.generation
	slices.Sort(t.FailedGuests)
	slices.Sort(t.Excluded)
	s.Digest, s.File, s.Rollout = choice.Digest, choice.File, &t.Rollout
	set, record, retried := c.state.Set(), c.state.Image(name), c.state.Intent(state.ImageRef(name)).Retried
	s.Detail = &api.ImageDetail{Why: choice.Why, Source: choice.Source, Promotion: c.comingTo(cmp.Or(set.Images[name], &spec.Image{}))}
	t.Order = OrderOf(set, name)
	for _, candidate := range choice.Candidates {
		s.Detail.Candidates = append(s.Detail.Candidates, api.Candidate{
			File: candidate.File, Digest: candidate.Digest, Nodes: candidate.Nodes, Rejected: candidate.Rejected, Note: candidate.Note,
			FailsChecksum: candidate.FailsChecksum, Lost: candidate.Lost, Trust: candidate.Trust,
			Chosen: candidate.Digest == choice.Digest && candidate.Usable, Guests: t.runs[candidate.Digest], Test: wordFor(record.VerdictOn(candidate.Digest, retried)),
		})
		if (t.halts[candidate.Digest] != "" || candidate.FailsTest) && !slices.Contains(t.blocked, candidate.Digest) {
			t.blocked = append(t.blocked, candidate.Digest)
		}
	}
	// Whoever waits for a digest hears of its failure once the guest is back.
	if slices.Sort(t.blocked); !t.undoing {
		s.Blocked = t.blocked
	}
	return s
}

func wordFor(verdict *stored.Verdict) string {
	switch {
	case verdict == nil:
		return ""
	case verdict.Passed:
		return "passed"
	}
	return "failed"
}

// OrderOf names the first guests of an Image's rollouts, if there are several.
func OrderOf(set *spec.Set, name string) (order []string) {
	const most = 50
	if len(set.Followers[name]) < 2 {
		return nil
	}
	for _, ref := range set.Followers[name][:min(len(set.Followers[name]), most)] {
		if order = append(order, ref.String()); set.Guests[ref].IsCanary() {
			order[len(order)-1] += " (canary)"
		}
	}
	return order
}

// timeRollout measures the time from a new file to its last guest.
func (c *Controller) timeRollout(r *state.Resource, t *tally) {
	w := c.workOf(r)
	if digest := t.choice.Digest; digest != "" && digest != w.rolling {
		w.rollingSince = time.Time{}
		if w.rolling != "" {
			w.rollingSince = time.Now()
		}
		w.rolling = digest
	}
	if !w.rollingSince.IsZero() && t.Behind == 0 && t.UpToDate > 0 {
		c.metrics.ImageConverged(r.Ref.Name, time.Since(w.rollingSince))
		w.rollingSince = time.Time{}
	}
}
