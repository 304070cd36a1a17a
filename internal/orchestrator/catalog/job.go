package catalog

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/clock"
	"pve-operator/internal/orchestrator/latch"
)

const (
	jobPoll = time.Second
	// reportLimit is short, since an agent reports on a job from memory.
	reportLimit = 4 * time.Second
	// announceLimit is how long a finished job's file may take to be announced.
	announceLimit = 10 * time.Second
)

// runJob is followJob that also waits for the file's announcement.
func (c *Catalog) runJob(ctx context.Context, node, purpose string, job bus.AgentJob, progress func(string)) (bus.ImageFile, error) {
	made, err := c.followJob(ctx, node, purpose, job, progress)
	if err != nil {
		return made, err
	}
	return made, c.awaitFile(ctx, node, made)
}

// followJob has an agent do a job, and waits for its end. Jobs with the same purpose are
// attempts at the same thing: one that an earlier orchestrator began is followed, not begun again.
func (c *Catalog) followJob(ctx context.Context, node, purpose string, job bus.AgentJob, progress func(string)) (bus.ImageFile, error) {
	ended := latch.NewNotifier()
	c.update(func() {
		job.ID = c.jobID(node, purpose)
		c.jobEnds[job.ID] = ended
	})
	defer c.update(func() { delete(c.jobEnds, job.ID) })

	for {
		asking, stop := context.WithTimeout(ctx, reportLimit)
		state, err := bus.AgentRunJob.Ask(asking, c.cfg.Conn, node, job)
		stop()
		switch {
		case errors.Is(context.Cause(ctx), errAbandoned):
			_, err := ask(context.WithoutCancel(ctx), c, bus.AgentCancelJob, node, bus.CancelAgentJobRequest{ID: job.ID})
			return bus.ImageFile{}, errors.Join(errAbandoned, err)
		case err != nil:
			return bus.ImageFile{}, err
		case state.State == bus.AgentJobDone && state.File != nil:
			return *state.File, nil
		case state.State == bus.AgentJobFailed && state.Error != nil:
			return bus.ImageFile{}, state.Error
		case state.State != bus.AgentJobRunning:
			return bus.ImageFile{}, fmt.Errorf("the agent on %s gave a malformed report on its job", node)
		}
		progress(progressText(state))
		select {
		case <-ctx.Done():
		case <-ended:
		case <-time.After(jobPoll):
		}
	}
}

// errAbandoned, as the cause of a context's end, stops the agent's job too.
var errAbandoned = errors.New("the job is no longer wanted")

func (c *Catalog) jobID(node, purpose string) string {
	prefix := fmt.Sprintf("%.8x-", sha256.Sum256([]byte(purpose)))
	if a := c.agents[node]; a != nil {
		for i, running := range a.beat.Jobs {
			if strings.HasPrefix(running.ID, prefix) && c.jobEnds[running.ID] == nil {
				a.beat.Jobs[i].ID = "" // a failure is to be followed by a new attempt
				return running.ID
			}
		}
	}
	return prefix + rand.Text()[:8]
}

// awaitFile waits for the event that announces a job's file. The job's own reply is not
// recorded, since its order among the events is unknown.
func (c *Catalog) awaitFile(ctx context.Context, node string, announced bus.ImageFile) error {
	asked := false
	for start := time.Now(); !c.isIndexed(node, announced); {
		switch waited := time.Since(start); {
		case waited > announceLimit:
			return fmt.Errorf("the agent on %s made %s, but has not announced it", node, clip(announced.Volume))
		case waited > jobPoll && !asked:
			asked = true
			c.askInventory(ctx, node)
		case !clock.Sleep(ctx, 2*batchPause):
			return ctx.Err()
		}
	}
	return nil
}

func (c *Catalog) isIndexed(node string, announced bus.ImageFile) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, f := range c.index.byImage[announced.Identity()] {
		if f.Volume == announced.Volume && (f.announcer == node || f.storage.shared()) {
			return true
		}
	}
	return false
}

// progressText is coarse, since each change of it makes the Image's guests be looked at.
func progressText(state bus.AgentJobStatus) string {
	const step = 64 << 20
	switch {
	case state.Total > 0 && state.Bytes > 0:
		return fmt.Sprintf(", %d%%", int(10*min(float64(state.Bytes)/float64(state.Total), 1))*10)
	case state.Bytes >= step:
		return fmt.Sprintf(", %d MiB", state.Bytes/step*step>>20)
	}
	return ""
}

func codeOf(err error) bus.AgentErrorCode {
	if refusal, ok := errors.AsType[*bus.AgentError](err); ok {
		return refusal.Code
	}
	return bus.AgentUnavailable
}
