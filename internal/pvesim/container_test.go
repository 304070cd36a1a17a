package pvesim_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/testkit/shared"
)

// containerLab acts on the containers of one node, as root. Unless a test says
// otherwise, it expects what Proxmox VE 9.2's own API daemons did.
type containerLab struct {
	*pvesim.Cluster
	t *testing.T
}

const labTemplate = "local:vztmpl/v1.tar.gz"

func newContainerLab(t *testing.T) containerLab {
	t.Helper()
	cluster, err := pvesim.New(pvesim.Options{Dir: t.TempDir(), Storages: pvesim.BlockStorages()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	lab := containerLab{cluster, t}
	lab.file(labTemplate, pvesim.Template(labTemplate, "first release"))
	return lab
}

func (l containerLab) file(volid string, data []byte) {
	l.t.Helper()
	if err := l.WriteFile("pve1", volid, data); err != nil {
		l.t.Fatal(err)
	}
}

// try takes a call such as "PUT /200/config", and parameters as NAME=VALUE.
func (l containerLab) try(call string, params ...string) (json.RawMessage, error) {
	method, path, _ := strings.Cut(call, " ")
	var pairs []string
	for _, param := range params {
		name, value, _ := strings.Cut(param, "=")
		pairs = append(pairs, name, value)
	}
	return l.Do(method, "/nodes/pve1/lxc"+path, pairs...)
}

func (l containerLab) do(call string, params ...string) json.RawMessage {
	l.t.Helper()
	reply, err := l.try(call, params...)
	if err != nil {
		l.t.Fatalf("%s %v: %v", call, params, err)
	}
	return reply
}

func (l containerLab) fails(want, call string, params ...string) {
	l.t.Helper()
	if _, err := l.try(call, params...); err == nil || !strings.Contains(err.Error(), want) {
		l.t.Fatalf("%s %v: got %v, want an error with %q", call, params, err, want)
	}
}

func (l containerLab) create(vmid string, params ...string) {
	l.t.Helper()
	l.do("POST", append(params, "vmid="+vmid, "ostemplate="+labTemplate, "rootfs=data:1")...)
}

// wantSlots takes KEY=VOLID for each volume of a container.
func (l containerLab) wantSlots(vmid int, want ...string) {
	l.t.Helper()
	g, _ := l.Guest(vmid)
	var got []string
	for _, key := range slices.Sorted(maps.Keys(g.Volumes)) {
		got = append(got, key+"="+g.Volumes[key])
	}
	if diff := cmp.Diff(want, got); diff != "" {
		l.t.Fatalf("volumes of %d (-want +got):\n%s", vmid, diff)
	}
}

func (l containerLab) wantStored(want ...string) {
	l.t.Helper()
	var got []string
	for _, v := range l.Volumes() {
		got = append(got, v.VolID)
	}
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		l.t.Fatalf("stored volumes (-want +got):\n%s", diff)
	}
}

func (l containerLab) wantData(vmid int, slot, text string) {
	l.t.Helper()
	if !bytes.Contains(l.Head(vmid, slot), []byte(text)) {
		l.t.Fatalf("%s of %d does not hold %q", slot, vmid, text)
	}
}

func TestContainerRootSwapKeepsTheDataAndTheOldRoot(t *testing.T) {
	t.Parallel()
	for storage, volid := range map[string]func(vmid, number string) string{
		"data": func(vmid, number string) string { return "data:" + vmid + "/vm-" + vmid + "-disk-" + number + ".raw" },
		// These two follow Proxmox's source.
		"local-lvm": func(vmid, number string) string { return "local-lvm:vm-" + vmid + "-disk-" + number },
		"local-zfs": func(vmid, number string) string { return "local-zfs:subvol-" + vmid + "-disk-" + number },
	} {
		t.Run(storage, func(t *testing.T) {
			t.Parallel()
			const next = "local:vztmpl/v2.tar.zst"
			lab := newContainerLab(t)
			lab.file(next, pvesim.Template(next, "second release"))
			lab.do("POST", "vmid=200", "ostemplate="+labTemplate, "rootfs="+storage+":1", "mp0="+storage+":1,mp=/data", "protection=1")
			lab.do("POST /200/status/start")

			lab.do("POST", "vmid=201", "ostemplate="+next, "rootfs="+storage+":1", "password=secret")
			lab.do("PUT /201/config", "mp0="+storage+":0.01,mp=/stub")
			lab.do("PUT /201/config", "rootfs="+volid("201", "1"), "delete=mp0", "unused0="+volid("201", "0"))
			lab.do("POST /201/move_volume", "volume=unused0", "target-vmid=200", "target-volume=unused255")
			lab.wantSlots(200, "mp0="+volid("200", "1"), "rootfs="+volid("200", "0"), "unused255="+volid("200", "2"))

			lab.do("POST /200/status/shutdown")
			swap := []string{"rootfs=" + volid("200", "2"), "unused254=" + volid("200", "0")}
			lab.fails("protection mode enabled", "PUT /200/config", append(swap, "protection=0")...)
			lab.do("PUT /200/config", "protection=0")
			lab.do("PUT /200/config", append(swap, "protection=1")...)
			lab.do("POST /200/status/start")
			lab.wantData(200, "rootfs", "second release")
			if got := lab.ContainerLogin(200).Password; got != "secret" {
				t.Errorf("root's password is %q, want that of the new root", got)
			}

			lab.do("POST /200/move_volume", "volume=unused254", "target-vmid=201", "target-volume=unused0")
			lab.wantData(201, "unused0", "first release")
			lab.do("DELETE /201")
			lab.wantStored(volid("200", "1"), volid("200", "2"))
		})
	}
}

func TestContainerVolumesLeaveAConfigWithoutBeingFreed(t *testing.T) {
	t.Parallel()
	const root, data = "data:200/vm-200-disk-0.raw", "data:200/vm-200-disk-1.raw"
	t.Run("by overwriting unusedN with a mounted volume", func(t *testing.T) {
		lab := newContainerLab(t)
		lab.create("200", "mp0=data:1,mp=/a")
		lab.do("PUT /200/config", "delete=mp0")
		lab.do("PUT /200/config", "protection=1")
		lab.do("PUT /200/config", "unused0="+root)
		lab.wantSlots(200, "rootfs="+root)
		lab.wantStored(root, data)
	})
	t.Run("by moving to a mount point of a protected container", func(t *testing.T) {
		lab := newContainerLab(t)
		lab.create("200", "protection=1")
		lab.create("201", "mp0=data:1,mp=/a")
		lab.fails("protection mode enabled", "POST /201/move_volume", "volume=mp0", "target-vmid=200")
		lab.wantSlots(200, "rootfs="+root)
		lab.wantSlots(201, "rootfs=data:201/vm-201-disk-0.raw")
		lab.wantStored(root, data, "data:201/vm-201-disk-0.raw")
	})
	t.Run("by a hotplug beside one that fails", func(t *testing.T) {
		lab := newContainerLab(t)
		lab.create("200")
		lab.do("POST /200/status/start")
		lab.fails("bridge 'vmbr9' does not exist", "PUT /200/config", "mp0=data:1,mp=/a", "net0=name=eth0,bridge=vmbr9")
		lab.wantSlots(200, "rootfs="+root)
		lab.wantStored(root, data)
	})
}

func TestContainerOnAMissingBridgeSavesWritesThatFail(t *testing.T) {
	t.Parallel()
	const missing = "bridge 'vmbr9' does not exist"
	lab := newContainerLab(t)
	lab.create("200")
	lab.fails(missing, "PUT /200/config", "net0=name=eth0,bridge=vmbr9")
	lab.fails(missing, "PUT /200/config", "cores=3")
	lab.fails(missing, "POST /200/status/start")
	if g, _ := lab.Guest(200); g.Config["cores"] != "3" {
		t.Errorf("cores = %q, want the value of the write that failed", g.Config["cores"])
	}
	lab.do("PUT /200/config", "delete=net0")
	lab.do("POST /200/status/start")
}

func TestContainerTemplateThatDoesNotUnpackLeavesNothing(t *testing.T) {
	t.Parallel()
	whole := pvesim.Template("a.tar.gz", "text")
	for name, data := range map[string][]byte{
		"empty.tar.gz":     nil,
		"garbage.tar.zst":  []byte("not an archive"),
		"garbage.tar.xz":   []byte("not an archive"),
		"garbage.tar":      bytes.Repeat([]byte("not an archive"), 100),
		"truncated.tar.gz": whole[:len(whole)-4],
		"misnamed.tar.gz":  pvesim.Template("a.tar", "text"),
		"too-large.tar.gz": pvesim.Template("a.tar.gz", strings.Repeat("x", 1<<20)),
	} {
		t.Run(name, func(t *testing.T) {
			lab := newContainerLab(t)
			lab.file("local:vztmpl/"+name, data)
			lab.fails("failed: exit code 2", "POST", "vmid=200", "ostemplate=local:vztmpl/"+name, "rootfs=data:0.001", "mp0=data:1,mp=/a")
			if _, exists := lab.Guest(200); exists {
				t.Error("the container exists")
			}
			lab.wantStored()
		})
	}
}

func TestContainerTemplateUnpacksFromEachCompression(t *testing.T) {
	t.Parallel()
	for program, extension := range map[string]string{"xz": ".xz", "bzip2": ".bz2", "zstd": ".zst", "gzip": ".gz"} {
		t.Run(program, func(t *testing.T) {
			compress := exec.CommandContext(t.Context(), shared.Program(t, program), "-c")
			compress.Stdin = bytes.NewReader(pvesim.Archive("a.tar", map[string]string{"etc/os-release": `ID="rocky"`, "marker": "inside"}))
			data, err := compress.Output()
			if err != nil {
				t.Fatal(err)
			}
			lab := newContainerLab(t)
			lab.file("local:vztmpl/a.tar"+extension, data)
			lab.do("POST", "vmid=200", "ostemplate=local:vztmpl/a.tar"+extension, "rootfs=data:1", "ostype=debian")
			lab.wantData(200, "rootfs", "inside")
			if g, _ := lab.Guest(200); g.Config["ostype"] != "centos" {
				t.Errorf("ostype = %q, want the detected centos", g.Config["ostype"])
			}
		})
	}
}

func TestContainerObeysTheWordsOfItsTemplate(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		lab := newContainerLab(t)
		lab.file(labTemplate, pvesim.Template(labTemplate, pvesim.WordNoShutdown))
		lab.create("200")
		lab.do("POST /200/status/start")
		lab.fails("container did not stop", "POST /200/status/shutdown")
		lab.do("POST /200/status/shutdown", "forceStop=1")
		if g, _ := lab.Guest(200); g.Running {
			t.Error("the container survived a forced shutdown")
		}
	})
}

