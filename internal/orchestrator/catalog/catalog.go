// Package catalog tracks the agents and their image files: what each node holds, which
// file an Image resolves to, and how that file gets to the node that needs it.
//
// Message handlers only record facts and wake one loop. That loop makes the decisions,
// sends the requests to agents and runs the callbacks.
package catalog

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/clock"
	"pve-operator/internal/image"
	"pve-operator/internal/orchestrator/latch"
)

const (
	tick = bus.HeartbeatInterval / 4
	// batchPause lets a burst of events share one pass over the Images.
	batchPause = 20 * time.Millisecond
	askTimeout = 15 * time.Second

	// discoveryWait is how long a start waits for agents that it has no record of, and
	// settleLimit how long for the inventories of those that are alive.
	discoveryWait = bus.HeartbeatInterval + tick
	settleLimit   = 2 * bus.HeartbeatInterval
)

// Config is what a Catalog needs. Each callback may be nil. Callbacks run with
// no lock held, so they may call the Catalog, and they should return quickly.
type Config struct {
	// Conn reaches the agents' subjects.
	Conn  *nats.Conn
	Store Store
	Log   *slog.Logger

	// OnChange names the Images whose Choice, files or deliveries changed.
	OnChange func(images []string)
	// OnGuests passes on that guests' configs changed on a node.
	OnGuests func(node string, changes bus.GuestChanges)
	// OnAgent tells that a node's agent came or fell silent.
	OnAgent func(node string, alive bool)
	// OnAudit receives what is worth a line of history.
	OnAudit func(api.Audit)
	// InUse reports whether a guest runs the image, may go back to it or is about
	// to get it; when that is not known, it says yes. Without it nothing is pruned.
	InUse func(image.Digest) bool
	// Secret returns the text of a secret. An Image with auth needs it.
	Secret func(name string) (string, error)
}

// Catalog follows the agents. Its methods are safe for concurrent use, and
// those that take no context never wait for the network.
type Catalog struct {
	cfg     Config
	settled chan struct{}
	// settleReported is closed after settled, once the callbacks have run for the first inventories.
	settleReported chan struct{}
	wakeups        latch.Notifier
	unsaved        latch.Notifier
	workers        sync.WaitGroup

	mu            sync.RWMutex
	compressesTar bool
	agents        map[string]*agent
	storages      map[storageID]*storage
	images        map[string]*imageState
	deliveries    map[deliveryID]*delivery
	imports       map[image.Digest]int      // how many are running
	jobEnds       map[string]latch.Notifier // by job id
	records       records
	index         index
	pruning       pruning
	changes       changes
	// deletingSnippets keeps a snippet from being written and deleted at once.
	deletingSnippets deletions
}

// changes is what has happened since the loop's last pass.
type changes struct {
	// files means that the index and the choices are out of date.
	files bool
	// reachability means that the set of files that a node can open may have changed.
	reachability bool
	digests      map[image.Digest]bool
	images       map[string]bool
}

// New returns a Catalog that knows what its Store holds.
func New(ctx context.Context, cfg Config) (*Catalog, error) {
	c := empty(cfg)
	if err := c.load(ctx); err != nil {
		return nil, fmt.Errorf("load the catalog of images: %w", err)
	}
	return c, nil
}

func empty(cfg Config) *Catalog {
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	return &Catalog{
		cfg:            cfg,
		settled:        make(chan struct{}),
		settleReported: make(chan struct{}),
		wakeups:        latch.NewNotifier(),
		unsaved:        latch.NewNotifier(),
		agents:         map[string]*agent{},
		storages:       map[storageID]*storage{},
		images:         map[string]*imageState{},
		deliveries:     map[deliveryID]*delivery{},
		imports:        map[image.Digest]int{},
		jobEnds:        map[string]latch.Notifier{},
		pruning:        pruning{refused: map[*file]time.Time{}},
		changes:        changes{digests: map[image.Digest]bool{}, images: map[string]bool{}},
		records: records{
			nodes: map[string]bool{}, storages: map[storageID]bool{}, arrivals: map[image.Digest]arrival{},
			images: map[string]imageRecord{}, snippets: map[string]Snippet{},
			signers: map[image.Digest][]image.Signer{}, unpacked: map[image.Digest][]image.Digest{}, tombstones: map[string]*tombstone{},
			unsaved: map[string]*record{},
		},
	}
}

