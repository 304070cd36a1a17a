package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/bus"
)

// Conn returns the connection to NATS, which it opens on first use.
func (a *App) Conn() (*nats.Conn, error) {
	if a.conn != nil {
		return a.conn, nil
	}
	conn, err := bus.Dial(a.settings.Resolve(bus.OperatorFiles()...), "pvectl")
	if err != nil {
		return nil, err
	}
	a.conn = conn
	return conn, nil
}

// errNoAnswer means that a request was sent and its time ran out.
var errNoAnswer = errors.New("the orchestrator did not answer")

// call sends one request to the orchestrator.
func call[Reply, Request any](ctx context.Context, a *App, verb bus.Verb, request Request) (Reply, error) {
	var reply Reply
	conn, err := a.Conn()
	if err != nil {
		return reply, err
	}
	bounded, cancel := context.WithTimeout(ctx, a.requestTimeout)
	defer cancel()
	// NATS tells of a denied request only on the side, and would leave us waiting.
	conn.SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrPermissionViolation) {
			cancel()
		}
	})

	reply, err = bus.Call[Reply](bounded, conn, verb, request)
	switch {
	case err == nil || bounded.Err() == nil || ctx.Err() != nil:
		return reply, err
	case bus.Denied(conn) != nil:
		return reply, bus.Denied(conn)
	case slices.Contains(bus.ReadVerbs, verb):
		return reply, fmt.Errorf("%w within %s; check its log, or raise --request-timeout", errNoAnswer, a.requestTimeout)
	}
	return reply, fmt.Errorf("%w within %s; \"pvectl events\" shows whether it took the request", errNoAnswer, a.requestTimeout)
}

// passing reports whether an error is of the kind that a restart of the
// orchestrator or of NATS causes.
func passing(err error) bool {
	return errors.Is(err, bus.ErrNoOrchestrator) || errors.Is(err, errNoAnswer) || refusedWith(err, bus.CodeUnavailable)
}

func refusedWith(err error, code int) bool {
	refusal, ok := errors.AsType[*bus.APIError](err)
	return ok && refusal.Code == code
}
