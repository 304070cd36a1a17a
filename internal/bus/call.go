package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"pve-operator/api"
)

// A body larger than one NATS message travels in parts. Each part but the last
// has moreHeader. The parts of a request share a transferHeader, and each is
// acknowledged; a request with that header may also be answered in parts.
//
// NATS closes a client that is sent more than it can take in 10 s. So a request with
// pacedHeader gets one part, with nextHeader, and asks for each further one by that.
const (
	pacedHeader   = "Pve-Paced"
	nextHeader    = "Pve-Next"
	pacedPartSize = 128 << 10

	transferHeader = "Pve-Transfer"
	offsetHeader   = "Pve-Offset"
	moreHeader     = "Pve-More"
	headerRoom     = 4 << 10
)

// ErrNoOrchestrator means that NATS works, but no orchestrator is leading.
var ErrNoOrchestrator = errors.New("no orchestrator answers; check that pve-orchestrator is running and uses this NATS")

type progressKey struct{}

// WithProgress has Call tell of each part that has got through.
func WithProgress(ctx context.Context, progress func()) context.Context {
	return context.WithValue(ctx, progressKey{}, progress)
}

// Call sends one request to the orchestrator. A refusal is an *api.Error.
func Call[Reply, Request any](ctx context.Context, conn *nats.Conn, verb api.Verb, request Request) (Reply, error) {
	var reply Reply
	body, err := json.Marshal(request)
	if err != nil {
		return reply, fmt.Errorf("encode the %s request: %w", verb, err)
	}
	if body, err = exchange(ctx, conn, verb, body); err != nil {
		return reply, err
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply, fmt.Errorf("read the reply to %s: %w", verb, err)
	}
	return reply, nil
}

func exchange(ctx context.Context, conn *nats.Conn, verb api.Verb, body []byte) ([]byte, error) {
	replies, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, fmt.Errorf("listen for the reply to %s: %w", verb, err)
	}
	defer replies.Unsubscribe() //nolint:errcheck // Only a closed connection fails here.

	transfer, offset := uuid.NewString(), 0
	send := func(data []byte, header nats.Header) error {
		header.Set(transferHeader, transfer)
		if err := conn.PublishMsg(&nats.Msg{Subject: verb.Subject(), Reply: replies.Subject, Data: data, Header: header}); err != nil {
			return fmt.Errorf("send the %s request: %w", verb, err)
		}
		return nil
	}
	var reply []byte
	for part := range slices.Chunk(body, partSize(conn)) {
		header := nats.Header{offsetHeader: {strconv.Itoa(offset)}, pacedHeader: {"true"}}
		if offset += len(part); offset < len(body) {
			header.Set(moreHeader, "true")
		}
		if err := send(part, header); err != nil {
			return nil, err
		}
		if reply, err = receive(ctx, replies, verb, send); err != nil {
			return nil, err
		}
	}
	return reply, nil
}

func receive(ctx context.Context, replies *nats.Subscription, verb api.Verb, send func([]byte, nats.Header) error) ([]byte, error) {
	var body []byte
	for {
		msg, err := replies.NextMsgWithContext(ctx)
		if errors.Is(err, nats.ErrNoResponders) {
			return nil, ErrNoOrchestrator
		}
		if err != nil {
			return nil, fmt.Errorf("wait for the reply to %s: %w", verb, err)
		}
		body = append(body, msg.Data...)
		if progress, ok := ctx.Value(progressKey{}).(func()); ok {
			progress()
		}
		if next := msg.Header.Get(nextHeader); next != "" {
			if err := send(nil, nats.Header{nextHeader: {next}}); err != nil {
				return nil, err
			}
		}
		if msg.Header.Get(moreHeader) != "" {
			continue
		}
		if msg.Header.Get(micro.ErrorCodeHeader) == "" {
			return body, nil
		}
		refusal := &api.Error{Code: api.CodeInternal, Message: msg.Header.Get(micro.ErrorHeader)}
		_ = json.Unmarshal(body, refusal) // The headers say enough if the body is not ours.
		return nil, refusal
	}
}

func partSize(conn *nats.Conn) int {
	return max(int(conn.MaxPayload())-headerRoom, headerRoom)
}
