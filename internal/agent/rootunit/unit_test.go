package rootunit_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/agent/rootunit"
	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rootonly"
	"pve-operator/internal/spec"
)

// node is a unit behind a real socket, on a simulated node with our container 100.
type node struct {
	*testing.T
	rootunit.Client
	sim             *pvesim.Cluster
	dir, list, data string
}

func start(t *testing.T, admit func(net.Conn) error) *node {
	n := &node{T: t}
	var err error
	n.dir, err = filepath.EvalSymlinks(t.TempDir())
	n.must(err)
	n.sim, err = pvesim.Start(pvesim.Options{Dir: n.folder("cluster"), Storages: pvesim.BlockStorages()})
	n.must(err)
	t.Cleanup(n.sim.Close)
	etc, err := n.sim.EtcDir("pve1")
	n.must(err)
	n.list, n.data = filepath.Join(n.folder("etc"), "root.allow"), n.folder("data")
	n.seed(100, &mark.Mark{Role: mark.RoleGuest, Installation: "ours", VMID: 100})
	n.allow("path "+n.data, "device /dev/null", "feature keyctl")

	listener, err := net.Listen("unix", filepath.Join(n.dir, "s"))
	n.must(err)
	unit := rootunit.New(rootunit.Config{Node: "pve1", PVE: pmxcfs.Dir(etc), ListFile: n.list, Log: slog.New(slog.DiscardHandler),
		Run: func(ctx context.Context, command []string) error { return n.sim.Command(ctx, "pve1", command) }})
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := unit.Serve(t.Context(), listener, admit); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(serving.Wait)
	n.Client = rootunit.At(listener.Addr().String())
	return n
}

func anyone(net.Conn) error { return nil }

func (n *node) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *node) folder(name string) string {
	n.must(os.MkdirAll(filepath.Join(n.dir, name), 0o755))
	return filepath.Join(n.dir, name)
}

func (n *node) allow(lines ...string) {
	n.must(os.WriteFile(n.list, []byte(strings.Join(lines, "\n")), 0o644))
}

func (n *node) seed(vmid int, m *mark.Mark) {
	if m != nil {
		m.Version, m.Kind, m.Name = mark.Version, spec.KindContainer, "c"
	}
	n.must(n.sim.Seed(pvesim.Seed{VMID: vmid, Container: true, Volumes: true,
		Config: fmt.Sprintf("unprivileged: 1\nrootfs: local-lvm:vm-%[1]d-disk-0,size=1G\nmp0: local-lvm:vm-%[1]d-disk-1,mp=/x,size=1G\n", vmid)}))
	n.must(n.sim.Edit(vmid, map[string]string{"description": mark.Join("100% mine", m)}))
}

func (n *node) request(vmid int, key string, to option.Value) rootonly.Request {
	g, _ := n.sim.Guest(vmid)
	return rootonly.Request{Installation: "ours", Guest: option.Container, VMID: vmid, Digest: g.Digest, Key: key, To: to}
}

func (n *node) sets(key string, to option.Value, want string) {
	n.Helper()
	_, err := n.Set(n.Context(), n.request(100, key, to))
	if g, _ := n.sim.Guest(100); err != nil || g.Config[key] != want {
		n.Errorf("%s is %q, want %q: %v", key, g.Config[key], want, err)
	}
}

func (n *node) refuses(request rootonly.Request, want string) {
	n.Helper()
	n.sim.ForgetRequests()
	if _, err := n.Set(n.Context(), request); err == nil || !strings.Contains(err.Error(), want) || len(n.sim.Requests()) > 0 {
		n.Errorf("%s %q gives %v after %v, want %q", request.Key, request.To, err, n.sim.Requests(), want)
	}
}

func bind(source string) option.Value { return option.Value{"volume": source, "mp": "/m"} }

