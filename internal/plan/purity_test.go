package plan_test

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "pve-operator/"

// doesIO lists the standard packages that reach outside the process, or roll dice.
var doesIO = []string{"os", "net", "syscall", "log", "io/ioutil", "path/filepath", "crypto/rand", "crypto/tls", "math/rand", "database", "plugin"}

// harmless are the exceptions among those, and the only libraries. Of net itself,
// a dependency may use SplitHostPort.
var harmless = []string{"net/url", "net/netip", "go.yaml.in/yaml", "golang.org/x/text", "github.com/agnivade/levenshtein", "mvdan.cc/sh/v3/syntax", "github.com/ProtonMail/go-crypto/openpgp"}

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
			case slices.ContainsFunc(harmless, isBelow), imported == "net" && !strings.Contains(path, "/plan"):
			case slices.ContainsFunc(doesIO, isBelow), strings.Contains(first, "."):
				t.Errorf("%s imports %s", path, imported)
			}
		}
		for _, name := range pkg.GoFiles {
			checkNames(t, filepath.Join(pkg.Dir, name))
		}
	}
	check(module + "internal/plan")
}

func checkNames(t *testing.T, path string) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	for node := range ast.Preorder(file) {
		selector, ok := node.(*ast.SelectorExpr)
		if !ok {
			continue
		}
		pkg, name := types.ExprString(selector.X), selector.Sel.Name
		if (pkg == "time" && slices.Contains(readsTheClock, name)) || (pkg == "net" && name != "SplitHostPort") {
			t.Errorf("%s uses %s.%s", files.Position(node.Pos()), pkg, name)
		}
	}
}
