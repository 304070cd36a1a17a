package bus

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"pve-operator/api"
)

// Limits on requests that arrive in parts.
const (
	MaxRequestSize   = 64 << 20
	maxOpenTransfers = 4
	transferIdle     = 30 * time.Second
)

// Request is one whole request to the API.
type Request struct {
	Body   []byte
	Header nats.Header
}

// Handler answers a request with a body, or refuses it with an *api.Error.
type Handler func(ctx context.Context, request Request) ([]byte, error)

// JSON makes a Handler of a function over a JSON request and reply. A field
// that In lacks is refused, since a misspelt flag must not pass for "false".
func JSON[In, Out any](handle func(ctx context.Context, in In, header nats.Header) (Out, error)) Handler {
	return func(ctx context.Context, request Request) ([]byte, error) {
		var in In
		if body := bytes.TrimSpace(bytes.TrimPrefix(request.Body, []byte("\ufeff"))); len(body) > 0 {
			decoder := json.NewDecoder(bytes.NewReader(body))
			decoder.DisallowUnknownFields()
			if err := decoder.Decode(&in); err != nil {
				return nil, api.Errorf(api.CodeInvalid, "the request is not the JSON that this subject takes: %v", err)
			}
			if decoder.InputOffset() < int64(len(body)) {
				return nil, api.Errorf(api.CodeInvalid, "the request goes on after its JSON ends; send one request in a message")
			}
		}
		out, err := handle(ctx, in, request.Header)
		if err != nil {
			return nil, err
		}
		return json.Marshal(out)
	}
}

// Serve answers the given verbs until the returned service is stopped. Requests
// with one verb are answered in turn.
func Serve(ctx context.Context, conn *nats.Conn, handlers map[api.Verb]Handler) (micro.Service, error) {
	service, err := micro.AddService(conn, micro.Config{Name: "pve-orchestrator", Version: "1.0.0"})
	if err != nil {
		return nil, fmt.Errorf("start the API: %w", err)
	}
	for verb, handler := range handlers {
		served := &endpoint{conn: conn, handler: handler, transfers: map[string]*transfer{}, replies: map[string]*reply{}}
		err := service.AddEndpoint(string(verb), micro.ContextHandler(ctx, served.handle), micro.WithEndpointSubject(verb.Subject()))
		if err != nil {
			return nil, errors.Join(fmt.Errorf("serve %s: %w", verb.Subject(), err), service.Stop())
		}
	}
	return service, nil
}

type endpoint struct {
	conn    *nats.Conn
	handler Handler

	mu        sync.Mutex
	transfers map[string]*transfer
	replies   map[string]*reply
}

type transfer struct {
	body []byte
	last time.Time
}

func (e *endpoint) handle(ctx context.Context, request micro.Request) {
	header := nats.Header(request.Headers())
	if next := header.Get(nextHeader); next != "" {
		e.resume(request, next)
		return
	}
	body, err := e.collect(header, request.Data())
	switch {
	case err != nil:
	case header.Get(moreHeader) != "":
		body = nil
	default:
		body, err = e.handler(ctx, Request{Body: body, Header: header})
	}
	e.respond(request, body, err)
}

// collect returns all that has arrived of the request that part belongs to.
func (e *endpoint) collect(header nats.Header, part []byte) ([]byte, error) {
	id, more := header.Get(transferHeader), header.Get(moreHeader) != ""
	offset, _ := strconv.Atoi(header.Get(offsetHeader))
	if offset == 0 && !more {
		return part, nil
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.transfers, func(_ string, t *transfer) bool { return time.Since(t.last) > transferIdle })
	var body []byte
	if open := e.transfers[id]; open != nil {
		body = open.body
	}
	delete(e.transfers, id)
	switch {
	case offset != len(body):
		return nil, api.Errorf(api.CodeUnavailable, "a part of the request was lost, and nothing was done; send it again")
	case offset+len(part) > MaxRequestSize:
		return nil, api.Errorf(api.CodeTooLarge, "the request is larger than %d MiB; split it", MaxRequestSize>>20)
	case len(e.transfers) >= maxOpenTransfers:
		return nil, api.Errorf(api.CodeUnavailable, "too many large requests are arriving at once; send it again")
	}
	body = append(body, part...)
	if more {
		e.transfers[id] = &transfer{body: body, last: time.Now()}
	}
	return body, nil
}
