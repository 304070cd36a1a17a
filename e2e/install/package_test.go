package install_test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/testkit/shared"
)

// build runs a tool with this machine's environment, which Go needs.
func build(t *testing.T, dir string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), shared.Program(t, args[0]), args[1:]...)
	command.Dir = dir
	command.Env = append(os.Environ(), "MAKEFLAGS=", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

func exist(t *testing.T, root string, want bool, names ...string) {
	t.Helper()
	for _, name := range names {
		if info, err := os.Stat(filepath.Join(root, name)); (err == nil && info.Size() > 0) != want {
			t.Errorf("%s: exists should be %v (%v)", name, want, err)
		}
	}
}

func TestFromPackagesToARebuild(t *testing.T) {
	t.Parallel()
	checkout, dist, root := shared.ModuleRoot(t), t.TempDir(), t.TempDir()
	if _, err := os.Stat(filepath.Join(checkout, ".tools", "nfpm")); err != nil {
		shared.Program(t, "nfpm") // "make tools" fetches it, which a test must not.
	}
	sandboxtest.Programs(t) // so that the tests do not compile the same code at once
	build(t, checkout, "make", "package", "VERSION=1.2.3", "ARCHES="+runtime.GOARCH, "MACS=", "DIST="+dist, "BIN="+t.TempDir())

	check(os.MkdirAll(filepath.Join(root, "var/lib/dpkg"), 0o755))
	dpkg := []string{"dpkg", "--root", root, "--log", filepath.Join(root, "dpkg.log"), "--force-script-chrootless,not-root,depends"}
	install := slices.Concat(dpkg, []string{"--install"}, must(filepath.Glob(filepath.Join(dist, "*.deb"))))
	build(t, root, install...)
	exist(t, root, true, "usr/lib/systemd/system/pve-agent.service", "usr/lib/systemd/system/pve-orchestrator.service",
		"usr/lib/systemd/system/pve-agent-root.service", "usr/lib/systemd/system/pve-agent-root.socket",
		"usr/share/bash-completion/completions/pvectl", "etc/pve-operator/agent.env", "usr/share/doc/pve-orchestrator/docs/security.md")
	for _, program := range []string{"pve-agent", "pve-orchestrator", "pvectl"} {
		path := filepath.Join(root, "usr/bin", program)
		exist(t, root, true, "usr/share/man/man1/"+program+".1.gz")
		if version := succeed(t, sandboxtest.Run(t, nil, "", path, "--version")); !strings.HasPrefix(version, program+" 1.2.3 ") {
			t.Errorf("--version prints %s", version)
		}
		binary := must(elf.Open(path))
		if binary.Section(".interp") != nil {
			t.Errorf("%s is not static", program)
		}
		check(binary.Close())
	}

	h := newHost(t, filepath.Join(root, "usr/bin"), pvesim.Release9)
	t.Run("rebuild", func(t *testing.T) {
		h.t = t
		h.serveAgent() // It is installed first, and waits for its credentials.
		h.serve(h.initialize("--state-dir", filepath.Join(root, "var/lib/pve-orchestrator")), "pve-orchestrator")
		h.rebuild(documents, h.adminFile())
	})

	settings := filepath.Join(root, "etc/pve-operator/orchestrator.env")
	check(os.WriteFile(settings, []byte("# mine\n"), 0o644))
	build(t, root, install...)
	if got := string(must(os.ReadFile(settings))); got != "# mine\n" {
		t.Errorf("an upgrade left the settings as %q", got)
	}
	build(t, root, append(dpkg, "--purge", "pve-agent", "pve-orchestrator", "pvectl")...)
	exist(t, root, false, "usr/bin/pve-orchestrator")
	exist(t, root, true, "var/lib/pve-orchestrator/credentials.json", "var/lib/pve-orchestrator/authority.pem")
}

func TestFromAGitURLToARebuildInOnePoolOnProxmox8(t *testing.T) {
	t.Parallel()
	checkout, dir := shared.ModuleRoot(t), t.TempDir()
	if _, err := os.Stat(filepath.Join(checkout, ".git")); err != nil {
		t.Skip("skipped: this test clones the repository, and this copy is none")
	}
	sandboxtest.Programs(t)
	build(t, dir, "git", "clone", "--quiet", "--depth=1", "file://"+checkout, "clone")
	build(t, filepath.Join(dir, "clone"), "make", "install", "PREFIX=/opt/pve", "DESTDIR="+dir)
	check(os.RemoveAll(filepath.Join(dir, "clone")))
	for name, command := range map[string]string{"pve-agent.service": "pve-agent", "pve-agent-root.service": "pve-agent root-settings"} {
		if unit := string(must(os.ReadFile(filepath.Join(dir, "opt/pve/lib/systemd/system", name)))); !strings.Contains(unit, "ExecStart=/opt/pve/bin/"+command+"\n") {
			t.Errorf("%s does not follow PREFIX:\n%s", name, unit)
		}
	}
	exist(t, dir, true, "opt/pve/lib/systemd/system/pve-agent-root.socket")

	h := newHost(t, filepath.Join(dir, "opt/pve/bin"), pvesim.Release8)
	must(h.cluster.Do("POST", "/pools", "poolid", "web"))
	h.serve(h.initialize("--limit-to-pool", "web"), "pve-orchestrator")
	h.serveAgent()
	h.rebuild(documents+"pool: web\n", h.adminFile())
}
