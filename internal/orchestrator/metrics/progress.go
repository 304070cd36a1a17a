package metrics

import (
	"slices"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// progress counts the guests of one Image whose rollout should be getting on now.
type progress struct{ due, stuck int }

// expectedWaits are those that a person or a document asked for. The guest that another
// awaits counts in its place. Every other reason counts, so a new one needs no line here.
var expectedWaits = []status.Reason{status.Paused, status.WindowClosed, status.AwaitingTurn, status.AwaitingPromotion}

func progressOf(all []api.Resource, now time.Time) map[string]progress {
	images := map[string]*api.Status{}
	for i := range all {
		if all[i].Kind == spec.KindImage {
			images[all[i].Name] = &all[i].Status
		}
	}
	rollouts := map[string]progress{}
	for i := range all {
		guest := &all[i].Status
		image := images[guest.Image]
		if image == nil || image.Paused || guest.Paused || image.Reason == status.AwaitingPromotion {
			continue
		}
		p := rollouts[guest.Image]
		switch {
		case guest.Follows && image.Phase == status.Waiting && image.Reason != status.SourceFailing: // That has an alert of its own.
			p.due, p.stuck = p.due+1, p.stuck+1
		case guest.Follows && image.Reason == status.ImagePreparing:
			p.due++
		case isDue(guest, image, now):
			if p.due++; guest.Phase != status.Working || guest.Reason == status.Retrying {
				p.stuck++
			}
		case guest.Follows && (image.Reason == status.Testing || image.Reason == status.Retrying): // A test may never come to a verdict.
			p.due++
		}
		rollouts[guest.Image] = p
	}
	return rollouts
}

func isDue(guest, image *api.Status, now time.Time) bool {
	switch {
	case slices.Contains(expectedWaits, guest.Reason):
		return false
	case guest.Target != "", guest.GoingBack, guest.Down, guest.Reason == status.Soaking:
		return true
	case guest.Requested == string(stored.Rebuild), guest.Requested == string(stored.Recreate):
		return true
	case guest.Follows && guest.Digest != image.Digest && !slices.Contains(guest.Blocked, image.Digest):
		return true
	}
	return !guest.SoaksUntil.IsZero() && now.After(guest.SoaksUntil)
}
