package fitting_test

import (
	"archive/tar"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"pve-operator/internal/fitting"
	"pve-operator/internal/image/imagetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func file(name, text string) imagetest.Member {
	return imagetest.Member{Name: name, Data: []byte(text)}
}

// unpack fits a template, and unpacks it into a folder with the flags that Proxmox gives tar.
func unpack(t *testing.T, root string, c fitting.Container, template []byte) {
	t.Helper()
	found, err := fitting.Survey(bytes.NewReader(template), c)
	must(t, err)
	var fitted bytes.Buffer
	must(t, found.Fit(c).Prepend(&fitted, bytes.NewReader(template)))
	command := exec.CommandContext(t.Context(), "tar", "xpf", "-", "--numeric-owner", "--skip-old-files", "-C", root)
	command.Stdin = &fitted
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("tar: %v: %s", err, output)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(text)
}

func TestEachDHCPClientGoesByTheMACUnlessTheTemplateHasChosen(t *testing.T) {
	const dhclient, chosen = "etc/dhcp/dhclient.conf", "send dhcp-client-identifier \"web\";\nsend dhcp6.client-id 00:01;\n"
	for _, c := range []struct {
		has         imagetest.Member
		path, wants string
	}{
		{file(dhclient, "#send dhcp-client-identifier 1:0:a0;"), dhclient, "\nsend dhcp-client-identifier = hardware;\nsend dhcp6.client-id = concat(00:03:00, hardware);\n"},
		{file(dhclient, chosen), dhclient, chosen},
		{file("./etc/dhcpcd.conf", "hostname\nduid\npersistent\n"), "etc/dhcpcd.conf", "\nduid ll\npersistent\n"},
		{file("etc/dhcpcd.conf", "#duid\nclientid\n"), "etc/dhcpcd.conf", "#duid\nclientid\n"},
		{file("lib/systemd/systemd-networkd", ""), "etc/systemd/networkd.conf.d/10-pve-operator.conf", "[DHCPv6]\nDUIDType=link-layer\n"},
		{file("usr/sbin/NetworkManager", ""), "etc/NetworkManager/conf.d/10-pve-operator.conf", "ipv6.dhcp-iaid=mac\n"},
	} {
		root := t.TempDir()
		unpack(t, root, fitting.Container{VMID: 100}, imagetest.Archive(c.has))
		if got := read(t, root, c.path); !strings.HasSuffix(got, c.wants) {
			t.Errorf("with %s, %s has:\n%s", c.has.Name, c.path, got)
		}
	}
}

func TestNothingIsAddedBeyondALink(t *testing.T) {
	var template bytes.Buffer
	archive := tar.NewWriter(&template)
	must(t, archive.WriteHeader(&tar.Header{Name: "etc/systemd", Typeflag: tar.TypeSymlink, Linkname: "static/systemd"}))
	must(t, archive.WriteHeader(&tar.Header{Name: "lib/systemd/systemd-networkd"}))
	must(t, archive.Close())
	found, err := fitting.Survey(&template, fitting.Container{})
	must(t, err)
	if additions := found.Fit(fitting.Container{}); len(additions) > 0 {
		t.Errorf("it adds %v", additions)
	}
}

func TestAPathThatIsNoMountPointIsRefused(t *testing.T) {
	for _, path := range []string{"", "/", "data", "/a/../b", "/a\n/etc"} {
		if (fitting.Container{Mounts: []string{path}}).Check() == nil {
			t.Errorf("%q passes", path)
		}
	}
}

// container stands in for one whose roots come and go. Its volume is a folder at the same path inside and outside.
type container struct {
	*testing.T
	volume string
}

func newContainer(t *testing.T) container {
	if os.Geteuid() != 0 {
		t.Skip("giving files away needs root")
	}
	volume, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	c := container{t, filepath.Join(volume, "my data")}
	must(t, os.Mkdir(c.volume, 0o755))
	return c
}

