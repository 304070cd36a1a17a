package vendordata_test

import (
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"pve-operator/internal/testkit/shared"
	"pve-operator/internal/vendordata"
)

// A guest runs the boothook without booting: in namespaces of its own, on a
// boot disk and drives that are loop devices, with this machine's /usr.
// testdata/boot says what else it has.
type guest struct {
	t      *testing.T
	dir    string
	disk   string   // the boot disk
	drives []string // "DEVICE SERIAL"
}

func newGuest(t *testing.T) *guest {
	t.Helper()
	t.Parallel()
	for _, program := range []string{"losetup", "mkfs.ext4", "mkfs.xfs", "xfs_io", "sfdisk", "setfattr", "setfacl", "setcap", "/usr/bin/python3"} {
		shared.Program(t, program)
	}
	if exec.CommandContext(t.Context(), "unshare", "--mount", "losetup", "--find").Run() != nil {
		t.Skip("skipped: this test needs root, for mount namespaces and loop devices")
	}
	return &guest{t: t, dir: t.TempDir()}
}

func (g *guest) host(command ...string) string {
	g.t.Helper()
	cmd := exec.Command(command[0], command[1:]...) // Cleanups run after the test's context has ended.
	out, err := cmd.CombinedOutput()
	if err != nil {
		g.t.Fatalf("%s: %v\n%s", strings.Join(command, " "), err, out)
	}
	return strings.TrimSpace(string(out))
}

func (g *guest) device() string {
	g.t.Helper()
	file, err := os.CreateTemp(g.dir, "volume")
	check(g.t, err)
	check(g.t, file.Truncate(320<<20))
	check(g.t, file.Close())
	device := g.host("losetup", "--find", "--show", file.Name())
	g.t.Cleanup(func() { g.host("losetup", "--detach", device) })
	return device
}

// drive attaches a blank drive, and returns its device.
func (g *guest) drive(serial string) string {
	g.t.Helper()
	device := g.device()
	g.drives = append(g.drives, device+" "+serial)
	return device
}

// writes returns how often a device has been written to or trimmed.
func (g *guest) writes(device string) string {
	g.t.Helper()
	text, err := os.ReadFile(filepath.Join("/sys/block", filepath.Base(device), "stat"))
	check(g.t, err)
	fields := strings.Fields(string(text))
	return fields[6] + " sectors written, " + fields[13] + " trimmed"
}

// image gives the guest a new boot disk that a script has filled, and returns it.
func (g *guest) image(script string) string {
	g.t.Helper()
	g.disk = g.device()
	g.host("mkfs.ext4", "-q", g.disk)
	g.shell(script)
	return g.disk
}

// try runs a script in the guest. There "hook" runs the layout's boothook, and "unit VERB" the copy that systemd would run.
func (g *guest) try(l vendordata.Layout, script string) (out string, poweredOff bool) {
	g.t.Helper()
	check(g.t, os.WriteFile(filepath.Join(g.dir, "hook"), []byte(boothookOf(g.t, l)), 0o700))
	check(g.t, os.WriteFile(filepath.Join(g.dir, "drives"), []byte(strings.Join(append(g.drives, ""), "\n")), 0o600))
	check(g.t, os.WriteFile(filepath.Join(g.dir, "script"), []byte(script), 0o600))
	out = g.host("unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "testdata/boot", g.dir, g.disk)
	return strings.CutSuffix(out, "powered off")
}

func (g *guest) run(l vendordata.Layout, script string) string {
	g.t.Helper()
	out, poweredOff := g.try(l, script)
	if poweredOff {
		g.t.Fatalf("the guest powered off:\n%s", out)
	}
	return out
}

// shell runs a script on the boot disk alone.
func (g *guest) shell(script string) string {
	g.t.Helper()
	return g.run(vendordata.Layout{}, script)
}

// boot goes through a whole boot, in which script plays the services, and compares what that prints.
func (g *guest) boot(l vendordata.Layout, script string, want ...string) {
	g.t.Helper()
	equal(g.t, g.run(l, "hook; cloud_init; unit start\n"+script+"\nunit save"), want...)
}

// refuses checks that a boot ends in a power-off, with the reason on the console and on the boot disk.
func (g *guest) refuses(l vendordata.Layout, reason string) {
	g.t.Helper()
	console, poweredOff := g.try(l, "hook; echo the services start")
	if !poweredOff || !strings.Contains(console, reason) || strings.Contains(console, "the services start") {
		g.t.Fatalf("want a power-off because %q, got:\n%s", reason, console)
	}
	if log := g.shell("cat /var/lib/pve-operator-guest/log"); !strings.Contains(log, reason) {
		g.t.Errorf("the log lacks %q:\n%s", reason, log)
	}
}

func boothookOf(t *testing.T, l vendordata.Layout) string {
	t.Helper()
	message, err := mail.ReadMessage(strings.NewReader(vendordata.Compose(l, "")))
	check(t, err)
	_, params, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	check(t, err)
	first, err := multipart.NewReader(message.Body, params["boundary"]).NextPart()
	check(t, err)
	body, err := io.ReadAll(first)
	check(t, err)
	return strings.TrimPrefix(string(body), "#cloud-boothook\n")
}

func own(serial, path string) vendordata.Mount {
	return vendordata.Mount{Serial: serial, Path: path, FS: "ext4", Format: true}
}

func disk(serial, path string) vendordata.Mount {
	return vendordata.Mount{Serial: serial, Path: path, FS: "ext4", Format: true, Disk: true}
}

func layout(mounts ...vendordata.Mount) vendordata.Layout { return vendordata.Layout{Mounts: mounts} }

// eachKind runs a test for own volumes and Disks with each file system. The mount has the serial "db", at /srv/db.
func eachKind(t *testing.T, test func(g *guest, m vendordata.Mount)) {
	t.Parallel()
	for _, fs := range []string{"ext4", "xfs"} {
		for _, m := range []vendordata.Mount{own("db", "/srv/db"), disk("db", "/srv/db")} {
			m.FS = fs
			t.Run(fmt.Sprint(fs, " disk=", m.Disk), func(t *testing.T) { test(newGuest(t), m) })
		}
	}
}

func equal(t *testing.T, got string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(strings.Join(want, "\n"), got); diff != "" {
		t.Fatalf("the guest printed (-want +got):\n%s", diff)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
