package store

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/spec"
)

const (
	defaultHistoryAge   = 90 * 24 * time.Hour
	defaultHistoryBytes = 256 << 20
	// imageEvents leaves out inventories, which are large and say nothing new.
	imageEvents = "pve.event.*.image.*"

	maxUnsynced = 50_000
	// syncTimeout lets a full queue pass at a few hundred syncs a second.
	syncTimeout     = 5 * time.Minute
	maxAuditText    = 4 << 10
	maxAuditProblem = 50
	maxAuditFields  = 200
)

// History is the audit trail, and the image events that agents published.
type History struct {
	store     *Store
	publisher jetstream.JetStream
}

func openHistory(ctx context.Context, s *Store, options Options) (*History, error) {
	for _, config := range []jetstream.StreamConfig{
		{Name: api.AuditStream, Description: "What pve-orchestrator was asked, and did", Subjects: []string{api.AuditSubjects}},
		// An ack would go wherever an agent's reply subject points.
		{Name: api.EventStream, Description: "Images that agents saw come and go", Subjects: []string{imageEvents}, NoAck: true},
	} {
		config.MaxAge = cmp.Or(options.HistoryAge, defaultHistoryAge)
		config.MaxBytes = cmp.Or(options.HistoryBytes, defaultHistoryBytes)
		config.AllowDirect = true
		if _, err := s.ensureStream(ctx, config); err != nil {
			return nil, err
		}
	}
	h := &History{store: s}
	var err error
	h.publisher, err = jetstream.New(s.conn,
		jetstream.WithPublishAsyncMaxPending(maxUnsynced),
		jetstream.WithPublishAsyncTimeout(syncTimeout),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, message *nats.Msg, err error) { h.lost(message.Data, err) }))
	return h, err
}

// Record publishes an audit event, in order, without waiting for the disk. It
// fills in Version, and Time if that is zero, and cuts very long texts. An event
// that cannot be stored goes to the log.
func (h *History) Record(audit api.Audit) {
	audit.Version = api.AuditVersion
	if audit.Time.IsZero() {
		audit.Time = time.Now().UTC()
	}
	audit.Name, audit.Message = shorten(audit.Name), shorten(audit.Message)
	audit.ID, audit.Fields = shorten(audit.ID), audit.Fields[:min(len(audit.Fields), maxAuditFields)]
	audit.Why, audit.Error = shorten(audit.Why), shorten(audit.Error)
	audit.Problems = audit.Problems[:min(len(audit.Problems), maxAuditProblem)]
	subject := audit.Subject()
	if !isToken(audit.Name) || !isToken(audit.Kind.Word()) {
		subject = api.Audit{Type: audit.Type}.Subject()
	}
	data, err := json.Marshal(audit)
	if err == nil {
		_, err = h.publisher.PublishAsync(subject, data)
	}
	if err != nil {
		h.lost(data, err)
	}
}

// Flush waits until all recorded events are stored or given up.
func (h *History) Flush(ctx context.Context) error {
	select {
	case <-h.publisher.PublishAsyncComplete():
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%d audit events are not stored yet: %w", h.publisher.PublishAsyncPending(), ctx.Err())
	}
}

// Close is Flush for the last time. What is not stored when ctx ends goes to the log.
func (h *History) Close(ctx context.Context) {
	_ = h.Flush(ctx)
	h.publisher.CleanupPublisher()
}

func (h *History) lost(event []byte, err error) {
	h.store.log.Warn("an audit event may not be stored", "event", shorten(string(event)), "error", explain(err))
}

func shorten(text string) string {
	if len(text) <= maxAuditText {
		return text
	}
	return strings.ToValidUTF8(text[:maxAuditText], "") + "…"
}

// isToken reports whether text can stand as one part of a subject.
func isToken(text string) bool {
	return text != "" && len(text) <= 128 &&
		!strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(".*>", r) })
}

func describeAudit(message *jetstream.RawStreamMsg) (api.Event, bool) {
	var audit api.Audit
	if json.Unmarshal(message.Data, &audit) != nil || audit.Type == "" {
		return api.Event{}, false
	}
	event := api.Event{Time: audit.Time, Subject: message.Subject, Message: audit.Message, Data: message.Data}
	if audit.Name != "" {
		event.About = strings.TrimSpace(audit.Kind.Word() + " " + audit.Name)
	}
	if len(audit.Fields) > 0 {
		event.Message += ": " + strings.Join(audit.Fields, ", ")
	}
	if audit.By != "" {
		event.Message += ", by " + audit.By
	}
	if audit.Why != "" {
		event.Message += " (" + audit.Why + ")"
	}
	if audit.Error != "" && !strings.Contains(event.Message, audit.Error) {
		event.Message += ": " + audit.Error
	}
	return event, true
}

func describeImageEvent(message *jetstream.RawStreamMsg) (api.Event, bool) {
	var published bus.AgentEvent
	node, kind, ok := bus.ParseAgentEventSubject(message.Subject)
	if !ok || json.Unmarshal(message.Data, &published) != nil || published.File == nil {
		return api.Event{}, false
	}
	file := published.File
	text := strings.ReplaceAll(string(kind), ".", " ") + ": " + file.Volume
	if file.Rejection != nil {
		text += ": " + file.Rejection.Message
	} else if file.Digest != "" {
		text += fmt.Sprintf(" (%.19s)", string(file.Digest))
	}
	// The server's clock, since a node's may be wrong.
	return api.Event{Time: message.Time, Subject: message.Subject, About: "node " + node, Message: text, Data: message.Data}, true
}

// subjects returns the filters for the audit trail and for image events that a
// request asks for. An empty one selects nothing.
func subjects(request api.EventsRequest) (audits, images string, err error) {
	kind, name := strings.ToLower(request.Kind), cmp.Or(request.Name, "*")
	switch {
	case request.Name != "" && !isToken(request.Name):
		return "", "", api.Errorf(api.CodeInvalid, "%.80q is not a name", request.Name)
	case kind == "" && request.Name == "":
		return api.AuditSubjects, imageEvents, nil
	case kind == "":
		return "pve.audit.*.*." + name, "", nil
	case kind == "node":
		return "", "pve.event." + name + ".image.*", nil
	case kind == api.KindFile && request.Name == "":
		return "", imageEvents, nil
	}
	parsed, err := spec.ParseKind(request.Kind)
	if err != nil {
		return "", "", api.Errorf(api.CodeInvalid, "%v", err)
	}
	if parsed == spec.KindImage && request.Name == "" {
		images = imageEvents
	}
	return "pve.audit.*." + parsed.Word() + "." + name, images, nil
}
