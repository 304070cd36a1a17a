package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"pve-operator/api"
	"pve-operator/client"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/bus"
)

// Conn returns the connection to NATS, which it opens on first use.
func (a *App) Conn() (*nats.Conn, error) {
	if a.conn != nil {
		return a.conn, nil
	}
	conn, err := a.Dial(a.settings.Resolve(bus.OperatorFiles()...), "pvectl")
	if err != nil {
		return nil, err
	}
	a.conn = conn
	return conn, nil
}

// errNoAnswer means that a request was sent and may or may not have arrived.
var errNoAnswer = errors.New("the orchestrator did not answer")

// call sends one request to the orchestrator.
func call[Reply, Request any](ctx context.Context, a *App, verb api.Verb, request Request) (Reply, error) {
	var reply Reply
	conn, err := a.Conn()
	if err != nil {
		return reply, err
	}
	bounded, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := time.AfterFunc(a.requestTimeout, func() {
		cancel(fmt.Errorf("%w within %s (--request-timeout)", errNoAnswer, a.requestTimeout))
	})
	defer timeout.Stop()
	// NATS reports these two only to handlers, so the request would wait for its timeout.
	conn.SetDisconnectErrHandler(func(*nats.Conn, error) {
		cancel(fmt.Errorf("%w before the connection to NATS broke", errNoAnswer))
	})
	conn.SetErrorHandler(func(conn *nats.Conn, _ *nats.Subscription, _ error) {
		if err := bus.Denied(conn); err != nil {
			cancel(err)
		}
	})

	reply, err = client.Call[Reply](client.WithProgress(bounded, func() { timeout.Reset(a.requestTimeout) }), client.New(conn), verb, request)
	if !errors.Is(err, context.Canceled) {
		return reply, err
	}
	err = context.Cause(bounded)
	if errors.Is(err, errNoAnswer) && !slices.Contains(api.ReadVerbs, verb) {
		err = fmt.Errorf("%w; \"pvectl events\" shows whether it took the request", err)
	}
	return reply, err
}

func refusedWith(err error, code int) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && refusal.Code == code
}

// isTransient reports whether an error is of the kind that a restart of the
// orchestrator or of NATS causes.
func isTransient(err error) bool {
	return errors.Is(err, client.ErrNoOrchestrator) || errors.Is(err, errNoAnswer) || errors.Is(err, nats.ErrNoServers) ||
		refusedWith(err, api.CodeUnavailable)
}

// subscribe returns the status messages from now on.
func (a *App) subscribe() (chan *nats.Msg, error) {
	conn, err := a.Conn()
	if err != nil {
		return nil, err
	}
	updates := make(chan *nats.Msg, updateBuffer)
	if _, err := conn.ChanSubscribe(api.StatusSubjects, updates); err != nil {
		return nil, fmt.Errorf("follow %s: %w", api.StatusSubjects, err)
	}
	return updates, nil
}
