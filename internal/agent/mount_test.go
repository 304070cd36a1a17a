package agent_test

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/testkit/shared"
)

// withOwnMounts runs the test again in a process whose mounts nobody else sees.
// It reports whether this is that process.
func withOwnMounts(t *testing.T) bool {
	const marker = "PVE_AGENT_TEST_OWN_MOUNTS"
	if os.Getenv(marker) != "" {
		return true
	}
	t.Parallel()
	shared.RunWithOwnMounts(t, marker+"=1")
	return false
}

func (n *node) mount(source, dir, kind string, flags uintptr, options string) (unmount func()) {
	n.check(os.MkdirAll(n.path(dir), 0o755))
	if err := syscall.Mount(source, n.path(dir), kind, flags, options); err != nil {
		n.Skipf("mount %s: %v", kind, err)
	}
	unmount = sync.OnceFunc(func() { n.check(syscall.Unmount(n.path(dir), syscall.MNT_DETACH)) })
	n.Cleanup(unmount)
	return unmount
}

func (n *node) unknownBecause(id, reason string) {
	n.Helper()
	n.event(id+" to be unknown: "+reason, func(e bus.AgentEvent) bool {
		page := e.Inventory
		return page != nil && page.Storage.ID == id && page.Storage.State == bus.StorageUnknown && strings.Contains(page.Storage.Reason, reason)
	})
}

func TestAnUnmountIsNotADeletion(t *testing.T) {
	if !withOwnMounts(t) {
		return
	}
	n := newCluster(t).node("pve1")
	n.write("disk/import/a.qcow2", disk("a"))
	n.check(os.MkdirAll(n.path("undeclared/import"), 0o755))
	n.storages("dir: declared\n\tpath DIR/declared\n\tcontent import\n\tis_mountpoint yes\n\ndir: undeclared\n\tpath DIR/undeclared\n\tcontent import\n")
	n.start()
	for id, reason := range map[string]string{"declared": "is not mounted", "undeclared": "mount that again"} {
		unmount := n.mount(n.path("disk"), id, "", syscall.MS_BIND, "")
		want(t, "files", volumesOf(n.inventory(id)), []string{id + ":import/a.qcow2"})
		unmount()
		n.restart()
		n.unknownBecause(id, reason)

		unmount = n.mount(n.path("disk"), id, "", syscall.MS_BIND, "")
		want(t, "files when it is back", len(n.inventory(id)), 1)
		n.write(id+"/import/b.qcow2", disk("b"))
		n.file(bus.ImageAdded, id+":import/b.qcow2")
		n.check(os.Remove(n.path(id + "/import/b.qcow2")))
		n.file(bus.ImageRemoved, id+":import/b.qcow2")
		n.forget()
		unmount()
		must(n, bus.AgentInventory, struct{}{})
		n.unknownBecause(id, reason)
		want(t, "events", n.history(id+":import/a.qcow2"), nil)
	}
	n.write("undeclared/import/moved.qcow2", disk("moved"))
	want(t, "files once the move is meant", volumesOf(n.inventory("undeclared")), []string{"undeclared:import/moved.qcow2"})
}

func TestAHungShareStallsNothingElse(t *testing.T) {
	if !withOwnMounts(t) {
		return
	}
	n := newCluster(t).node("pve1")
	n.config.HangLimit = time.Second
	n.write("nas/import/a.qcow2", disk("a"))
	n.storages("dir: nas\n\tpath DIR/nas\n\tcontent import\n")
	files := n.start().inventory("nas")

	// A FUSE mount that nobody serves blocks each call, as a hard NFS mount does.
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		t.Skip(err)
	}
	defer device.Close()
	unmount := n.mount("dead", "nas", "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", device.Fd()))
	must(n, bus.AgentInventory, struct{}{})
	n.unknownBecause("nas", "has not answered")
	n.outlast()
	refused(n, bus.AgentConfirm, stamped(files[0]), bus.AgentUnavailable, "has not answered")
	n.restart()
	n.outlast()

	n.check(device.Close())
	unmount()
	want(t, "files when it is back", n.inventory("nas"), files)
	want(t, "events", n.history(files[0].Volume), nil)
}

func TestUnpackingStopsBeforeAStorageIsFull(t *testing.T) {
	if !withOwnMounts(t) {
		return
	}
	for reserve, text := range map[int64]string{16 << 20: "that the agent leaves free", 0: "is full"} {
		t.Run(text, func(t *testing.T) {
			n := newCluster(t).node("pve1")
			n.config.Reserve = reserve
			n.mount("small", "local", "tmpfs", 0, "size=20m")
			source := n.start().drop("a.raw.zst", packed(t, "zstd", bytes.Repeat([]byte("no hole\x00"), 3<<20)))
			n.fails(prepare(source, image.UseDisk), bus.AgentNoSpace, text)
			want(t, "files", n.names("local/import"), []string{"a.raw.zst"})
		})
	}
}