func TestASettingIsMadeWithTheDigestThatWasChecked(t *testing.T) {
	n := start(t, anyone)
	stale := n.request(100, "mp2", bind(n.data))
	n.sets("mp1", option.Value{"volume": n.folder("data/-our films"), "mp": "--delete=x"}, n.data+"/-our films,mp=--delete=x")
	if sent := n.sim.Writes()[0].Params; !slices.Equal(option.Keys(sent), []string{"digest", "mp1"}) || sent.Get("digest") != stale.Digest {
		t.Errorf("pct was given %v", sent)
	}
	n.refuses(stale, "has changed")
	n.sets("dev0", option.Value{"path": "/dev/null"}, "/dev/null")
	n.sets("dev0", nil, "")
}

func TestOnlyOurOwnGuestsAreChanged(t *testing.T) {
	n := start(t, anyone)
	for vmid, m := range map[int]*mark.Mark{
		101: nil,
		102: {Role: mark.RoleGuest, Installation: "ours", VMID: 100},
		103: {Role: mark.RoleGuest, Installation: "theirs", VMID: 103},
		104: {Role: mark.RoleStaging, Installation: "ours", VMID: 104},
	} {
		n.seed(vmid, m)
		n.refuses(n.request(vmid, "mp1", bind(n.data)), "does not bear the mark")
	}
	n.refuses(n.request(105, "mp1", bind(n.data)), "is not on pve1")

	// A snapshot keeps the notes of its time.
	_, err := n.sim.Do("POST", "/nodes/pve1/lxc/101/snapshot", "snapname", "old", "description", mark.Join("", &mark.Mark{
		Version: mark.Version, Kind: spec.KindContainer, Name: "c", Role: mark.RoleGuest, Installation: "ours", VMID: 101}))
	n.must(err)
	n.refuses(n.request(101, "mp1", bind(n.data)), "does not bear the mark")
}

func TestOnlyTypedValuesOfTheFourKindsAreTaken(t *testing.T) {
	n := start(t, anyone)
	for _, c := range []struct {
		key  string
		to   option.Value
		want string
	}{
		{"mp0", bind(n.data), "holds the volume"},
		{"mp0", nil, "holds the volume"},
		{"rootfs", option.Value{"volume": n.data}, "holds the volume"},
		{"unused0", option.Value{"volume": n.data}, "is no bind mount"},
		{"args", option.Value{option.Scalar: "-S"}, "is no bind mount"},
		{"lxc.apparmor.profile", option.Value{option.Scalar: "unconfined"}, "is no bind mount"},
		{"mp1", bind("data:101/vm-101-disk-1.raw"), "is no bind mount"},
		{"mp1", bind(n.data + ",ro"), "comma"},
		{"mp1", bind(n.data + "/../etc"), "without . or .."},
		{"mp1", bind(n.folder("data/a=b")), "equals sign"},
		{"mp1", bind(n.folder("data/Müsik")), "not ASCII"},
		{"mp1", bind(n.data + " "), "would be read as"},
		{"mp1", bind(n.data).With("mp", "/m\nlxc.cap.drop:"), "line break"},
		{"mp1", bind(n.data).With("Volume", "/etc"), "would be read as"},
		{"mp1", bind(n.data).With(option.Scalar, "volume=/etc"), "mp"},
		{"mp1", option.Value{"volume": n.data}, "mp is missing"},
		{"features", option.Value{"keyctl": "1,fuse=1"}, "keyctl"},
		{"features", option.Value{"fuse": "1"}, "does not allow"},
		{"hookscript", option.Value{option.Scalar: "#!/bin/sh"}, "no snippet's id"},
	} {
		n.refuses(n.request(100, c.key, c.to), c.want)
	}
}

func TestALinkIsJudgedByWhereItLeads(t *testing.T) {
	n := start(t, anyone)
	for name, target := range map[string]string{"in": n.folder("data/films"), "out": n.folder("data2"), "up": "..", "odd": n.folder("data/a,ro=0"), "loop": "loop"} {
		n.must(os.Symlink(target, filepath.Join(n.data, name)))
	}
	n.sets("mp1", bind(n.data+"/in"), n.data+"/films,mp=/m")
	for source, want := range map[string]string{"2": "does not allow", "/out": "by a link", "/up/data2": "by a link", "/odd": "equals sign", "/loop": "has no folder", "/none": "has no folder"} {
		n.refuses(n.request(100, "mp2", bind(n.data+source)), want)
	}

	// A container that has data could have made this link.
	n.allow("path "+n.data, "path "+n.data+"/out")
	n.refuses(n.request(100, "mp2", bind(n.data+"/out")), "by a link")
	n.allow("path /")
	n.refuses(n.request(100, "mp2", bind(n.dir)), "holds the list")
}

