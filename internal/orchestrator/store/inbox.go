package store

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/jscode"
	"pve-operator/internal/orchestrator/latch"
)

const (
	inboxBytes = 256 << 20
	// barrierSubject enters the stream's queue behind what was published before.
	barrierSubject = "pve.store.inbox.barrier"
	// storedSubject is told of each message once it is stored.
	storedSubject = "pve.store.stored"
	// inboxRecheck makes up for a notice lost while we were disconnected.
	inboxRecheck = 5 * time.Second
)

// Message is one publish on bus.DesiredSubject.
type Message struct {
	// Sequence rises with each message, and is the same if one is handed over again.
	Sequence uint64
	Time     time.Time
	Header   nats.Header
	Data     []byte
}

// Inbox queues what is published on bus.DesiredSubject, whether or not an
// orchestrator runs. When it is full it refuses new messages and drops none.
//
// A message is acknowledged by deleting it. A consumer would hold back the
// message that a killed orchestrator had taken until its ack wait ran out.
type Inbox struct {
	store  *Store
	stream jetstream.Stream
	wake   latch.Notifier

	mu       sync.Mutex
	handled  uint64
	progress chan struct{} // closed and replaced when handled rises
}

func openInbox(ctx context.Context, s *Store) (*Inbox, error) {
	stream, err := s.ensureStream(ctx, jetstream.StreamConfig{
		Name:        bus.DesiredStream,
		Description: "Documents that pve-orchestrator has yet to judge",
		Subjects:    []string{bus.DesiredSubject, barrierSubject},
		MaxBytes:    inboxBytes,
		Discard:     jetstream.DiscardNew,
		RePublish:   &jetstream.RePublish{Source: bus.DesiredSubject, Destination: storedSubject, HeadersOnly: true},
	})
	return &Inbox{store: s, stream: stream, wake: latch.NewNotifier(), progress: make(chan struct{})}, err
}

// Run hands over messages in order, one at a time, until ctx ends, and then
// returns nil. A message is acknowledged once handle returns nil, which it must
// also do for one that it rejects. After an error or a crash the same message
// comes again.
func (in *Inbox) Run(ctx context.Context, handle func(context.Context, Message) error) error {
	notices, err := in.store.conn.Subscribe(storedSubject, func(*nats.Msg) { in.wake.Notify() })
	if err != nil {
		return fmt.Errorf("watch the inbox: %w", err)
	}
	defer notices.Unsubscribe() //nolint:errcheck // it fails only once the connection is closed

	for pause := firstPause; ; {
		wake, wait := in.wake, inboxRecheck
		if err := in.empty(ctx, handle); err == nil {
			pause = firstPause
		} else if ctx.Err() == nil {
			in.store.log.Warn("published documents have to wait", "error", explain(err))
			wake, wait, pause = nil, pause, min(4*pause, inboxRecheck)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-wake:
		case <-time.After(wait):
		}
	}
}

func (in *Inbox) empty(ctx context.Context, handle func(context.Context, Message) error) error {
	for {
		next, err := in.store.fromLeader(ctx, bus.DesiredStream, 1)
		if err != nil || next == nil {
			return err
		}
		if next.Subject == bus.DesiredSubject {
			if err := handle(ctx, Message{next.Sequence, next.Time, next.Header, next.Data}); err != nil {
				return err
			}
		}
		// Drain must not return before the deletion: after a crash, this message
		// would come again and undo what Drain's caller went on to store.
		if err := in.acknowledge(ctx, next.Sequence); err != nil {
			return err
		}
	}
}

func (in *Inbox) acknowledge(ctx context.Context, sequence uint64) error {
	_, err := retry(ctx, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, in.stream.Purge(ctx, jetstream.WithPurgeSequence(sequence+1))
	})
	if err != nil {
		return err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	close(in.progress)
	in.handled, in.progress = sequence, make(chan struct{})
	return nil
}

// Drain returns once Run has handled all that the server had received when
// Drain was called. On a single server with an empty inbox it writes nothing.
func (in *Inbox) Drain(ctx context.Context) error {
	if err := in.drain(ctx); err != nil {
		return fmt.Errorf("wait for published documents: %w", explain(err))
	}
	return nil
}

func (in *Inbox) drain(ctx context.Context) error {
	if err := in.barrier(ctx); err != nil {
		return err
	}
	state, err := in.store.stateOf(ctx, bus.DesiredStream)
	if err != nil || state.Msgs == 0 {
		return err
	}
	in.wake.Notify()
	for {
		handled, progress := in.position()
		if handled >= state.LastSeq {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-progress:
		}
	}
}

// barrier returns once the stream has stored the publishes that were queued for it. A
// single server also refuses messages in order, so there a refusal will do.
func (in *Inbox) barrier(ctx context.Context) error {
	var options []jetstream.PublishOpt
	if in.stream.CachedInfo().Config.Replicas == 1 {
		options = append(options, jetstream.WithExpectLastSequence(math.MaxInt64))
	}
	_, err := retry(ctx, func(ctx context.Context) (*jetstream.PubAck, error) {
		return in.store.js.Publish(ctx, barrierSubject, nil, options...)
	})
	if jscode.Of(err) == jscode.WrongSequence {
		return nil
	}
	return err
}

func (in *Inbox) position() (handled uint64, progress <-chan struct{}) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.handled, in.progress
}