func TestContainerCreateThatIsKilledLeavesALockAndItsVolumes(t *testing.T) {
	t.Parallel()
	lab := newContainerLab(t)
	lab.NextTask("vzcreate", pvesim.Fate{Kill: true})
	lab.fails("unexpected status", "POST", "vmid=200", "ostemplate="+labTemplate, "rootfs=data:1", "description=mine")
	if g, _ := lab.Guest(200); !maps.Equal(g.Config, map[string]string{"lock": "create"}) {
		t.Errorf("config = %v, want the lock alone", g.Config)
	}
	lab.wantStored("data:200/vm-200-disk-0.raw")
	lab.fails("CT is locked (create)", "DELETE /200")
}

func TestContainerRestore(t *testing.T) {
	t.Parallel()
	const backup, mac = "local:backup/vzdump-lxc-200-2026_01_01-00_00_00.tar.gz", "BC:24:11:00:00:01"
	lab := newContainerLab(t)
	lab.file(backup, pvesim.Archive(backup, map[string]string{"marker": "saved", pvesim.BackupConfigPath: "" +
		"arch: amd64\nostype: unmanaged\nhostname: old\nmemory: 256\nunprivileged: 1\nnet0: name=eth0,bridge=vmbr0,hwaddr=" + mac + ",type=veth\n" +
		"rootfs: gone:200/vm-200-disk-0.raw,size=512M\nmp0: gone:200/vm-200-disk-1.raw,mp=/a,size=64M\n"}))
	restore := []string{"vmid=200", "ostemplate=" + backup, "restore=1", "storage=data"}

	lab.do("POST", append(restore, "memory=128")...)
	lab.wantData(200, "rootfs", "saved")
	g, _ := lab.Guest(200)
	if diff := cmp.Diff(map[string]string{
		"arch": "amd64", "ostype": "unmanaged", "hostname": "old", "memory": "128", "swap": "512", "unprivileged": "1",
		"net0":   "name=eth0,bridge=vmbr0,hwaddr=" + mac + ",type=veth",
		"rootfs": "data:200/vm-200-disk-0.raw,size=512M", "mp0": "data:200/vm-200-disk-1.raw,mp=/a,size=64M",
	}, g.Config); diff != "" {
		t.Errorf("config (-want +got):\n%s", diff)
	}

	lab.fails("already exists", "POST", restore...)
	lab.do("POST", append(restore, "force=1", "unique=1")...)
	lab.wantStored("data:200/vm-200-disk-2.raw", "data:200/vm-200-disk-3.raw")
	if g, _ := lab.Guest(200); strings.Contains(g.Config["net0"], mac) {
		t.Errorf("net0 = %q, want a new MAC", g.Config["net0"])
	}

	// A forced restore frees even the volumes that it is told to keep.
	lab.fails("does not exist", "POST", append(restore, "force=1", "rootfs=data:1", "mp0=data:200/vm-200-disk-3.raw,mp=/a")...)
	lab.wantStored()
}

