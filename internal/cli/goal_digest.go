package cli

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/image"
	"pve-operator/internal/spec"
)

var digestDigits = regexp.MustCompile(`^[0-9a-f]{12,64}$`)

// digestPrefix is the hex digits of a digest: all, or as many as get shows.
type digestPrefix string

func parseDigestPrefix(text string) (digestPrefix, error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "sha256:")
	if !digestDigits.MatchString(digits) {
		return "", fmt.Errorf("--digest: %q is not a SHA-256 digest; give its 64 hex digits, or at least the first 12", text)
	}
	return digestPrefix(digits), nil
}

func (p digestPrefix) is(digest image.Digest) bool { return strings.HasPrefix(digest.Hex(), string(p)) }

func (p digestPrefix) String() string { return image.Digest(p).Short() }

// onDigest is the goal that one guest, or every follower of an Image, runs a
// digest. Without a name it is about each Image that knows the digest.
type onDigest struct {
	target target
	digest digestPrefix
	// announcedBy is when an agent has read a file that was copied just before the wait.
	announcedBy time.Time
}

const defaultAnnounceTime = 30 * time.Second

// onLosses is the verdict on Images that will not choose the digest under any name that it has
// so far. A copy under a better name may be on the storage, and not announced yet.
func (g onDigest) onLosses(losses ...api.Resource) (pending, failed []api.Resource) {
	if time.Now().After(g.announcedBy) {
		return nil, losses
	}
	for _, r := range losses {
		r.Status.Phase = status.Waiting
		pending = append(pending, r)
	}
	return pending, nil
}

func (g onDigest) aboutGuest() bool { return slices.Contains(guestKinds, g.target.kind) }

// fetch also finds a file that has the digest but that an Image does not match, and adds
// it to that Image's candidates with Lost set.
func (g onDigest) fetch(ctx context.Context, a *App) ([]api.Resource, error) {
	resources, err := g.fetchImages(ctx, a)
	if err != nil || !slices.ContainsFunc(resources, g.lacksDigest) {
		return resources, err
	}
	listed, err := call[api.GetReply](ctx, a, api.VerbGet, api.GetRequest{Kind: api.KindFile})
	i := slices.IndexFunc(listed.Files, func(file api.FileStatus) bool { return g.digest.is(file.Digest) })
	if err != nil || i < 0 {
		return resources, err
	}
	// The file may have come since the Images were read.
	resources, err = g.fetchImages(ctx, a)
	for _, r := range resources {
		if file := listed.Files[i]; g.lacksDigest(r) && r.Status.Detail.Promotion == nil {
			r.Status.Detail.Candidates = append(r.Status.Detail.Candidates, api.Candidate{
				File: file.Volume, Digest: file.Digest, Lost: "the Image's match or storage leaves it out",
			})
		}
	}
	return resources, err
}

func (g onDigest) lacksDigest(r api.Resource) bool {
	return r.Status.Detail != nil && !g.digest.is(r.Status.Digest) && len(g.filesOf(r.Status)) == 0
}

// upstreamOf returns the Image from which r has yet to take the digest, if r has from.
func (g onDigest) upstreamOf(r api.Resource, resources []api.Resource) (api.Resource, bool) {
	i := slices.IndexFunc(resources, func(other api.Resource) bool { return other.Kind == spec.KindImage && other.Name == promotedFrom(r) })
	if i < 0 || !g.lacksDigest(r) {
		return r, false
	}
	return resources[i], true
}

// othersThan returns the Images but r, so that a walk upstream ends even while statuses of different ages form a circle.
func othersThan(r api.Resource, resources []api.Resource) []api.Resource {
	return slices.DeleteFunc(slices.Clone(resources), func(other api.Resource) bool { return other.Kind != spec.KindImage || other.Ref == r.Ref })
}

func promotedFrom(r api.Resource) string {
	if r.Status.Detail == nil || r.Status.Detail.Promotion == nil {
		return ""
	}
	return r.Status.Detail.Promotion.From
}

