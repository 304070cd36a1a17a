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

// eventPublisher numbers and publishes what the agent says. What it cannot send is
// dropped, not queued: the gap in the numbers shows, and an inventory follows
// each connect.
type eventPublisher struct {
	metrics *metrics.Metrics

	mu     sync.Mutex
	conn   *nats.Conn
	header bus.AgentHeader
}

// setConn replaces the connection.
func (p *eventPublisher) setConn(conn *nats.Conn) {
	p.mu.Lock()
	before := p.conn
	p.conn = conn
	p.mu.Unlock()
	if before != nil {
		before.Close() // which flushes
	}
}

func (p *eventPublisher) close() { p.setConn(nil) }

func (p *eventPublisher) publish(event bus.AgentEvent) {
	p.publishAll(slices.Values([]bus.AgentEvent{event}))
}

// publishAll lets no other event come between these.
func (p *eventPublisher) publishAll(events iter.Seq[bus.AgentEvent]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for event := range events {
		p.header.Seq++
		event.AgentHeader = p.stampHeader()
		if !p.send(event.Kind.Subject(p.header.Node), event) {
			return
		}
		p.metrics.Events.WithLabelValues(string(event.Kind)).Inc()
	}
}

func (p *eventPublisher) beat(heartbeat bus.Heartbeat) {
	p.mu.Lock()
	defer p.mu.Unlock()
	heartbeat.AgentHeader = p.stampHeader()
	p.metrics.Connected.Set(metrics.Bool(p.send(bus.HeartbeatSubject(p.header.Node), heartbeat)))
}

func (p *eventPublisher) stampHeader() bus.AgentHeader {
	p.header.Time = time.Now().UTC()
	return p.header
}

func (p *eventPublisher) send(subject string, message any) bool {
	if p.conn == nil || !p.conn.IsConnected() {
		return false
	}
	body, err := json.Marshal(message)
	return err == nil && p.conn.Publish(subject, body) == nil
}
