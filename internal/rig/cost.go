package rig

import (
	"flag"
	"runtime/debug"
	"slices"
	"strings"
)

// Rigs are small and short-lived, so at the usual pace collecting their garbage
// takes much of a test's time.
func init() { debug.SetGCPercent(400) }

// UnderRaceRunOnly keeps the race detector, which costs several times as much,
// to the tests in which most happens at once. make test runs all without it
// too. Call it from TestMain; it gives way to -run.
func UnderRaceRunOnly(patterns ...string) {
	flag.Parse()
	build, ok := debug.ReadBuildInfo()
	racing := ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	if run := flag.Lookup("test.run").Value; racing && run.String() == "" {
		_ = run.Set(strings.Join(patterns, "|")) // Any text is a valid value.
	}
}
