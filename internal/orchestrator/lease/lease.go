// Package lease lets one of several orchestrators lead.
//
// The lease is one key that its holder rewrites. A standby takes it after seeing
// it unchanged for the holder's TTL, and the holder stops well before that. Both
// measure on their own monotonic clock, so no two clocks have to agree.
package lease

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/internal/clock"
)

// DefaultTTL lets a leader sit out an election in a NATS cluster.
const DefaultTTL = 30 * time.Second

const (
	minTTL         = 100 * time.Millisecond
	releaseTimeout = 5 * time.Second
)

// ErrLost is the cause of a term's context when the lease could not be kept.
var ErrLost = errors.New("the lease was lost")

// Options describes one candidate.
type Options struct {
	// Sole says that there can be no other candidate, because NATS runs inside this process.
	// The term then starts at once and lasts until the context ends.
	Sole bool
	// StateDir is a local folder in which to lock a file. With it, a process that
	// was killed and started again takes its own lease back without waiting.
	StateDir string
	// Name is what other candidates call this one; the default is the host's.
	Name string
	// Replicas is as for the store.
	Replicas int
	// TTL is how long standbys wait for a silent leader. It stops after two
	// thirds of that, which leaves a third for its work to wind down.
	TTL time.Duration
	// OnStandby, if not nil, is called whenever another leader is found.
	OnStandby func(leader string)
	Log       *slog.Logger
}

// Lead waits for the lease and then calls lead, with a context that ends before
// the lease can pass to another. If the lease is lost, Lead waits for lead to
// return and stands again, so lead is called once for each term.
//
// Otherwise Lead gives up the lease when lead returns, and returns its error.
// After ctx ends it keeps the lease until then; a standby returns nil at once.
func Lead(ctx context.Context, conn *nats.Conn, options Options, lead func(context.Context) error) error {
	if options.Sole {
		return lead(ctx)
	}
	c, err := newCandidate(conn, options)
	if err != nil {
		return fmt.Errorf("stand for the lease: %w", err)
	}
	if options.StateDir != "" {
		lock, err := openLockFile(options.StateDir)
		if err != nil {
			return fmt.Errorf("stand for the lease: %w", err)
		}
		defer lock.close()
		c.self.LockID = lock.id
	}
	for {
		since, err := c.campaign(ctx)
		if err != nil {
			return fmt.Errorf("stand for the lease: %w", err)
		}
		if since.IsZero() {
			return nil
		}
		c.log.Info("leading")
		err = c.serve(ctx, since, lead)
		if !errors.Is(err, ErrLost) {
			c.release(context.WithoutCancel(ctx))
			return err
		}
		c.log.Warn("no longer leading", "error", err)
	}
}

type candidate struct {
	key       *key
	self      holder
	ttl       time.Duration
	onStandby func(string)
	log       *slog.Logger
}

func newCandidate(conn *nats.Conn, options Options) (*candidate, error) {
	ttl := cmp.Or(options.TTL, DefaultTTL)
	if ttl < minTTL {
		return nil, fmt.Errorf("a TTL of %s is too short; the default is %s", ttl, DefaultTTL)
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	return &candidate{
		key: &key{js: js, replicas: cmp.Or(options.Replicas, 1), timeout: min(ttl/3, 3*time.Second)},
		self: holder{
			Version: format, ID: rand.Text(), Name: cmp.Or(options.Name, host, "an orchestrator"),
			TTLMillis: (ttl + time.Millisecond - 1).Milliseconds(),
		},
		ttl:       ttl,
		onStandby: options.OnStandby,
		log:       cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
	}, nil
}

func (c *candidate) pollInterval() time.Duration { return min(c.ttl/10, 500*time.Millisecond) }

// campaign returns when the winning write was sent, or zero once ctx has ended.
func (c *candidate) campaign(ctx context.Context) (time.Time, error) {
	var w watch
	for trouble := ""; ctx.Err() == nil; clock.Sleep(ctx, c.pollInterval()) {
		since, err := c.tryAcquire(ctx, &w)
		switch {
		case !since.IsZero(), isPermanent(err):
			return since, err
		case err != nil && ctx.Err() == nil && err.Error() != trouble:
			trouble = err.Error()
			c.log.Warn("cannot reach the lease; still trying", "error", err)
		}
	}
	return time.Time{}, nil
}

// watch is what a standby has seen of the lease.
type watch struct {
	revision uint64
	since    time.Time
	leader   string
}

func (c *candidate) tryAcquire(ctx context.Context, w *watch) (time.Time, error) {
	current, err := c.key.read(ctx)
	if err != nil {
		return time.Time{}, err
	}
	if w.since.IsZero() || w.revision != c.key.revision {
		w.revision, w.since = c.key.revision, time.Now()
	}
	ours := current.ID == c.self.ID || (current.LockID != "" && current.LockID == c.self.LockID)
	if !current.Released && !ours && time.Since(w.since) < current.ttl(c.ttl) {
		if w.leader != current.ID {
			w.leader = current.ID
			c.log.Info("standing by", "leader", current.Name)
			if c.onStandby != nil {
				c.onStandby(current.Name)
			}
		}
		return time.Time{}, nil
	}
	sent := time.Now()
	if err := c.key.write(ctx, c.self); errors.Is(err, errChanged) {
		return time.Time{}, nil
	} else if err != nil {
		return time.Time{}, err
	}
	return sent, nil
}

// serve runs one term. Its error is ErrLost if that is why the term ended.
func (c *candidate) serve(ctx context.Context, since time.Time, lead func(context.Context) error) error {
	term, end := context.WithCancelCause(ctx)
	defer end(nil)
	renewing, stopRenewing := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		end(c.keep(renewing, since))
	}()
	err := lead(term)
	stopRenewing()
	<-stopped
	if cause := context.Cause(term); errors.Is(cause, ErrLost) {
		return cause
	}
	return err
}

// keep renews the lease until it is lost, or until ctx ends.
func (c *candidate) keep(ctx context.Context, since time.Time) error {
	for {
		valid, cancel := context.WithDeadline(ctx, since.Add(c.ttl*2/3))
		clock.Sleep(valid, c.ttl/10)
		renewed, err := c.renew(valid)
		cancel()
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		since = renewed
	}
}

func (c *candidate) renew(ctx context.Context) (time.Time, error) {
	trouble := errors.New("this process was held up")
	for ; ctx.Err() == nil; clock.Sleep(ctx, c.pollInterval()) {
		sent := time.Now()
		if trouble = c.key.write(ctx, c.self); trouble == nil {
			return sent, nil
		}
		// A write that timed out may have been stored all the same.
		if current, err := c.key.read(ctx); err == nil && current.ID != c.self.ID {
			return time.Time{}, fmt.Errorf("%w to %s", ErrLost, cmp.Or(current.Name, "someone who deleted it"))
		}
	}
	return time.Time{}, fmt.Errorf("%w: it was not renewed in time: %w", ErrLost, trouble)
}

// release spares the next leader its wait. If it fails, the lease runs out.
func (c *candidate) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	for ; ctx.Err() == nil; clock.Sleep(ctx, c.pollInterval()) {
		current, err := c.key.read(ctx)
		if err == nil && current.ID == c.self.ID {
			err = c.key.write(ctx, holder{Version: format, Released: true})
		}
		if err == nil || isPermanent(err) {
			return
		}
	}
}
