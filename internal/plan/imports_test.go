package plan_test

import (
	"go/build"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestEachPackageImportsOnlyThoseAboveItInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(manual), "\n## The planner\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var order []string
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\|").FindAllStringSubmatch(section, -1) {
		order = append(order, row[1])
	}

	entries, err := os.ReadDir(".")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		pkg, err := build.ImportDir(entry.Name(), 0)
		if err != nil || strings.HasSuffix(pkg.Name, "test") {
			continue // Not a package of the planner's.
		}
		at := slices.Index(order, pkg.Name)
		if at < 0 {
			t.Errorf("docs/architecture.md does not list %s", pkg.Name)
			continue
		}
		for _, imported := range pkg.Imports {
			if name, ours := strings.CutPrefix(imported, module+"internal/plan"); ours && !slices.Contains(order[:at], strings.TrimPrefix(name, "/")) {
				t.Errorf("%s imports %s, which is not above it", pkg.Name, imported)
			}
		}
	}
}
