package pmxcfs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"pve-operator/internal/bus"
)

func write(t *testing.T, dir Dir, name, text string) {
	t.Helper()
	path := filepath.Join(string(dir), name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestAnUnmountedFolderIsNotAnEmptyCluster(t *testing.T) {
	dir := Dir(t.TempDir())
	_, storageErr := dir.StorageConfig()
	_, guestErr := dir.GuestUsing("local:iso/a.iso")
	_, pollErr := dir.WatchGuests("pve1").Poll()
	if storageErr == nil || guestErr == nil || pollErr == nil {
		t.Errorf("errors: %v, %v, %v; want three", storageErr, guestErr, pollErr)
	}
	write(t, dir, ".version", "{}")
	if text, err := dir.StorageConfig(); len(text) != 0 || err != nil {
		t.Errorf("a fresh installation: %q, %v", text, err)
	}
}

func TestGuestWatcher(t *testing.T) {
	dir := Dir(t.TempDir())
	watcher := dir.WatchGuests("pve1")
	guest := func(vmid int, node string, version int) string {
		return fmt.Sprintf(`"%d": { "node": %q, "type": "qemu", "version": %d }`, vmid, node, version)
	}
	for i, step := range []struct {
		what      string
		startTime int
		guests    []string
		want      bus.GuestChanges
	}{
		{"the first look", 1, nil, bus.GuestChanges{All: true}},
		{"created", 1, []string{guest(100, "pve1", 1), guest(101, "pve1", 2), guest(200, "pve2", 3)}, bus.GuestChanges{VMIDs: []int{100, 101}}},
		{"edited", 1, []string{guest(100, "pve1", 1), guest(101, "pve1", 4), guest(200, "pve2", 3)}, bus.GuestChanges{VMIDs: []int{101}}},
		{"edited elsewhere", 1, []string{guest(100, "pve1", 1), guest(101, "pve1", 4), guest(200, "pve2", 5)}, bus.GuestChanges{}},
		{"migrated both ways", 1, []string{guest(100, "pve2", 6), guest(101, "pve1", 4), guest(200, "pve1", 7)}, bus.GuestChanges{VMIDs: []int{100, 200}}},
		{"pmxcfs restarted", 2, []string{guest(101, "pve1", 4)}, bus.GuestChanges{All: true}},
		{"destroyed", 2, nil, bus.GuestChanges{VMIDs: []int{101}}},
	} {
		ids := ""
		if step.guests != nil {
			ids = `, "ids": {` + strings.Join(step.guests, ",\n") + "}"
		}
		write(t, dir, ".vmlist", fmt.Sprintf("{\n\"version\": %d%s\n}\n", i, ids))
		write(t, dir, ".version", fmt.Sprintf("{\n\"starttime\": %d,\n\"clinfo\": 0,\n\"vmlist\": %d\n}\n", step.startTime, i))
		for _, want := range []bus.GuestChanges{step.want, {}} {
			got, err := watcher.Poll()
			if diff := cmp.Diff(want, got); diff != "" || err != nil {
				t.Errorf("%s: %v (-want +got):\n%s", step.what, err, diff)
			}
			write(t, dir, ".vmlist", "not read while .version stands still")
		}
	}
}

func TestNodeAddress(t *testing.T) {
	dir := Dir(t.TempDir())
	write(t, dir, ".members", `{"nodename": "pve1", "nodelist": {"pve1": {"id": 1, "online": 1, "ip": "192.0.2.1"}}}`)
	if known, other := dir.NodeAddress("pve1"), dir.NodeAddress("pve2"); known != "192.0.2.1" || other != "" {
		t.Errorf("addresses %q and %q", known, other)
	}
}

func TestAMalformedProxyIsNotQuoted(t *testing.T) {
	dir := Dir(t.TempDir())
	if proxy, err := dir.HTTPProxy(); proxy != nil || err != nil {
		t.Errorf("without datacenter.cfg: %v, %v", proxy, err)
	}
	write(t, dir, "datacenter.cfg", "http_proxy: http://user:SECRET%@[\r\n")
	if _, err := dir.HTTPProxy(); err == nil || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("error %v", err)
	}
}
