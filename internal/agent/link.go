package agent

import (
	"encoding/json"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/agent/metrics"
	"pve-operator/internal/bus"
)

// link numbers and publishes what the agent says. What it cannot send is
// dropped, not queued: the gap in the numbers shows, and an inventory follows
// each connect.
type link struct {
	metrics *metrics.Metrics

	mu     sync.Mutex
	conn   *nats.Conn
	header bus.AgentHeader
}

// use replaces the connection.
func (l *link) use(conn *nats.Conn) {
	l.mu.Lock()
	before := l.conn
	l.conn = conn
	l.mu.Unlock()
	if before != nil {
		before.Close() // which flushes
	}
}

func (l *link) close() { l.use(nil) }

func (l *link) publish(event bus.AgentEvent) { l.publishAll(slices.Values([]bus.AgentEvent{event})) }

// publishAll lets no other event come between these.
func (l *link) publishAll(events iter.Seq[bus.AgentEvent]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for event := range events {
		l.header.Seq++
		event.AgentHeader = l.now()
		if !l.send(event.Kind.Subject(l.header.Node), event) {
			return
		}
		l.metrics.Events.WithLabelValues(string(event.Kind)).Inc()
	}
}

func (l *link) beat(heartbeat bus.Heartbeat) {
	l.mu.Lock()
	defer l.mu.Unlock()
	heartbeat.AgentHeader = l.now()
	l.metrics.Connected.Set(metrics.Bool(l.send(bus.HeartbeatSubject(l.header.Node), heartbeat)))
}

func (l *link) now() bus.AgentHeader {
	l.header.Time = time.Now().UTC()
	return l.header
}

func (l *link) send(subject string, message any) bool {
	if l.conn == nil || !l.conn.IsConnected() {
		return false
	}
	body, err := json.Marshal(message)
	return err == nil && l.conn.Publish(subject, body) == nil
}
