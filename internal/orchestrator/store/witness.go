package store

import (
	"context"
	"sync"
)

// witness notes, in a stream of its own, how far each table has been written.
// After a crash NATS cuts a stream off at its first bad byte and tells no client,
// so without this a table could fall back to an earlier state, or vanish, unseen.
type witness struct {
	table *Table[uint64]

	mu    sync.Mutex
	noted map[string]uint64
}

func newWitness(s *Store) *witness {
	return &witness{table: &Table[uint64]{journal: newJournal(s, "_witness"), version: 1}, noted: map[string]uint64{}}
}

func (w *witness) reached(ctx context.Context, j *journal) (uint64, error) {
	if j == w.table.journal {
		return 0, nil
	}
	sequences, err := w.table.All(ctx)
	return sequences[j.table], err
}

// note returns once the witness holds this sequence or a later one. Writers that
// overlap share a note.
func (w *witness) note(ctx context.Context, j *journal, sequence uint64) error {
	if j == w.table.journal {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.noted[j.table] >= sequence {
		return nil
	}
	latest := j.written.Load()
	if err := w.table.Put(ctx, j.table, latest); err != nil {
		return err
	}
	w.noted[j.table] = latest
	return nil
}
