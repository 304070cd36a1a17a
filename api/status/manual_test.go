package status_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"pve-operator/api/status"
)

var update = flag.Bool("update", false, "write the table of reasons in docs/status.md again")

func TestTheManualListsEveryReason(t *testing.T) {
	const page, heading = "../../docs/status.md", "## Reasons\n"
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	intro, _, _ := strings.Cut(string(text), heading)
	var want strings.Builder
	want.WriteString(intro + heading + "\n| Phase | Reason | Means |\n|---|---|---|\n")
	for _, entry := range status.Table() {
		fmt.Fprintf(&want, "| %s | `%s` | %s |\n", entry.Phase, entry.Reason, entry.Meaning)
	}
	if *update {
		if err := os.WriteFile(page, []byte(want.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if want.String() != string(text) {
		t.Errorf("%s is stale; run: go test ./api/status -update", page)
	}
}
