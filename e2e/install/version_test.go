package install_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"pve-operator/internal/testkit/shared"
)

func TestEachBuildIsAnUpgradeOfTheOneBefore(t *testing.T) {
	dpkg, repository := shared.Program(t, "dpkg"), t.TempDir()
	makefile, err := filepath.Abs("../../Makefile")
	if err != nil {
		t.Fatal(err)
	}
	run := func(program string, args ...string) string {
		command := exec.CommandContext(t.Context(), program, args...)
		command.Dir, command.Env = repository, []string{"PATH=/usr/bin:/bin", "GO=true"}
		output, err := command.CombinedOutput()
		if err != nil {
			t.Fatalf("%s %s: %v %s", program, args, err, output)
		}
		return strings.TrimSpace(string(output))
	}
	run("git", "init")
	before := "0"
	for _, tag := range []string{"v1.2.0-rc1", "", "v1.2.0", "", "", "v1.2.1"} {
		if run("git", "-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "--allow-empty", "-m", "a"); tag != "" {
			run("git", "tag", tag)
		}
		// nfpm turns the dash of a pre-release into a tilde.
		version := strings.Replace(run("make", "-s", "-f", makefile, "--eval", "version: ; @echo $(VERSION)", "version"), "-", "~", 1)
		run(dpkg, "--compare-versions", version, "gt", before)
		before = version
	}
}