func TestContainerComesBackFromASimulatedBackup(t *testing.T) {
	t.Parallel()
	lab := newContainerLab(t)
	lab.create("200")
	if _, err := lab.Do(http.MethodPost, "/nodes/pve1/vzdump", "vmid", "200"); err != nil {
		t.Fatal(err)
	}
	listing, err := lab.Do(http.MethodGet, "/nodes/pve1/storage/local/content", "content", "backup")
	var backups []struct{ VolID string }
	if err != nil || json.Unmarshal(listing, &backups) != nil || len(backups) != 1 {
		t.Fatalf("backups: %s, %v", listing, err)
	}
	lab.do("POST", "vmid=201", "ostemplate="+backups[0].VolID, "restore=1", "storage=fast")
	lab.wantSlots(201, "rootfs=fast:201/vm-201-disk-0.raw")
	lab.wantData(201, "rootfs", "first release")
}

func TestContainerReportsItsAddresses(t *testing.T) {
	t.Parallel()
	lab := newContainerLab(t)
	lab.create("200", "net0=name=eth0,bridge=vmbr0,ip=dhcp", "net1=name=eth1,bridge=vmbr1,ip=192.0.2.7/24", "net2=name=eth2,bridge=vmbr1")
	lab.do("POST /200/status/start")
	type nic struct{ Name, Inet string }
	var got []nic
	if err := json.Unmarshal(lab.do("GET /200/interfaces"), &got); err != nil {
		t.Fatal(err)
	}
	// The simulator's DHCP hands out loopback addresses.
	want := []nic{{"lo", "127.0.0.1/8"}, {"eth0", "127.1.0.200/16"}, {"eth1", "192.0.2.7/24"}, {"eth2", ""}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("interfaces (-want +got):\n%s", diff)
	}
}
