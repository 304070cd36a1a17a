// Package client talks to pve-orchestrator over NATS, as pvectl does.
//
// Each call lasts as long as its context allows. A refusal is an [*api.Error].
package client

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/bus"
)

// ErrNoOrchestrator means that NATS works, but no orchestrator leads. Nothing was done.
var ErrNoOrchestrator = bus.ErrNoOrchestrator

// Client is safe for concurrent use.
type Client struct{ conn *nats.Conn }

// Connect uses a file from "pvectl credentials create", which has the address, the key and the CA.
func Connect(credentialsFile string, options ...nats.Option) (*Client, error) {
	conn, err := bus.Dial(bus.Settings{Credentials: credentialsFile}, "client", options...)
	if err != nil {
		return nil, err
	}
	return New(conn), nil
}

// New uses a connection of your own.
func New(conn *nats.Conn) *Client { return &Client{conn} }

// Close closes the connection.
func (c *Client) Close() { c.conn.Close() }

// Call sends any request, of any size. The methods are Call for the usual ones.
func Call[Reply, Request any](ctx context.Context, c *Client, verb api.Verb, request Request) (Reply, error) {
	reply, err := bus.Call[Reply](ctx, c.conn, verb, request)
	return reply, c.withDenial(err)
}

// withDenial adds to a timeout any permission that NATS has denied, since a denied request gets no answer.
func (c *Client) withDenial(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.Join(err, bus.Denied(c.conn))
	}
	return err
}

// WithProgress has a call with this context tell of each part of a large body that has got through.
func WithProgress(ctx context.Context, progress func()) context.Context {
	return bus.WithProgress(ctx, progress)
}

// Plan says what an apply would do.
func (c *Client) Plan(ctx context.Context, request api.ApplyRequest) (api.PlanReply, error) {
	return Call[api.PlanReply](ctx, c, api.VerbPlan, request)
}

// Apply stores all of some documents, or none. [Client.Await] waits for them to take effect.
func (c *Client) Apply(ctx context.Context, request api.ApplyRequest) (api.ApplyReply, error) {
	return Call[api.ApplyReply](ctx, c, api.VerbApply, request)
}

// Get returns resources, image files or detached volumes.
func (c *Client) Get(ctx context.Context, request api.GetRequest) (api.GetReply, error) {
	return Call[api.GetReply](ctx, c, api.VerbGet, request)
}

// Do gives a command such as [api.VerbRebuild], and returns once that is stored.
func (c *Client) Do(ctx context.Context, verb api.Verb, request api.ActionRequest) (api.ActionReply, error) {
	return Call[api.ActionReply](ctx, c, verb, request)
}

// Events returns the latest events or, given the cursor of an earlier reply, those that came since.
func (c *Client) Events(ctx context.Context, request api.EventsRequest) (api.EventsReply, error) {
	return Call[api.EventsReply](ctx, c, api.VerbEvents, request)
}
