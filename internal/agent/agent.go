// Package agent is pve-agent: it tells the orchestrator which images a node's
// storages hold and which of its guests were edited, and does the work on files
// that Proxmox's API cannot. It decides nothing, and holds no Proxmox token.
package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"pve-operator/internal/agent/fileserver"
	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/inventory"
	"pve-operator/internal/agent/jobs"
	"pve-operator/internal/agent/metrics"
	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/bus"
	"pve-operator/internal/daemon"
)

// exitGrace is how long an exit waits for work that a dead share may hold for ever.
const exitGrace = 3 * time.Second

type agent struct {
	Config
	pve        pmxcfs.Dir
	metrics    *metrics.Metrics
	publisher  *eventPublisher
	inventory  *inventory.Inventory
	jobs       *jobs.Runner
	fileServer *fileserver.Server
	transfers  net.Listener // nil if they are off

	credentials    []byte // the file that the connection was made with
	beatNow        chan struct{}
	requestSlots   chan struct{}
	guestsReadAt   atomic.Pointer[time.Time]
	clusterAddress atomic.Pointer[string]
}

// Run is the agent of one node, until ctx ends. It fails only at start-up.
func Run(ctx context.Context, config Config) error {
	config = config.withDefaults()
	if err := config.check(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if config.InProcess != nil {
		ctx = transfer.WithDialer(ctx, config.InProcess.Dial)
	}
	a, err := newAgent(ctx, config)
	if err != nil {
		return err
	}
	if a.InProcess != nil {
		a.transfers = a.InProcess.Transfers
	} else if a.TransferListen != "" {
		if a.transfers, err = daemon.Listen("transfer-listen", a.TransferListen); err != nil {
			return err
		}
		defer a.transfers.Close()
	}
	if err := a.connect(ctx); err != nil {
		return err
	}
	defer a.publisher.close()

	var running sync.WaitGroup
	running.Go(func() { a.followCredentials(ctx) })
	running.Go(func() {
		a.followCluster(ctx)
		a.inventory.Wait()
		a.jobs.Wait()
	})
	if a.transfers != nil {
		running.Go(func() { a.fileServer.Serve(ctx, a.transfers) })
	}
	a.Ready()
	a.sendHeartbeats(ctx)
	waitAtMost(exitGrace, running.Wait)
	return nil
}

func newAgent(ctx context.Context, config Config) (_ *agent, err error) {
	cacheDir, downloadsDir := filepath.Join(config.StateDir, "storages"), filepath.Join(config.StateDir, "downloads")
	if err := cmp.Or(makeWritable(cacheDir), makeWritable(downloadsDir)); err != nil {
		return nil, daemon.Settingf("state-dir", "%v; name a folder that the agent can write to", err)
	}
	author := folder.Author{Node: config.Node, Run: rand.Text()[:12], Reserve: config.Reserve}
	a := &agent{
		Config: config, pve: pmxcfs.Dir(config.PVEDir), metrics: metrics.New(config.Metrics),
		beatNow: make(chan struct{}, 1), requestSlots: make(chan struct{}, maxRequests),
	}
	a.clusterAddress.Store(new(string))
	a.publisher = &eventPublisher{metrics: a.metrics, header: bus.AgentHeader{Version: bus.AgentFormat, Node: a.Node, Run: author.Run}}
	a.inventory = inventory.New(inventory.Config{
		Author: author, CacheDir: cacheDir, Unwatched: a.InProcess != nil,
		Rescan: a.Rescan, Settle: a.Settle, HangLimit: a.HangLimit, UnpackLimit: a.UnpackLimit,
		Publish: a.publisher.publishAll, StateChanged: a.beatSoon, Log: a.Log, Metrics: a.metrics,
	})
	a.jobs = jobs.New(ctx, jobs.Config{
		Author: author, Inventory: a.inventory, PVE: a.pve, StateDir: downloadsDir,
		Limit: a.UnpackLimit, StallLimit: a.StallLimit, Throttle: jobs.NewThrottle(a.Bandwidth), Log: a.Log, Metrics: a.metrics,
		JobEnded: func(job bus.AgentJobStatus) { a.publisher.publish(bus.AgentEvent{Kind: bus.AgentJobEnded, Job: &job}) },
	})
	if a.fileServer, err = fileserver.New(a.jobs); err != nil {
		return nil, err
	}
	return a, config.Metrics.Register(a.inventory)
}

func makeWritable(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return unix.Access(dir, unix.W_OK)
}

func waitAtMost(limit time.Duration, wait func()) {
	done := make(chan struct{})
	go func() {
		wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}

// every calls step now and then at each interval, until ctx ends.
func every(ctx context.Context, interval time.Duration, step func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		step()
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}
