// Package catalog is the orchestrator's whole dealing with agents and image
// files: what each node holds, which file an Image means, and getting it to
// the node that needs it.
package catalog

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/spec"
)

// Memory keeps records across restarts. Keys are valid NATS KV keys, and a
// value stays well below the size of one NATS message.
type Memory interface {
	Load(ctx context.Context) (map[string][]byte, error)
	Save(ctx context.Context, key string, value []byte) error
	Delete(ctx context.Context, key string) error
}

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
	// to get it. Without it nothing is pruned.
	InUse func(image.Digest) bool
}

// Agent is what is known of one node's agent.
type Agent struct {
	Node           string
	Alive          bool
	LastContact    time.Time
	Release        string
	MetricsAddress string
	// WatchesGuests is true while the agent is alive and reports config changes.
	WatchesGuests bool
	Storages      []bus.NodeStorage
}

// ErrChanged means that a file is no longer the one that was located.
var ErrChanged = errors.New("the image file changed")

var errUnfinished = errors.New("the catalog cannot do this yet")

// Catalog follows the agents. Its methods are safe for concurrent use, and
// those that take no context never wait for the network.
type Catalog struct {
	cfg     Config
	settled chan struct{}
}

// New returns a Catalog that knows what its Memory holds.
func New(_ context.Context, cfg Config) (*Catalog, error) {
	return &Catalog{cfg: cfg, settled: make(chan struct{})}, nil
}

// Run follows the agents until ctx ends.
func (c *Catalog) Run(ctx context.Context) error { close(c.settled); <-ctx.Done(); return nil }

// Settled is closed once the agents have had their say after a start.
func (c *Catalog) Settled() <-chan struct{} { return c.settled }

// SetImages replaces the Image documents. Choose reflects them when it returns.
func (c *Catalog) SetImages([]spec.Image) {}

// Choose returns what the named Image resolves to.
func (c *Catalog) Choose(string) supply.Choice { return supply.Choice{} }

// Preview returns what a document would resolve to, and changes nothing.
func (c *Catalog) Preview(spec.Image) supply.Choice { return supply.Choice{} }

// Locate says how a need stands, and starts nothing.
func (c *Catalog) Locate(supply.Need) supply.Delivery { return supply.Delivery{} }

// Provide is Locate that also has agents meet the need.
func (c *Catalog) Provide(supply.Need) supply.Delivery { return supply.Delivery{} }

// Identify returns the image that a volume id holds, as node sees it.
func (c *Catalog) Identify(_, _ string) (image.Digest, bool) { return "", false }

// Confirm returns nil if the file is as it was when it was located, an
// ErrChanged if it is not, and any other error if no agent can tell.
func (c *Catalog) Confirm(context.Context, supply.Location) error { return errUnfinished }

// SnippetStorage returns a storage that takes snippets on all the nodes.
func (c *Catalog) SnippetStorage([]string) (string, error) { return "", errUnfinished }

// WriteSnippet puts STORAGE:snippets/NAME in reach of all the nodes.
func (c *Catalog) WriteSnippet(context.Context, []string, bus.SnippetRequest) error {
	return errUnfinished
}

// Files lists every image file, by node and volume id.
func (c *Catalog) Files() []bus.FileStatus { return nil }

// Agents lists every agent that was ever heard, by node.
func (c *Catalog) Agents() []Agent { return nil }

// Alive reports whether node's agent is being heard.
func (c *Catalog) Alive(string) bool { return false }
