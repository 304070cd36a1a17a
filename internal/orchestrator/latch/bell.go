package latch

// Bell tells one listener to look again. Rings that nobody has heard yet count
// as one. Receive from it to wait for a ring.
type Bell chan struct{}

// NewBell returns a Bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks. On a nil Bell it does nothing.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
