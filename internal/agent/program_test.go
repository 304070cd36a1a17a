package agent_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"pve-operator/internal/bus"
	"pve-operator/internal/daemon"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
)

var programDir string

var buildProgram = sync.OnceValue(func() (err error) {
	if programDir, err = os.MkdirTemp("", "pve-agent"); err != nil {
		return err
	}
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", programDir, "pve-operator/cmd/pve-agent")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return os.Chmod(programDir, 0o755)
})

func TestMain(m *testing.M) {
	m.Run()
	_ = os.RemoveAll(programDir)
}

// command returns the built program with the node's settings, and then flags.
func (n *node) command(flags ...string) *exec.Cmd {
	n.Helper()
	n.check(buildProgram())
	cmd := exec.Command(filepath.Join(programDir, "pve-agent"), append([]string{
		"--node", n.name, "--pve-dir", n.config.PVEDir, "--state-dir", n.config.StateDir, "--nats-url", n.url,
		"--metrics-listen", "127.0.0.1:0", "--transfer-listen", "127.0.0.1:0", "--reserve", "0", "--rescan", "1h", "--log-level", "error",
	}, flags...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	return cmd
}

// spawn is start for the built program. The node's stop kills it.
func (n *node) spawn(cmd *exec.Cmd) *os.Process {
	n.Helper()
	n.forget()
	cmd.Stderr = n.Output()
	n.check(cmd.Start())
	n.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	n.storageIn("local", bus.StorageOnline)
	return cmd.Process
}

func TestTheProgramLeavesCleanlyOnSIGTERM(t *testing.T) {
	n := newCluster(t).node("pve1")
	cmd := n.command()
	n.check(n.spawn(cmd).Signal(syscall.SIGTERM))
	n.check(cmd.Wait())
	beat := n.heartbeat("that it leaves", func(beat bus.Heartbeat) bool { return beat.Leaving })
	if !strings.HasPrefix(beat.MetricsAddress, "127.0.0.1:") || !strings.HasPrefix(beat.Transfer.URL, "https://127.0.0.1:") {
		t.Errorf("the heartbeat names %q and %q", beat.MetricsAddress, beat.Transfer.URL)
	}
}

func TestAWrongSettingStopsTheProgramWithOneLineThatNamesIt(t *testing.T) {
	n := newCluster(t).node("pve1")
	file := n.path("pve/storage.cfg")
	for flag, value := range map[string]string{
		"node": "pve1.example.com", "pve-dir": n.path("missing"), "state-dir": file, "rescan": "1ms", "settle": "-1s",
		"transfer-listen": "127.0.0.1", "bandwidth-limit": "50", "reserve": "much", "unpack-limit": "0",
		"advertise": "https://pve1/", "nats-url": "http://127.0.0.1", "credentials": file,
	} {
		cmd := n.command("--"+flag, value)
		output, _ := cmd.CombinedOutput()
		line := strings.TrimSpace(string(output))
		if cmd.ProcessState.ExitCode() != daemon.ExitSettings || !strings.Contains(line, flag) || strings.Contains(line, "\n") {
			t.Errorf("--%s %s: %s, with %q", flag, value, cmd.ProcessState, line)
		}
	}
}

func TestAKilledAgentResumesACopyAndLeavesNothing(t *testing.T) {
	c := newCluster(t)
	from, to := c.node("pve1").start(), c.node("pve2")
	data := noise(1, 8<<20)
	source := from.drop("a.raw", data)
	to.spawn(to.command("--bandwidth-limit", "256K"))
	to.drop("known.qcow2", disk("known"))
	to.begin(from.offer(source))
	partial := to.partial()
	to.stop()
	kept, err := os.Stat(partial)
	to.check(err)
	to.write("local/import/.pveop.pve2.EARLIERRUN.X.tmp", []byte("half unpacked"))

	to.start()
	to.wantBytes(to.done(from.offer(source)), data)
	want(t, "bytes received", to.metric("transfer_bytes_total"), float64(source.Size-kept.Size()))
	want(t, "bytes hashed", to.metric("hashed_bytes_total"), 0)
	want(t, "files", to.names("local/import"), []string{"a.raw", "known.qcow2"})
}

func TestLostFileEventsAreMadeUpFor(t *testing.T) {
	n := newCluster(t).node("pve1")
	text, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	limit, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || limit > 1<<17 {
		t.Skipf("inotify's queue is too long to fill: %q, %v", text, err)
	}
	process := n.spawn(n.command())
	n.write("local/import/.a", nil)
	n.write("local/import/.b", nil)
	n.check(process.Signal(syscall.SIGSTOP))
	for i := range 2 * limit {
		n.check(os.Chmod(n.path("local/import/."+"ab"[i%2:][:1]), 0o644))
	}
	n.write("local/import/unseen.qcow2", disk("unseen"))
	n.check(process.Signal(syscall.SIGCONT))
	n.file(bus.ImageAdded, "local:import/unseen.qcow2")
}

// A user who does not own a file is not told of its writers, as on a network share.
func TestWithoutWordOfWritersAFileMustSettle(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("needs root, to run the agent as another user")
	}
	n := newCluster(t).node("pve1")
	n.check(os.Mkdir(n.path("state"), 0o755))
	for _, dir := range []string{filepath.Dir(n.dir), n.dir, n.path("state")} {
		n.check(os.Chmod(dir, 0o777))
	}
	const nobody = 65534
	cmd := n.command("--settle", "1h")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	n.spawn(cmd)
	n.write("local/import/a.qcow2", disk("a"))
	n.check(os.WriteFile(n.path("local/import/secret.qcow2"), disk("secret"), 0o600))
	want(t, "reason", n.file(bus.ImageRejected, "local:import/secret.qcow2").Rejection.Reason, image.ReasonUnreadable)
	want(t, "events before it has settled", n.history("local:import/a.qcow2"), nil)

	n.stop()
	again := n.command("--settle", "300ms")
	again.SysProcAttr = cmd.SysProcAttr
	n.spawn(again)
	want(t, "digest", n.file(bus.ImageAdded, "local:import/a.qcow2").Digest, imagetest.Digest(disk("a")))
	n.check(os.Chmod(n.path("local/import/secret.qcow2"), 0o644))
	n.file(bus.ImageAdded, "local:import/secret.qcow2")
}

func TestTheProgramLinksNeitherTheNATSServerNorProxmoxsAPI(t *testing.T) {
	t.Parallel()
	output, err := exec.Command("go", "list", "-deps", "pve-operator/cmd/pve-agent").Output()
	if err != nil || !strings.Contains(string(output), "nats.go") {
		t.Fatalf("go list: %v\n%s", err, output)
	}
	for dependency := range strings.FieldsSeq(string(output)) {
		if strings.Contains(dependency, "nats-server") || dependency == "pve-operator/internal/pve" {
			t.Errorf("pve-agent links %s", dependency)
		}
	}
}
