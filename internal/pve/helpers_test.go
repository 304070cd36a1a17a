package pve_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"pve-operator/internal/pve"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pve/pvetest"
	"pve-operator/internal/pvesim"
)

type options = map[string]string

var (
	vm        = pve.Address{Node: "pve1", Type: option.VM, VMID: 100}
	otherVM   = pve.Address{Node: "pve1", Type: option.VM, VMID: 101}
	container = pve.Address{Node: "pve1", Type: option.Container, VMID: 200}
)

// world is a simulated cluster with Proxmox's real delays, on a fake clock.
type world struct {
	*pvetest.Cluster
	t *testing.T
}

func simulate(t *testing.T, cluster pvesim.Options, test func(*testing.T, world)) {
	t.Helper()
	cluster.Speed = 1
	synctest.Test(t, func(t *testing.T) {
		w := world{pvetest.Start(t, cluster), t}
		w.Client = w.client(func(*pve.Options) {})
		test(t, w)
	})
}

func onBothReleases(t *testing.T, cluster pvesim.Options, test func(*testing.T, world)) {
	for _, cluster.Release = range []pvesim.Release{pvesim.Release8, pvesim.Release9} {
		t.Run(string(cluster.Release), func(t *testing.T) { simulate(t, cluster, test) })
	}
}

// client has the waits that the product has.
func (w world) client(adjust func(*pve.Options)) *pve.Client {
	w.t.Helper()
	settings := w.ClientOptions(w.Token(pvesim.AdminToken))
	settings.Waits = pve.Waits{}
	adjust(&settings)
	return get(pve.New(settings))(w.t)
}

func (w world) put(node, file string, data []byte) {
	w.t.Helper()
	check(w.t, os.WriteFile(filepath.Join(w.StorageDir(node, "local"), file), data, 0o644))
}

// create makes a guest whose boot volume holds the words.
func (w world) create(guest pve.Address, words string, extra options) {
	w.t.Helper()
	all := options{"scsi0": "data:0,import-from=local:import/a.raw", "agent": "1", "net0": "virtio,bridge=vmbr0", "ipconfig0": "ip=192.0.2.7/24"}
	w.put(guest.Node, "import/a.raw", []byte("system "+words))
	if guest.Type == option.Container {
		all = options{"rootfs": "data:1", "ostemplate": "local:vztmpl/a.tar.gz", "net0": "name=eth0,bridge=vmbr0,ip=192.0.2.7/24"}
		w.put(guest.Node, "template/cache/a.tar.gz", pvesim.Template("a.tar.gz", words))
	}
	maps.Copy(all, extra)
	get(w.Client.Create(w.t.Context(), guest, all))(w.t)
}

func (w world) config(guest pve.Address) pve.Config {
	w.t.Helper()
	return get(w.Client.Config(w.t.Context(), guest))(w.t)
}

func (w world) volid(guest pve.Address, slot string) string {
	w.t.Helper()
	volid, _, _ := strings.Cut(w.config(guest).Current[slot], ",")
	return volid
}

// spoil answers the first so many requests whose "METHOD PATH" ends in suffix,
// and counts all of those.
func (w world) spoil(method, suffix string, times int32, answer func(next func() pvesim.Response) pvesim.Response) *atomic.Int32 {
	var seen atomic.Int32
	w.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if request.Method == method && strings.HasSuffix(request.Path, suffix) && seen.Add(1) <= times {
			return answer(next)
		}
		return next()
	})
	return &seen
}

func instead(response pvesim.Response) func(func() pvesim.Response) pvesim.Response {
	return func(func() pvesim.Response) pvesim.Response { return response }
}

func afterActing(response pvesim.Response) func(func() pvesim.Response) pvesim.Response {
	return func(next func() pvesim.Response) pvesim.Response { next(); return response }
}

func ok(body string) pvesim.Response {
	return pvesim.Response{Status: 200, Reason: "OK", Body: []byte(body)}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func get[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func errorOf[T any](_ T, err error) error { return err }

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// The verdicts of MayHaveActed.
const (
	didNothing = false
	inDoubt    = true
)

func wantFailure(t *testing.T, err error, kind pve.Kind, acted bool, words string) pve.Error {
	t.Helper()
	failure, isOurs := errors.AsType[*pve.Error](err)
	if !isOurs {
		t.Fatalf("got %v, want a failure of kind %s", err, kind)
	}
	if pve.KindOf(err) != kind || pve.MayHaveActed(err) != acted || !strings.Contains(err.Error(), words) {
		t.Errorf("got %s (may have acted: %t): %v\nwant %s (%t) with %q", failure.Kind, failure.MayHaveActed, err, kind, acted, words)
	}
	return *failure
}

// sizeOf finds a volume on pve1 in the list of its storage.
func sizeOf(t *testing.T, c *pve.Client, volid string) option.Size {
	t.Helper()
	for _, volume := range get(c.Volumes(t.Context(), "pve1", option.StorageOf(volid), 0))(t) {
		if volume.ID == volid {
			return volume.Size
		}
	}
	t.Fatalf("%s is not listed", volid)
	return 0
}
