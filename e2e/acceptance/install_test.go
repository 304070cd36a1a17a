package acceptance

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/setup"
)

const anyLoopbackPort = "127.0.0.1:0"

// installation is an orchestrator and an agent of the run's own, which share
// nothing with any that the cluster has.
type installation struct {
	site
	admin *admin
	// pvectlEnv leads pvectl to this orchestrator.
	pvectlEnv []string
	// vmidsGiven counts the vmids that scenarios have taken.
	vmidsGiven atomic.Int64
	// markersSeen and markersUnseen count the checks of volumes in and out of reach.
	markersSeen, markersUnseen atomic.Int64
}

// install runs init as a user would, so the orchestrator has the rights that it grants and no more.
func install(t *testing.T, a *admin) *installation {
	here, dir, logs := a.site, t.TempDir(), t.ArtifactDir()
	natsAddress, port, err := sandbox.ReservePort()
	must(t, err)
	t.Cleanup(func() { _ = port.Close() })

	adminToken := filepath.Join(dir, "admin-token")
	must(t, os.WriteFile(adminToken, []byte(here.token), 0o600))
	args := []string{
		"init", "--pve-url", here.url, "--pve-ca-file", here.caFile, "--admin-token-file", adminToken,
		"--installation", here.name(), "--pool", here.name(), "--nats-listen", natsAddress,
		"--config-dir", dir, "--state-dir", filepath.Join(dir, "state"),
		"--allow", "snapshot",
		"--pve-dir=", // On a node, init would replace the credentials of the node's own agent.
	}
	if here.limited {
		args = append(args, "--limit-to-pool", here.name())
	}
	if here.allowSystem {
		args = append(args, "--allow", "system")
	}
	if result := sandboxtest.Run(t, nil, "", filepath.Join(here.programs, "pve-orchestrator"), args...); result.Code != 0 {
		t.Fatalf("pve-orchestrator init: %s", result)
	}
	written, err := setup.ReadSettings(filepath.Join(dir, setup.SettingsFileName))
	must(t, err)
	var env []string
	for name, value := range written {
		env = append(env, name+"="+value)
	}
	if here.simulator != nil {
		env = append(env, "PVE_ORCHESTRATOR_SURVEY_INTERVAL=1s")
	}

	in := &installation{site: here, admin: a, pvectlEnv: []string{"PVECTL_CREDENTIALS=" + filepath.Join(dir, bus.AdminFileName)}}
	t.Cleanup(func() { sandboxtest.ShowLogs(t, logs) })
	in.daemon(t, logs, env, "pve-orchestrator", "--metrics-listen", anyLoopbackPort, "--stay-up", here.stayUp.String(),
		"--guest-vmids", strconv.Itoa(here.vmids.first), "--vmid-range-size", strconv.Itoa(here.vmids.quarter()),
		"--holder-vmids", strconv.Itoa(here.vmids.holders()), "--staging-vmids", strconv.Itoa(here.vmids.stagings()))
	in.daemon(t, logs, nil, "pve-agent", "--node", here.node, "--pve-dir", here.pveDir, "--state-dir", filepath.Join(dir, "agent"),
		"--credentials", bus.AgentFile(filepath.Join(dir, "nodes"), here.node), "--settle", "1s", "--root-socket", filepath.Join(dir, "no-unit"),
		"--metrics-listen", anyLoopbackPort, "--transfer-listen", "off")
	return in
}

// daemon runs a program until the test ends. It is not restarted: a crash is a fault.
func (in *installation) daemon(t *testing.T, logs string, env []string, program string, args ...string) {
	log, err := os.Create(filepath.Join(logs, program+".log"))
	must(t, err)
	ctx, stop := context.WithCancel(context.WithoutCancel(t.Context()))
	command := sandboxtest.Command(ctx, t, env, filepath.Join(in.programs, program), args...)
	command.Stdout, command.Stderr = log, log
	command.SysProcAttr.Setpgid = true // Ctrl-C is for the test, which stops things in order.
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	command.WaitDelay = 10 * time.Second
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		defer log.Close()
		runtime.LockOSThread() // The child's death signal follows the thread that started it.
		defer runtime.UnlockOSThread()
		if err := command.Run(); ctx.Err() == nil {
			t.Errorf("%s %s ended by itself: %v", program, strings.Join(args, " "), err)
		}
	}()
	t.Cleanup(func() {
		stop()
		<-stopped
	})
}
