package pmxcfs

import (
	"fmt"
	"strings"
	"testing"
)

func TestADamagedListIsNotANodeWithoutGuests(t *testing.T) {
	for _, text := range []string{
		"", "[]", `{"ids": {"100": {"node": "pve1", "version": 1}`,
		`{"ids": {"x": {"node": "pve1", "version": 1}}}`, `{"ids": {"100": {"node": "pve1"}}}`,
	} {
		if versions, err := versionsOn("pve1", []byte(text)); err == nil {
			t.Errorf("%q was read as %v", text, versions)
		}
	}
}

func BenchmarkGuestList(b *testing.B) {
	const guests, nodes = 10_000, 50
	lines := make([]string, guests)
	for i := range lines {
		lines[i] = fmt.Sprintf(`"%d": { "node": "pve%d", "type": "qemu", "version": %d }`, 100+i, 1+i%nodes, i)
	}
	text := []byte("{\n\"version\": 1,\n\"ids\": {\n" + strings.Join(lines, ",\n") + "}\n}\n")
	b.ReportAllocs()
	for b.Loop() {
		if versions, err := versionsOn("pve1", text); err != nil || len(versions) != guests/nodes {
			b.Fatal(len(versions), err)
		}
	}
}
