package client

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/api"
)

// Publish queues documents in one message, which needs no orchestrator to be running, and returns
// its sequence. The same id within two minutes queues nothing, and returns the first one's.
func (c *Client) Publish(ctx context.Context, id string, request api.ApplyRequest) (sequence uint64, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return 0, err
	}
	js, err := jetstream.New(c.conn)
	if err != nil {
		return 0, err
	}
	ack, err := js.Publish(ctx, api.DesiredSubject, body, jetstream.WithMsgID(id))
	if err != nil {
		return 0, fmt.Errorf("publish on %s: %w", api.DesiredSubject, c.withDenial(err))
	}
	return ack.Sequence, nil
}

// Verdict waits for the verdict on a published message, which may have come already, among the
// last 10,000 events. A rejection is also returned as an [*api.Error].
func (c *Client) Verdict(ctx context.Context, sequence uint64) (verdict api.Audit, err error) {
	const recent, most = 100, 10_000
	request := api.EventsRequest{Limit: recent}
	err = c.pollUntil(ctx, "pve.audit.*", func(ctx context.Context) (bool, error) {
		for {
			reply, err := c.Events(ctx, request)
			if err != nil {
				return false, err
			}
			for _, event := range slices.Backward(reply.Events) {
				var audit api.Audit
				if strings.HasPrefix(event.Subject, "pve.audit.") && json.Unmarshal(event.Data, &audit) == nil && audit.Sequence == sequence {
					verdict = audit
					return true, nil
				}
			}
			if request.Limit == recent && len(reply.Events) == recent {
				request.Limit = most
			} else if request = (api.EventsRequest{Limit: most, After: reply.Cursor}); len(reply.Events) < most {
				return false, nil
			}
		}
	})
	if err == nil && verdict.Type == api.AuditRejected {
		err = &api.Error{Code: verdict.Code, Message: verdict.Error, Problems: verdict.Problems}
	}
	return verdict, err
}
