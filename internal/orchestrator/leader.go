package orchestrator

import (
	"context"
	"fmt"
	"sync"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/orchestrator/execute"
	"pve-operator/internal/orchestrator/metrics"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/orchestrator/pace"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/pve"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// leader is an orchestrator for one term. Nothing of it outlasts the term but
// what is in the store and in Proxmox.
type leader struct {
	cfg      Config
	client   *pve.Client
	metrics  *metrics.Metrics
	store    *store.Store
	state    *state
	catalog  *catalog.Catalog
	observer *observer.Observer
	executor *execute.Executor
	turns    *pace.Turns
	slots    *pace.Slots
	queue    *queue
	stirs    *stirs
	vmids    *vmids

	// site is set before observed is closed, which is once each document has a status.
	site     input.Site
	observed chan struct{}
	// resign ends the term with a cause.
	resign context.CancelCauseFunc
}

func newLeader(ctx context.Context, cfg Config, client *pve.Client, measures *metrics.Metrics) (*leader, error) {
	l := &leader{cfg: cfg, client: client, metrics: measures, observed: make(chan struct{}), stirs: newStirs(), vmids: newVMIDs()}
	var err error
	if l.store, err = store.Open(ctx, cfg.Conn, store.Options{Replicas: cfg.Replicas, Log: cfg.Log}); err != nil {
		return nil, err
	}
	if l.state, err = loadState(ctx, l.store); err != nil {
		return nil, err
	}
	l.queue = newQueue(l.reconcile)
	l.turns = pace.NewTurns(l.queue.wakeFirst)
	l.slots = pace.NewSlots(cfg.PerNode, cfg.PerStorage, l.queue.wakeFirst)
	l.observer = observer.New(observer.Config{
		Client: client, Installation: cfg.Installation, Log: cfg.Log, Coverage: l.state.settings.Coverage,
		Survey: cfg.Timing.Survey, Sweep: cfg.Timing.Sweep, Poll: cfg.Timing.Poll,
		Watched: func(node string) bool { return l.catalog.WatchesGuests(node) },
		OnGuest: l.guestChanged, OnSurvey: l.surveyed,
	})
	l.executor = &execute.Executor{Client: client, Observer: l.observer, Probe: cfg.Timing.Probe}
	l.catalog, err = catalog.New(ctx, catalog.Config{
		Conn: cfg.Conn, Store: store.NewByteTable(l.store, "catalog"), Log: cfg.Log,
		OnChange: l.stirs.images, OnAgent: l.agentChanged, OnAudit: l.store.History().Record, InUse: l.imageInUse,
		OnGuests: func(node string, changes bus.GuestChanges) { l.observer.Changed(node, changes.VMIDs, changes.All) },
	})
	if err != nil {
		return nil, err
	}
	l.shareImages()
	return l, nil
}

func (l *leader) run(term context.Context) error {
	ctx, resign := context.WithCancelCause(term)
	l.resign = resign
	defer l.closeHistory(ctx)
	var wg sync.WaitGroup
	start := func(work func() error) {
		wg.Go(func() {
			if err := work(); err != nil {
				resign(err)
			}
		})
	}

	service, err := bus.Serve(ctx, l.cfg.Conn, l.handlers())
	if err != nil {
		resign(err)
		return err
	}
	l.metrics.Leading(l.snapshot)
	start(func() error { return l.catalog.Run(ctx) })
	start(func() error { return l.lead(ctx, start) })
	wg.Go(func() { every(ctx, beatEvery, l.beat) })

	<-ctx.Done()
	l.metrics.Leading(nil)
	_ = service.Stop() // Only a closed connection fails here.
	wg.Wait()
	l.turns.Close()
	return context.Cause(ctx)
}

// closeHistory gives the last audit events a moment past the end of the term.
func (l *leader) closeHistory(term context.Context) {
	const grace = 2 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(term), grace)
	defer cancel()
	l.store.History().Close(ctx)
}

// beat takes each lock that all work needs, so that a deadlock starves the watchdog.
func (l *leader) beat() {
	l.state.allPaused()
	l.queue.depth()
	l.observer.Taken(0)
	l.cfg.Beat()
}

// lead looks at Proxmox for the first time, and then begins to act.
func (l *leader) lead(ctx context.Context, start func(func() error)) error {
	// An agent that is heard only after its node's guests were read has them read again.
	select {
	case <-ctx.Done():
		return nil
	case <-l.catalog.Settled():
	}
	if err := l.firstLook(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	l.takeStock()
	close(l.observed)
	l.cfg.Ready()
	l.cfg.Log.Info("leading", "documents", len(l.state.refs()), "proxmox", l.site.Release)

	start(func() error { l.observer.Run(ctx); return nil })
	start(func() error { l.stir(ctx); return nil })
	start(func() error { l.watchToken(ctx); return nil })
	start(func() error { return l.store.Inbox().Run(ctx, l.takeDesired) })
	l.queue.run(ctx)
	return nil
}

func (l *leader) hasObserved() bool {
	select {
	case <-l.observed:
		return true
	default:
		return false
	}
}

// takeStock plans once for every document before any acts, so that each has a
// status, and the guests that an earlier run left down have their turns.
func (l *leader) takeStock() {
	for _, ref := range l.state.refs() {
		r := l.state.resource(ref)
		if !isPlanned(ref) {
			continue
		}
		in, _ := l.input(r)
		p := l.plan(in)
		if l.resumePace(ref, p) {
			l.queue.wakeFirst(ref)
		} else {
			l.queue.wake(ref)
		}
		if p.Step != nil {
			p.Condition = queued
		}
		l.state.setStatus(r, statusOf(p))
	}
}

// resumePace tells the pacer what an earlier run left a guest in the middle of. It
// reports whether the guest has a turn.
func (l *leader) resumePace(ref spec.Ref, p plan.Plan) bool {
	g := p.Guest
	busy := p.Down || (g != nil && g.Mark.Operation != nil)
	if busy {
		l.turns.Keep(ref, p.Permit)
	}
	if g != nil && g.Mark.Role == mark.RoleGuest {
		l.turns.Finished(ref, p.Image, g.Mark.Returned)
		l.turns.Unproven(ref, p.Image, p.Soaks)
	}
	return busy
}

var queued = status.Condition{Reason: status.Queued, Message: "about to be looked at"}

func isPlanned(ref spec.Ref) bool { return ref.Kind.IsGuest() || ref.Kind == spec.KindDisk }

// shareImages tells the catalog and the pacer of the Image documents.
func (l *leader) shareImages() {
	set := l.state.documentSet()
	images := make([]spec.Image, 0, len(set.Images))
	for _, image := range set.Images {
		images = append(images, *image)
	}
	l.catalog.SetImages(images)
	l.turns.SetImages(set.Images)
}

// storeFailed ends the term if another orchestrator has taken the store.
func (l *leader) storeFailed(err error) error {
	if isSuperseded(err) {
		l.resign(err)
	}
	return fmt.Errorf("nothing was changed, since the store could not be written: %w", err)
}
