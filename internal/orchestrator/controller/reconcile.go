package controller

import (
	"context"
	"maps"
	"slices"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cluster"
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
	resets   int
	reserved input.Reservation
	// stale are the guests that a write touched, and that have not been read since.
	stale []pve.Address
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
	// fresh holds the guests that have been read since the last step.
	fresh map[int]bool
	// taken counts each step, to notice one that has no effect.
	taken   map[step.ID]int
	version state.Version
	// drifted is true until the first write to a guest that was Ready.
	drifted bool
	// warned is true if Proxmox warned at the last write.
	warned bool
}

func (c *Controller) reconcile(ctx context.Context, ref spec.Ref) {
	r := c.state.Resource(ref)
	if r == nil || !state.IsPlanned(ref) || c.state.IsFleet(ref) {
		return
	}
	p := c.newPass(r, c.workOf(r), c.Plan)
	p.drifted = c.state.Status(ref).Reason == status.Converged
	if at := p.work.pollAt; !at.IsZero() && !time.Now().Before(at) {
		p.work.stale, p.work.pollAt = append(p.work.stale, p.related()...), time.Time{}
	}
	p.forgoSilent()
	p.work.stale = append(p.work.stale, p.unread()...)
	for more := true; more && ctx.Err() == nil; {
		more = p.advance(ctx)
	}
}

func (c *Controller) newPass(r *state.Resource, w *work, compute func(input.Input) plan.Plan) *pass {
	return &pass{Controller: c, Resource: r, compute: compute, fresh: map[int]bool{}, taken: map[step.ID]int{}, work: w, answers: input.Answers{Reserved: w.reserved}}
}

// advance plans and takes one step. It reports whether to go on.
func (p *pass) advance(ctx context.Context) bool {
	if err := p.catchUp(ctx); err != nil {
		return p.stall(ctx, err)
	}
	next := p.next()
	for _, need := range next.Needs {
		p.catalog.Provide(need)
	}
	if next.Step != nil && !p.admit(next) {
		return false
	}
	if next.Step != nil {
		// Nothing is done, or remembered, on the strength of an old look.
		if ready, err := p.prepare(ctx, next); err != nil {
			return p.stall(ctx, err)
		} else if !ready {
			return true
		}
	}
	next = p.learnAddresses(ctx, next)
	if err := p.state.Remember(ctx, p.Resource, next.State); err != nil {
		return p.stall(ctx, p.StoreFailed(err))
	}
	if next.Step == nil {
		p.rest(next)
		return false
	}
	return p.take(ctx, next)
}

func (p *pass) next() plan.Plan {
	in, version := p.input(p.Resource)
	if p.version = version; version.Resets != p.work.resets {
		p.work.resets, p.work.failed = version.Resets, nil
		maps.DeleteFunc(p.work.attempts, func(_ step.ID, attempt input.Attempt) bool { return !attempt.Done })
	}
	in.Answers, in.Attempts = p.answers, p.work.attempts
	return p.compute(in)
}

// catchUp learns what the last write did.
func (p *pass) catchUp(ctx context.Context) error {
	for len(p.work.unsettled) > 0 {
		if err := p.executor.Settle(ctx, p.work.unsettled[0]); err != nil {
			return err
		}
		p.work.unsettled = p.work.unsettled[1:]
	}
	if err := p.observer.RefreshAll(ctx, p.work.stale); err != nil {
		return err
	}
	for _, at := range p.work.stale {
		p.fresh[at.VMID] = true
	}
	p.work.stale = nil
	return nil
}

// related returns the guests that the document has, or is about to have.
func (p *pass) related() []pve.Address {
	var guests []pve.Address
	for _, g := range p.observer.Marked(p.Ref) {
		guests = append(guests, observer.AddressOf(g))
	}
	if vmid := p.state.Recall(p.Ref).VMID; vmid != 0 && !slices.ContainsFunc(guests, func(at pve.Address) bool { return at.VMID == vmid }) {
		guests = append(guests, pve.Address{VMID: vmid})
	}
	return guests
}

// prepare reads the guests that a step depends on. It reports whether they were
// all fresh, and so whether the step still stands.
func (p *pass) prepare(ctx context.Context, next plan.Plan) (bool, error) {
	var guests []*cluster.Guest
	node, creates := "", false
	switch action := next.Step.Action.(type) {
	case step.Query, step.TakePermit:
		return true, nil
	case step.Reserve:
		node, creates = action.Node, true
	case step.Create:
		node, creates = action.Guest.Node, true
	case step.Clone:
		node, creates = action.Source.Node, true
	case step.Destroy:
		node, guests = action.Guest.Node, p.observer.Marked(p.Ref)
	case step.Write:
		guests = action.Touches()
		node = guests[0].Node
	}
	if next.Guest != nil {
		guests = append(guests, next.Guest)
	}

	vmids := []int{next.State.VMID}
	for _, g := range guests {
		if vmids = append(vmids, g.VMID); !p.fresh[g.VMID] && !slices.Contains(p.work.stale, observer.AddressOf(g)) {
			p.work.stale = append(p.work.stale, observer.AddressOf(g))
		}
	}
	if node == "" {
		return len(p.work.stale) == 0, nil
	}
	defer p.queue.aside()()
	waited, err := p.executor.AwaitInherited(ctx, node, vmids, creates, func(task pve.Task) {
		shown := next
		shown.Message = "waiting for a task that an earlier orchestrator began on " + task.Node
		p.show(shown, &api.StepStatus{Summary: "await the task " + task.Type, Since: task.Started, Task: string(task.UPID)})
	})
	if waited && err == nil {
		p.answers = input.Answers{}
		err = p.observer.CatchUp(ctx)
	}
	return !waited && len(p.work.stale) == 0, err
}

// admit gets a slow step its slot. Without one the document rests until it is woken.
func (p *pass) admit(next plan.Plan) bool {
	p.permits.Keep(p.Ref, next.Permit)
	p.permits.Unproven(p.Ref, next.Image, next.Soaks)
	if !p.takeTurn(next.Step) {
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

// takeTurn takes, keeps or gives up the document's turn at what it shares with others.
func (p *pass) takeTurn(s *step.Step) bool {
	if s.Exclusive != "" {
		return p.exclusive.Take(p.Ref, pace.Place{Node: s.Exclusive})
	}
	switch s.Action.(type) {
	case step.Query, step.TakePermit: // They come before each write, so giving way here would pass the turn round for ever.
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
func (p *pass) stall(ctx context.Context, err error) bool {
	if ctx.Err() != nil {
		return false
	}
	p.slots.Release(p.Ref)
	p.exclusive.Release(p.Ref)
	attempt := p.record(&step.Step{ID: step.ID{Action: "observe"}, Summary: "look at Proxmox"}, err)
	next := p.next()
	next.Condition = attempt.Condition
	if next.Reason.Phase() == status.Failed {
		next.Reason = status.Retrying
	}
	p.show(next, p.work.failed)
	if !next.Operating {
		p.permits.Rest(p.Ref, step.Permit{}, step.Permit{})
	}
	p.queue.wakeAt(p.Ref, attempt.RetryAt)
	return false
}

func (p *pass) show(next plan.Plan, progress *api.StepStatus) {
	s := state.StatusOf(next)
	s.Step, s.DowntimeSeconds, s.OutageSeconds = progress, p.work.downtime.Seconds(), p.work.outage.Seconds()
	s.Notes = append(s.Notes, p.work.warnings...)
	if p.state.Conclude(p.Resource, p.version, s) {
		p.announce(p.Resource)
	}
}
