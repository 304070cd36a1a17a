// Package images_test follows an image from one node's folder, or from CI, to
// another node's guest.
package images_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/testkit/shared"
)

const documents = `
kind: Image
name: os
match: os-*
---
kind: VM
name: web-1
vmid: 120
node: pve3
onNewImage: replace
config:
  agent: true
  scsi0: {image: os, storage: data, size: 1G}
  scsi1: {storage: data, size: 1G}
`

// start returns three nodes with web-1 running on pve3, from an image on pve1.
func start(t *testing.T, env ...string) *sandboxtest.Box {
	t.Parallel()
	box := sandboxtest.Start(t, sandbox.Config{Cluster: pvesim.Options{Nodes: 3}, Env: env})
	box.AddImage("pve1", "local", "import/os-0.qcow2", imagetest.QCOW2([]byte("version 0"), 0))
	box.Apply(documents, "--wait")
	return box
}

// archive returns an .xz of 3 MiB that holds a disk which starts with text.
func archive(t *testing.T, text string) []byte {
	data := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	copy(data, text)
	xz := exec.CommandContext(t.Context(), shared.Program(t, "xz"), "-0")
	xz.Stdin = bytes.NewReader(imagetest.QCOW2(data, 0))
	packed, err := xz.Output()
	if err != nil {
		t.Fatal(err)
	}
	return packed
}

func partialFiles(box *sandboxtest.Box) []string {
	paths, _ := filepath.Glob(filepath.Join(box.Dir, "pve3", "*", "import", ".*.part"))
	return paths
}

func wantRunning(t *testing.T, box *sandboxtest.Box, digest, text string) {
	t.Helper()
	box.Pvectl("wait", "--digest", digest)
	status := box.Get("vm", "web-1").Status
	if string(status.Digest) != digest || status.Node != "pve3" || status.Power != "running" || !strings.Contains(string(box.Cluster.Head(120, "scsi0")), text) {
		t.Fatalf("web-1 does not run %q: %+v", text, status)
	}
}

func TestAnArchiveOnOneNodeRebuildsAGuestOnAnother(t *testing.T) {
	box := start(t, "PVE_AGENT_BANDWIDTH_LIMIT=1M")
	for _, c := range []struct{ version, victim string }{{"1", ""}, {"2", "agent-pve1"}, {"3", "agent-pve3"}, {"4", "orchestrator"}} {
		imports := len(box.Cluster.Imports())
		packed := archive(t, "version "+c.version)
		box.AddImage("pve1", "local", "import/os-"+c.version+".qcow2.xz", packed)
		if c.victim != "" {
			sandboxtest.Eventually(t, "the copy is under way", func() bool { return len(partialFiles(box)) > 0 })
			box.Kill(c.victim)
		}
		wantRunning(t, box, string(imagetest.Digest(packed)), "version "+c.version)
		if more, left := len(box.Cluster.Imports())-imports, partialFiles(box); more != 1 || len(left) > 0 {
			t.Errorf("version %s took %d imports, and left %v", c.version, more, left)
		}
	}
}

func TestAPushedImageRebuildsAGuest(t *testing.T) {
	box := start(t)
	path := filepath.Join(t.TempDir(), "os-1.qcow2.xz")
	if err := os.WriteFile(path, archive(t, "from CI"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantRunning(t, box, strings.TrimSpace(box.Pvectl("push", path)), "from CI")

	box.AddImage("pve2", "local", "import/os-2.qcow2", imagetest.QCOW2([]byte("half"), 0)[:200_000])
	sandboxtest.Eventually(t, "describe shows the rejection", func() bool {
		return strings.Contains(box.Pvectl("describe", "image", "os"), "cut short")
	})
}
