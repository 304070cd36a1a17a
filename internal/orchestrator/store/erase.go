package store

import (
	"context"
	"maps"
)

// ErasableTable is a table whose earlier values can be overwritten on disk.
type ErasableTable[T any] struct{ *Table[T] }

// NewErasableTable names such a table. See NewTable.
func NewErasableTable[T any](s *Store, name string, version int) ErasableTable[T] {
	t := NewTable[T](s, name, version)
	t.journal.erasable = true
	return ErasableTable[T]{t}
}

// Erase writes the table anew, and has NATS overwrite every earlier message. A purge
// would leave their bytes in the file. All must have been called.
func (t ErasableTable[T]) Erase(ctx context.Context) error {
	if err := t.journal.exclusively(ctx, func() error { return t.journal.erase(ctx) }); err != nil {
		return t.failed("erase the earlier values of", err)
	}
	return nil
}

func (j *journal) erase(ctx context.Context) error {
	state, err := j.store.stateOf(ctx, j.name)
	if err != nil {
		return err
	}
	records, err := j.load(ctx, j.last)
	if err != nil {
		return err
	}
	obsolete := j.last
	if err := j.commit(ctx, commitSnapshot, maps.Values(records)); err != nil {
		return err
	}
	for sequence := state.FirstSeq; sequence <= obsolete; sequence++ {
		_, err := retry(ctx, func(ctx context.Context) (struct{}, error) {
			if message, err := j.store.fromLeader(ctx, j.name, sequence); message == nil || message.Sequence != sequence {
				return struct{}{}, err // With no error, the answer to the last try was lost.
			}
			return struct{}{}, j.stream.SecureDeleteMsg(ctx, sequence)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
