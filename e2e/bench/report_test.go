package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestAFigureThatMissesOrIsAbsentIsCounted(t *testing.T) {
	chosen, err := choose([]string{"unpack", "plan", "copy"})
	if err != nil {
		t.Fatal(err)
	}
	const output = `goos: linux
BenchmarkUnpack/zstd-2   	       3	       450.0 MiB/s	         0.8000 x-native
BenchmarkUnpack/xz-2     	       3	        45.0 MiB/s	         0.7900 x-native
BenchmarkFleet/Plan      	       1	         1.000 requests@1000	         4.000 requests@10000
--- FAIL: BenchmarkCopy-2
`
	var table strings.Builder
	if missed := report(&table, chosen, parse(output)); missed != 3 {
		t.Errorf("%d figures missed, want 3", missed)
	}
	for _, line := range []string{`zstd +0.8 +at least 0.8 +ok`, `xz +0.79 .*MISSED`, ` 1,000 guests +1 +at most 3 +ok`, `10,000 guests +4 .*MISSED`, `curl +- .*NOT MEASURED`} {
		if !regexp.MustCompile(line).MatchString(table.String()) {
			t.Errorf("no line matches %q in:\n%s", line, &table)
		}
	}
	if _, err := choose([]string{"speed"}); err == nil || !strings.Contains(err.Error(), "downtime") {
		t.Errorf("an unknown row gave: %v", err)
	}
}

func TestTheRealGuestRunsOnlyByName(t *testing.T) {
	isGuest := func(r row) bool { return r.name == "guest" }
	if all, err := choose(nil); err != nil || len(all) != len(rows)-1 || slices.ContainsFunc(all, isGuest) {
		t.Errorf("no name chose %d of %d rows, and should choose all but guest: %v", len(all), len(rows), err)
	}
	if named, err := choose([]string{"guest"}); err != nil || !slices.ContainsFunc(named, isGuest) {
		t.Errorf("its name chose %v: %v", named, err)
	}
}
