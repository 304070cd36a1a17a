package shared

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// RunWithOwnMounts runs the test again in a process whose mounts nobody else sees.
// The variable, as NAME=VALUE, tells that process from this one.
func RunWithOwnMounts(t *testing.T, variable string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=5m", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	switch output, err := cmd.CombinedOutput(); {
	case cmd.ProcessState == nil, strings.Contains(string(output), "--- SKIP"):
		t.Skipf("cannot mount here: %v\n%s", err, output)
	case err != nil:
		t.Fatalf("%v\n%s", err, output)
	}
}
