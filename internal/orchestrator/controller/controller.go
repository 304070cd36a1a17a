// Package controller reconciles: it plans for each document that is woken, takes the
// step, and plans again.
//
// Every event only means "look again". It wakes a document, and reconcile then
// plans from what is known, so an event, a timer and a restart share one path.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/orchestrator/execute"
	"pve-operator/internal/orchestrator/host"
	"pve-operator/internal/orchestrator/latch"
	"pve-operator/internal/orchestrator/metrics"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/orchestrator/pace"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/pve"
	"pve-operator/internal/spec"
)

// Controller reconciles documents for one term of leadership. Nothing of it outlasts
// the term but what is in the store and in Proxmox.
type Controller struct {
	cfg      Config
	client   *pve.Client
	metrics  *metrics.Metrics
	store    *store.Store
	state    *state.State
	catalog  *catalog.Catalog
	secrets  *host.Secrets
	observer *observer.Observer
	executor *execute.Executor
	permits  *pace.Permits
	slots    *pace.Slots
	// exclusive has one slot for each base or Disk, on which only one document may work at a time.
	exclusive *pace.Slots
	// askers has one slot on each node for asking a guest's addresses. A silent guest agent takes
	// seconds to fail, and health checks would queue behind hundreds of those.
	askers        *pace.Slots
	queue         *queue
	pending       *pendingEvents
	vmids         *vmids
	waiters       waiters
	stageSoon     latch.Notifier
	placeSoon     latch.Notifier
	freeBasesSoon latch.Notifier

	worksMu      sync.Mutex
	works        map[spec.Ref]*work
	tokenExpires atomic.Pointer[time.Time]
	// readdressed holds the guests whose addresses the sweep has found changed.
	readdressed sync.Map

	// site is set before observed is closed, which is once each document has a status.
	site     input.Site
	observed chan struct{}
}

// New returns a controller with its observer and catalog. None of them runs yet.
func New(ctx context.Context, cfg Config, client *pve.Client, st *store.Store, documents *state.State, measures *metrics.Metrics) (*Controller, error) {
	c := &Controller{
		cfg: cfg, client: client, metrics: measures, store: st, state: documents,
		observed: make(chan struct{}), pending: newPendingEvents(), vmids: newVMIDs(), works: map[spec.Ref]*work{}, placeSoon: latch.NewNotifier(), stageSoon: latch.NewNotifier(),
		freeBasesSoon: latch.NewNotifier(),
	}
	c.queue = newQueue(c.reconcile)
	c.permits = pace.NewPermits(c.queue.wakeFirst)
	c.slots = pace.NewSlots(cfg.PerNode, cfg.PerStorage, c.queue.wakeFirst)
	c.exclusive = pace.NewSlots(1, 1, c.queue.wakeFirst)
	c.askers = pace.NewSlots(1, 1, c.queue.wake)
	c.observer = observer.New(observer.Config{
		Client: client, Installation: cfg.Installation, Log: cfg.Log, Coverage: c.state.Coverage(),
		Survey: cfg.Timing.Survey, Sweep: cfg.Timing.Sweep, Poll: cfg.Timing.Poll,
		Watched: func(node string) bool { return c.catalog.WatchesGuests(node) },
		OnGuest: c.guestChanged, OnSurvey: c.surveyed,
	})
	var err error
	if c.secrets, err = host.LoadSecrets(ctx, st, cfg.SecretDirs); err != nil {
		return nil, err
	}
	// The last leader may have ended between a change of a secret and this.
	if err := c.secrets.Erase(ctx); err != nil && ctx.Err() == nil {
		cfg.Log.Warn("earlier values of secrets may be left on disk", "error", err)
	}
	c.catalog, err = catalog.New(ctx, catalog.Config{
		Conn: cfg.Conn, Store: store.NewByteTable(c.store, "catalog"), Log: cfg.Log,
		OnChange: c.pending.images, OnAgent: c.agentChanged, OnAudit: c.store.History().Record, InUse: c.imageInUse, Secret: c.secrets.Value,
		OnGuests: func(node string, changes bus.GuestChanges) { c.observer.Changed(node, changes.VMIDs, changes.All) },
	})
	if err != nil {
		return nil, err
	}
	c.executor = &execute.Executor{Client: client, Observer: c.observer, Probe: cfg.Timing.Probe, Fresh: cfg.Timing.Survey, Provider: provider{c.catalog, cfg.HooksDir}}
	c.shareImages()
	return c, nil
}

// Observer returns the picture of the cluster.
func (c *Controller) Observer() *observer.Observer { return c.observer }

