package plan_test

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "pve-operator/"

// doesIO lists the standard packages that reach outside the process, or roll dice.
var doesIO = []string{"os", "net", "syscall", "log", "io/ioutil", "path/filepath", "crypto/rand", "crypto/tls", "math/rand", "database", "plugin"}

// onlyParse are exceptions that lie below one of those.
var onlyParse = []string{"net/url", "net/netip"}

var readsTheClock = []string{"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "Tick", "NewTimer", "NewTicker", "Local"}

// The planner's own dependencies count too, or it could do through them what it may not do itself.
func TestThePlannerDoesNoIOAndReadsNoClock(t *testing.T) {
	seen := map[string]bool{}
	var check func(path string)
	check = func(path string) {
		if seen[path] {
			return
		}
		seen[path] = true
		pkg, err := build.ImportDir(filepath.Join("..", "..", strings.TrimPrefix(path, module)), 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, imported := range pkg.Imports {
			isBelow := func(root string) bool { return strings.HasPrefix(imported+"/", root+"/") }
			switch first, _, _ := strings.Cut(imported, "/"); {
			case strings.HasPrefix(imported, module):
				check(imported)
			case slices.ContainsFunc(doesIO, isBelow) && !slices.Contains(onlyParse, imported),
				strings.Contains(first, ".") && !isBelow("go.yaml.in/yaml") && !isBelow("golang.org/x/text"):
				t.Errorf("%s imports %s", path, imported)
			}
		}
		for _, name := range pkg.GoFiles {
			checkClock(t, filepath.Join(pkg.Dir, name))
		}
	}
	check(module + "internal/plan")
}

func checkClock(t *testing.T, path string) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	for node := range ast.Preorder(file) {
		if selector, ok := node.(*ast.SelectorExpr); ok && slices.Contains(readsTheClock, selector.Sel.Name) {
			if pkg, ok := selector.X.(*ast.Ident); ok && pkg.Name == "time" {
				t.Errorf("%s uses time.%s", files.Position(node.Pos()), selector.Sel.Name)
			}
		}
	}
}
