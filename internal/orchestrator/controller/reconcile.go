package controller

import (
	"context"
	"maps"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/orchestrator/pace"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve"
	"pve-operator/internal/spec"
)

// work is what one reconcile leaves for the next. Losing it, as a crash does,
// costs only a repeated check or hook.
type work struct {
	attempts map[step.ID]input.Attempt
	// operation is when the operation began that the attempts belong to, or zero.
	operation time.Time
	resets    int
	reserved  input.Reservation
	// stale is what must be read before the next plan.
	stale []observer.Read
	// unsettled may have a task of ours running, after a reply was lost.
	unsettled []pve.Address
	// pollAt is when to read the guest although no event came.
	pollAt time.Time
	// failed is the step that failed last.
	failed   *api.StepStatus
	failedID step.ID
	warnings []string
	asking   asking

	// stoppedAt is an operation's latest shutdown request, and downSince its first.
	stoppedAt, downSince time.Time
	downtime, outage     time.Duration

	// Of an Image: its latest digest, and when that became the one to roll out.
	rolling      image.Digest
	rollingSince time.Time
	audited      string
}

// workOf returns a resource's work, which belongs to whichever goroutine reconciles it.
func (c *Controller) workOf(r *state.Resource) *work {
	c.worksMu.Lock()
	defer c.worksMu.Unlock()
	if c.works[r.Ref] == nil {
		c.works[r.Ref] = &work{}
	}
	return c.works[r.Ref]
}

// pass is one reconcile of one document: plan, take the step, and plan again,
// until no step is left.
type pass struct {
	*Controller
	*state.Resource
	work    *work
	compute func(input.Input) plan.Plan

	answers input.Answers
	// fresh holds what has been read of each guest since the last step.
	fresh map[int]observer.Parts
	// recent holds the guests that have been read whole, with only quick steps since.
	recent map[int]bool
	// taken counts each step, to notice one that has no effect.
	taken   map[step.ID]int
	version state.Version
	// drifted is true until the first write to a guest that was Ready.
	drifted bool
	// holdsDown is true while the step is of an operation that has stopped its guest.
	holdsDown bool
	// warned is true if Proxmox warned at the last write.
	warned bool
	// starts is true once the pass has worked on a stopped guest or an operation.
	starts bool
	// awaitsTurnToAsk is true while the document is queued among the askers.
	awaitsTurnToAsk bool
}

func (c *Controller) reconcile(ctx context.Context, ref spec.Ref) {
	r := c.state.Resource(ref)
	if r == nil || !state.IsPlanned(ref) || c.state.IsFleet(ref) {
		c.askers.Release(ref)
		return
	}
	p := c.newPass(r, c.workOf(r), c.Plan)
	p.drifted = c.state.Status(ref).Reason == status.Converged
	if at := p.work.pollAt; !at.IsZero() && !time.Now().Before(at) {
		p.work.pollAt = time.Time{}
		p.work.reread(observer.Whole, p.related()...)
	}
	p.skipSilentNodes()
	p.work.reread(observer.Whole, p.unread()...)
	for more := true; more && ctx.Err() == nil; {
		more = p.advance(ctx)
	}
	if !p.awaitsTurnToAsk {
		c.askers.Release(ref)
	}
}

func (c *Controller) newPass(r *state.Resource, w *work, compute func(input.Input) plan.Plan) *pass {
	return &pass{
		Controller: c, Resource: r, work: w, compute: compute, answers: input.Answers{Reserved: w.reserved},
		fresh: map[int]observer.Parts{}, recent: map[int]bool{}, taken: map[step.ID]int{},
	}
}

// advance plans and takes one step. It reports whether to go on.
func (p *pass) advance(ctx context.Context) bool {
	if err := p.catchUp(ctx); err != nil {
		p.stall(ctx, err)
		return false
	}
	next := p.replan()
	for _, need := range next.Needs {
		p.catalog.Provide(need)
	}
	if next.Step != nil && !p.takeSlots(next) {
		return false
	}
	if next.Step != nil {
		// Nothing is done, or remembered, on the strength of an old look.
		if ready, err := p.readBefore(ctx, next); err != nil {
			p.stall(ctx, err)
			return false
		} else if !ready {
			return true
		}
	}
	next = p.learnAddresses(ctx, next)
	if err := p.state.Remember(ctx, p.Resource, next.State); err != nil {
		p.stall(ctx, p.StoreFailed(err))
		return false
	}
	if next.Step == nil {
		p.rest(next)
		return false
	}
	return p.take(ctx, next)
}

// replan plans on what is known now. It first forgets failed attempts if the document was changed or retried.
func (p *pass) replan() plan.Plan {
	in, version := p.input(p.Resource)
	if p.version = version; version.Resets != p.work.resets {
		p.work.resets, p.work.failed = version.Resets, nil
		maps.DeleteFunc(p.work.attempts, func(_ step.ID, attempt input.Attempt) bool { return !attempt.Done })
	}
	in.Answers, in.Attempts = p.answers, p.work.attempts
	next := p.compute(in)
	if last := p.work.operation; !last.IsZero() && !last.Equal(next.Began) {
		p.leaveOperation() // It ended unseen, as when the reply to its last write is lost.
		return p.replan()
	}
	p.work.operation = next.Began
	return next
}

// leaveOperation forgets what an operation tried, or the next would skip its own start and check.
func (p *pass) leaveOperation() {
	w := p.work
	w.operation, w.attempts, w.stoppedAt, w.downSince = time.Time{}, nil, time.Time{}, time.Time{}
	clear(p.taken)
}