// Catalog returns what is known of images and agents.
func (c *Controller) Catalog() *catalog.Catalog { return c.catalog }

// Secrets returns what {secret: NAME} can mean.
func (c *Controller) Secrets() *host.Secrets { return c.secrets }

// Run looks at Proxmox for the first time, and then acts until ctx ends.
func (c *Controller) Run(ctx context.Context) error {
	// An agent that is heard only after its node's guests were read has them read again.
	select {
	case <-ctx.Done():
		return nil
	case <-c.catalog.Settled():
	}
	if err := c.firstLook(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	c.planAll()
	c.pending.rollouts()
	close(c.observed)
	c.cfg.Ready()
	c.cfg.Log.Info("leading", "documents", len(c.state.Refs()), "proxmox", c.site.Release)

	var wg sync.WaitGroup
	wg.Go(func() { c.observer.Run(ctx) })
	wg.Go(func() { c.dispatch(ctx) })
	wg.Go(func() { c.watchToken(ctx) })
	wg.Go(func() { c.keepPlaced(ctx) })
	wg.Go(func() { c.keepStaged(ctx) })
	wg.Go(func() { c.sweepAddresses(ctx) })
	wg.Go(func() { c.pruneSnippets(ctx) })
	wg.Go(func() { c.freeBases(ctx) })
	c.queue.run(ctx)
	wg.Wait()
	return nil
}

// Close stops the timers of soaks, once nothing calls the controller any more.
func (c *Controller) Close() { c.permits.Close() }

// Observed is closed once Proxmox has been read, and each document has a status.
func (c *Controller) Observed() <-chan struct{} { return c.observed }

// HasObserved reports whether Observed is closed.
func (c *Controller) HasObserved() bool {
	select {
	case <-c.observed:
		return true
	default:
		return false
	}
}

// Self returns the vmid of the guest that the orchestrator runs in, or zero.
func (c *Controller) Self() int { return c.site.Self }

// QueueDepth returns how many documents wait for a reconcile or a slot.
func (c *Controller) QueueDepth() int {
	return c.queue.depth() + c.slots.Waiting() + c.exclusive.Waiting()
}

// TokenExpires returns the zero time for a token that has no known expiry.
func (c *Controller) TokenExpires() time.Time { return *cmp.Or(c.tokenExpires.Load(), new(time.Time)) }

// planAll plans once for every document before any acts, so that each has a
// status, and the guests that an earlier run left down have their permits.
func (c *Controller) planAll() {
	for _, ref := range c.state.Refs() {
		r := c.state.Resource(ref)
		if !state.IsPlanned(ref) || c.state.IsFleet(ref) {
			continue
		}
		in, _ := c.input(r)
		p := c.Plan(in)
		c.resumePace(ref, p)
		if isUnderWay(p) {
			c.queue.wakeFirst(ref)
		} else {
			c.queue.wake(ref)
		}
		if p.Step != nil {
			p.Condition = state.Queued
		}
		c.state.SetStatus(r, state.StatusOf(p))
	}
}

// isUnderWay reports whether a plan's guest is down, or has an operation in its notes.
func isUnderWay(p plan.Plan) bool { return p.Down || (p.Guest != nil && p.Guest.Mark.Operation != nil) }

// resumePace gives a guest the permit and the soak that an earlier run left it with.
func (c *Controller) resumePace(ref spec.Ref, p plan.Plan) {
	if isUnderWay(p) {
		c.permits.Keep(ref, p.Permit)
	}
	if g := p.Guest; g != nil && g.Mark.Role == mark.RoleGuest {
		c.permits.Finished(ref, p.Image, g.Mark.Returned)
		c.permits.Unproven(ref, p.Image, p.Soaks)
	}
}

// shareImages tells the catalog and the permits of the Image documents.
func (c *Controller) shareImages() {
	set := c.state.Set()
	images := make([]spec.Image, 0, len(set.Images))
	for _, image := range set.Images {
		if image.From.Image == "" {
			images = append(images, *image)
		}
	}
	c.catalog.SetImages(images)
	c.permits.SetImages(set.Images)
}

// StoreFailed words a failed write of the store. It ends the term if another orchestrator has taken
// the store, or if the write may be there: the next term reads it, so it cannot take effect weeks later.
func (c *Controller) StoreFailed(err error) error {
	if errors.Is(err, store.ErrUnavailable) {
		c.cfg.Resign(err)
		return fmt.Errorf("the change may or may not be stored, so look with pvectl get once the store is back: %w", err)
	}
	if errors.Is(err, store.ErrSuperseded) {
		c.cfg.Resign(err)
	}
	return fmt.Errorf("nothing was changed, since the store could not be written: %w", err)
}
