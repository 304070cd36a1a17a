package jobs

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"pve-operator/internal/bus"
)

const (
	maxRunningJobs = 256
	maxEndedJobs   = 256 // that are remembered
	maxJobID       = 200
)

var (
	errCanceled = bus.AgentCanceled.Errorf("the job was canceled")
	errStopping = bus.AgentUnavailable.Errorf("the agent is stopping")
)

type job struct {
	progress
	cancel context.CancelCauseFunc
	status bus.AgentJobStatus // under the Runner's lock
}

type progress struct{ done, total atomic.Int64 }

func (j *job) report() bus.AgentJobStatus {
	status := j.status
	status.Bytes, status.Total = j.done.Load(), j.total.Load()
	return status
}

type work func(context.Context, *progress) (bus.ImageFile, error)

// Run starts a job unless it is known, and reports on it.
func (r *Runner) Run(request bus.AgentJob) (bus.AgentJobStatus, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.jobs[request.ID]; known != nil {
		return known.report(), nil
	}
	kind, do, err := r.workFor(request)
	switch {
	case err != nil:
		return bus.AgentJobStatus{}, err
	case r.ctx.Err() != nil:
		return bus.AgentJobStatus{}, errStopping
	case len(r.jobs)-len(r.ended) >= maxRunningJobs:
		return bus.AgentJobStatus{}, bus.AgentUnavailable.Errorf("the agent has %d jobs already; ask again later", maxRunningJobs)
	}
	ctx, cancel := context.WithCancelCause(r.ctx)
	j := &job{cancel: cancel, status: bus.AgentJobStatus{ID: request.ID, Kind: kind, State: bus.AgentJobRunning}}
	r.jobs[request.ID] = j
	r.running.Go(func() {
		defer cancel(nil)
		file, err := r.measured(kind, func() (bus.ImageFile, error) {
			file, err := do(ctx, &j.progress)
			if err != nil && r.ctx.Err() != nil {
				return file, errStopping
			} else if err != nil {
				return file, cmp.Or(context.Cause(ctx), err)
			}
			return file, nil
		})
		r.JobEnded(r.end(j, file, bus.AsAgentError(err)))
	})
	return j.report(), nil
}

func (r *Runner) workFor(request bus.AgentJob) (kind bus.MadeBy, do work, err error) {
	kinds := 0
	if job := request.Prepare; job != nil {
		kinds, kind = kinds+1, bus.MadeByPrepare
		do = func(ctx context.Context, p *progress) (bus.ImageFile, error) { return r.prepare(ctx, *job, p) }
	}
	if job := request.Copy; job != nil {
		kinds, kind = kinds+1, bus.MadeByCopy
		do = func(ctx context.Context, p *progress) (bus.ImageFile, error) { return r.copy(ctx, *job, p) }
	}
	if job := request.Download; job != nil {
		kinds, kind = kinds+1, bus.MadeByDownload
		do = func(ctx context.Context, p *progress) (bus.ImageFile, error) { return r.download(ctx, *job, p) }
	}
	if job := request.Pull; job != nil {
		kinds, kind = kinds+1, bus.MadeByDownload
		do = func(ctx context.Context, p *progress) (bus.ImageFile, error) { return r.pull(ctx, *job, p) }
	}
	if job := request.Fit; job != nil {
		kinds, kind = kinds+1, bus.MadeByFit
		do = func(ctx context.Context, p *progress) (bus.ImageFile, error) { return r.fit(ctx, *job, p) }
	}
	if kinds != 1 || request.ID == "" || len(request.ID) > maxJobID {
		return "", nil, bus.AgentInvalid.Errorf("a job needs an id of up to %d bytes, and exactly one of prepare, copy, download, pull and fit", maxJobID)
	}
	return kind, do, nil
}

func (r *Runner) end(j *job, file bus.ImageFile, failure *bus.AgentError) bus.AgentJobStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	if failure != nil {
		j.status.State, j.status.Error = bus.AgentJobFailed, failure
	} else {
		j.status.State, j.status.File = bus.AgentJobDone, &file
	}
	if r.ended = append(r.ended, j.status.ID); len(r.ended) > maxEndedJobs {
		delete(r.jobs, r.ended[0])
		r.ended = r.ended[1:]
	}
	return j.report()
}

// Cancel stops a job, if it runs.
func (r *Runner) Cancel(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if j := r.jobs[id]; j != nil {
		j.cancel(errCanceled)
	}
}

// Running reports on the jobs that have not ended.
func (r *Runner) Running() (statuses []bus.AgentJobStatus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, j := range r.jobs {
		if j.status.State == bus.AgentJobRunning {
			statuses = append(statuses, j.report())
		}
	}
	slices.SortFunc(statuses, func(a, b bus.AgentJobStatus) int { return cmp.Compare(a.ID, b.ID) })
	return statuses
}
