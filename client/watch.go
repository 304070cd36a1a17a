package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/api/status"
)

const (
	// recheck makes up for a lost message, and requestTimeout for a lost request.
	recheck        = 5 * time.Second
	requestTimeout = time.Minute
)

// Await returns a resource's status once that is about a generation or a later one, and is
// Ready or Failed; or once the resource is Gone. It waits through Waiting, and for an orchestrator.
func (c *Client) Await(ctx context.Context, ref api.Ref, generation int64) (s api.Status, err error) {
	err = c.pollUntil(ctx, api.StatusSubject(ref), func(ctx context.Context) (bool, error) {
		reply, err := c.Get(ctx, api.GetRequest{Kind: string(ref.Kind), Name: ref.Name})
		if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeNotFound {
			s = api.Status{Phase: status.Gone}
			return true, nil
		} else if err != nil {
			return false, err
		}
		s = reply.Resources[0].Status
		return !reply.Backlog && s.ObservedGeneration >= generation && (s.Phase == status.Ready || s.Phase == status.Failed), nil
	})
	return s, err
}

// pollUntil calls done at each message on a subject, and now and then, until it returns true or an error that is not transient.
func (c *Client) pollUntil(ctx context.Context, subject string, done func(context.Context) (bool, error)) error {
	news := make(chan struct{}, 1)
	subscription, err := c.conn.Subscribe(subject, func(*nats.Msg) {
		select {
		case news <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return fmt.Errorf("follow %s: %w", subject, err)
	}
	defer subscription.Unsubscribe() //nolint:errcheck // Only a closed connection fails here.
	for {
		try, cancel := context.WithTimeout(ctx, requestTimeout)
		over, err := done(try)
		if cancel(); over || (err != nil && !isTransient(err)) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-news:
		case <-time.After(recheck):
		}
	}
}

// isTransient reports whether a later try may get an answer.
func isTransient(err error) bool {
	refusal, refused := errors.AsType[*api.Error](err)
	return errors.Is(err, ErrNoOrchestrator) || errors.Is(err, context.DeadlineExceeded) || (refused && refusal.Code == api.CodeUnavailable)
}

// Watch calls hear with each status that is published, in order, until stop. One may be
// lost while the connection is down, so ask [Client.Get] after that.
func (c *Client) Watch(hear func(api.Resource)) (stop func(), err error) {
	subscription, err := c.conn.Subscribe(api.StatusSubjects, func(message *nats.Msg) {
		var resource api.Resource
		if json.Unmarshal(message.Data, &resource) == nil {
			hear(resource)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("follow %s: %w", api.StatusSubjects, err)
	}
	return func() { _ = subscription.Unsubscribe() }, nil
}
