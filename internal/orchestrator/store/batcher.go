package store

import (
	"context"
	"sync"

	"pve-operator/internal/orchestrator/latch"
)

// Batcher stores the values that arrive during one write together in the next,
// so that many writers share a sync of the disk. Set Table before its first use.
type Batcher[T any] struct {
	Table *Table[T]

	writing latch.Mutex
	mu      sync.Mutex
	open    *batch[T]
}

type batch[T any] struct {
	values  map[string]T
	written bool
	err     error
}

// Put is the table's Put, but a failure may be that of another caller's context.
func (b *Batcher[T]) Put(ctx context.Context, key string, value T) error {
	b.mu.Lock()
	if b.open == nil {
		b.open = &batch[T]{values: map[string]T{}}
	}
	joined := b.open
	joined.values[key] = value
	b.mu.Unlock()

	b.writing.Lock()
	defer b.writing.Unlock()
	if !joined.written {
		b.mu.Lock()
		b.open = nil
		b.mu.Unlock()
		joined.written, joined.err = true, b.Table.PutAll(ctx, joined.values)
	}
	return joined.err
}