// fetchImages asks for Images by name, since only that gives their candidates. It adds those upstream of them.
func (g onDigest) fetchImages(ctx context.Context, a *App) ([]api.Resource, error) {
	t := g.target
	if t.kind == "" {
		t.kind = spec.KindImage.Word()
	}
	found, err := a.get(ctx, t)
	if err != nil {
		return nil, err
	}
	var resources []api.Resource
	fetched := map[string]bool{"": true}
	for _, r := range found {
		name := r.Name
		switch {
		case r.Kind.IsGuest():
			resources, name = append(resources, r), r.Status.Image
		case t.name != "":
			resources, name = append(resources, r), promotedFrom(r)
		}
		for !fetched[name] {
			fetched[name] = true
			images, err := a.get(ctx, target{spec.KindImage.Word(), name})
			if err != nil && !refusedWith(err, api.CodeNotFound) {
				return nil, err
			}
			for _, found := range images {
				if resources = append(resources, found); found.Kind == spec.KindImage {
					name = promotedFrom(found)
				}
			}
		}
	}
	return resources, nil
}

func (g onDigest) shows(r api.Resource) bool {
	if g.aboutGuest() {
		return g.target.includes(r)
	}
	return g.target.covers(r.Ref) || g.target.covers(imageOf(r))
}

func (g onDigest) evaluate(resources []api.Resource) verdict {
	if g.aboutGuest() {
		return g.evaluateGuest(resources)
	}
	var v verdict
	var unaware, lost []api.Resource
	var names []string
	var running, guests int
	for _, r := range resources {
		if r.Kind != spec.KindImage || !g.target.covers(r.Ref) {
			continue
		}
		failure, failed := g.failureOfImage(r, resources)
		loss, hasLost := g.whyNotChosen(r, resources)
		switch s := r.Status; {
		case failed:
			v.failed = append(v.failed, failure)
		case hasLost:
			lost = append(lost, loss)
		case !g.digest.is(s.Digest):
			unaware = append(unaware, g.notYetChosen(r))
		case s.Rollout != nil && len(s.Rollout.Excluded) > 0:
			v.failed = append(v.failed, g.excluded(r, s.Rollout.Excluded))
		case behind(s) || s.Phase == status.Working || s.Phase == status.Waiting:
			v.pending = append(v.pending, r)
		default:
			if names = append(names, r.Name); s.Rollout != nil {
				running, guests = running+s.Rollout.UpToDate, guests+s.Rollout.Guests
			}
		}
	}
	if len(names) == 0 && len(v.pending) == 0 {
		// That one Image will not choose the digest is a failure only if no other Image may.
		if v.pending = unaware; len(unaware) == 0 && len(v.failed) == 0 {
			v.pending, v.failed = g.onLosses(lost...)
		}
		if len(v.pending) == 0 && len(v.failed) == 0 {
			v.pending = []api.Resource{withStatus(api.Resource{}, status.ImageMissing, "there is no Image yet")}
		}
	}
	// An Image's failure is also that of each Image downstream.
	slices.SortStableFunc(v.failed, func(a, b api.Resource) int { return strings.Compare(a.Name, b.Name) })
	v.failed = slices.CompactFunc(v.failed, func(a, b api.Resource) bool { return a.Ref == b.Ref })
	v.summary = fmt.Sprintf("Every guest that follows image %s runs %s.", strings.Join(names, ", "), g.digest)
	if running < guests {
		v.summary += fmt.Sprintf(" That is %d of %d: the documents of the others do not ask for new images.", running, guests)
	}
	return v
}

// excluded is the failure of guests that ask for new images, and will never get this one by themselves.
func (g onDigest) excluded(r api.Resource, guests []string) api.Resource {
	r = withStatus(r, status.Outdated, "%s will not reach %s in spite of onNewImage: a boot disk that we did not make is replaced only when asked", g.digest, strings.Join(guests, ", "))
	r.Status.Phase, r.Status.Next = status.Failed, "pvectl rebuild "+guests[0]
	return r
}

