package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/internal/clock"
	"pve-operator/internal/orchestrator/jscode"
)

// Errors that callers tell apart with errors.Is.
var (
	ErrTooOld      = errors.New("NATS is too old")
	ErrFull        = errors.New("the store is full")
	ErrDamaged     = errors.New("the store is damaged")
	ErrNewer       = errors.New("a newer release wrote this state")
	ErrUnavailable = errors.New("the store does not answer")
	// ErrSuperseded is final for a Store: another one has taken the table.
	ErrSuperseded = errors.New("another orchestrator has taken over the store")
)

var errNotReady = errors.New("the stream has no leader, or a replica lags")

const (
	// retryLimit covers a few elections, which take 4 to 9 s each.
	retryLimit     = 45 * time.Second
	attemptTimeout = 5 * time.Second
	firstPause     = 20 * time.Millisecond
	longestPause   = time.Second
)

func isTransient(err error) bool {
	switch jscode.Of(err) {
	case jscode.NoPeers, jscode.ClusterDown, jscode.NotLeader, jscode.StreamOffline, jscode.WriteInFlight, jscode.TooManyRequests:
		return true
	default:
		return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrTimeout) ||
			errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrNoStreamResponse) ||
			errors.Is(err, nats.ErrReconnectBufExceeded) || errors.Is(err, errNotReady)
	}
}

// retry repeats a request, which must be safe to repeat, through a restart or
// an election.
func retry[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	giveUp := time.Now().Add(retryLimit)
	for tries := 1; ; tries++ {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		result, err := request(attempt)
		cancel()
		if !isTransient(err) {
			return result, err
		}
		if time.Now().After(giveUp) {
			return result, fmt.Errorf("%w: %w; check that NATS runs (in a cluster, most of its servers) and that its disk has room",
				ErrUnavailable, err)
		}
		if !clock.Sleep(ctx, clock.Backoff(firstPause, longestPause, tries)) {
			return result, ctx.Err()
		}
	}
}

// explain adds the cause and the next move to JetStream's refusals.
func explain(err error) error {
	code := jscode.Of(err)
	switch {
	case err == nil:
		return nil
	case code == jscode.AccountLimit, code == jscode.ServerLimit, code == jscode.StorageLimit,
		strings.Contains(err.Error(), "maximum bytes exceeded"),
		strings.Contains(err.Error(), "no space left"), strings.Contains(err.Error(), "quota exceeded"):
		return fmt.Errorf("%w: %w; make room on the state folder's disk, or raise JetStream's storage limit", ErrFull, err)
	case code == jscode.StoreFailed:
		return fmt.Errorf("%w; NATS cannot write its files: check the state folder's disk and permissions, and restart", err)
	case code == jscode.NotClustered:
		return fmt.Errorf("%w; this NATS is a single server, so ask for 1 replica", err)
	case code == jscode.SubjectsOverlap:
		return fmt.Errorf("%w; give the orchestrator a NATS account of its own", err)
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return fmt.Errorf("%w; enable JetStream for this account; NATS also turns it off when its disk is full", err)
	}
	return err
}

func damaged(stream, format string, args ...any) error {
	return fmt.Errorf("%w: stream %s: %s; restore the state folder from a backup, or start with an empty one "+
		"and apply your documents again, which finds the guests and rebuilds none",
		ErrDamaged, stream, fmt.Sprintf(format, args...))
}

func newer(what string, found, known int) error {
	return fmt.Errorf("%w: %s has format %d, and this release reads up to %d; run the newer release again", ErrNewer, what, found, known)
}
