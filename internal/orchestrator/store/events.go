package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/api"
)

const (
	defaultEvents = 100
	maxEvents     = 10_000
	// ownWritesWait is how long a reader waits for events just recorded.
	ownWritesWait = time.Second
)

// source is one of the two streams, as one request reads it.
type source struct {
	stream   string
	subject  string
	describe func(*jetstream.RawStreamMsg) (api.Event, bool)
	cursor   uint64
}

type entry struct {
	api.Event
	from     *source
	sequence uint64
	stored   time.Time
}

// Events returns the latest events, or with request.After the earliest that came
// since, oldest first. Following the cursors misses and repeats none. Beside the
// kinds of document, request.Kind may be "node" or "file" for image events. A bad
// request gets a *api.Error.
func (h *History) Events(ctx context.Context, request api.EventsRequest) (api.EventsReply, error) {
	audits := &source{stream: api.AuditStream, describe: describeAudit}
	images := &source{stream: api.EventStream, describe: describeImageEvent}
	var err error
	if audits.subject, images.subject, err = subjects(request); err != nil {
		return api.EventsReply{}, err
	}
	limit, follows := cmp.Or(request.Limit, defaultEvents), request.After != ""
	if limit < 0 || limit > maxEvents {
		return api.EventsReply{}, api.Errorf(api.CodeInvalid, "the limit is %d; ask for 1 to %d events", limit, maxEvents)
	}
	if follows {
		_, err := fmt.Sscanf(request.After, cursorFormat, &audits.cursor, &images.cursor)
		if err != nil || request.After != fmt.Sprintf(cursorFormat, audits.cursor, images.cursor) {
			return api.EventsReply{}, api.Errorf(api.CodeInvalid, "%.80q is not the cursor of an earlier reply", request.After)
		}
	}
	brief, cancel := context.WithTimeout(ctx, ownWritesWait)
	_ = h.Flush(brief) // what is not stored yet comes after the cursor
	cancel()

	var found [2][]entry
	for i, from := range []*source{audits, images} {
		if found[i], err = h.read(ctx, from, limit, follows); err != nil {
			return api.EventsReply{}, fmt.Errorf("read stream %s: %w", from.stream, explain(err))
		}
	}
	entries := merge(found[0], found[1])
	if follows {
		entries = entries[:min(limit, len(entries))]
	} else {
		entries = entries[max(0, len(entries)-limit):]
	}
	reply := api.EventsReply{Events: make([]api.Event, 0, len(entries))}
	for _, e := range entries {
		reply.Events = append(reply.Events, e.Event)
		e.from.cursor = max(e.from.cursor, e.sequence)
	}
	reply.Cursor = fmt.Sprintf(cursorFormat, audits.cursor, images.cursor)
	return reply, nil
}

// cursorFormat holds the last sequence seen of each stream.
const cursorFormat = "1.%d.%d"

func (h *History) read(ctx context.Context, from *source, limit int, follows bool) ([]entry, error) {
	if from.subject == "" {
		return nil, nil
	}
	state, err := h.store.stateOf(ctx, from.stream)
	if err != nil {
		return nil, err
	}
	if follows {
		if from.cursor > state.LastSeq {
			from.cursor = 0 // the stream was made anew
		}
		return h.collect(ctx, from, from.cursor+1, state.LastSeq, limit)
	}
	// Streams read only forwards, so look back through ever wider windows.
	var found []entry
	for last, width := state.LastSeq, uint64(limit); last >= max(state.FirstSeq, 1) && len(found) < limit; width *= 4 {
		before := last - min(last, width)
		earlier, err := h.collect(ctx, from, before+1, last, int(width))
		if err != nil {
			return nil, err
		}
		found, last = append(earlier, found...), before
	}
	if len(found) > 0 {
		from.cursor = found[len(found)-1].sequence
	}
	return found, nil
}

func (h *History) collect(ctx context.Context, from *source, first, last uint64, limit int) ([]entry, error) {
	var found []entry
	err := h.store.scan(ctx, span{from.stream, from.subject, first, last}, func(message *jetstream.RawStreamMsg) bool {
		if event, ok := from.describe(message); ok {
			found = append(found, entry{event, from, message.Sequence, message.Time})
		}
		return len(found) < limit
	})
	return found, err
}

// merge orders by time, but keeps each stream's own order if a clock went back.
func merge(a, b []entry) []entry {
	merged := make([]entry, 0, len(a)+len(b))
	for len(a) > 0 && len(b) > 0 {
		if b[0].stored.Before(a[0].stored) {
			a, b = b, a
		}
		merged, a = append(merged, a[0]), a[1:]
	}
	return slices.Concat(merged, a, b)
}
