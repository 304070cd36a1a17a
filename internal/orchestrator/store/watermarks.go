package store

import (
	"context"
	"sync"
)

// watermarks records, in a stream of its own, the last sequence written to each table.
// After a crash NATS cuts a stream off at its first bad byte and tells no client, so
// without this a table could fall back to an earlier state, or vanish, unnoticed.
type watermarks struct {
	table *Table[uint64]

	mu     sync.Mutex
	stored map[string]uint64
}

func newWatermarks(s *Store) *watermarks {
	// The journal's name is part of the stored format.
	return &watermarks{table: &Table[uint64]{journal: newJournal(s, "_witness"), version: 1}, stored: map[string]uint64{}}
}

func (w *watermarks) reached(ctx context.Context, j *journal) (uint64, error) {
	if j == w.table.journal {
		return 0, nil
	}
	sequences, err := w.table.All(ctx)
	return sequences[j.table], err
}

// advance returns once this sequence or a later one is stored. Concurrent writers share one write.
func (w *watermarks) advance(ctx context.Context, j *journal, sequence uint64) error {
	if j == w.table.journal {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stored[j.table] >= sequence {
		return nil
	}
	latest := j.written.Load()
	if err := w.table.Put(ctx, j.table, latest); err != nil {
		return err
	}
	w.stored[j.table] = latest
	return nil
}
