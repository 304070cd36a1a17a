package cli

import (
	"context"
	"fmt"
	"slices"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/spec"
)

// goal is a condition to wait for.
type goal interface {
	// fetch asks the orchestrator for the resources that evaluate needs.
	fetch(ctx context.Context, a *App) ([]api.Resource, error)
	// shows reports whether changes of a resource's status are logged.
	shows(resource api.Resource) bool
	// evaluate is given the fetched resources, and any others for which shows is true.
	evaluate(resources []api.Resource) verdict
}

// verdict lists the resources that keep a goal from being reached.
type verdict struct {
	pending, failed []api.Resource
	// summary is what to say once nothing is pending or failed.
	summary string
}

func (v verdict) final() bool { return len(v.failed) > 0 || len(v.pending) == 0 }

// afterRollbacks delays a failure while a resource that it concerns is being rolled back,
// so that the caller finds the guests at rest. A rollback that is stuck is reported with
// the failure.
func (v verdict) afterRollbacks(resources []api.Resource, concerns func(api.Resource) bool) verdict {
	if len(v.failed) == 0 {
		return v
	}
	var moving []api.Resource
	for _, r := range resources {
		s := r.Status
		i := slices.IndexFunc(v.failed, func(failed api.Resource) bool { return failed.Ref == r.Ref })
		switch {
		case i < 0 && !concerns(r), isFleet(r):
		case s.Reason == status.RollingBack, s.GoingBack && r.Kind.IsGuest() && s.Phase == status.Working:
			moving = append(moving, r)
		case s.GoingBack && (i < 0 || v.failed[i].Status.Message != s.Message):
			v.failed = append(v.failed, r)
		}
	}
	if len(moving) > 0 {
		return verdict{pending: moving}
	}
	return v
}

// get returns a target's resources, and fails while published documents await their verdict.
func (a *App) get(ctx context.Context, t target) ([]api.Resource, error) {
	reply, err := a.getWhole(ctx, t)
	if err == nil && reply.Backlog {
		err = api.Errorf(api.CodeUnavailable, "%s", api.Backlog) // What is Ready now may be about to change.
	}
	return reply.Resources, err
}

// converged is the goal that some resources are Ready, or gone.
type converged struct {
	target target
	// subset narrows the target, unless it is nil.
	subset map[spec.Ref]bool
	// alsoBusy adds to subset the guests that are Working at the first fetch.
	alsoBusy bool
	// known is true once the target is known to have existed, so that its
	// absence means that it was deleted, and not that it is misspelt.
	known bool
	// released is true when only the document goes, and its guest or Disk stays.
	released bool
	// served is true when one command is awaited, and not the work that is left after it.
	served bool
}

// deferredReasons are those of a guest that waits to begin work which no command asked for.
var deferredReasons = []status.Reason{status.RolloutHalted, status.WindowClosed, status.RestartNeeded}

