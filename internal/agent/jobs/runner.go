// Package jobs makes and deletes files in a node's storages: importable
// forms of images, copies, downloads, pulls, pushes and snippets. A file appears whole
// or not at all, and never in place of another. Only Delete removes a file that
// no agent made.
package jobs

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/inventory"
	"pve-operator/internal/agent/metrics"
	"pve-operator/internal/agent/oci"
	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/bus"
)

// Config is what a Runner needs.
type Config struct {
	Author    folder.Author
	Inventory *inventory.Inventory
	PVE       pmxcfs.Dir
	StateDir  string // exists, and is the Runner's own
	Limit     int64  // the most that one file may unpack to, or a transfer bring
	Throttle  *Throttle
	// StallLimit is how long a transfer may bring nothing.
	StallLimit time.Duration

	// JobEnded is told of each job's end.
	JobEnded func(bus.AgentJobStatus)
	Log      *slog.Logger
	Metrics  *metrics.Metrics
}

// Runner does an agent's work on files.
type Runner struct {
	Config
	ctx       context.Context // of the agent: jobs outlive the requests that start them
	running   sync.WaitGroup
	permits   permits
	manifests oci.DocumentCache

	mu    sync.Mutex
	jobs  map[string]*job
	ended []string // oldest first
}

// New returns a Runner whose jobs end with ctx.
func New(ctx context.Context, config Config) *Runner {
	return &Runner{Config: config, ctx: ctx, jobs: map[string]*job{}}
}

// Wait returns once no job runs. Call it after the context has ended.
func (r *Runner) Wait() {
	r.Running() // takes the lock, so a job that is being started has been counted
	r.running.Wait()
}

// measured counts, times and logs one piece of work.
func (r *Runner) measured(kind bus.MadeBy, work func() (bus.ImageFile, error)) (bus.ImageFile, error) {
	running, start := r.Metrics.JobsRunning.WithLabelValues(string(kind)), time.Now()
	running.Inc()
	defer running.Dec()
	file, err := work()
	failure := bus.AsAgentError(err)
	r.Metrics.Jobs.WithLabelValues(string(kind), metrics.Result(failure)).Inc()
	if failure != nil {
		r.Log.Warn("job failed", "kind", kind, "code", failure.Code, "error", failure.Message)
		return bus.ImageFile{}, err
	}
	r.Metrics.JobSeconds.WithLabelValues(string(kind)).Observe(time.Since(start).Seconds())
	r.Log.Info("job done", "kind", kind, "volume", file.Volume, "took", time.Since(start).Round(time.Millisecond))
	return file, nil
}
