// Package shared finds the reference data that tests read in place: Proxmox's
// recordings, schemas and configs. Their licences keep them out of this
// repository, so they live in a folder named shared beside it.
package shared

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// requireVariable turns a missing folder or program from a skip into a failure.
const requireVariable = "PVE_REQUIRE_SHARED"

// Path returns the path of a file or folder in the reference data. Without the
// data it skips the test.
func Path(tb testing.TB, elem ...string) string {
	tb.Helper()
	path, ok := Lookup(tb, elem...)
	if !ok {
		tb.Skipf("skipped: this test reads the reference data at %s, which is not there", path)
	}
	return path
}

// Lookup is Path for a test that is still worth running without the data.
func Lookup(tb testing.TB, elem ...string) (path string, ok bool) {
	tb.Helper()
	path = filepath.Join(append([]string{ModuleRoot(tb), "..", "shared"}, elem...)...)
	_, err := os.Stat(path)
	if err != nil && os.Getenv(requireVariable) != "" {
		tb.Fatalf("%s is set, but the reference data is missing: %v", requireVariable, err)
	}
	return path, err == nil
}

// ModuleRoot returns the folder that holds go.mod.
func ModuleRoot(tb testing.TB) string {
	tb.Helper()
	dir, err := os.Getwd()
	if err != nil {
		tb.Fatal(err)
	}
	for {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			tb.Fatal("no go.mod above the working directory; run the tests inside the repository")
		}
		dir = parent
	}
}

// Program returns the path of an outside program that a test needs. Without
// the program it skips the test.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(tb, name)
	}
	return path
}

// Missing skips a test for want of something that is not installed, or fails
// it where nothing may be skipped.
func Missing(tb testing.TB, name string) {
	tb.Helper()
	if os.Getenv(requireVariable) != "" {
		tb.Fatalf("%s is set, but %s is not installed", requireVariable, name)
	}
	tb.Skipf("skipped: this test needs %s, which is not installed", name)
}
