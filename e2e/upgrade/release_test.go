package upgrade

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"pve-operator/internal/testkit/shared"
)

// releases are the commits that users may upgrade from.
var releases = []string{
	"a181b3cfcccbb50bb133643e702a528d1b49aa75",
}

// eachRelease runs a subtest for each release, with the folder of its programs.
func eachRelease(t *testing.T, test func(t *testing.T, programs string)) {
	for _, commit := range releases {
		t.Run(commit[:7], func(t *testing.T) { test(t, build(t, commit)) })
	}
}

// build returns the folder with a commit's programs, which later runs use again.
func build(t *testing.T, commit string) string {
	root := shared.ModuleRoot(t)
	programs := filepath.Join(root, ".tools", "releases", commit)
	if _, err := os.Stat(programs); err == nil {
		return programs
	}
	git := shared.Program(t, "git")
	if exec.Command(git, "-C", root, "cat-file", "-e", commit+"^{commit}").Run() != nil {
		t.Skipf("skipped: this copy has no history back to %.7s; in a shallow clone, run git fetch --unshallow", commit)
	}
	must(t, os.MkdirAll(filepath.Dir(programs), 0o755))
	unfinished := programs + "." + filepath.Base(filepath.Dir(t.TempDir()))
	defer os.RemoveAll(unfinished)

	source := t.TempDir()
	for _, args := range [][]string{
		{git, "-C", root, "archive", "--output", filepath.Join(source, "source.tar"), commit},
		{"tar", "-xf", "source.tar"},
		{"go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", unfinished + "/", "./cmd/pve-orchestrator", "./cmd/pve-agent", "./cmd/pvectl"},
	} {
		command := exec.Command(args[0], args[1:]...)
		command.Dir, command.Env = source, append(os.Environ(), "CGO_ENABLED=0")
		if out, err := command.CombinedOutput(); err != nil {
			t.Fatalf("build commit %s: %s: %v\n%s", commit, command, err, out)
		}
	}
	// Another run may have been first.
	if err := os.Rename(unfinished, programs); !os.IsExist(err) {
		must(t, err)
	}
	return programs
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
