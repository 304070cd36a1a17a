package sandbox_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"pve-operator/internal/qemu/qemutest"
	"pve-operator/internal/sandbox/sandboxtest"
)

func TestBootedVMsDieWithTheSandbox(t *testing.T) {
	qemutest.Host(t)
	programs, dir := sandboxtest.Programs(t), t.TempDir()
	sim := sandboxtest.Command(t.Context(), t, nil, filepath.Join(programs, "pve-sim"), "sandbox", dir, "--boot", "--accel", "tcg")
	sim.Stderr = t.Output()
	if err := sim.Start(); err != nil {
		t.Fatal(err)
	}
	sandboxtest.Eventually(t, "env appears", func() bool { return read(filepath.Join(dir, "env")) != "" })
	script := func(text, stdin string) sandboxtest.Result {
		return sandboxtest.Run(t, nil, stdin, "sh", "-ec", `. "$0/env"; PATH=$1:$PATH; `+text, dir, programs)
	}
	if result := script("pvectl apply -f -", "kind: VM\nname: web\nnode: pve1\nconfig: {memory: 64, net0: 'virtio,bridge=vmbr0'}\n"); result.Code != 0 {
		t.Fatal(result)
	}
	sandboxtest.Eventually(t, "the VM has a port", func() bool { return script("pve-sim port web 22", "").Code == 0 })
	if first, again := script("pve-sim port web 22", ""), script("pve-sim port web 22", ""); first != again || !regexp.MustCompile(`^\d+\n$`).MatchString(first.Stdout) {
		t.Errorf("pve-sim port said %s, then %s", first, again)
	}
	for arguments, want := range map[string]string{"db 22": "no running VM is known as db", "web ssh": "a port from 1 to 65535"} {
		if result := script("pve-sim port "+arguments, ""); result.Code != 1 || !strings.Contains(result.Stderr, want) {
			t.Errorf("pve-sim port %s: %s", arguments, result)
		}
	}

	api := strings.Fields(script(`echo "$PVE_API_URL $PVE_API_TOKEN"`, "").Stdout)
	pid, _ := strconv.Atoi(regexp.MustCompile(`"pid":(\d+)`).FindStringSubmatch(get(t, api[0]+"/nodes/pve1/qemu", api[1]))[1])
	isQEMU := func() bool { return strings.HasPrefix(read(fmt.Sprintf("/proc/%d/cmdline", pid)), "qemu-system") }
	if !isQEMU() {
		t.Fatalf("process %d is not QEMU", pid)
	}
	if err := sim.Process.Signal(syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	_ = sim.Wait() // It was killed.
	sandboxtest.Eventually(t, "QEMU has ended", func() bool { return !isQEMU() })
}

func TestBootNamesMissingPrograms(t *testing.T) {
	result := sandboxtest.Run(t, []string{"PATH=" + t.TempDir()}, "", filepath.Join(sandboxtest.Programs(t), "pve-sim"), "sandbox", t.TempDir(), "--boot")
	if result.Code != 1 || !strings.Contains(result.Stderr, "qemu-system-x86_64 and qemu-img") {
		t.Error(result)
	}
}
