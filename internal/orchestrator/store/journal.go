package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/internal/orchestrator/jscode"
)

const (
	maxPartBytes = 512 << 10
	// entryOverhead is roughly what a message costs beyond its body.
	entryOverhead = 256
	// minGrowth keeps a small table from being rewritten all the time.
	minGrowth = 1 << 20
)

// journal keeps one table as a stream of commits, which is rewritten as a
// snapshot once it has doubled. A key-value bucket would do less: its atomic
// batches stop at 1,000 keys, and a key lost to a bad disk looks like one that
// was never there, whereas here it leaves a gap in the sequence.
//
// Each append names the sequence that it follows. That makes it safe to repeat,
// and shuts out a former leader.
type journal struct {
	store   *Store
	table   string
	name    string // of the stream
	subject string
	writer  string
	// erasable journals are shortened only by erase, which overwrites what it drops.
	erasable bool
	// written is the sequence of the latest write.
	written atomic.Uint64

	// lock is a mutex that a context can give up on. It guards the rest.
	lock    chan struct{}
	stream  jetstream.Stream // nil until claimed
	last    uint64
	appends int
	size    int // bytes in the stream
	limit   int // the size at which to compact
}

func newJournal(s *Store, table string) *journal {
	return &journal{
		store:   s,
		table:   table,
		name:    "PVE_STATE_" + strings.ToUpper(table),
		subject: "pve.store.table." + table,
		writer:  rand.Text(),
		lock:    make(chan struct{}, 1),
	}
}

func (j *journal) read(ctx context.Context) (records map[string]record, err error) {
	err = j.exclusively(ctx, func() error {
		if j.stream == nil {
			records, err = j.claim(ctx)
			return err
		}
		// The append settles any write whose answer was lost.
		if err := j.commit(ctx, commitChange, slices.Values([]record(nil))); err != nil {
			return err
		}
		records, err = j.load(ctx, j.last)
		return err
	})
	return records, err
}

func (j *journal) write(ctx context.Context, records []record) error {
	var reached uint64
	err := j.exclusively(ctx, func() error {
		if j.stream == nil {
			if _, err := j.claim(ctx); err != nil {
				return err
			}
		}
		if err := j.commit(ctx, commitChange, slices.Values(records)); err != nil {
			return err
		}
		if j.size > j.limit && !j.erasable {
			if err := j.compact(ctx); err != nil && ctx.Err() == nil {
				j.limit = j.size + minGrowth
				j.store.log.Warn("cannot compact a table", "table", j.table, "error", explain(err))
			}
		}
		reached = j.last
		j.written.Store(reached)
		return nil
	})
	if err != nil {
		return err
	}
	// The write is stored, even if its watermark is not.
	if err := j.store.watermarks.advance(ctx, j, reached); err != nil && ctx.Err() == nil {
		j.store.log.Warn("cannot note how far a table is written", "table", j.table, "error", err)
	}
	return nil
}

