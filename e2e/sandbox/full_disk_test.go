package sandbox_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"pve-operator/api"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/testkit/shared"
)

// builtPrograms is set in the process that has mounts of its own.
const builtPrograms = "PVE_TEST_PROGRAMS_WITH_OWN_MOUNTS"

func TestTheOrchestratorRecoversFromAFullDiskByItself(t *testing.T) {
	if os.Getenv(builtPrograms) == "" {
		shared.RunWithOwnMounts(t, builtPrograms+"="+sandboxtest.Programs(t))
		return
	}
	box := sandboxtest.Start(t, sandbox.Config{Programs: os.Getenv(builtPrograms), Cluster: pvesim.Options{Dir: t.TempDir()}})
	disk := box.Path("orchestrator", "state")
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=80m"); err != nil {
		t.Skip(err)
	}
	defer syscall.Unmount(disk, syscall.MNT_DETACH) //nolint:errcheck // The mount ends with this process.
	box.Kill("orchestrator")
	awaitHealth := func(want string) {
		sandboxtest.Eventually(t, "/healthz says "+want, func() bool {
			response, err := http.Get(strings.Replace(box.MetricsURL, "/metrics", "/healthz", 1))
			if err != nil {
				return false
			}
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			return strings.HasPrefix(fmt.Sprint(response.StatusCode, " ", string(body)), want)
		})
	}
	profile := func(name string) string {
		return "{kind: Profile, name: " + name + ", config: {description: " + strings.Repeat("x", 6000) + "}}"
	}
	sandboxtest.Eventually(t, "a document is stored", func() bool { return box.Try(profile("before"), "apply", "-f", "-").Code == 0 })
	pid := pidIn(box.PIDFile("orchestrator"))

	filler := filepath.Join(disk, "filler")
	if err := os.WriteFile(filler, make([]byte, 80<<20), 0o600); err == nil {
		t.Fatal("the disk is not full")
	}
	awaitHealth("503 disk: the state folder " + disk + " is full")
	if err := box.Connect().Publish(api.DesiredSubject, []byte(profile("meanwhile"))); err != nil {
		t.Fatal(err)
	}
	sandboxtest.Eventually(t, "a write has failed", func() bool { return strings.Contains(read(box.LogFile("orchestrator")), "critical write error") })
	if refused := box.Try(profile("refused"), "apply", "-f", "-", "--request-timeout", "1s"); refused.Code == 0 {
		t.Errorf("a full disk took a document: %s", refused)
	}
	box.Get("profile", "before")

	if err := os.Remove(filler); err != nil {
		t.Fatal(err)
	}
	awaitHealth("200 ok")
	sandboxtest.Eventually(t, "a document is stored again", func() bool { return box.Try(profile("after"), "apply", "-f", "-").Code == 0 })
	if box.Get("profile", "before"); pidIn(box.PIDFile("orchestrator")) != pid {
		t.Error("it took a supervisor to bring the orchestrator back")
	}
}
