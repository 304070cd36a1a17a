// Package catalog is the orchestrator's whole dealing with agents and image
// files: what each node holds, which file an Image means, and getting it to
// the node that needs it.
//
// Messages only record facts and wake one loop. That loop draws the
// conclusions, starts the requests to agents and makes the callbacks.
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

	// rollCall is how long a start waits for agents that it has no record of,
	// and settleLimit how long for the inventories of those that it hears.
	rollCall    = bus.HeartbeatInterval + tick
	settleLimit = 2 * bus.HeartbeatInterval
)

// Config is what a Catalog needs. Each callback may be nil. Callbacks run with
// no lock held, so they may call the Catalog, and they should return quickly.
type Config struct {
	// Conn reaches the agents' subjects.
	Conn   *nats.Conn
	Memory Memory
	Log    *slog.Logger

	// OnChange names the Images whose Choice, files or deliveries changed.
	OnChange func(images []string)
	// OnGuests passes on that guests' configs changed on a node.
	OnGuests func(node string, changes bus.GuestChanges)
	// OnAgent tells that a node's agent came or fell silent.
	OnAgent func(node string, alive bool)
	// OnAudit receives what is worth a line of history.
	OnAudit func(bus.Audit)
	// InUse reports whether a guest runs the image, may go back to it or is about
	// to get it; in doubt, it says yes. Without it nothing is pruned.
	InUse func(image.Digest) bool
}

// Catalog follows the agents. Its methods are safe for concurrent use, and
// those that take no context never wait for the network.
type Catalog struct {
	cfg     Config
	settled chan struct{}
	// told is closed after settled, once the callbacks have had the agents' first news.
	told    chan struct{}
	wakeups latch.Bell
	unsaved latch.Bell
	workers sync.WaitGroup

	mu         sync.RWMutex
	agents     map[string]*agent
	shelves    map[shelfID]*shelf
	families   map[string]*family
	deliveries map[deliveryID]*delivery
	jobEnds    map[string]latch.Bell
	records    records
	index      index
	pruning    pruning
	news       news
}

// news is what has happened since the loop last looked.
type news struct {
	// files means that the index and the choices are out of date.
	files bool
	// reach means that any file may have come into a node's reach, or left it.
	reach   bool
	digests map[image.Digest]bool
	images  map[string]bool
}

// New returns a Catalog that knows what its Memory holds.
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
		cfg:        cfg,
		settled:    make(chan struct{}),
		told:       make(chan struct{}),
		wakeups:    latch.NewBell(),
		unsaved:    latch.NewBell(),
		agents:     map[string]*agent{},
		shelves:    map[shelfID]*shelf{},
		families:   map[string]*family{},
		deliveries: map[deliveryID]*delivery{},
		jobEnds:    map[string]latch.Bell{},
		pruning:    pruning{refused: map[*holding]time.Time{}},
		news:       news{digests: map[image.Digest]bool{}, images: map[string]bool{}},
		records: records{
			nodes: map[string]bool{}, shelves: map[shelfID]bool{}, arrivals: map[image.Digest]arrival{},
			images: map[string]imageRecord{}, unsaved: map[string]*record{},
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

// Settled is closed once the agents have had their say after a start. Until
// then an Image stays with the file that it had.
func (c *Catalog) Settled() <-chan struct{} { return c.told }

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
	if !c.isSettled() && c.heardEnough(now.Sub(started)) {
		close(c.settled)
		defer close(c.told)
		c.news.files, c.news.reach = true, true
	}
	c.refresh()
	c.startDeliveries(ctx)
	if c.isSettled() {
		c.startDownloads(ctx, now)
		c.startPruning(ctx, now)
	}
	changed := c.takeChangedImages()
	c.mu.Unlock()

	for _, report := range reports {
		c.tell(report)
	}
	if len(changed) > 0 && c.cfg.OnChange != nil {
		c.cfg.OnChange(changed)
	}
}

func (c *Catalog) heardEnough(waited time.Duration) bool {
	if waited >= settleLimit {
		return true
	}
	for _, a := range c.agents {
		if a.alive && !c.hasListed(a) || !a.seesAll() && waited < rollCall {
			return false
		}
	}
	return waited >= rollCall || c.records.knewAgents
}

func (c *Catalog) takeChangedImages() []string {
	if c.news.reach || len(c.news.digests) > 0 {
		for name, f := range c.families {
			if c.news.reach || f.involves(c.news.digests) {
				c.news.images[name] = true
			}
		}
	}
	changed := slices.Sorted(maps.Keys(c.news.images))
	c.news.reach = false
	clear(c.news.digests)
	clear(c.news.images)
	return changed
}

// update changes the catalog from outside the loop, and has the loop look.
func (c *Catalog) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.wakeups.Ring()
}

func (c *Catalog) audit(entry bus.Audit) {
	if c.cfg.OnAudit != nil {
		entry.Version, entry.Time = bus.AuditVersion, time.Now()
		c.cfg.OnAudit(entry)
	}
}

func ask[Request, Result any](ctx context.Context, c *Catalog, call bus.AgentCall[Request, Result], node string, request Request) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return call.Ask(ctx, c.cfg.Conn, node, request)
}