func (j *journal) exclusively(ctx context.Context, do func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case j.lock <- struct{}{}:
		defer func() { <-j.lock }()
		return do()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// claim reads the table and appends an empty commit, after which no earlier
// writer can add to it. A table that cannot be read is left as it is.
func (j *journal) claim(ctx context.Context) (map[string]record, error) {
	stream, err := j.store.ensureStream(ctx, jetstream.StreamConfig{
		Name:        j.name,
		Description: "pve-orchestrator's table " + j.table,
		Subjects:    []string{j.subject},
		AllowDirect: true,
		DenyDelete:  !j.erasable,
		Discard:     jetstream.DiscardNew, // Under a limit, a write fails and no record goes.
	})
	if err != nil {
		return nil, err
	}
	reached, err := j.store.watermarks.reached(ctx, j)
	if err != nil {
		return nil, err
	}
	for {
		state, err := j.store.stateOf(ctx, j.name)
		if err != nil {
			return nil, err
		}
		if state.LastSeq < reached || (state.LastSeq > 0 && state.Msgs == 0) {
			return nil, damaged(j.name, "messages that it once held are gone")
		}
		records, err := j.load(ctx, state.LastSeq)
		if err != nil {
			return nil, err
		}
		j.stream, j.last = stream, state.LastSeq
		if err = j.commit(ctx, commitChange, slices.Values([]record(nil))); err == nil {
			return records, nil
		}
		j.stream = nil
		if !errors.Is(err, ErrSuperseded) {
			return nil, err
		}
	}
}

// load replays the stream up to a sequence that is known to be stored.
func (j *journal) load(ctx context.Context, last uint64) (map[string]record, error) {
	r := newReplay(j.name)
	for r.last < last {
		if err := j.loadMore(ctx, r, last); err != nil {
			return nil, err
		}
	}
	if !r.whole {
		return nil, damaged(j.name, "messages before number %d are missing", r.afterGap)
	}
	live := 0
	for key, stored := range r.records {
		live += len(key) + len(stored.Value)
	}
	j.size, j.limit = r.size, 2*live+minGrowth
	return r.records, nil
}

func (j *journal) loadMore(ctx context.Context, r *replay, last uint64) error {
	before := r.last
	var refusal error
	err := j.store.scan(ctx, span{stream: j.name, first: before + 1, last: last}, func(message *jetstream.RawStreamMsg) bool {
		refusal = r.add(message)
		return refusal == nil
	})
	if err != nil || refusal != nil || r.last > before {
		return errors.Join(err, refusal)
	}
	// Only the leader can tell a replica that lags from a message that is gone.
	message, err := j.store.fromLeader(ctx, j.name, before+1)
	if err != nil {
		return err
	}
	if message == nil {
		return damaged(j.name, "messages after number %d are missing", before)
	}
	return r.add(message)
}

func (j *journal) compact(ctx context.Context) error {
	// Loading also finds how much is live: a table that only grew is left alone.
	records, err := j.load(ctx, j.last)
	if err != nil || j.size <= j.limit {
		return err
	}
	return j.rewrite(ctx, records)
}

func (j *journal) rewrite(ctx context.Context, records map[string]record) error {
	obsolete, size := j.last, j.size
	if err := j.commit(ctx, commitSnapshot, maps.Values(records)); err != nil {
		return err
	}
	j.size -= size
	j.limit = 2*j.size + minGrowth
	_, err := retry(ctx, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, j.stream.Purge(ctx, jetstream.WithPurgeSequence(obsolete+1))
	})
	return err
}

// commit writes records as lines of JSON, cut into as many messages as it
// takes. They count only once the last is stored.
func (j *journal) commit(ctx context.Context, kind commitKind, records iter.Seq[record]) error {
	partBytes := min(maxPartBytes, max(int(j.store.conn.MaxPayload())/2, 1<<10))
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	next := part{kind: kind, number: 1}
	for r := range records {
		if err := encoder.Encode(r); err != nil {
			return err
		}
		for ; body.Len() > partBytes; next.number++ {
			if err := j.append(ctx, next, body.Next(partBytes)); err != nil {
				return err
			}
		}
	}
	next.final = true
	return j.append(ctx, next, body.Bytes())
}

func (j *journal) append(ctx context.Context, p part, body []byte) error {
	j.appends++
	id := j.writer + "-" + strconv.Itoa(j.appends)
	_, err := retry(ctx, func(ctx context.Context) (struct{}, error) {
		message := &nats.Msg{Subject: j.subject, Header: p.header(id), Data: body}
		ack, err := j.store.js.PublishMsg(ctx, message, jetstream.WithExpectLastSequence(j.last))
		if err == nil {
			j.last = ack.Sequence
		} else if jscode.Of(err) == jscode.WrongSequence {
			err = j.catchUp(ctx, id)
		}
		return struct{}{}, err
	})
	if ctx.Err() == nil {
		j.store.health.record(j.table, err)
	}
	if err == nil {
		j.size += len(body) + entryOverhead
	}
	return err
}

// catchUp passes over our own appends whose answers were lost. It returns nil
// if the one with this id is among them.
func (j *journal) catchUp(ctx context.Context, id string) error {
	for {
		message, err := j.store.fromLeader(ctx, j.name, j.last+1)
		if err != nil {
			return err
		}
		if message == nil {
			return j.checkLength(ctx)
		}
		found := message.Header.Get(headerAppend)
		if found != "" && !strings.HasPrefix(found, j.writer) {
			return fmt.Errorf("%w; orchestrators that share a NATS account must share its lease", ErrSuperseded)
		}
		if j.last = message.Sequence; found == id {
			return nil
		}
	}
}

// checkLength tells an append that is still in flight from a stream that shrank.
func (j *journal) checkLength(ctx context.Context) error {
	state, err := j.store.stateOf(ctx, j.name)
	if err != nil {
		return err
	}
	if state.LastSeq < j.last {
		return damaged(j.name, "it ends at message %d, but had reached %d", state.LastSeq, j.last)
	}
	return errNotReady
}