// takeSlots gets a slow step its slot. Without one the document rests until it is woken.
func (p *pass) takeSlots(next plan.Plan) bool {
	p.permits.Keep(p.Ref, next.Permit)
	p.permits.Unproven(p.Ref, next.Image, next.Soaks)
	if !p.takeExclusive(next.Step) {
		p.slots.Release(p.Ref)
		next.Condition = status.Condition{Reason: next.Reason, Message: "queued behind work on " + next.Step.Exclusive}
		p.show(next, nil)
		return false
	}
	place, slow := p.placeOf(next.Step.Action)
	if !slow || next.Down || p.slots.Take(p.Ref, place) {
		return true
	}
	next.Condition = status.Condition{Reason: next.Reason, Message: "queued behind other work on " + place.Node + ", to " + next.Step.Summary}
	p.show(next, nil)
	return false
}

// takeExclusive takes, keeps or releases the document's slot on a base or Disk. It is false if another has that.
func (p *pass) takeExclusive(s *step.Step) bool {
	if s.Exclusive != "" {
		return p.exclusive.Take(p.Ref, pace.Place{Node: s.Exclusive})
	}
	switch s.Action.(type) {
	case step.Query, step.TakePermit: // They come before each write, so a release here would pass the slot round for ever.
	default:
		p.exclusive.Release(p.Ref)
	}
	return true
}

func (p *pass) placeOf(action step.Action) (pace.Place, bool) {
	var place pace.Place
	switch a := action.(type) {
	case step.Create:
		place = pace.Place{Node: a.Guest.Node, Storage: a.Storage}
	case step.Clone:
		// Proxmox locks the source, so clones of one guest share a limit.
		place = pace.Place{Node: a.Source.Node, Storage: a.Source.String()}
	case step.Update:
		if a.Storage == "" {
			return place, false
		}
		place = pace.Place{Node: a.Guest.Node, Storage: a.Storage}
	case step.Move:
		place = pace.Place{Node: a.Guest.Node, Storage: a.Storage}
	case step.Allocate:
		place = pace.Place{Node: a.Guest.Node, Storage: a.Storage}
	case step.Migrate:
		place = pace.Place{Node: a.Guest.Node}
	case step.Destroy:
		// Proxmox leaves a volume behind if it misses the storage's lock.
		place = pace.Place{Node: a.Guest.Node}
		if disks := a.Guest.OwnDisks(); len(disks) > 0 {
			place.Storage = disks[0].Storage()
		}
	default:
		return place, false
	}
	p.observer.View(func(view input.Cluster) {
		if storage, _ := view.Storage(place.Node, place.Storage); !storage.Shared {
			place.StorageNode = place.Node
		}
	})
	return place, true
}

// rest ends a pass that has no step to take.
func (p *pass) rest(next plan.Plan) {
	now, w := time.Now(), p.work
	p.slots.Release(p.Ref)
	p.exclusive.Release(p.Ref)
	p.vmids.release(w.reserved.VMID)
	w.reserved, w.pollAt = input.Reservation{}, time.Time{}
	if !next.Operating {
		maps.DeleteFunc(w.attempts, func(_ step.ID, attempt input.Attempt) bool { return !now.Before(attempt.RetryAt) })
	}
	if len(w.attempts) == 0 {
		w.attempts = nil
		if next.Reason.Phase() != status.Failed {
			w.failed = nil
		}
	}
	if next.Operating || next.Reason == status.Locked || next.Reason == status.Unreachable {
		w.pollAt = next.Wake
	}
	// The status comes first, so that no two guests ever seem to have one permit.
	p.show(next, w.failed)
	p.permits.Rest(p.Ref, next.Permit, next.Asks)
	p.permits.Unproven(p.Ref, next.Image, next.Soaks)
	p.queue.wakeAt(p.Ref, next.Wake)
	p.state.SetNewest(p.Resource, next.Newest)
	p.wakeWaitersOf(p.Ref)
	p.await(next.Awaits)
	if placement := p.state.Intent(p.Ref).Placement; next.Reason == status.Queued || (placement.From != "" && placement.Refuge == "" && placement.Obstacle == "") {
		p.placeSoon.Notify() // It needs a node, or may be home again.
	}
}

// stall ends a pass that cannot see Proxmox or write the store.
func (p *pass) stall(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	p.slots.Release(p.Ref)
	p.exclusive.Release(p.Ref)
	attempt := p.recordFailure(&step.Step{ID: step.ID{Action: "observe"}, Summary: "look at Proxmox"}, err)
	next := p.replan()
	next.Condition = attempt.Condition
	if next.Reason.Phase() == status.Failed {
		next.Reason = status.Retrying
	}
	p.show(next, p.work.failed)
	if !next.Operating {
		p.permits.Rest(p.Ref, step.Permit{}, step.Permit{})
	}
	p.queue.wakeAt(p.Ref, attempt.RetryAt)
}

func (p *pass) show(next plan.Plan, progress *api.StepStatus) {
	s := state.StatusOf(next)
	s.Step, s.DowntimeSeconds, s.OutageSeconds = progress, p.work.downtime.Seconds(), p.work.outage.Seconds()
	s.Notes = append(s.Notes, p.work.warnings...)
	if p.state.Conclude(p.Resource, p.version, s) {
		p.Announce(p.Resource)
	}
}
