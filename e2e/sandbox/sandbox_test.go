// Package sandbox_test holds `pve-sim sandbox` to what it promises scripts.
package sandbox_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"pve-operator/internal/sandbox/sandboxtest"
)

func read(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func pidIn(path string) int {
	pid, _ := strconv.Atoi(strings.TrimSpace(read(path)))
	return pid
}

func get(t *testing.T, url, token string) string {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	request.Header.Set("Authorization", "PVEAPIToken="+token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func TestSandbox(t *testing.T) {
	programs, seed := sandboxtest.Programs(t), t.TempDir()
	dir := filepath.Join(t.TempDir(), "it's new")
	t.Cleanup(func() { sandboxtest.ShowLogs(t, filepath.Join(dir, "log")) })
	for name, config := range map[string]string{"vm/120.conf": "name: old-vm\n", "ct/121.conf": "hostname: old-ct\n"} {
		path := filepath.Join(seed, name)
		if os.MkdirAll(filepath.Dir(path), 0o755) != nil || os.WriteFile(path, []byte(config), 0o644) != nil {
			t.Fatal("cannot write", path)
		}
	}

	// A shell that is set up for a real cluster must not lead the sandbox there.
	absent := filepath.Join(seed, "absent")
	foreign := []string{"PVE_ORCHESTRATOR_CREDENTIALS=" + absent, "PVE_AGENT_CREDENTIALS=" + absent, "PVECTL_CREDENTIALS=" + absent, "NATS_CREDS=" + absent}
	sim := sandboxtest.Command(t.Context(), t, foreign, filepath.Join(programs, "pve-sim"), "sandbox", dir, "--nodes", "2", "--seed", seed)
	sim.Stderr = t.Output()
	if err := sim.Start(); err != nil {
		t.Fatal(err)
	}
	sandboxtest.Eventually(t, "env appears", func() bool { return read(filepath.Join(dir, "env")) != "" })
	shell := func(script string) sandboxtest.Result {
		env := []string{"DIR=" + dir, "PVECTL=" + filepath.Join(programs, "pvectl"), "PVECTL_CREDENTIALS=" + absent}
		return sandboxtest.Run(t, env, "", "sh", "-c", `. "$DIR/env" && `+script)
	}
	var api, token, metrics string
	if _, err := fmt.Sscan(shell(`echo "$PVE_API_URL" "$PVE_API_TOKEN" "$PVE_METRICS_URL"`).Stdout, &api, &token, &metrics); err != nil {
		t.Fatal(err)
	}

	for path, want := range map[string]string{"/nodes/pve1/qemu/120/config": "old-vm", "/nodes/pve1/lxc/121/status/current": `"stopped"`, "/nodes": "pve2", "/nodes/pve2/storage": "local-lvm"} {
		if got := get(t, api+path, token); !strings.Contains(got, want) {
			t.Errorf("GET %s lacks %s: %s", path, want, got)
		}
	}
	if log := read(filepath.Join(dir, "api.log")); !regexp.MustCompile(`(?m)^GET \S*/nodes/pve1/qemu/120/config 200$`).MatchString(log) {
		t.Errorf("api.log:\n%s", log)
	}
	if got := get(t, metrics, ""); !strings.Contains(got, "pveop_orchestrator_build_info") {
		t.Errorf("metrics: %s", got)
	}
	for _, folder := range []string{"pve1/local/import", "pve2/local/template/cache", "pve2/data", "pve2/fast", "shared/pve-shared"} {
		if _, err := os.Stat(filepath.Join(dir, folder)); err != nil {
			t.Error(err)
		}
	}
	if second := sandboxtest.Run(t, nil, "", sim.Path, "sandbox", dir); second.Code != 1 || !strings.Contains(second.Stderr, "holds another sandbox") {
		t.Errorf("a second sandbox in the folder: %s", second)
	}

	var pids []int
	for _, daemon := range []string{"orchestrator", "agent-pve1", "agent-pve2"} {
		file := filepath.Join(dir, "run", daemon+".pid")
		old := pidIn(file)
		if old <= 1 || syscall.Kill(old, syscall.SIGKILL) != nil {
			t.Fatalf("%s names no process: %d", file, old)
		}
		sandboxtest.Eventually(t, daemon+" is restarted", func() bool { return pidIn(file) != old })
		pids = append(pids, pidIn(file))
	}
	sandboxtest.Eventually(t, "doctor finds all well", func() bool { return shell(`"$PVECTL" doctor`).Code == 0 })

	if err := sim.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := sim.Wait(); err != nil {
		t.Errorf("after SIGTERM: %v", err)
	}
	for _, pid := range pids {
		if syscall.Kill(pid, 0) == nil {
			t.Errorf("process %d outlived the sandbox", pid)
		}
	}
}

func TestADaemonThatCannotStartEndsTheSandboxWithItsReason(t *testing.T) {
	sim := filepath.Join(sandboxtest.Programs(t), "pve-sim")
	got := sandboxtest.Run(t, []string{"PVE_ORCHESTRATOR_PER_NODE=0"}, "", sim, "sandbox", t.TempDir())
	if got.Code != 1 || !strings.Contains(got.Stderr, "--per-node") {
		t.Error(got)
	}
}
