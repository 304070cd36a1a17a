//go:build race

package crash

import "slices"

// The race detector makes each case several times as dear, so it gets the
// operations that differ most. "make test" runs all of them without it.
func init() {
	takesAll = false
	operations = slices.DeleteFunc(operations, func(op operation) bool {
		return !slices.Contains([]string{"replace VM under HA", "destroy container", "hand a Disk over"}, op.name)
	})
}
