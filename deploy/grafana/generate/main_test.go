package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestDashboardsAreNotStale(t *testing.T) {
	for _, b := range boards {
		want, err := b.render()
		if err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(b.path()); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s.json is stale or missing; run make dashboards", b.name)
		}
	}
	if files, _ := filepath.Glob(filepath.Join(folder, "*.json")); len(files) != len(boards) {
		t.Errorf("found %v, but only %d dashboards are generated", files, len(boards))
	}
}
