// Package store keeps the orchestrator's state in JetStream: tables of records,
// the inbox of published documents, and the history of events.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// minAPILevel came with NATS 2.11, as did reading a stream in batches.
const minAPILevel = 1

// Options says how state is kept. The zero value suits a single server.
type Options struct {
	// Replicas is the number of servers that hold each stream: 1, 3 or 5.
	Replicas int
	// HistoryAge and HistoryBytes bound the audit trail, and likewise the agents'
	// image events. The defaults are 90 days and 256 MiB.
	HistoryAge   time.Duration
	HistoryBytes int64
	Log          *slog.Logger
	// Health, if not nil, is told how each write of a table ends.
	Health *Health
}

// Store is the state of one orchestrator for one term as leader. Using a table
// takes it from any Store that used it before, so open a Store only while
// holding the lease.
type Store struct {
	conn     *nats.Conn
	js       jetstream.JetStream
	replicas int
	log      *slog.Logger
	health   *Health
	// streamBytes is what each stream may take on an account that requires a limit, or zero.
	streamBytes int64

	inbox      *Inbox
	history    *History
	watermarks *watermarks

	mu       sync.Mutex
	journals map[string]*journal
}

// Open creates the streams that are missing. It outlasts an election in a NATS
// cluster, as every other call does. The Store needs no closing.
func Open(ctx context.Context, conn *nats.Conn, options Options) (*Store, error) {
	s := &Store{
		conn:     conn,
		replicas: cmp.Or(options.Replicas, 1),
		log:      cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		health:   cmp.Or(options.Health, &Health{}),
		journals: map[string]*journal{},
	}
	s.watermarks = newWatermarks(s)
	if err := s.open(ctx, options); err != nil {
		return nil, fmt.Errorf("open the store: %w", explain(err))
	}
	return s, nil
}

func (s *Store) open(ctx context.Context, options Options) (err error) {
	if s.replicas != 1 && s.replicas != 3 && s.replicas != 5 {
		return fmt.Errorf("%d replicas cannot outvote a lost server; use 1, 3 or 5", s.replicas)
	}
	if s.js, err = jetstream.New(s.conn); err != nil {
		return err
	}
	account, err := retry(ctx, s.js.AccountInfo)
	if err != nil {
		return err
	}
	if account.API.Level < minAPILevel {
		return fmt.Errorf("%w: the server is %s; upgrade it, or leave out --nats-url to use the built-in one",
			ErrTooOld, s.conn.ConnectedServerVersion())
	}
	s.streamBytes = shareOf(account, s.replicas)
	if s.inbox, err = openInbox(ctx, s); err != nil {
		return err
	}
	s.history, err = openHistory(ctx, s, options)
	return err
}

// shareOf returns what each stream may take if the account requires a limit, which it
// reserves whole. Otherwise it returns zero.
func shareOf(account *jetstream.AccountInfo, replicas int) int64 {
	const streams, most = 12, 256 << 20
	limits, copies := account.Limits, int64(replicas)
	if tier, ok := account.Tiers[fmt.Sprint("R", replicas)]; ok {
		limits, copies = tier.Limits, 1
	}
	if !limits.MaxBytesRequired {
		return 0
	}
	share := int64(most)
	for _, limit := range []int64{limits.MaxStore / streams / copies, limits.StoreMaxStreamBytes} {
		if limit > 0 {
			share = min(share, limit)
		}
	}
	return share
}

// halfOfRest bounds a new stream, so that there is always room for one more.
func halfOfRest(account *jetstream.AccountInfo, replicas int) int64 {
	tier, copies := account.Tier, int64(replicas)
	if own, ok := account.Tiers[fmt.Sprint("R", replicas)]; ok {
		tier, copies = own, 1
	}
	if rest := (tier.Limits.MaxStore - int64(tier.ReservedStore)) / copies / 2; rest > 0 {
		return rest
	}
	return math.MaxInt64 // The account has no limit, or NATS will say that it is full.
}

// Inbox returns the queue of what was published on api.DesiredSubject.
func (s *Store) Inbox() *Inbox { return s.inbox }

// History returns the audit trail and the agents' image events.
func (s *Store) History() *History { return s.history }

// ensureStream creates or updates a stream. It never lowers the number of
// replicas, so a forgotten flag costs no redundancy.
func (s *Store) ensureStream(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	config.Storage, config.Replicas = jetstream.FileStorage, s.replicas
	stream, err := retry(ctx, func(ctx context.Context) (jetstream.Stream, error) {
		existing, err := s.js.Stream(ctx, config.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			if s.streamBytes > 0 {
				account, err := s.js.AccountInfo(ctx)
				if err != nil {
					return nil, err
				}
				config.MaxBytes = min(cmp.Or(config.MaxBytes, s.streamBytes), s.streamBytes, halfOfRest(account, s.replicas))
			}
			return s.js.CreateStream(ctx, config)
		}
		if err != nil {
			return nil, err
		}
		have := existing.CachedInfo().Config
		config.Replicas, config.Placement = max(config.Replicas, have.Replicas), have.Placement
		if s.streamBytes > 0 {
			config.MaxBytes = max(have.MaxBytes, 0) // A lower limit would drop messages.
		}
		if satisfies(have, config) {
			return existing, nil
		}
		if s.streamBytes > 0 && config.MaxBytes == 0 { // The stream is older than the account's rule.
			config.MaxBytes = max(s.streamBytes, int64(existing.CachedInfo().State.Bytes))
		}
		return s.js.UpdateStream(ctx, config)
	})
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", config.Name, err)
	}
	return stream, nil
}

// satisfies compares what options can change, and what would drop records.
func satisfies(have, want jetstream.StreamConfig) bool {
	return have.Replicas == want.Replicas && slices.Equal(have.Subjects, want.Subjects) && have.MaxAge == want.MaxAge && have.AllowDirect == want.AllowDirect &&
		max(have.MaxBytes, 0) == want.MaxBytes && have.MaxMsgs <= 0 && have.MaxMsgsPerSubject <= 0 &&
		(want.MaxBytes == 0 || have.Discard == want.Discard)
}

// stateOf asks a stream's leader. It makes a new handle, since Stream.Info is
// not safe for concurrent use.
func (s *Store) stateOf(ctx context.Context, name string) (jetstream.StreamState, error) {
	return retry(ctx, func(ctx context.Context) (jetstream.StreamState, error) {
		stream, err := s.js.Stream(ctx, name)
		if err != nil {
			return jetstream.StreamState{}, err
		}
		info := stream.CachedInfo()
		if info.Config.Replicas > 1 && (info.Cluster == nil || info.Cluster.Leader == "") {
			return jetstream.StreamState{}, errNotReady
		}
		return info.State, nil
	})
}
