package observer

import (
	"context"
	"sync"

	"pve-operator/internal/orchestrator/latch"
)

// backlog holds the guests to read, and what of each.
type backlog struct {
	draining latch.Mutex
	notifier latch.Notifier

	mu     sync.Mutex
	due    map[int]Parts
	survey bool
}

func newBacklog() *backlog { return &backlog{notifier: latch.NewNotifier(), due: map[int]Parts{}} }

func (b *backlog) add(vmid int, parts Parts) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.due[vmid] |= parts
	b.notifier.Notify()
}

func (b *backlog) askSurvey() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.survey = true
	b.notifier.Notify()
}

func (b *backlog) await(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-b.notifier:
		return true
	}
}

func (b *backlog) take() map[int]Parts {
	b.mu.Lock()
	defer b.mu.Unlock()
	due := b.due
	b.due = map[int]Parts{}
	return due
}

func (b *backlog) takeSurvey() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	asked := b.survey
	b.survey = false
	return asked
}
