//go:build race

package rollout

import (
	"flag"
	"strings"
	"testing"
)

// TestMain keeps the race detector, which costs several times as much, to the
// scenarios in which most happens at once. make test runs all without it too.
func TestMain(m *testing.M) {
	flag.Parse()
	if run := flag.Lookup("test.run").Value; run.String() == "" {
		_ = run.Set(strings.Join([]string{ // Any text is a valid value.
			"ABadImageCosts", "MaxUnavailable", "AGroupSpans", "RollbackOfAnImage", "PauseAndAbortOfAnImage", "AfterStartRunsWhen", "WithoutQuorum",
		}, "|"))
	}
	m.Run()
}