func (g onDigest) evaluateGuest(resources []api.Resource) verdict {
	i := slices.IndexFunc(resources, func(r api.Resource) bool { return g.target.covers(r.Ref) })
	if i < 0 {
		return verdict{failed: []api.Resource{withStatus(api.Resource{}, status.GuestGone, "%s is gone", g.target)}}
	}
	if isFleet(resources[i]) {
		return g.evaluateFleet(resources[i], resources)
	}
	return g.evaluateOne(resources[i], resources)
}

// evaluateFleet leaves out the spare replicas, which run nothing.
func (g onDigest) evaluateFleet(fleet api.Resource, resources []api.Resource) (v verdict) {
	images := slices.DeleteFunc(slices.Clone(resources), func(r api.Resource) bool { return r.Kind != spec.KindImage })
	var serving, running, unaware int
	for _, r := range resources {
		if fleetOf(r) != fleet.Ref || r.Status.Spare {
			continue
		}
		one := g.evaluateOne(r, images)
		if v.failed = append(v.failed, one.failed...); r.Status.Phase == status.Ready && len(one.pending) > 0 && !g.digest.is(r.Status.Digest) {
			unaware++
		} else {
			v.pending = append(v.pending, one.pending...)
		}
		if serving++; g.digest.is(r.Status.Digest) {
			running++
		}
	}
	// An Image's failure is the same for each.
	v.failed = slices.CompactFunc(v.failed, func(a, b api.Resource) bool { return a.Ref == b.Ref })
	if unaware > 0 {
		v.pending = append(v.pending, withStatus(api.Resource{}, status.ImageMissing, "%s has %s on another image than %s", g.target, display.Count(unaware, "replica"), g.digest))
	}
	if !onlySummarizes(fleet, busyFleets(resources)) {
		v.pending = append(v.pending, fleet)
	}
	if v.summary = fmt.Sprintf("Every replica of %s runs %s.", g.target, g.digest); running < serving {
		v.summary = fmt.Sprintf("%s is ready. %d of its %d replicas run %s: the others do not follow new images.", g.target, running, serving, g.digest)
	}
	return v
}

func (g onDigest) evaluateOne(guest api.Resource, resources []api.Resource) verdict {
	s := guest.Status
	runsIt := g.digest.is(s.Digest)
	switch {
	case s.Phase == status.Ready && runsIt && !s.SoaksUntil.IsZero():
		return verdict{pending: []api.Resource{withStatus(guest, status.Soaking, "it runs %s, and is checked again at %s", g.digest, s.SoaksUntil.Format(time.RFC3339))}}
	case s.Phase == status.Ready && runsIt:
		return verdict{summary: fmt.Sprintf("%s runs %s.", g.target, g.digest)}
	case s.Phase != status.Working && slices.ContainsFunc(resources, func(r api.Resource) bool {
		return r.Status.Rollout != nil && slices.Contains(r.Status.Rollout.Excluded, guest.String())
	}):
		return verdict{failed: []api.Resource{g.excluded(guest, []string{guest.String()})}}
	case s.Phase == status.Ready && !s.Follows:
		return verdict{summary: fmt.Sprintf("%s is ready. It does not follow new images, and does not run %s.", g.target, g.digest)}
	case s.Phase == status.Failed && (g.digest.is(s.FailedDigest) || (runsIt && s.FailedDigest == "")):
		return verdict{failed: []api.Resource{guest}}
	case slices.ContainsFunc(s.Blocked, g.digest.is):
		return verdict{failed: []api.Resource{g.blocked(guest)}}
	}
	for _, r := range resources {
		if failure, failed := g.failureOfImage(r, resources); r.Ref == imageOf(guest) && failed && !runsIt && s.Follows {
			return verdict{failed: []api.Resource{failure}}
		}
		// A guest that is at work may be on its way back to the digest.
		if loss, lost := g.whyNotChosen(r, resources); r.Ref == imageOf(guest) && lost && s.Phase == status.Ready {
			pending, failed := g.onLosses(loss)
			return verdict{pending: pending, failed: failed}
		}
	}
	if s.Phase == status.Ready {
		guest = withStatus(guest, status.ImageMissing, "it runs %s, and not yet %s", s.Digest.Short(), g.digest)
	}
	return verdict{pending: []api.Resource{guest}}
}

