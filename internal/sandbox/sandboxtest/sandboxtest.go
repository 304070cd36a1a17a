// Package sandboxtest gives a test the built programs, running against a
// simulated cluster that lives in the test's own process.
//
//	box := sandboxtest.Start(t, sandbox.Config{})
//	box.AddImage("pve1", "local", "import/os-1.raw", sandboxtest.Disk("v1"))
//	box.Apply(documents)
//	box.Pvectl("wait")
package sandboxtest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/pve"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/qemu/qemutest"
	"pve-operator/internal/sandbox"
)

const logTail = 40

// Box is a sandbox that ends with its test. A failed test shows the daemons' logs.
type Box struct {
	*sandbox.Sandbox
	tb testing.TB
}

// Start returns a ready sandbox. The zero Config gives one node. With Boot, a test is skipped where QEMU is not installed.
func Start(tb testing.TB, config sandbox.Config) *Box {
	tb.Helper()
	if config.Boot != "" {
		qemutest.Host(tb)
	}
	config.Programs = cmp.Or(config.Programs, Programs(tb))
	config.Cluster.Dir = cmp.Or(config.Cluster.Dir, tb.TempDir())
	tb.Cleanup(func() {
		vms, _ := filepath.Glob(filepath.Join(config.Cluster.Dir, "vms", "*"))
		for _, dir := range append(vms, filepath.Join(config.Cluster.Dir, "log")) {
			ShowLogs(tb, dir)
		}
	})
	running, err := sandbox.Start(tb.Context(), config)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(running.Close)
	return &Box{running, tb}
}

// In returns the same sandbox for use in a subtest.
func (b *Box) In(tb testing.TB) *Box { return &Box{b.Sandbox, tb} }

// ShowLogs prints the end of each log in a folder, if the test has failed.
func ShowLogs(tb testing.TB, dir string) {
	if !tb.Failed() {
		return
	}
	paths, _ := filepath.Glob(filepath.Join(dir, "*.log"))
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		lines := strings.SplitAfter(string(text), "\n")
		tb.Logf("%s:\n%s", filepath.Join(filepath.Base(dir), filepath.Base(path)), strings.Join(lines[max(len(lines)-logTail, 0):], ""))
	}
}

// Try runs pvectl, however it ends.
func (b *Box) Try(stdin string, args ...string) Result {
	b.tb.Helper()
	return Run(b.tb, b.Env(), stdin, filepath.Join(Programs(b.tb), "pvectl"), args...)
}

// Pvectl runs pvectl, which must succeed, and returns what it printed.
func (b *Box) Pvectl(args ...string) string {
	b.tb.Helper()
	return b.succeed("", args)
}

// Apply gives documents to pvectl apply, which must take them.
func (b *Box) Apply(documents string, flags ...string) string {
	b.tb.Helper()
	return b.succeed(documents, append([]string{"apply", "-f", "-"}, flags...))
}

func (b *Box) succeed(stdin string, args []string) string {
	b.tb.Helper()
	result := b.Try(stdin, args...)
	if result.Code != 0 {
		b.tb.Fatalf("pvectl %s: %s", strings.Join(args, " "), result)
	}
	return result.Stdout
}

// Get returns one resource as the API has it.
func (b *Box) Get(kind, name string) api.Resource {
	b.tb.Helper()
	conn := b.Connect()
	defer conn.Close()
	reply, err := bus.Call[api.GetReply](b.tb.Context(), conn, api.VerbGet, api.GetRequest{Kind: kind, Name: name})
	if err != nil || len(reply.Resources) != 1 {
		b.tb.Fatalf("get %s %s: %+v, %v", kind, name, reply, err)
	}
	return reply.Resources[0]
}

// Connect returns a bare NATS client with all rights.
func (b *Box) Connect() *nats.Conn {
	b.tb.Helper()
	conn, err := nats.Connect(b.NATSURL, nats.MaxReconnects(-1), nats.Timeout(Patience))
	b.check(err)
	b.tb.Cleanup(conn.Close)
	return conn
}

// Admin returns a Proxmox client with an administrator's token.
func (b *Box) Admin() *pve.Client {
	b.tb.Helper()
	client, err := pve.New(pve.Options{URLs: []string{b.APIURL}, Token: pve.Token(b.Cluster.Token(pvesim.AdminToken))})
	b.check(err)
	b.tb.Cleanup(client.Close)
	return client
}

// AddImage writes a file such as import/os-1.raw into a storage, as cp would,
// and returns its path.
func (b *Box) AddImage(node, storage, name string, content []byte) string {
	b.tb.Helper()
	path := filepath.Join(b.Cluster.StorageDir(node, storage), name)
	b.check(os.MkdirAll(filepath.Dir(path), 0o755))
	b.check(os.WriteFile(path, content, 0o644))
	return path
}

// Kill ends "orchestrator" or "agent-NODE" as a crash would, and returns once
// the sandbox has started it again.
func (b *Box) Kill(daemon string) {
	b.tb.Helper()
	pid := func() int {
		text, err := os.ReadFile(b.PIDFile(daemon))
		b.check(err)
		pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
		b.check(err)
		return pid
	}
	old := pid()
	b.check(syscall.Kill(old, syscall.SIGKILL))
	Eventually(b.tb, daemon+" is restarted", func() bool { return pid() != old })
}

func (b *Box) check(err error) {
	b.tb.Helper()
	if err != nil {
		b.tb.Fatal(err)
	}
}

// Disk returns a raw image of 1 MiB with a boot sector, which starts with text:
// a version, and any words for the simulator.
func Disk(text string) []byte {
	disk := make([]byte, 1<<20)
	copy(disk, fmt.Sprintln(text))
	copy(disk[510:], "\x55\xaa")
	return disk
}
