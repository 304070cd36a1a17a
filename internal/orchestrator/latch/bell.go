package latch

// Bell is another name for Notifier. New code uses Notifier.
type Bell = Notifier

// NewBell is NewNotifier.
func NewBell() Bell { return NewNotifier() }

// Ring is Notify.
func (n Notifier) Ring() { n.Notify() }
