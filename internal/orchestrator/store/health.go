package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// Health holds the tables whose last write failed. It outlasts a term, and its zero value is ready.
type Health struct {
	mu     sync.Mutex
	failed map[string]error
}

// Err says why some table takes no writes, or returns nil.
func (h *Health) Err() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.failed) == 0 {
		return nil
	}
	table := slices.Min(slices.Collect(maps.Keys(h.failed)))
	return fmt.Errorf("write table %s: %w", table, explain(h.failed[table]))
}

// Reset forgets all failures, for an orchestrator that no longer writes.
func (h *Health) Reset() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failed = nil
}

func (h *Health) record(table string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failed == nil {
		h.failed = map[string]error{}
	}
	if h.failed[table] = err; err == nil || errors.Is(err, ErrSuperseded) {
		delete(h.failed, table)
	}
}

func (h *Health) hasFailed(table string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.failed[table] != nil
}

// Probe writes an empty commit to each table whose last write failed, so that Health
// shows a recovery without waiting for the next change.
func (s *Store) Probe(ctx context.Context) {
	s.mu.Lock()
	journals := append(slices.Collect(maps.Values(s.journals)), s.watermarks.table.journal)
	s.mu.Unlock()
	for _, j := range journals {
		if s.health.hasFailed(j.table) {
			_ = j.write(ctx, nil) // Health has the outcome.
		}
	}
}
