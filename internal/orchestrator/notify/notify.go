// Package notify sends what a person should know to the webhooks that Notifiers name.
// It only reads statuses, so nothing else ever waits for it.
package notify

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/clock"
	"pve-operator/internal/orchestrator/metrics"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/spec"
)

const (
	lookEvery  = time.Second
	firstRetry = time.Second
	lastRetry  = 5 * time.Minute
	// newFor is how long a new Notifier passes over events from before it was applied.
	newFor = time.Minute
)

// Config is all required.
type Config struct {
	State        *state.State
	Store        *store.Store
	Installation string
	Transport    http.RoundTripper
	Secret       func(name string) (string, error)
	// Announce publishes a status that has changed.
	Announce func(*state.Resource)
	Metrics  *metrics.Metrics
	Log      *slog.Logger
}

// Service runs all Notifiers for one term. One goroutine owns its fields.
type Service struct {
	Config
	// inherited are the Notifiers that an earlier term stored.
	inherited map[spec.Ref]*state.Resource
	// set is the last one in which Notifiers were looked for.
	set       *spec.Set
	notifiers []spec.Ref
	// journal is nil until there is a Notifier.
	journal  *journal
	detector detector
	outboxes map[spec.Ref]*outbox
	results  chan result
	senders  sync.WaitGroup
	// unsaved is true while the store refuses the journal.
	unsaved bool
}

// result is how one try ended.
type result struct {
	outbox  *outbox
	trouble *sendError
}

// New must be called before the term takes any document.
func New(cfg Config) *Service {
	s := &Service{Config: cfg, inherited: map[spec.Ref]*state.Resource{}, outboxes: map[spec.Ref]*outbox{}, results: make(chan result)}
	s.findNotifiers()
	for _, ref := range s.notifiers {
		s.inherited[ref] = s.State.Resource(ref)
	}
	return s
}

// Run works until ctx ends. It never fails, since no guest must go unmanaged for the sake of a Notifier.
func (s *Service) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer s.senders.Wait()
	defer stop()
	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case r := <-s.results:
			s.conclude(r)
		case <-ticker.C:
			if err := s.look(ctx); err != nil && ctx.Err() == nil {
				s.Log.Error("no Notifier sends until their table can be read", "error", err)
				s.reportUnreadable(err)
				clock.Sleep(ctx, time.Minute)
			}
		}
		if s.journal != nil {
			s.save(ctx)
			for _, o := range s.outboxes {
				s.serve(ctx, o)
			}
		}
	}
}

func (s *Service) reportUnreadable(err error) {
	condition := status.Condition{Reason: status.Retrying, Message: err.Error(), Next: "mend the store, as docs/operating.md#the-store says"}
	for _, ref := range s.notifiers {
		if r := s.State.Resource(ref); r != nil && s.State.SetStatus(r, state.ConditionStatus(condition)) {
			s.Announce(r)
		}
	}
}

func (s *Service) findNotifiers() {
	if set := s.State.Set(); set != s.set {
		s.set, s.notifiers = set, nil
		for ref := range set.Documents {
			if ref.Kind == spec.KindNotifier {
				s.notifiers = append(s.notifiers, ref)
			}
		}
	}
}

// load takes up what earlier terms left unsent.
func (s *Service) load(ctx context.Context) error {
	j := newJournal(s.Store)
	rows, err := j.table.All(ctx)
	if err != nil {
		return err
	}
	s.journal, s.detector = j, detector{state: s.State, journal: j}
	for _, r := range slices.SortedFunc(maps.Values(rows), func(a, b row) int { return cmp.Compare(a.Place, b.Place) }) {
		switch {
		case r.Told != nil && len(s.inherited) > 0:
			j.told[r.Ref] = *r.Told
		case s.inherited[r.Ref] == nil:
			j.drop(r)
		default:
			o := cmp.Or(s.outboxes[r.Ref], newOutbox(s.inherited[r.Ref], j))
			if s.outboxes[r.Ref] = o; r.Event != nil {
				o.queue = append(o.queue, &pending{row: r, sealed: true})
			}
		}
	}
	return nil
}