func (c *converged) fetch(ctx context.Context, a *App) ([]api.Resource, error) {
	resources, err := a.get(ctx, c.target)
	if c.known && refusedWith(err, api.CodeNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for _, resource := range resources {
		if c.alsoBusy && resource.Kind.IsGuest() && resource.Status.Phase == status.Working {
			c.subset[resource.Ref] = true
		}
	}
	c.known, c.alsoBusy = true, false
	return resources, nil
}

func (c *converged) covers(ref spec.Ref) bool {
	return c.target.covers(ref) && (c.subset == nil || c.subset[ref])
}

func (c *converged) includes(r api.Resource) bool { return c.covers(r.Ref) || c.covers(fleetOf(r)) }

func (c *converged) shows(r api.Resource) bool {
	return c.includes(r) || (r.Status.Image != "" && c.covers(imageOf(r)))
}

func imageOf(guest api.Resource) spec.Ref {
	return spec.Ref{Kind: spec.KindImage, Name: guest.Status.Image}
}

func (c *converged) evaluate(resources []api.Resource) verdict {
	var v verdict
	count, busy := 0, busyFleets(resources)
	for _, r := range resources {
		if !c.includes(r) {
			continue
		}
		count++
		switch {
		case onlySummarizes(r, busy):
		case c.released && (r.Kind == spec.KindImage || r.Kind == spec.KindProfile || r.Kind == spec.KindNotifier):
			v.pending = append(v.pending, r) // It is released after its guests, whatever its phase.
		case r.Status.Phase == status.Failed:
			v.failed = append(v.failed, r)
		case c.served && r.Status.Requested == "" && slices.Contains(deferredReasons, r.Status.Reason):
			v.summary = fmt.Sprintf("That is done, and %s waits for more: %s.", r.Ref, r.Status.Message)
		case c.subset != nil && r.Status.Reason == status.RolloutHalted && len(r.Status.Changes) == 0:
			// What was applied is done, and only a blocked image is left.
		case r.Status.Phase != status.Ready || behind(r.Status):
			v.pending = append(v.pending, r)
		}
	}
	switch {
	case v.summary != "":
	case c.released && c.target.name == "" && count == 0:
		v.summary = "Nothing is managed any more, and every guest stays as it is."
	case c.released && count == 0:
		v.summary = fmt.Sprintf("%s is no longer managed, and stays as it is.", c.target)
	case c.target.name != "" && count == 0:
		v.summary = fmt.Sprintf("%s is gone.", c.target)
	case c.target.name != "":
		v.summary = fmt.Sprintf("%s is ready.", c.target)
	case count == 0:
		v.summary = "There is nothing to wait for."
	default:
		v.summary = fmt.Sprintf("Ready: %s.", display.Count(count, "resource"))
	}
	return v
}

func behind(s api.Status) bool { return s.Rollout != nil && s.Rollout.Behind > 0 }

// guestsServed is the goal that each guest of an Image has served a command.
type guestsServed struct{ image target }

func (guestsServed) fetch(ctx context.Context, a *App) ([]api.Resource, error) {
	return a.get(ctx, target{})
}

func (g guestsServed) shows(r api.Resource) bool {
	return r.Kind.IsGuest() && g.image.covers(imageOf(r))
}

func (g guestsServed) evaluate(resources []api.Resource) verdict {
	guests := slices.DeleteFunc(slices.Clone(resources), func(r api.Resource) bool { return !g.shows(r) })
	return (&converged{served: true}).evaluate(guests)
}

// rolledBack is the goal of a rollback, whose success is a phase of Failed.
type rolledBack struct{ target target }

func (g rolledBack) fetch(ctx context.Context, a *App) ([]api.Resource, error) {
	if slices.Contains(guestKinds, g.target.kind) {
		return a.get(ctx, g.target)
	}
	return a.get(ctx, target{})
}

func (g rolledBack) shows(r api.Resource) bool {
	return r.Kind.IsGuest() && !isFleet(r) && (g.target.includes(r) || g.target.covers(imageOf(r)))
}

func (g rolledBack) evaluate(resources []api.Resource) verdict {
	v := verdict{summary: fmt.Sprintf("%s is rolled back.", g.target)}
	// One guest's failure does not stop the others, so it is reported once they are done.
	working := slices.ContainsFunc(resources, func(r api.Resource) bool { return g.shows(r) && r.Status.Phase == status.Working })
	var image api.Status
	if i := slices.IndexFunc(resources, func(r api.Resource) bool { return r.Kind == spec.KindImage && g.target.covers(r.Ref) }); i >= 0 {
		image = resources[i].Status
	}
	for _, r := range resources {
		switch s := r.Status; {
		case g.shows(r) && s.Phase == status.Ready && !working && s.Digest == image.Digest && slices.Contains(image.Blocked, s.Digest):
			stays := withStatus(r, status.RollbackFailed, "it still runs %s", image.File)
			stays.Status.Next = "mend what kept it out of this rollback, and then: pvectl rollback " + r.String()
			if s.Previous == nil {
				stays.Status.Next = "it has no previous boot disk; pin the Image to the file that you want, or promote that file"
			}
			v.failed = append(v.failed, stays)
		case !g.shows(r) || s.Phase == status.Ready || s.Reason == status.RolledBack || s.Reason == status.RolloutHalted:
		case s.Phase == status.Failed && !working:
			v.failed = append(v.failed, r)
		default:
			v.pending = append(v.pending, r)
		}
	}
	return v
}

// volumeFreed is the goal that a detached volume is no longer listed.
type volumeFreed string

func (g volumeFreed) fetch(ctx context.Context, a *App) ([]api.Resource, error) {
	reply, err := call[api.GetReply](ctx, a, api.VerbGet, api.GetRequest{Kind: api.KindVolume})
	if !slices.ContainsFunc(reply.Volumes, func(v api.DetachedVolume) bool { return v.Volume == string(g) }) {
		return nil, err
	}
	return []api.Resource{withStatus(api.Resource{}, status.Deleting, "volume %s is still there", string(g))}, nil
}

func (volumeFreed) shows(api.Resource) bool { return false }

func (g volumeFreed) evaluate(resources []api.Resource) verdict {
	return verdict{pending: resources, summary: fmt.Sprintf("volume %s is gone.", string(g))}
}

// withStatus returns a copy of a resource with another reason and message.
func withStatus(r api.Resource, reason status.Reason, format string, args ...any) api.Resource {
	r.Status = api.Status{Phase: reason.Phase(), Reason: reason, Message: fmt.Sprintf(format, args...)}
	return r
}
