//go:build !race

package crash

import (
	"slices"
	"strings"
	"testing"
)

// The sample of the sweep seldom meets the reads on which a new container's Disk depends.
func TestOneFailedListOfAStorageDoesNotTurnARecreationBack(t *testing.T) {
	op := operations[slices.IndexFunc(operations, func(op operation) bool { return op.name == "undo destroy container under HA" })]
	want := op.run(t, spare, nil)
	failed := 0
	for _, at := range want.points {
		if strings.Contains(at.String(), "/storage/data/content") {
			failed += len(op.run(t, once(fail, at), &want).harms)
		}
	}
	if failed == 0 {
		t.Error("no storage was listed")
	}
}