// look queues the new events for each Notifier.
func (s *Service) look(ctx context.Context) error {
	if s.findNotifiers(); s.journal == nil {
		if len(s.notifiers) == 0 {
			return nil
		}
		if err := s.load(ctx); err != nil {
			return err
		}
	}
	if s.matchOutboxes(); len(s.outboxes) == 0 {
		s.detector.reset()
		return nil
	}
	now := time.Now()
	for _, e := range s.detector.look(now) {
		e.Installation = s.Installation
		for _, o := range s.outboxes {
			if dropped := o.add(e, now); dropped != nil {
				s.Metrics.Notification(o.ref.Name, metrics.Dropped)
				s.Log.Error("a Notifier has too many unsent messages, and drops an old one", "notifier", o.ref.Name, "event", dropped.title())
			}
		}
	}
	return nil
}

// matchOutboxes gives each Notifier an outbox, and discards those of the deleted.
func (s *Service) matchOutboxes() {
	for ref, o := range s.outboxes {
		if s.State.Resource(ref) != o.resource {
			for _, p := range o.queue {
				s.journal.drop(p.row)
			}
			s.journal.drop(row{Ref: ref})
			delete(s.outboxes, ref)
			s.Metrics.ForgetNotifier(ref.Name)
		} else if time.Since(o.created) > newFor {
			o.created = time.Time{}
		}
	}
	for _, ref := range s.notifiers {
		if r := s.State.Resource(ref); r != nil && s.outboxes[ref] == nil {
			s.outboxes[ref] = newOutbox(r, s.journal)
			s.outboxes[ref].created = s.State.Intent(ref).Changed
			s.journal.set(row{Ref: ref})
		}
	}
}

func (s *Service) save(ctx context.Context) {
	err := s.journal.save(ctx)
	if err != nil && !s.unsaved && ctx.Err() == nil {
		s.Log.Warn("no Notifier sends until events can be stored", "error", err)
	}
	s.unsaved = err != nil
}

// serve starts a Notifier's next request if one is due, and sets its status.
func (s *Service) serve(ctx context.Context, o *outbox) {
	_, version := s.State.Input(o.resource)
	entry, exists := s.State.Entry(o.ref)
	if !exists {
		return
	}
	url, condition := s.resolve(*entry.Document.Notifier.URL)
	if url != "" {
		o.setReceiver(url, entry.Document.Notifier.Format)
		condition = o.condition()
		if !s.unsaved && o.take(time.Now()) != nil {
			s.start(ctx, o)
		}
	}
	if s.State.Conclude(o.resource, version, state.ConditionStatus(condition)) {
		s.Announce(o.resource)
		if condition.Reason == status.SecretMissing {
			s.Log.Warn("a Notifier has no address", "notifier", o.ref.Name, "error", condition.Message)
		}
	}
}

// resolve returns a Notifier's address, or else why there is none.
func (s *Service) resolve(given spec.Secret) (string, status.Condition) {
	if given.Name == "" {
		return given.Text, status.Condition{}
	}
	missing := status.Condition{Reason: status.SecretMissing, Next: "store the webhook's address: pvectl secret set " + given.Name}
	text, err := s.Secret(given.Name)
	if err != nil {
		missing.Message = err.Error()
		return "", missing
	}
	text = strings.TrimSpace(text)
	if _, err := spec.ParseWebhookURL(text); err != nil {
		missing.Message = given.String() + ": " + err.Error()
		return "", missing
	}
	return text, status.Condition{}
}

func (s *Service) start(ctx context.Context, o *outbox) {
	url, format, e := o.url, o.format, *o.sending.Event
	s.senders.Go(func() {
		select {
		case s.results <- result{o, send(ctx, s.Transport, url, format, e)}:
		case <-ctx.Done():
		}
	})
}

func (s *Service) conclude(r result) {
	o, sent := r.outbox, r.outbox.sending
	if s.outboxes[o.ref] != o {
		return
	}
	if o.sending, o.trouble = nil, r.trouble; r.trouble == nil {
		o.failures = 0
		o.remove(sent)
		s.Metrics.Notification(o.ref.Name, metrics.OK)
		return
	}
	o.failures++
	pause := max(clock.Backoff(firstRetry, lastRetry, o.failures), r.trouble.retryAfter)
	o.retryAt = time.Now().Add(pause)
	s.Metrics.Notification(o.ref.Name, metrics.Failed)
	s.Log.Warn("a Notifier cannot send", "notifier", o.ref.Name, "error", r.trouble.cause, "retry_in", pause)
}
