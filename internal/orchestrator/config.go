package orchestrator

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/orchestrator/controller"
	"pve-operator/internal/orchestrator/notify"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/pve"
)

// What holds where a Config is silent.
const (
	DefaultInstallation = "default"
	DefaultPool         = "pve-operator"
	DefaultStayUp       = 30 * time.Second
	DefaultPerNode      = 4
	DefaultPerStorage   = 2
	DefaultHolderVMIDs  = 900_000
	DefaultStagingVMIDs = 950_000
	DefaultRangeSize    = 50_000
)

// Config is what an orchestrator needs. Only Conn and Proxmox are required.
type Config struct {
	// Conn reaches JetStream, the API's subjects and the agents.
	Conn *nats.Conn
	// Replicas is the number of copies of the store on a NATS cluster.
	Replicas int
	// Sole says that NATS runs in this process, so there can be no standby.
	// Otherwise StateDir lets a restarted leader take its lease back at once.
	Sole     bool
	StateDir string
	// LeaseTTL is how long a standby waits for a silent leader.
	LeaseTTL time.Duration
	Proxmox  pve.Options

	// Installation tells our marks from those of another orchestrator.
	Installation string
	// Pool holds the holders and staging guests.
	Pool string
	// GuestVMIDs is the first vmid given to guests. Zero asks Proxmox.
	GuestVMIDs int
	// HolderVMIDs and StagingVMIDs each begin a range of RangeSize vmids.
	HolderVMIDs  int
	StagingVMIDs int
	RangeSize    int
	// SelfVMID is the guest that the orchestrator runs in, and never stops.
	// Zero finds it by the machine's UUID and MAC addresses.
	SelfVMID int

	// SecretDirs are searched in order for the file that {secret: NAME} means.
	SecretDirs []string
	HooksDir   string
	// Webhooks carries the requests of Notifiers.
	Webhooks http.RoundTripper

	// StayUp is how long a guest with no other check must run to be healthy.
	StayUp time.Duration
	// PerNode and PerStorage limit the slow steps that run at once.
	PerNode    int
	PerStorage int
	Timing     Timing

	Log     *slog.Logger
	Metrics prometheus.Registerer
	// NoGuestMetrics leaves out the series that there is one of for each guest.
	NoGuestMetrics bool
	// Mux gets the service discovery endpoint for the agents.
	Mux *http.ServeMux

	// Planner stands in for plan.Compute, so that tests can see each input.
	Planner func(input.Input) plan.Plan

	// Prepare is called with each term's store, before that is read.
	Prepare func(context.Context, *store.Store) error
	// Leading is given the way to copy the store when a term begins, and nil when it ends.
	Leading func(Export)
	// Ready is called once requests are answered, or the lease is another's.
	Ready func()
	// Beat is called every few seconds while the orchestrator is not stuck.
	Beat func()
	// Check is given the checks for /healthz.
	Check func(name string, check func() error)
	// Caller returns the credential behind a request.
	Caller func(nats.Header) bus.Caller
	// Handlers returns the leader's further verbs: doctor and credentials.
	Handlers func(client *pve.Client, images *catalog.Catalog, undocumented func() []api.Undocumented) map[api.Verb]bus.Handler
}

// Timing holds the intervals of the orchestrator.
type Timing = controller.Timing

func (c Config) withDefaults() Config {
	c.Installation = cmp.Or(c.Installation, DefaultInstallation)
	c.Pool = cmp.Or(c.Pool, DefaultPool)
	c.HolderVMIDs = cmp.Or(c.HolderVMIDs, DefaultHolderVMIDs)
	c.StagingVMIDs = cmp.Or(c.StagingVMIDs, DefaultStagingVMIDs)
	c.RangeSize = cmp.Or(c.RangeSize, DefaultRangeSize)
	c.StayUp = cmp.Or(c.StayUp, DefaultStayUp)
	c.PerNode = cmp.Or(c.PerNode, DefaultPerNode)
	c.PerStorage = cmp.Or(c.PerStorage, DefaultPerStorage)
	c.Timing = Timing{
		Survey: cmp.Or(c.Timing.Survey, 5*time.Second),
		Sweep:  cmp.Or(c.Timing.Sweep, 6*time.Second),
		Poll:   cmp.Or(c.Timing.Poll, time.Minute),
		Retry:  cmp.Or(c.Timing.Retry, time.Second),
		Probe:  cmp.Or(c.Timing.Probe, 500*time.Millisecond),
		Hook:   cmp.Or(c.Timing.Hook, 10*time.Minute),
	}
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	if c.Metrics == nil {
		c.Metrics = prometheus.NewRegistry()
	}
	if c.Webhooks == nil {
		c.Webhooks = notify.NewTransport()
	}
	if c.Planner == nil {
		c.Planner = plan.Compute
	}
	if c.Prepare == nil {
		c.Prepare = func(context.Context, *store.Store) error { return nil }
	}
	if c.Leading == nil {
		c.Leading = func(Export) {}
	}
	if c.Ready == nil {
		c.Ready = func() {}
	}
	if c.Beat == nil {
		c.Beat = func() {}
	}
	if c.Check == nil {
		c.Check = func(string, func() error) {}
	}
	if c.Caller == nil {
		c.Caller = func(nats.Header) bus.Caller { return bus.Caller{} }
	}
	return c
}

func (c Config) controller(resign context.CancelCauseFunc) controller.Config {
	return controller.Config{
		Conn: c.Conn, Log: c.Log, Planner: c.Planner, Installation: c.Installation, Pool: c.Pool,
		GuestVMIDs: c.GuestVMIDs, HolderVMIDs: c.HolderVMIDs, StagingVMIDs: c.StagingVMIDs, RangeSize: c.RangeSize, SelfVMID: c.SelfVMID,
		SecretDirs: c.SecretDirs, HooksDir: c.HooksDir, StayUp: c.StayUp, PerNode: c.PerNode, PerStorage: c.PerStorage, Timing: c.Timing,
		Ready: c.Ready, Resign: resign,
	}
}
