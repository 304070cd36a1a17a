package latch

// Notifier wakes one goroutine, which receives from it. Notifications that have
// not been received yet count as one.
type Notifier chan struct{}

// NewNotifier returns a Notifier with no notification pending.
func NewNotifier() Notifier { return make(Notifier, 1) }

// Notify never blocks. On a nil Notifier it does nothing.
func (n Notifier) Notify() {
	select {
	case n <- struct{}{}:
	default:
	}
}
