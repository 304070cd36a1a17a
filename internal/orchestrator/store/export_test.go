package store

import "context"

// Compact rewrites the table whatever its size.
func (t *Table[T]) Compact(ctx context.Context) error {
	records, err := t.journal.read(ctx)
	if err != nil {
		return err
	}
	return t.journal.rewrite(ctx, records)
}