// newRoot has a host key of its own, as Proxmox makes one.
func (c container) newRoot(vmid int, withVolume bool, key string, owner int) (root string) {
	root = c.TempDir()
	unpack(c.T, root, fitting.Container{VMID: vmid, Mounts: []string{c.volume}, NewVolumes: withVolume},
		imagetest.Archive(file("usr/lib/systemd/systemd", ""), file("etc/ssh/ssh_host_ed25519_key", key), imagetest.Folder("."+c.volume, owner)))
	landed, err := os.ReadDir(root + c.volume)
	must(c.T, err)
	for _, entry := range landed {
		must(c.T, os.Rename(filepath.Join(root+c.volume, entry.Name()), filepath.Join(c.volume, entry.Name())))
	}
	return root
}

// run is a start or a stop, and returns the root's host key after it.
func (c container) run(root string) (key string) {
	c.Helper()
	command := exec.CommandContext(c.Context(), "sh")
	command.Stdin = strings.NewReader(strings.ReplaceAll(read(c.T, root, "etc/pve-operator-guest/volumes.sh"), "/etc/", root+"/etc/"))
	var complaints bytes.Buffer
	if command.Stderr = &complaints; command.Run() != nil {
		c.Fatalf("the script failed: %s", &complaints)
	}
	return read(c.T, root, "etc/ssh/ssh_host_ed25519_key")
}

func (c container) starts(root, want string) {
	c.Helper()
	if got := c.run(root); got != want {
		c.Errorf("the host key is the %s one, want the %s", got, want)
	}
}

func (c container) belongs(path string, owner uint32, mode os.FileMode) {
	c.Helper()
	info, err := os.Stat(path)
	must(c.T, err)
	if uid := info.Sys().(*syscall.Stat_t).Uid; uid != owner || info.Mode().Perm() != mode {
		c.Errorf("%s belongs to %d with %v, want %d with %v", path, uid, info.Mode().Perm(), owner, mode)
	}
}

func TestHostKeysOutlastARootAndAVolumeGetsItsOwnerOnce(t *testing.T) {
	c := newContainer(t)
	c.starts(c.newRoot(100, true, "first", 901), "first")
	c.belongs(c.volume, 901, 0o750)
	second := c.newRoot(100, false, "second", 902)
	c.starts(second, "first")
	c.belongs(c.volume, 901, 0o750)

	must(t, os.WriteFile(second+"/etc/ssh/ssh_host_ed25519_key", []byte("rotated"), 0o600))
	c.starts(second, "rotated")
	c.starts(c.newRoot(100, false, "third", 0), "rotated")
	c.starts(c.newRoot(101, false, "stranger's", 0), "stranger's")
	if entries, _ := os.ReadDir(c.volume); len(entries) != 1 {
		t.Errorf("the volume has %v", entries)
	}
}

func TestAVolumeThatWasNotMadeWithTheContainerIsLeftAlone(t *testing.T) {
	c := newContainer(t)
	c.starts(c.newRoot(100, false, "first", 901), "first")
	c.belongs(c.volume, 0, 0o755)
	if entries, _ := os.ReadDir(c.volume); len(entries) > 0 {
		t.Errorf("the volume has %v", entries)
	}
}

func TestKeysAreKeptOnlyInAFolderOfRoots(t *testing.T) {
	c := newContainer(t)
	keys := fitting.KeysFolder(c.volume, 100)
	c.starts(c.newRoot(100, true, "first", 901), "first")
	must(t, os.Chown(keys, 901, 901))
	c.starts(c.newRoot(100, false, "second", 901), "second")
	c.belongs(keys, 0, 0o700)

	elsewhere := t.TempDir()
	must(t, os.RemoveAll(keys))
	must(t, os.Symlink(elsewhere, keys))
	c.starts(c.newRoot(100, false, "third", 901), "third")
	if entries, _ := os.ReadDir(elsewhere); len(entries) > 0 {
		t.Errorf("a link led the keys to %v", entries)
	}
}