// failureOfImage reports only failures that concern this digest.
func (g onDigest) failureOfImage(r api.Resource, resources []api.Resource) (api.Resource, bool) {
	if upstream, ok := g.upstreamOf(r, resources); ok {
		return g.failureOfImage(upstream, othersThan(r, resources))
	}
	s := r.Status
	chosen := g.digest.is(s.Digest)
	switch {
	case s.Phase == status.Failed && (g.digest.is(s.FailedDigest) || (chosen && s.FailedDigest == "")):
		return r, true
	case slices.ContainsFunc(s.Blocked, g.digest.is):
		return g.blocked(r), true
	case chosen && s.Rollout != nil && len(s.Rollout.FailedGuests) > 0:
		return withStatus(r, status.Unhealthy, "%s failed on %s", g.digest, strings.Join(s.Rollout.FailedGuests, ", ")), true
	}
	// The same bytes may be rejected under one name and usable under another.
	files := g.filesOf(s)
	if !chosen && len(files) > 0 && !slices.ContainsFunc(files, func(c api.Candidate) bool { return !c.Rejected }) {
		failure := withStatus(r, status.ImageRejected, "%s: %s", files[0].File, files[0].Note)
		failure.Status.Phase = status.Failed
		return failure, true
	}
	return r, false
}

// whyNotChosen says why an Image will not come to resolve to the digest, if it will not.
func (g onDigest) whyNotChosen(r api.Resource, resources []api.Resource) (api.Resource, bool) {
	// The file that is promoted next may have been overtaken upstream.
	if upstream, ok := g.upstreamOf(r, resources); ok && !g.digest.is(r.Status.Detail.Promotion.Digest) {
		return g.whyNotChosen(upstream, othersThan(r, resources))
	}
	files := slices.DeleteFunc(g.filesOf(r.Status), func(c api.Candidate) bool { return c.Rejected })
	if len(files) == 0 || files[0].Lost == "" {
		return r, false
	}
	loss := withStatus(r, status.ImageMissing, "it will not take %s: %s", files[0].File, files[0].Lost)
	if r.Status.File != "" {
		loss.Status.Message += "; it stays with " + r.Status.File
	}
	loss.Status.Phase = status.Failed
	loss.Status.Next = "to roll it out all the same, give the Image: pin: " + string(files[0].Digest)
	return loss, true
}

func (g onDigest) filesOf(s api.Status) []api.Candidate {
	if s.Detail == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.Detail.Candidates), func(c api.Candidate) bool { return !g.digest.is(c.Digest) })
}

func (g onDigest) notYetChosen(r api.Resource) api.Resource {
	if files := g.filesOf(r.Status); len(files) > 0 && r.Status.Reason == status.Testing {
		return r
	}
	if files := g.filesOf(r.Status); len(files) > 0 {
		return withStatus(r, status.ImageMissing, "%s is not the chosen file: %s", files[0].File, files[0].Note)
	}
	if from := promotedFrom(r); from != "" {
		r = withStatus(r, status.AwaitingPromotion, "%s has not been promoted from image %s yet", g.digest, from)
		r.Status.Next = "to see how far it has come: pvectl describe " + r.String()
		return r
	}
	return withStatus(r, status.ImageMissing, "no matching file has the digest %s yet", g.digest)
}

func (g onDigest) blocked(r api.Resource) api.Resource {
	if files := g.filesOf(r.Status); len(files) > 0 && files[0].Test == "failed" {
		r = withStatus(r, status.TestFailed, "%s: %s", files[0].File, files[0].Note)
		r.Status.Next = "add a newer image; or, to test this one again, in a new guest: pvectl retry " + r.String()
		return r
	}
	r = withStatus(r, status.RolledBack, "%s failed, or was rolled back or aborted, and is blocked for at least one guest", g.digest)
	r.Status.Next = "pvectl retry " + r.String()
	return r
}
