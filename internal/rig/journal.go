package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
)

const trailLines = 200

// journal holds all that the daemons said, in one order.
type journal struct {
	began time.Time

	mu       sync.Mutex
	lines    []string
	audits   []api.Audit
	statuses []api.Resource
}

func newJournal() *journal { return &journal{began: time.Now()} }

func (j *journal) add(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, fmt.Sprintf("%8.2fs ", time.Since(j.began).Seconds())+fmt.Sprintf(format, args...))
}

func (j *journal) hearAudit(msg *nats.Msg) {
	var audit api.Audit
	if json.Unmarshal(msg.Data, &audit) != nil {
		return
	}
	j.add("%s %s %s: %s %s", audit.Type, audit.Kind.Word(), audit.Name, audit.Message, audit.Error)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.audits = append(j.audits, audit)
}

func (j *journal) hearStatus(msg *nats.Msg) {
	var resource api.Resource
	if json.Unmarshal(msg.Data, &resource) != nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.statuses = append(j.statuses, resource)
}

// logger writes to the journal for as long as its process is alive.
func (j *journal) logger(alive context.Context, name string) *slog.Logger {
	return slog.New(slog.NewTextHandler(logWriter{alive, j, name}, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			if attr.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return attr
		},
	}))
}

type logWriter struct {
	alive   context.Context
	journal *journal
	name    string
}

func (w logWriter) Write(line []byte) (int, error) {
	if w.alive.Err() == nil {
		w.journal.add("%s: %s", w.name, strings.TrimSpace(string(line)))
	}
	return len(line), nil
}

// Note adds a line to the trail.
func (r *Rig) Note(format string, args ...any) { r.journal.add(format, args...) }

// Trail returns the latest audit events and log lines. With RIG_TRACE set in
// the environment, a test that passes prints it too.
func (r *Rig) Trail() string {
	r.journal.mu.Lock()
	defer r.journal.mu.Unlock()
	return strings.Join(r.journal.lines[max(len(r.journal.lines)-trailLines, 0):], "\n")
}

// Said returns every log line, audit event and status so far, as text.
func (r *Rig) Said() string {
	r.journal.mu.Lock()
	defer r.journal.mu.Unlock()
	text, err := json.Marshal([]any{r.journal.lines, r.journal.audits, r.journal.statuses})
	r.Must(err)
	return string(text)
}

// Audits returns the audit events that were published, oldest first.
func (r *Rig) Audits() []api.Audit {
	r.journal.mu.Lock()
	defer r.journal.mu.Unlock()
	return slices.Clone(r.journal.audits)
}

// History returns each status that was published for a resource, oldest first.
func (r *Rig) History(ref string) []api.Status {
	r.journal.mu.Lock()
	defer r.journal.mu.Unlock()
	var history []api.Status
	for _, resource := range r.journal.statuses {
		if resource.String() == ref {
			history = append(history, resource.Status)
		}
	}
	return history
}