// Run follows the agents until ctx ends. Jobs that agents have begun go on, and
// the next Catalog picks them up.
func (c *Catalog) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer c.workers.Wait()
	defer stop()
	for subject, handler := range map[string]nats.MsgHandler{bus.AllAgentEvents: c.onEvent, bus.AllAgentPresence: c.onHeartbeat} {
		subscription, err := c.cfg.Conn.Subscribe(subject, handler)
		if err != nil {
			return fmt.Errorf("listen to the agents on %s: %w", subject, err)
		}
		defer subscription.Unsubscribe() //nolint:errcheck // Only a closed connection fails here.
	}
	if err := c.cfg.Conn.Publish(bus.AllAgentsInventory, nil); err != nil {
		return fmt.Errorf("ask the agents for their inventories: %w", err)
	}
	c.workers.Go(func() { c.keepSaving(ctx) })

	started := time.Now()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for clock.Sleep(ctx, batchPause) {
		c.pass(ctx, started)
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-c.wakeups:
		}
	}
	return nil
}

// Settled is closed once the agents have sent their inventories after a start, or the wait
// for them has ended. Until then an Image keeps its current file.
func (c *Catalog) Settled() <-chan struct{} { return c.settleReported }

func (c *Catalog) isSettled() bool {
	select {
	case <-c.settled:
		return true
	default:
		return false
	}
}

func (c *Catalog) pass(ctx context.Context, started time.Time) {
	c.mu.Lock()
	now := time.Now()
	reports := c.reviewAgents(ctx, now)
	c.assignReaders(ctx, now)
	if !c.isSettled() && c.canSettle(now.Sub(started)) {
		close(c.settled)
		defer close(c.settleReported)
		c.changes.files, c.changes.reachability = true, true
	}
	c.refresh()
	c.startDeliveries(ctx)
	if c.isSettled() {
		c.startDeletions(ctx, now)
		c.startSignatureChecks(ctx, now)
		c.startDownloads(ctx, now)
		c.startPruning(ctx, now)
	}
	changed := c.takeChangedImages()
	c.mu.Unlock()

	for _, report := range reports {
		c.runCallbacks(report)
	}
	if len(changed) > 0 && c.cfg.OnChange != nil {
		c.cfg.OnChange(changed)
	}
}

func (c *Catalog) canSettle(waited time.Duration) bool {
	if waited >= settleLimit {
		return true
	}
	for _, a := range c.agents {
		if a.alive && !c.hasListed(a) || !a.allStoragesUsable() && waited < discoveryWait {
			return false
		}
	}
	return waited >= discoveryWait || c.records.knewAgents
}

func (c *Catalog) takeChangedImages() []string {
	if c.changes.reachability || len(c.changes.digests) > 0 {
		for name, img := range c.images {
			if c.changes.reachability || img.involves(c.changes.digests) {
				c.changes.images[name] = true
			}
		}
	}
	changed := slices.Sorted(maps.Keys(c.changes.images))
	c.changes.reachability = false
	clear(c.changes.digests)
	clear(c.changes.images)
	return changed
}

// update changes the catalog from outside the loop, and wakes the loop.
func (c *Catalog) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.wakeups.Notify()
}

func (c *Catalog) audit(entry api.Audit) {
	if c.cfg.OnAudit != nil {
		entry.Version, entry.Time = api.AuditVersion, time.Now()
		c.cfg.OnAudit(entry)
	}
}

func ask[Request, Result any](ctx context.Context, c *Catalog, call bus.AgentCall[Request, Result], node string, request Request) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return call.Ask(ctx, c.cfg.Conn, node, request)
}
