// Package install_test follows docs/install.md and docs/security.md with the
// built programs, against the simulator.
package install_test

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/setup"
)

// host is the node pve1 of a simulated cluster, with programs installed on it.
type host struct {
	t       *testing.T
	cluster *pvesim.Cluster
	bin     string
	root    string
	pveDir  string
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func newHost(t *testing.T, bin string, release pvesim.Release) *host {
	h := &host{t: t, bin: bin, root: t.TempDir()}
	h.cluster = must(pvesim.Start(pvesim.Options{Dir: h.path("cluster"), Release: release}))
	t.Cleanup(h.cluster.Close)
	t.Cleanup(func() { sandboxtest.ShowLogs(t, h.root) })
	h.pveDir = must(h.cluster.EtcDir("pve1"))
	h.save("ca.pem", string(h.cluster.CertificatePEM()))
	h.save("admin-token", h.cluster.Token(pvesim.AdminToken))
	return h
}

func (h *host) path(name string) string { return filepath.Join(h.root, name) }

func (h *host) save(name, text string) string {
	check(os.WriteFile(h.path(name), []byte(text), 0o600))
	return h.path(name)
}

func (h *host) run(env []string, stdin, program string, args ...string) sandboxtest.Result {
	h.t.Helper()
	return sandboxtest.Run(h.t, env, stdin, filepath.Join(h.bin, program), args...)
}

func succeed(t *testing.T, result sandboxtest.Result) string {
	t.Helper()
	if result.Code != 0 {
		t.Fatal(result)
	}
	return result.Stdout
}

func (h *host) port() string {
	address, claim, err := sandbox.ReservePort()
	check(err)
	h.t.Cleanup(func() { _ = claim.Close() })
	return address
}

// initialize runs init, and returns the environment that the unit would give the daemon.
func (h *host) initialize(args ...string) []string {
	h.t.Helper()
	succeed(h.t, h.run(nil, "", "pve-orchestrator", append([]string{
		"init", "--pve-url", h.cluster.URL(), "--pve-ca-file", h.path("ca.pem"), "--admin-token-file", h.path("admin-token"),
		"--config-dir", h.path("etc"), "--state-dir", h.path("state"), "--pve-dir", h.pveDir, "--nats-listen", h.port(),
	}, args...)...))
	env := []string{"PVE_ORCHESTRATOR_METRICS_LISTEN=off", "PVE_ORCHESTRATOR_STAY_UP=1s", "PVE_ORCHESTRATOR_SURVEY_INTERVAL=1s"}
	for name, value := range must(setup.ReadSettings(h.path("etc/" + setup.SettingsFileName))) {
		env = append(env, name+"="+value)
	}
	return env
}

// serve plays systemd: it returns once the daemon says that it is ready and has
// fed the watchdog, and at the end expects a clean exit on SIGTERM.
func (h *host) serve(env []string, program string, args ...string) {
	h.t.Helper()
	socket := must(net.ListenUnixgram("unixgram", &net.UnixAddr{Name: "@" + h.port(), Net: "unixgram"}))
	log := must(os.Create(h.path(program + ".log")))
	env = append([]string{"NOTIFY_SOCKET=" + socket.LocalAddr().String(), "WATCHDOG_USEC=1500000"}, env...)
	daemon := sandboxtest.Command(context.Background(), h.t, env, filepath.Join(h.bin, program), args...)
	daemon.Stdout, daemon.Stderr = log, log
	check(daemon.Start())
	h.t.Cleanup(func() {
		_ = socket.Close()
		check(daemon.Process.Signal(syscall.SIGTERM))
		if err := daemon.Wait(); err != nil {
			h.t.Errorf("%s on SIGTERM: %v", program, err)
		}
		_ = log.Close()
	})
	check(socket.SetDeadline(time.Now().Add(sandboxtest.Patience)))
	said, message := "", make([]byte, 1024)
	for !strings.Contains(said, "READY=1") || !strings.Contains(said, "WATCHDOG=1") {
		n, err := socket.Read(message)
		if err != nil {
			h.t.Fatalf("%s told systemd only %q: %v", program, said, err)
		}
		said += string(message[:n]) + "\n"
	}
	go func() { // A full socket would block the daemon.
		for _, err := socket.Read(message); err == nil; _, err = socket.Read(message) {
			_ = socket.SetDeadline(time.Time{})
		}
	}()
}

func (h *host) serveAgent(env ...string) {
	h.t.Helper()
	h.serve(env, "pve-agent", "--node", "pve1", "--pve-dir", h.pveDir, "--state-dir", h.path("agent"), "--root-socket", h.path("no-unit"),
		"--metrics-listen", "off", "--transfer-listen", "off", "--reserve", "0")
}

// as returns pvectl for a client with these variables.
func (h *host) as(env ...string) func(stdin string, args ...string) sandboxtest.Result {
	return func(stdin string, args ...string) sandboxtest.Result {
		h.t.Helper()
		return h.run(env, stdin, "pvectl", args...)
	}
}

func (h *host) adminFile() string { return "PVECTL_CREDENTIALS=" + h.path("etc/admin.credentials") }

const documents = `
kind: Image
name: os
match: os-*.raw
---
kind: Disk
name: kept
node: pve1
storage: data
size: 1G
---
kind: VM
name: web
node: pve1
vmid: 100
onNewImage: replace
config:
  agent: true
  cores: 2
  memory: 512
  net0: virtio,bridge=vmbr0
  scsi0: {image: os, storage: fast, size: 1G}
  scsi1: {disk: kept}
  ide0: {cloudinit: data}
  ciuser: admin
`

// rebuild makes a VM, and has a new image replace its boot disk.
func (h *host) rebuild(documents string, env ...string) {
	h.t.Helper()
	pvectl := h.as(env...)
	sandboxtest.Eventually(h.t, "doctor finds the agent", func() bool {
		return strings.Contains(pvectl("", "doctor").Stdout, "the agent on pve1 answers")
	})
	succeed(h.t, pvectl("", "doctor"))
	check(h.cluster.WriteFile("pve1", "local:import/os-1.raw", sandboxtest.Disk("v1")))
	succeed(h.t, pvectl(documents, "apply", "-f", "-", "--wait", "--timeout", "90s"))
	vm, _ := h.cluster.Guest(100)
	data := must(os.OpenFile(must(h.cluster.VolumePath("pve1", vm.Volumes["scsi1"])), os.O_WRONLY, 0))
	must(data.WriteString("precious"))
	check(data.Close())

	next := sandboxtest.Disk("v2")
	check(h.cluster.WriteFile("pve1", "local:import/os-2.raw", next))
	succeed(h.t, pvectl("", "wait", "--digest", string(imagetest.Digest(next)), "--timeout", "90s"))
	if !bytes.HasPrefix(h.cluster.Head(100, "scsi0"), []byte("v2")) || !bytes.HasPrefix(h.cluster.Head(100, "scsi1"), []byte("precious")) {
		h.t.Error("after the rebuild, a disk has the wrong bytes")
	}
	for _, write := range h.cluster.Writes() {
		byInit := strings.HasPrefix(write.Path, "/access") || strings.HasPrefix(write.Path, "/pools")
		if !byInit && write.User != "pve-operator@pve!orchestrator" || write.Status == http.StatusForbidden {
			h.t.Errorf("%s by %s: status %d", write, write.User, write.Status)
		}
	}
}
