package store

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/clock"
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

	// While messages keep coming, a batch ends at a gap between two, or at one of its limits.
	batchGap      = 250 * time.Millisecond
	batchAge      = 15 * time.Second
	batchMessages = 50_000
	batchBytes    = 32 << 20
)

// Message is one publish on api.DesiredSubject.
type Message struct {
	// Sequence rises with each message, and is the same if one is handed over again.
	Sequence uint64
	Subject  string
	Time     time.Time
	Header   nats.Header
	Data     []byte
}

// Inbox queues what is published on api.DesiredSubject, whether or not an
// orchestrator runs. When it is full it refuses new messages and drops none.
//
// A message is acknowledged by deleting it. A consumer would hold back the
// message that a killed orchestrator had taken until its ack wait ran out.
type Inbox struct {
	store  *Store
	stream jetstream.Stream
	wake   latch.Notifier
	// ended is when Run last finished a batch.
	ended time.Time
	busy  atomic.Bool

	mu       sync.Mutex
	handled  uint64
	progress chan struct{} // closed and replaced when handled rises
}

func openInbox(ctx context.Context, s *Store) (*Inbox, error) {
	stream, err := s.ensureStream(ctx, jetstream.StreamConfig{
		Name:        api.DesiredStream,
		Description: "Documents that pve-orchestrator has yet to judge",
		Subjects:    []string{api.DesiredSubject, bus.LimitedDesired + "*", barrierSubject},
		MaxBytes:    inboxBytes,
		Discard:     jetstream.DiscardNew,
		AllowDirect: true,
		RePublish:   &jetstream.RePublish{Source: api.DesiredSubject, Destination: storedSubject, HeadersOnly: true},
	})
	return &Inbox{store: s, stream: stream, wake: latch.NewNotifier(), progress: make(chan struct{})}, err
}

// Run hands over messages in order and in batches, until ctx ends, and then
// returns nil. A batch is acknowledged once handle returns nil, which it must
// also do for messages that it rejects. After an error or a crash the same
// messages come again.
func (in *Inbox) Run(ctx context.Context, handle func(context.Context, []Message) error) error {
	notices, err := in.store.conn.Subscribe(storedSubject, func(*nats.Msg) { in.wake.Notify() })
	if err != nil {
		return fmt.Errorf("watch the inbox: %w", err)
	}
	defer notices.Unsubscribe() //nolint:errcheck // it fails only once the connection is closed

	// The stream tells of one subject only. For the others, the barrier shows when they are stored.
	var unconfirmed atomic.Bool
	limited, err := in.store.conn.Subscribe(bus.LimitedDesired+"*", func(*nats.Msg) {
		unconfirmed.Store(true)
		in.wake.Notify()
	})
	if err != nil {
		return fmt.Errorf("watch the inbox: %w", err)
	}
	defer limited.Unsubscribe() //nolint:errcheck // as above
	for pause := firstPause; ; {
		if unconfirmed.Swap(false) {
			_ = in.barrier(ctx) // Without it they wait for inboxRecheck.
		}
		wake, wait := in.wake, inboxRecheck
		if err := in.handleAll(ctx, handle); err == nil {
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

func (in *Inbox) handleAll(ctx context.Context, handle func(context.Context, []Message) error) error {
	in.busy.Store(true)
	defer in.busy.Store(false)
	for {
		batch, last, err := in.gather(ctx)
		if err != nil || last == 0 {
			return err
		}
		if len(batch) > 0 {
			if err := handle(ctx, batch); err != nil {
				return err
			}
			in.ended = time.Now()
		}
		// Drain must not return before the deletion: after a crash, these messages
		// would come again and undo what Drain's caller went on to store.
		if err := in.acknowledge(ctx, last); err != nil {
			return err
		}
	}
}

// gather returns the next batch, and its last sequence or zero. A message that comes
// alone is not kept waiting for more.
func (in *Inbox) gather(ctx context.Context) (batch []Message, last uint64, err error) {
	first, err := in.store.fromLeader(ctx, api.DesiredStream, 1)
	if err != nil || first == nil {
		return nil, 0, err
	}
	began, size := time.Now(), 0
	full := func() bool { return len(batch) >= batchMessages || size >= batchBytes }
	add := func(message *jetstream.RawStreamMsg) bool {
		if last = message.Sequence; message.Subject != barrierSubject {
			batch, size = append(batch, Message{message.Sequence, message.Subject, message.Time, message.Header, message.Data}), size+len(message.Data)
		}
		return !full()
	}
	add(first)
	for waited := false; !full(); waited = true {
		before := len(batch)
		if err := in.store.scan(ctx, span{stream: api.DesiredStream, first: last + 1, last: last + batchMessages}, add); err != nil {
			return nil, 0, err
		}
		streaming := len(batch) > before || (!waited && len(batch) > 0 && began.Sub(in.ended) < batchGap)
		if !streaming || full() || time.Since(began) >= batchAge || !clock.Sleep(ctx, batchGap) {
			break
		}
	}
	return batch, last, ctx.Err()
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

// IsBusy reports whether Run is at work on messages.
func (in *Inbox) IsBusy() bool { return in.busy.Load() }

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
	state, err := in.store.stateOf(ctx, api.DesiredStream)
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
