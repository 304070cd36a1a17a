package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/internal/orchestrator/jscode"
)

const (
	streamName = "PVE_LEASE"
	subject    = "pve.store.lease"
	// format is the version of holder. Later ones must keep its fields, so that
	// two releases can stand for one lease during an upgrade.
	format = 1
)

var errChanged = errors.New("the lease has changed")

// holder is the value of the lease.
type holder struct {
	Version   int    `json:"version"`
	ID        string `json:"id,omitempty"` // of one call of Lead
	Name      string `json:"name,omitempty"`
	LockID    string `json:"seat,omitempty"`
	TTLMillis int64  `json:"ttlMillis,omitempty"`
	Released  bool   `json:"released,omitempty"`
}

// ttl falls back for a value that was deleted or cannot be read: its holder may
// still be at work.
func (h holder) ttl(fallback time.Duration) time.Duration {
	if h.TTLMillis <= 0 {
		return fallback
	}
	return time.Duration(h.TTLMillis) * time.Millisecond
}

// key is the lease in NATS: a stream that keeps only its last message.
type key struct {
	js       jetstream.JetStream
	replicas int
	timeout  time.Duration

	stream   jetstream.Stream
	revision uint64 // as last read or written
	wasHeld  bool
}

func (k *key) read(ctx context.Context) (holder, error) {
	ctx, cancel := context.WithTimeout(ctx, k.timeout)
	defer cancel()
	if err := k.open(ctx); err != nil {
		return holder{}, err
	}
	message, err := k.stream.GetLastMsgForSubject(ctx, subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return k.readEmpty(ctx)
	}
	if err != nil {
		k.stream = nil
		return holder{}, err
	}
	k.revision, k.wasHeld = message.Sequence, true
	var current holder
	if json.Unmarshal(message.Data, &current) != nil {
		current = holder{}
	}
	return current, nil
}

// readEmpty tells a lease that nobody ever held from one that was deleted.
func (k *key) readEmpty(ctx context.Context) (holder, error) {
	info, err := k.stream.Info(ctx)
	if err != nil {
		return holder{}, err
	}
	k.revision = info.State.LastSeq
	return holder{Released: k.revision == 0 && !k.wasHeld}, nil
}

func (k *key) open(ctx context.Context) error {
	if k.stream != nil {
		return nil
	}
	config := jetstream.StreamConfig{
		Name:        streamName,
		Description: "Which pve-orchestrator leads",
		Subjects:    []string{subject},
		MaxMsgs:     1,
		MaxBytes:    64 << 10, // Some accounts require a limit.
		Replicas:    k.replicas,
	}
	stream, err := k.js.Stream(ctx, streamName)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = k.js.CreateStream(ctx, config)
	} else if err == nil && stream.CachedInfo().Config.Replicas < k.replicas {
		stream, err = k.js.UpdateStream(ctx, config)
	}
	if jscode.Of(err) == jscode.NotClustered {
		return fmt.Errorf("%w; this NATS is a single server, so ask for 1 replica", err)
	}
	if err == nil {
		k.stream = stream
	}
	return err
}

// write replaces the revision last seen, or returns errChanged.
func (k *key) write(ctx context.Context, value holder) error {
	ctx, cancel := context.WithTimeout(ctx, k.timeout)
	defer cancel()
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	ack, err := k.js.Publish(ctx, subject, data, jetstream.WithExpectLastSequence(k.revision))
	if code := jscode.Of(err); code == jscode.WrongSequence || code == jscode.WriteInFlight {
		return errChanged
	}
	if err == nil {
		k.revision, k.wasHeld = ack.Sequence, true
	}
	return err
}

// isPermanent reports whether only other settings can help.
func isPermanent(err error) bool {
	return jscode.Of(err) == jscode.NotClustered || errors.Is(err, nats.ErrConnectionClosed) ||
		errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount)
}
