package pve

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// limiter bounds the calls in flight per node. Calls about the whole cluster
// count as those of a node with no name.
type limiter struct {
	size  int64
	mu    sync.Mutex
	nodes map[string]places
}

type places struct{ all, blocking *semaphore.Weighted }

func newLimiter(size int) *limiter {
	return &limiter{size: int64(size), nodes: map[string]places{}}
}

func (l *limiter) of(node string) places {
	l.mu.Lock()
	defer l.mu.Unlock()
	p, ok := l.nodes[node]
	if !ok {
		p = places{all: semaphore.NewWeighted(l.size), blocking: semaphore.NewWeighted(max(l.size-1, 1))}
		l.nodes[node] = p
	}
	return p
}

func (l *limiter) acquire(ctx context.Context, node string, blocking bool) (release func(), err error) {
	p := l.of(node)
	if !blocking {
		return func() { p.all.Release(1) }, p.all.Acquire(ctx, 1)
	}
	if err := p.blocking.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := p.all.Acquire(ctx, 1); err != nil {
		p.blocking.Release(1)
		return nil, err
	}
	return func() { p.all.Release(1); p.blocking.Release(1) }, nil
}
