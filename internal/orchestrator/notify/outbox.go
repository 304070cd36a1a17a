package notify

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/spec"
)

const (
	// gatherFor is how long a message waits for others of its cause.
	gatherFor = 10 * time.Second
	// repeatAfter is the least time between two messages of one cause.
	repeatAfter = 5 * time.Minute
	maxPending  = 1000
)

// pending is an event that is yet to be delivered.
type pending struct {
	row
	due time.Time
	// sealed is true once the receiver may have it. It then never changes.
	sealed bool
}

// outbox is one Notifier's queue, and how its receiver stands.
type outbox struct {
	ref     spec.Ref
	journal *journal
	// resource tells the Notifier from a later one of its name.
	resource *state.Resource
	queue    []*pending
	lastSent map[cause]time.Time
	// created is set for a new Notifier until it has seen how things stood.
	created time.Time

	// url and format are what the receiver was last tried with.
	url      string
	format   spec.WebhookFormat
	sending  *pending
	failures int
	trouble  *sendError
	retryAt  time.Time
}

func newOutbox(r *state.Resource, j *journal) *outbox {
	return &outbox{ref: r.Ref, resource: r, journal: j, lastSent: map[cause]time.Time{}}
}

// add queues an event, and returns any that it had to give up for room.
func (o *outbox) add(e Event, now time.Time) (dropped *Event) {
	if e.Time.Before(o.created) {
		return nil
	}
	for _, p := range o.queue {
		if !p.sealed && p.Event.canMerge(e) {
			p.Event.merge(e)
			o.journal.set(p.row)
			return nil
		}
	}
	e.ID = strings.ToLower(rand.Text())
	p := &pending{row: row{Ref: o.ref, Event: &e}, due: now.Add(gatherFor)}
	if repeat := o.lastSent[e.cause()].Add(repeatAfter); !e.isRollout() && repeat.After(p.due) {
		p.due = repeat
	}
	if len(o.queue) > 0 {
		p.Place = o.queue[len(o.queue)-1].Place + 1
	}
	o.queue = append(o.queue, p)
	if o.journal.set(p.row); len(o.queue) > maxPending {
		oldest := o.queue[1] // The first may be on its way.
		o.remove(oldest)
		return oldest.Event
	}
	return nil
}

func (o *outbox) remove(p *pending) {
	o.queue = slices.DeleteFunc(o.queue, func(other *pending) bool { return other == p })
	o.journal.drop(p.row)
}

// take returns the event to send now, or nil. One that is due takes those before it along, to keep the order.
func (o *outbox) take(now time.Time) *pending {
	if o.sending != nil || now.Before(o.retryAt) || !slices.ContainsFunc(o.queue, func(p *pending) bool { return !now.Before(p.due) }) {
		return nil
	}
	o.sending = o.queue[0]
	o.sending.sealed, o.lastSent[o.sending.Event.cause()] = true, now
	return o.sending
}

// setReceiver has a changed address or format tried at once.
func (o *outbox) setReceiver(url string, format spec.WebhookFormat) {
	if o.sending == nil && (url != o.url || format != o.format) {
		o.url, o.format, o.failures, o.trouble, o.retryAt = url, format, 0, nil, time.Time{}
	}
}

func (o *outbox) condition() status.Condition {
	switch {
	case o.trouble != nil:
		return status.Condition{Reason: status.ReceiverFailing, Next: o.trouble.next,
			Message: fmt.Sprintf("%s; messages kept for another try: %d", o.trouble.cause, len(o.queue))}
	case len(o.queue) > 0:
		return status.Condition{Reason: status.Converged, Message: fmt.Sprintf("messages about to be sent: %d", len(o.queue))}
	}
	return status.Condition{Reason: status.Converged, Message: "nothing is left to send"}
}
