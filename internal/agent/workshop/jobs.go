package workshop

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
	status bus.AgentJobStatus // under the workshop's lock
}

type progress struct{ done, total atomic.Int64 }

func (j *job) report() bus.AgentJobStatus {
	status := j.status
	status.Bytes, status.Total = j.done.Load(), j.total.Load()
	return status
}

type work func(context.Context, *progress) (bus.ImageFile, error)

// Run starts a job unless it is known, and reports on it.
func (w *Workshop) Run(request bus.AgentJob) (bus.AgentJobStatus, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if known := w.jobs[request.ID]; known != nil {
		return known.report(), nil
	}
	kind, do, err := w.workFor(request)
	switch {
	case err != nil:
		return bus.AgentJobStatus{}, err
	case w.ctx.Err() != nil:
		return bus.AgentJobStatus{}, errStopping
	case len(w.jobs)-len(w.ended) >= maxRunningJobs:
		return bus.AgentJobStatus{}, bus.AgentUnavailable.Errorf("the agent has %d jobs already; ask again later", maxRunningJobs)
	}
	ctx, cancel := context.WithCancelCause(w.ctx)
	j := &job{cancel: cancel, status: bus.AgentJobStatus{ID: request.ID, Kind: kind, State: bus.AgentJobRunning}}
	w.jobs[request.ID] = j
	w.running.Go(func() {
		defer cancel(nil)
		file, err := w.measured(kind, func() (bus.ImageFile, error) {
			file, err := do(ctx, &j.progress)
			if err != nil && w.ctx.Err() != nil {
				return file, errStopping
			} else if err != nil {
				return file, cmp.Or(context.Cause(ctx), err)
			}
			return file, nil
		})
		w.JobEnded(w.end(j, file, bus.AsAgentError(err)))
	})
	return j.report(), nil
}

func (w *Workshop) workFor(request bus.AgentJob) (kind bus.MadeBy, do work, err error) {
	kinds := 0
	if job := request.Prepare; job != nil {
		kinds, kind = kinds+1, bus.MadeByPrepare
		do = func(ctx context.Context, p *progress) (bus.ImageFile, error) { return w.prepare(ctx, *job, p) }
	}
	if job := request.Copy; job != nil {
		kinds, kind = kinds+1, bus.MadeByCopy
		do = func(ctx context.Context, p *progress) (bus.ImageFile, error) { return w.copy(ctx, *job, p) }
	}
	if job := request.Download; job != nil {
		kinds, kind = kinds+1, bus.MadeByDownload
		do = func(ctx context.Context, p *progress) (bus.ImageFile, error) { return w.download(ctx, *job, p) }
	}
	if kinds != 1 || request.ID == "" || len(request.ID) > maxJobID {
		return "", nil, bus.AgentInvalid.Errorf("a job needs an id of up to %d bytes, and exactly one of prepare, copy and download", maxJobID)
	}
	return kind, do, nil
}

func (w *Workshop) end(j *job, file bus.ImageFile, failure *bus.AgentError) bus.AgentJobStatus {
	w.mu.Lock()
	defer w.mu.Unlock()
	if failure != nil {
		j.status.State, j.status.Error = bus.AgentJobFailed, failure
	} else {
		j.status.State, j.status.File = bus.AgentJobDone, &file
	}
	if w.ended = append(w.ended, j.status.ID); len(w.ended) > maxEndedJobs {
		delete(w.jobs, w.ended[0])
		w.ended = w.ended[1:]
	}
	return j.report()
}

// Cancel stops a job, if it runs.
func (w *Workshop) Cancel(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if j := w.jobs[id]; j != nil {
		j.cancel(errCanceled)
	}
}

// Running reports on the jobs that have not ended.
func (w *Workshop) Running() (statuses []bus.AgentJobStatus) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, j := range w.jobs {
		if j.status.State == bus.AgentJobRunning {
			statuses = append(statuses, j.report())
		}
	}
	slices.SortFunc(statuses, func(a, b bus.AgentJobStatus) int { return cmp.Compare(a.ID, b.ID) })
	return statuses
}
