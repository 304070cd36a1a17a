package catalog

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/clock"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
)

const (
	// wantedFor is how long a failing delivery is retried after the last Provide.
	wantedFor     = 5 * time.Minute
	maxRetryPause = 30 * time.Second
	// quietFailures is how many failures in a row still count as work in progress.
	quietFailures = 4
	// maxJobsPerDelivery is more than the copy and the unpacking that one can take.
	maxJobsPerDelivery = 4
)

// deliveryID is the same for all the nodes that one file would serve.
type deliveryID struct {
	digest image.Digest
	use    image.Use
	to     storageID
}

type delivery struct {
	need    supply.Need
	wanted  time.Time
	started bool
	state   *status.Condition
}

// Provide is Locate that also has agents meet the need. Call it again whenever
// OnChange names the Image, for as long as the need lasts.
func (c *Catalog) Provide(need supply.Need) supply.Delivery {
	if state := c.Locate(need); state.Wait == nil {
		return state
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	state, way := c.locate(need)
	if way != nil {
		id := deliveryID{need.Digest, need.Use, way.to.storageID}
		if c.deliveries[id] == nil {
			c.deliveries[id] = &delivery{need: need}
			c.wakeups.Notify()
		}
		c.deliveries[id].wanted = time.Now()
	}
	return state
}

func (c *Catalog) startDeliveries(ctx context.Context) {
	for id, d := range c.deliveries {
		if !d.started {
			d.started = true
			c.workers.Go(func() { c.deliver(ctx, id, d) })
		}
	}
}

// deliveryJob is a route's job, in terms that stay valid without the lock.
type deliveryJob struct {
	summary    string
	worker     string
	storage    string
	source     *file
	copies     bool
	compresses bool
}

// deliver runs jobs until the need is met, has no route here any more, or is forgotten.
func (c *Catalog) deliver(ctx context.Context, id deliveryID, d *delivery) {
	for failures, jobs := 0, 0; ; {
		next, ok := c.nextDeliveryJob(id, d, failures)
		if !ok || ctx.Err() != nil {
			return
		}
		announced, err := c.runDeliveryJob(ctx, id, next, func(progress string) {
			// A retry that has got nowhere yet must not hide the failure before it.
			if failures == 0 || progress != "" {
				c.setState(id, d, &status.Condition{Reason: status.ImagePreparing, Message: next.summary + progress})
			}
		})
		if jobs++; err == nil && jobs > maxJobsPerDelivery && c.Locate(d.need).Wait != nil {
			err = errors.New("the agent's result is not a file that Proxmox can use")
		}
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			failures = 0
			c.cfg.Log.Info("an agent made a file", "node", next.worker, "volume", announced.Volume, "digest", id.digest)
		default:
			failures, jobs = failures+1, jobs-1
			c.cfg.Log.Warn("could not deliver an image", "node", next.worker, "step", next.summary, "error", err)
			c.setState(id, d, failed(next.summary, err, failures))
			clock.Sleep(ctx, clock.Backoff(time.Second, maxRetryPause, failures))
		}
	}
}

// nextDeliveryJob ends the delivery if there is none. Each failure moves on to another sender.
func (c *Catalog) nextDeliveryJob(id deliveryID, d *delivery, failures int) (next deliveryJob, ok bool) {
	c.update(func() {
		_, way := c.locate(d.need)
		if way == nil || way.to.storageID != id.to || failures > 0 && time.Since(d.wanted) > wantedFor {
			delete(c.deliveries, id)
			c.changes.digests[id.digest] = true
			return
		}
		way.from = way.from[failures%len(way.from):]
		next, ok = deliveryJob{c.describe(*way), way.to.reader, way.to.name, way.from[0], way.copies(), c.compressesTar && way.from[0].IsPlainTar()}, true
	})
	return next, ok
}

func (c *Catalog) describe(way route) string {
	source := way.from[0]
	if way.copies() {
		return fmt.Sprintf("copying %s from %s to %s", c.nameOf(source), source.announcer, way.to)
	}
	return fmt.Sprintf("preparing %s on %s", c.nameOf(source), way.to)
}

// unfitInName is what a person's file may have in its name, and an agent's may not.
var unfitInName = regexp.MustCompile(`^[^A-Za-z0-9]|[^A-Za-z0-9_.+=-]`)

func (c *Catalog) runDeliveryJob(ctx context.Context, id deliveryID, next deliveryJob, progress func(string)) (bus.ImageFile, error) {
	source := next.source
	purpose := fmt.Sprint(source.Digest, id.use, next.storage, next.copies)
	if !next.copies {
		job := &bus.PrepareJob{Digest: source.Digest, Use: id.use, Storage: next.storage, Compress: next.compresses}
		made, err := c.followJob(ctx, next.worker, purpose, bus.AgentJob{Prepare: job}, progress)
		if err != nil {
			return made, err
		}
		c.update(func() { c.rememberUnpacked(id.digest, made.Digest) })
		return made, c.awaitFile(ctx, next.worker, made)
	}
	grant, err := ask(ctx, c, bus.AgentGrant, source.announcer, bus.GrantRequest{Digest: source.Digest})
	if err != nil {
		return bus.ImageFile{}, err
	}
	name := source.Name
	if source.Derived() {
		name = fileName(source.Volume) // it says what the file was made from
	}
	job := &bus.CopyJob{From: grant, To: bus.FileTarget{Storage: next.storage, Content: id.use, Name: unfitInName.ReplaceAllString(name, "_")}}
	return c.runJob(ctx, next.worker, purpose, bus.AgentJob{Copy: job}, progress)
}

func (c *Catalog) setState(id deliveryID, d *delivery, state *status.Condition) {
	c.update(func() {
		if d.state == nil || *d.state != *state {
			d.state, c.changes.digests[id.digest] = state, true
		}
	})
}

// failed reports a transient failure as work in progress, and any other as needing a person.
func failed(what string, err error, failures int) *status.Condition {
	wait := &status.Condition{Reason: status.ImageMissing, Message: fmt.Sprintf("%s failed: %s", what, clip(err.Error()))}
	switch code := codeOf(err); {
	case code == bus.AgentNoSpace:
		wait.Reason, wait.Next = status.StorageUnusable, "free some space on that storage; it is tried again"
	case code == bus.AgentBadImage:
		wait.Reason, wait.Next = status.ImageRejected, "replace the file, or correct its checksum"
	case code != bus.AgentInvalid && failures <= quietFailures:
		wait.Reason = status.ImagePreparing
		wait.Message += "; trying again"
	default:
		wait.Next = "remove the cause; it is tried again"
	}
	return wait
}
