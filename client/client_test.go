package client_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
)

func TestTheExamplesRun(t *testing.T) {
	box := sandboxtest.Start(t, sandbox.Config{})
	box.Pvectl("credentials", "create", "ci", "--role", "apply", "-f", box.Path("ci.credentials"))
	t.Setenv("PVECTL_CREDENTIALS", box.Path("ci.credentials"))
	out, err := os.Create(box.Path("out"))
	if err != nil {
		t.Fatal(err)
	}
	func() {
		defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
		os.Stdout = out
		ExampleClient_Apply()
		ExampleClient_Publish()
		box.Kill("orchestrator")
		box.Pvectl("wait")
		ExampleClient_Publish() // The same id finds the first verdict.
	}()
	const rejection = "build-17 400 os.yaml:1:25: image os: mach: unknown field \"mach\"; did you mean \"match\"?\n"
	if got, _ := os.ReadFile(out.Name()); string(got) != "disk uploads created Ready <nil>\n"+rejection+rejection {
		t.Errorf("the examples print:\n%s", got)
	}
}

func goTool(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-mod=mod -trimpath", "GOPROXY=off", "GOWORK=off")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", args, err, out)
	}
	return string(out)
}

func TestAnotherModuleBuildsAgainstItAndLinksNoServer(t *testing.T) {
	root, _ := filepath.Abs("..")
	dir := t.TempDir()
	for name, from := range map[string]string{"main.go": "examples/client/main.go", "go.mod": "go.mod", "go.sum": "go.sum"} {
		text, err := os.ReadFile(filepath.Join(root, from))
		if err := errors.Join(err, os.WriteFile(filepath.Join(dir, name), text, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	// With our list of requirements, the build needs no network.
	goTool(t, dir, "mod", "edit", "-module", "example.org/watch", "-require", "pve-operator@v0.0.0", "-replace", "pve-operator="+root)
	goTool(t, dir, "build", "-o", "failures")
	if linked := regexp.MustCompile(`.*(nats-server|internal/plan|internal/orchestrator).*`).FindAllString(goTool(t, dir, "list", "-deps"), -1); linked != nil {
		t.Errorf("it links %q", linked)
	}
	if imported := regexp.MustCompile(`pve-operator/internal\S*|\S+\.(com|org|in)/\S+`).FindAllString(goTool(t, dir, "list", "-deps", "pve-operator/api"), -1); imported != nil {
		t.Errorf("api imports %q", imported)
	}

	box := sandboxtest.Start(t, sandbox.Config{})
	box.Pvectl("credentials", "create", "viewer", "--role", "read", "-f", box.Path("viewer.credentials"))
	box.Apply("{kind: Image, name: os, match: os-*}")
	box.Apply("{kind: Profile, name: small}")
	out, err := exec.CommandContext(t.Context(), filepath.Join(dir, "failures"), box.Path("viewer.credentials")).CombinedOutput()
	if err != nil || !strings.HasPrefix(string(out), "image os is Waiting: no file matches") || strings.Contains(string(out), "small") {
		t.Errorf("it prints %s: %v", out, err)
	}
}
