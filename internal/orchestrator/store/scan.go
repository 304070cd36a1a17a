package store

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	scanMessages = 1000
	scanBytes    = 2 << 20
)

// span selects the messages of a stream from first to last, inclusive.
type span struct {
	stream      string
	subject     string // empty for all
	first, last uint64
}

// scan visits a span in order until visit returns false. Any replica may answer,
// so the newest messages can be missing. It makes no consumer, which in a
// cluster would need an election of its own.
func (s *Store) scan(ctx context.Context, within span, visit func(*jetstream.RawStreamMsg) bool) error {
	within.first = max(within.first, 1)
	for within.first <= within.last {
		batch, err := retry(ctx, func(ctx context.Context) ([]*jetstream.RawStreamMsg, error) {
			return s.readBatch(ctx, within)
		})
		if err != nil || len(batch) == 0 {
			return err
		}
		for _, message := range batch {
			if message.Sequence > within.last || !visit(message) {
				return nil
			}
			within.first = message.Sequence + 1
		}
	}
	return nil
}

// readBatch is a batched direct get, for which nats.go has no call.
func (s *Store) readBatch(ctx context.Context, within span) ([]*jetstream.RawStreamMsg, error) {
	request, err := json.Marshal(struct {
		Sequence uint64 `json:"seq"`
		Subject  string `json:"next_by_subj,omitempty"`
		Batch    uint64 `json:"batch"`
		MaxBytes int    `json:"max_bytes"`
	}{within.first, within.subject, min(scanMessages, within.last-within.first+1), scanBytes})
	if err != nil {
		return nil, err
	}
	replies, err := s.conn.SubscribeSync(s.conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer replies.Unsubscribe() //nolint:errcheck // it fails only once the connection is closed
	if err := s.conn.PublishRequest(jetstream.DefaultAPIPrefix+"DIRECT.GET."+within.stream, replies.Subject, request); err != nil {
		return nil, err
	}
	var batch []*jetstream.RawStreamMsg
	for {
		reply, err := replies.NextMsgWithContext(ctx)
		if err != nil {
			return nil, err
		}
		if status := reply.Header.Get("Status"); status == "204" || status == "404" {
			return batch, nil
		}
		message := &jetstream.RawStreamMsg{Subject: lastValue(reply.Header[jetstream.SubjectHeader]), Header: reply.Header, Data: reply.Data}
		if message.Sequence, err = strconv.ParseUint(lastValue(reply.Header[jetstream.SequenceHeader]), 10, 64); err != nil {
			return nil, fmt.Errorf("read stream %s: %w: %s", within.stream, errNotReady, reply.Header.Get("Description"))
		}
		if message.Time, err = time.Parse(time.RFC3339Nano, lastValue(reply.Header[jetstream.TimeStampHeaer])); err != nil {
			return nil, fmt.Errorf("read stream %s: %w", within.stream, err)
		}
		batch = append(batch, message)
	}
}

// lastValue picks the server's header, which follows any of the publisher's.
func lastValue(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// fromLeader returns the first message at or after a sequence, or nil. Unlike
// Stream.GetMsg it never asks a replica.
func (s *Store) fromLeader(ctx context.Context, stream string, sequence uint64) (*jetstream.RawStreamMsg, error) {
	return retry(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		request := fmt.Appendf(nil, `{"seq":%d,"next_by_subj":">"}`, sequence)
		reply, err := s.conn.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.MSG.GET."+stream, request)
		if err != nil {
			return nil, err
		}
		var answer struct {
			Error   *jetstream.APIError `json:"error"`
			Message struct {
				Subject  string    `json:"subject"`
				Sequence uint64    `json:"seq"`
				Header   []byte    `json:"hdrs"`
				Data     []byte    `json:"data"`
				Time     time.Time `json:"time"`
			} `json:"message"`
		}
		switch err := json.Unmarshal(reply.Data, &answer); {
		case err != nil:
			return nil, fmt.Errorf("read stream %s: %w", stream, err)
		case answer.Error != nil && answer.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound:
			return nil, nil
		case answer.Error != nil:
			return nil, answer.Error
		}
		found := answer.Message
		header, _ := nats.DecodeHeadersMsg(found.Header) // none, or none of ours
		return &jetstream.RawStreamMsg{Subject: found.Subject, Sequence: found.Sequence, Header: header, Data: found.Data, Time: found.Time}, nil
	})
}
