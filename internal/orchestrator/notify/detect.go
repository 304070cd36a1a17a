package notify

import (
	"cmp"
	"slices"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

const (
	longWait = 15 * time.Minute
	// longLock outlasts the backup of a large guest.
	longLock = 6 * time.Hour
)

// expected are the waits that someone chose, that end by themselves, or that a halt has told of.
var expected = []status.Reason{status.Paused, status.AwaitingTurn, status.WindowClosed, status.RolloutHalted, status.AwaitingPromotion}

// told is what has been an event of one resource. It is stored, since each term of
// leadership finds all statuses anew.
type told struct {
	// Failure and Waits are those since it was last Ready.
	Failure failure         `json:"failure,omitzero"`
	Waits   []status.Reason `json:"waits,omitempty"`
	// Digest is what an Image's guests ran before any rollout that is under way.
	Digest image.Digest `json:"digest,omitempty"`
}

type failure struct {
	Reason status.Reason `json:"reason"`
	Digest image.Digest  `json:"digest,omitempty"`
	// Asked is the last command before it, in Unix nanoseconds. Failing again after another is news.
	Asked int64 `json:"asked"`
}

// sighting is what one look keeps of a status.
type sighting struct {
	reason         status.Reason
	since          time.Time
	digest, failed image.Digest
	image          string
	rollout        api.Rollout
	message, next  string
}

// wait is how long a resource has had one reason, however often it was planned for meanwhile.
type wait struct {
	reason status.Reason
	since  time.Time
}

// detector turns statuses into events.
type detector struct {
	state   *state.State
	journal *journal
	waits   map[spec.Ref]wait
	// failures are those of the last look. One counts at its second, since a status
	// can be a moment behind the command that ends it.
	failures map[spec.Ref]failure
}

// survey is one look at all statuses.
type survey struct {
	// seen has the Images, and the guests and Disks that are not Ready or were not.
	seen map[spec.Ref]sighting
	// followed has each Image that a guest follows, with the digests that its guests run.
	followed map[string][]image.Digest
	// queued is true while some guest may be missing from its Image's count.
	queued bool
}

func (d *detector) survey() survey {
	v := survey{seen: map[spec.Ref]sighting{}, followed: map[string][]image.Digest{}}
	for ref, s := range d.state.Statuses() {
		if s.Replicas != nil || (!state.IsPlanned(ref) && ref.Kind != spec.KindImage) {
			continue
		}
		v.queued = v.queued || (ref.Kind.IsGuest() && s.Reason == status.Queued && s.Image == "")
		if s.Follows && s.Digest != "" && !slices.Contains(v.followed[s.Image], s.Digest) {
			v.followed[s.Image] = append(v.followed[s.Image], s.Digest)
		}
		_, wasTold := d.journal.told[ref]
		if s.Reason != "" && (s.Phase != status.Ready || wasTold || ref.Kind == spec.KindImage) {
			one := sighting{reason: s.Reason, since: s.Since, digest: s.Digest, failed: s.FailedDigest, image: s.Image, message: s.Message, next: s.Next}
			if s.Rollout != nil {
				one.rollout = *s.Rollout
			}
			if s.Reason == status.TestFailed {
				one.failed = failedInTest(s.Detail)
			}
			v.seen[ref] = one
		}
	}
	return v
}

// failedInTest returns the best of an Image's files that has failed its test.
func failedInTest(detail *api.ImageDetail) image.Digest {
	if detail != nil {
		for _, file := range detail.Candidates {
			if file.Test == "failed" {
				return file.Digest
			}
		}
	}
	return ""
}

// ownsFailure reports whether a failure is told of this resource. A failed test is the
// Image's, and so is a halt. An Image's other failures are a guest's.
func (d *detector) ownsFailure(ref spec.Ref, reason status.Reason) bool {
	if ref.Kind == spec.KindImage {
		return reason == status.RolledBack || reason == status.TestFailed
	}
	entry, exists := d.state.Entry(ref)
	isVerdict := reason == status.TestFailed || (reason == status.Unhealthy && entry.Document.IsTest())
	return exists && !isVerdict
}

// look returns the events since the last look, oldest first, and notes them as told.
func (d *detector) look(now time.Time) (events []Event) {
	v := d.survey()
	for ref := range d.journal.told {
		if _, exists := v.seen[ref]; !exists {
			d.journal.setTold(ref, told{})
		}
	}
	waits, failures := map[spec.Ref]wait{}, map[spec.Ref]failure{}
	for ref, s := range v.seen {
		t, isImage := d.journal.told[ref], ref.Kind == spec.KindImage
		tell := func(what Type, at time.Time, digest image.Digest) {
			events = append(events, Event{Version: eventVersion, Time: at.UTC(), Type: what, Reason: s.reason, Resources: []spec.Ref{ref}, Count: 1,
				Digest: digest, Message: oneLine(s.message, 4<<10), Next: oneLine(cmp.Or(s.next, "pvectl describe "+ref.String()), 4<<10)})
		}
		if isImage && t.Digest == "" {
			t.Digest = digestBefore(s.digest, v.followed[ref.Name])
		}
		switch phase := s.reason.Phase(); {
		case phase == status.Working, isImage && v.queued && phase == status.Ready:
			waits[ref] = d.waits[ref]
		case phase == status.Ready && !isImage:
			t = told{}
		case phase == status.Ready:
			t.Waits = nil
			if n := s.rollout; n.UpToDate > 0 && t.Digest != s.digest && (len(v.followed[ref.Name]) > 0 || n.UpToDate == n.Guests) {
				t.Digest = s.digest
				tell(RolledOut, now, s.digest)
			}
		case phase == status.Waiting && !slices.Contains(expected, s.reason):
			if waits[ref] = d.waits[ref]; waits[ref].reason != s.reason {
				waits[ref] = wait{s.reason, s.since}
			}
			if long := waits[ref].since.Add(patience(s.reason)); !now.Before(long) && !slices.Contains(t.Waits, s.reason) {
				t.Waits = append(slices.Clip(t.Waits), s.reason)
				tell(Waiting, long, "")
			}
		case phase == status.Failed && d.ownsFailure(ref, s.reason):
			asked := stored.Latest(time.Unix(0, 0), d.state.Intent(ref).Latest(), d.state.Intent(state.ImageRef(s.image)).Retried)
			what, found := Failed, failure{s.reason, s.failed, asked.UnixNano()}
			if isImage && s.reason == status.RolledBack {
				what, found.Digest = Halted, s.digest
			}
			if failures[ref] = found; d.failures[ref] != found || t.Failure == found {
				break
			}
			if t.Failure.Reason != found.Reason || t.Failure.Digest != found.Digest || s.since.After(asked) {
				tell(what, s.since, found.Digest)
			}
			t.Failure = found
		}
		d.journal.setTold(ref, t)
	}
	d.waits, d.failures = waits, failures
	slices.SortFunc(events, func(a, b Event) int {
		return cmp.Or(a.Time.Compare(b.Time), state.CompareRefs(a.Resources[0], b.Resources[0]))
	})
	return events
}

// digestBefore returns what an Image that is seen for the first time comes from.
func digestBefore(chosen image.Digest, running []image.Digest) image.Digest {
	if i := slices.IndexFunc(running, func(digest image.Digest) bool { return digest != chosen }); i >= 0 {
		return running[i]
	}
	return chosen
}

func patience(reason status.Reason) time.Duration {
	if reason == status.Locked {
		return longLock
	}
	return longWait
}

// reset forgets all that was seen, which goes stale while there is no Notifier.
func (d *detector) reset() {
	for ref := range d.journal.told {
		d.journal.setTold(ref, told{})
	}
	d.waits, d.failures = nil, nil
}