func TestALinkToADeviceNeedsALineOfItsOwn(t *testing.T) {
	folder, err := os.MkdirTemp("/dev/shm", "pve-operator-") //nolint:usetesting // It must be under /dev.
	if err != nil {
		t.Skip("skipped: this test needs /dev/shm")
	}
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	n, stick := start(t, anyone), folder+"/stick"
	n.must(os.Symlink("/dev/zero", stick))
	n.allow("device " + folder)
	n.refuses(n.request(100, "dev0", option.Value{"path": stick}), "is a link")
	n.refuses(n.request(100, "dev0", option.Value{"path": folder}), "has no device")
	n.allow("device " + stick)
	n.sets("dev0", option.Value{"path": stick}, stick)
}

func TestAHookscriptMustBeRootsOwnProgram(t *testing.T) {
	n := start(t, anyone)
	snippet := func(name string, mode os.FileMode, lines ...string) option.Value {
		id := "local:snippets/" + name
		n.must(n.sim.WriteFile("pve1", id, []byte("#!/bin/sh\n")))
		file, err := n.sim.VolumePath("pve1", id)
		n.must(err)
		n.must(os.Chmod(file, mode))
		n.allow(append(lines, "hookscript "+id)...)
		return option.Value{option.Scalar: id}
	}
	n.refuses(n.request(100, "hookscript", snippet("written", 0o600)), "not executable")
	n.refuses(n.request(100, "hookscript", snippet("web-user-0123456789ab.yaml", 0o755)), "snippets that documents bring")
	n.refuses(n.request(100, "hookscript", snippet("open.sh", 0o775)), "others than root")
	n.refuses(n.request(100, "hookscript", snippet("mounted.sh", 0o755, "path "+n.folder("cluster"))), "may mount")
	first := snippet("first.sh", 0o755)
	n.sets("hookscript", snippet("hook.sh", 0o755), "local:snippets/hook.sh")
	n.refuses(n.request(100, "hookscript", first), "does not allow")
	n.must(os.Chmod(filepath.Join(n.sim.StorageDir("pve1", "local"), "snippets"), 0o777))
	n.refuses(n.request(100, "hookscript", snippet("hook.sh", 0o755)), "the folder of")
}

func TestAListThatOthersCouldHaveWrittenAllowsNothing(t *testing.T) {
	spoils := map[string]func(*node) error{
		"does not allow":      func(n *node) error { return os.Remove(n.list) },
		"can write to it":     func(n *node) error { return os.Chmod(n.list, 0o664) },
		"write to its folder": func(n *node) error { return os.Chmod(filepath.Dir(n.list), 0o777) },
		"line 2":              func(n *node) error { return os.WriteFile(n.list, []byte("path "+n.data+"\neverything"), 0o644) },
		"it is a link": func(n *node) error {
			n.must(os.Rename(n.list, n.data+"/list"))
			return os.Symlink(n.data+"/list", n.list)
		},
	}
	if os.Geteuid() == 0 {
		spoils["others than root"] = func(n *node) error { return os.Chown(n.list, 1000, 0) }
	}
	for want, spoil := range spoils {
		n := start(t, anyone)
		n.must(spoil(n))
		n.refuses(n.request(100, "mp1", bind(n.data)), want)
	}
}

func TestOnlyTheAgentsUnitIsAnswered(t *testing.T) {
	n := start(t, rootunit.AdmitAgent)
	n.refuses(n.request(100, "mp1", bind(n.data)), "answers only pve-agent.service")
}
