package pvesim_test

import (
	"bytes"
	"context"
	"crypto/sha1"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/GehirnInc/crypt/sha256_crypt"
	"github.com/kdomanski/iso9660"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/qemu/qemutest"
	"pve-operator/internal/testkit/shared"
)

const greeting = "booted"

// obedient writes a sector, greets, and shuts down when asked to.
var obedient = qemutest.Disk(qemutest.CopySelf, qemutest.EnableACPI, qemutest.Print(greeting), qemutest.AwaitPowerButton, qemutest.PowerOff)

// withQEMU returns a cluster in real time, whose image is a compressed qcow2 of the disk.
func withQEMU(t *testing.T, disk []byte) bench {
	t.Helper()
	c, err := pvesim.New(pvesim.Options{Dir: filepath.Join(t.TempDir(), "a, b"), Nodes: 2, QEMU: qemutest.Host(t)})
	check(t, err)
	t.Cleanup(c.Close)
	b := bench{c, t}
	check(t, c.WriteFile("pve1", "local:import/os.raw", disk))
	b.qemuImg("convert", "-c", "-f", "raw", "-O", "qcow2", b.path("local:import/os.raw"), b.path("local:import/os.qcow2"))
	return b
}

func (b bench) qemuImg(args ...string) {
	b.t.Helper()
	if out, err := exec.CommandContext(b.t.Context(), "qemu-img", args...).CombinedOutput(); err != nil {
		b.t.Fatalf("qemu-img: %v: %s", err, out)
	}
}

func (b bench) path(volid string) string {
	b.t.Helper()
	path, err := b.VolumePath("pve1", volid)
	check(b.t, err)
	return path
}

func (b bench) startMachine(pairs ...string) {
	b.t.Helper()
	b.must("POST", vms, append(pairs, "vmid", "100", "memory", "128", "serial0", "socket")...)
	b.must("POST", vm100+"/status/start")
}

func (b bench) eventually(what string, done func() bool) {
	b.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (b bench) awaitSerial(text string) {
	b.t.Helper()
	b.eventually("the guest prints "+text, func() bool {
		log, _ := os.ReadFile(b.SerialLog(100))
		return strings.Contains(string(log), text)
	})
}

func TestQEMUBootsFromEachBus(t *testing.T) {
	for _, test := range []struct{ slot, scsihw, machine, cpu string }{
		{"scsi0", "lsi", "pc", "kvm64"},
		{"scsi15", "lsi", "pc", "host"},
		{"scsi1", "virtio-scsi-single", "pc", "x86-64-v2-AES"},
		{"scsi0", "virtio-scsi-single", "q35", "x86-64-v3"},
		{"scsi2", "virtio-scsi-pci", "pc", "kvm64"},
		{"virtio7", "lsi", "pc", "kvm64"},
		{"sata1", "lsi", "pc", "kvm64"},
		{"ide1", "lsi", "q35", "kvm64"},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			b := withQEMU(t, obedient)
			b.startMachine(test.slot, fromImage+",serial=a%2Cb", "scsihw", test.scsihw, "machine", test.machine, "cpu", test.cpu, "agent", "1", "net0", "virtio,bridge=vmbr0")
			b.awaitSerial(greeting)
			equal(t, "bytes written", b.status(vm100).BlockStat[test.slot].Written, 512)
			equal(t, "the second sector", string(b.Head(100, test.slot)[512:1024]), string(obedient[:512]))
		})
	}
}

func TestQEMUShutsDownOnlyIfTheGuestObeys(t *testing.T) {
	b := withQEMU(t, obedient)
	b.startMachine("scsi0", fromImage, "agent", "1")
	b.awaitSerial(greeting)
	b.expect("QEMU guest agent is not running", "POST", vm100+"/agent/ping")
	b.must("POST", vm100+"/status/shutdown")
	equal(t, "status", b.status(vm100).Status, "stopped")

	b = withQEMU(t, qemutest.Disk())
	b.startMachine("scsi0", fromImage)
	b.expect("VM quit/powerdown failed - got timeout", "POST", vm100+"/status/shutdown", "timeout", "1")
	equal(t, "status of a deaf guest", b.status(vm100).Status, "running")
	b.must("POST", vm100+"/status/stop")
	equal(t, "status after a stop", b.status(vm100).Status, "stopped")
}

func TestQEMUGuestPowersItselfOff(t *testing.T) {
	b := withQEMU(t, qemutest.Disk(qemutest.PowerOff))
	b.startMachine("scsi0", fromImage)
	b.eventually("the VM shows as stopped", func() bool { return b.status(vm100).Status == "stopped" })
}

func TestQEMUFollowsTheBootOrder(t *testing.T) {
	b := withQEMU(t, obedient)
	b.startMachine("scsi0", fromImage, "net0", "virtio,bridge=vmbr0", "net1", "e1000,bridge=vmbr0,link_down=1", "boot", "order=net0;net1")
	b.eventually("the firmware asks DHCP", func() bool { return b.status(vm100).NICs["tap100i0"].NetOut > 300 })
	status := b.status(vm100)
	equal(t, "written to a disk that is not in the order", status.BlockStat["scsi0"].Written, 0)
	equal(t, "sent on a link that is down", status.NICs["tap100i1"].NetOut, 0)
}

func TestQEMUHotplug(t *testing.T) {
	b := withQEMU(t, obedient)
	check(t, b.WriteFile("pve1", "local:iso/tools.iso", make([]byte, 1<<16)))
	b.startMachine("scsi0", fromImage, "scsihw", "virtio-scsi-pci", "ide2", "none,media=cdrom", "hotplug", "disk,network,memory")
	b.awaitSerial(greeting)
	hasDrive := func(slot string) bool { _, ok := b.status(vm100).BlockStat[slot]; return ok }

	b.must("PUT", vm100+"/config", "scsi1", "data:1,format=qcow2", "virtio0", "data:1,format=qcow2", "ide2", "local:iso/tools.iso,media=cdrom", "net0", "virtio,bridge=vmbr0", "memory", "256")
	equal(t, "QEMU has the new disks", hasDrive("scsi1") && hasDrive("virtio0"), true)
	equal(t, "NICs", len(b.status(vm100).NICs), 1)
	equal(t, "pending", fmt.Sprint(b.guest(100).Pending), "map[memory:256]")
	b.must("PUT", vm100+"/resize", "disk", "scsi1", "size", "2G")
	info, err := os.Stat(b.path(b.guest(100).Volumes["scsi1"]))
	check(t, err)
	equal(t, "size", info.Size(), 2<<30)

	b.must("PUT", vm100+"/config", "delete", "scsi1")
	equal(t, "QEMU has the unplugged disk", hasDrive("scsi1"), false)
	b.must("PUT", vm100+"/config", "scsi1", b.guest(100).Volumes["unused0"])
	equal(t, "QEMU has it again", hasDrive("scsi1"), true)
	// A boot sector gives up no PCI device.
	b.expect("400", "PUT", vm100+"/config", "delete", "virtio0")
	equal(t, "QEMU has the busy disk", hasDrive("virtio0"), true)

	b.must("POST", vm100+"/snapshot", "snapname", "running")
	b.must("POST", vm100+"/status/shutdown")
}

func TestQEMUWritesToTheVolumeThatADiskMovedTo(t *testing.T) {
	for name, move := range map[string][]string{
		"/move_disk": {"disk", "scsi0", "storage", "fast", "delete", "1"},
		"/migrate":   {"target", "pve2", "online", "1", "with-local-disks", "1"},
	} {
		t.Run(name, func(t *testing.T) {
			b := withQEMU(t, qemutest.Disk(qemutest.EnableACPI, qemutest.Print(greeting), qemutest.AwaitPowerButton, qemutest.CopySelf, qemutest.PowerOff))
			b.startMachine("scsi0", fromImage, "ide2", "data:cloudinit")
			b.awaitSerial(greeting)
			b.must("POST", vm100+name, move...)
			vm := "/nodes/" + b.guest(100).Node + "/qemu/100"
			equal(t, "the counters began anew", b.status(vm).BlockStat["scsi0"].Read == 0, name == "/migrate")
			b.must("POST", vm+"/status/shutdown")
			head := b.Head(100, "scsi0")
			equal(t, "the sector written after the move", string(head[512:1024]), string(head[:512]))
		})
	}
}

func TestQEMUWithOVMF(t *testing.T) {
	if _, err := os.Stat("/usr/share/OVMF/OVMF_CODE_4M.fd"); err != nil {
		shared.Missing(t, "ovmf")
	}
	b := withQEMU(t, obedient)
	b.startMachine("scsi0", fromImage, "bios", "ovmf", "efidisk0", "data:1,efitype=4m", "scsihw", "virtio-scsi-pci")
	b.awaitSerial("BdsDxe")
	contains(t, "the EFI disk", b.Head(100, "efidisk0"), "_FVH")
	b.must("POST", vm100+"/move_disk", "disk", "efidisk0", "storage", "fast", "delete", "1")
	_, listed := b.status(vm100).BlockStat["efidisk0"]
	equal(t, "the EFI disk has counters", listed, true)
}

func TestQEMURefusals(t *testing.T) {
	b := withQEMU(t, obedient)
	secret := filepath.Join(t.TempDir(), "secret")
	b.qemuImg("create", "-f", "qcow2", "-o", "data_file="+secret, b.path("local:import/sly.qcow2"), "1M")
	b.expect("refers to the file "+secret, "POST", vms, "vmid", "101", "scsi0", "data:0,import-from=local:import/sly.qcow2")

	for i, test := range []struct{ config, want string }{
		{"hostpci0: 0000:01:00.0", "cannot boot a VM with hostpci0"},
		{"args: -no-reboot", "cannot boot a VM with args"},
		{"scsi0: " + secret, "use a plain volume of a storage"},
		{"cpu: Skylake-Nonesuch", "Skylake-Nonesuch"},
		{"ostype: win11\nide2: data:204/vm-204-cloudinit.raw,media=cdrom", "set citype to nocloud"},
	} {
		check(t, b.Seed(pvesim.Seed{VMID: 200 + i, Config: test.config}))
		b.expect(test.want, "POST", fmt.Sprint(vms, "/", 200+i, "/status/start"))
	}
}

func TestDialPassesNoGuestThatDoesNotListen(t *testing.T) {
	b := withQEMU(t, obedient)
	b.startMachine("scsi0", fromImage, "name", "web", "net0", "virtio,bridge=vmbr0", "ide2", "data:cloudinit", "ipconfig0", "ip=192.0.2.20/24,gw=192.0.2.1")
	for host, want := range map[string]string{
		"192.0.2.20": "deadline exceeded", "web": "deadline exceeded", "web.example.org": "deadline exceeded", "100": "deadline exceeded",
		"192.0.2.21": "no running VM", "db": "no running VM",
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		_, err := b.Dial(ctx, host, 80)
		cancel()
		contains(t, host, strings.ReplaceAll(fmt.Sprint(err), "i/o timeout", "deadline exceeded"), want)
	}
}

func (b bench) cloudInitFiles() map[string]string {
	b.t.Helper()
	image, err := iso9660.OpenImage(bytes.NewReader(b.Head(100, "ide2")))
	check(b.t, err)
	label, err := image.Label()
	check(b.t, err)
	equal(b.t, "label", label, "cidata")
	root, err := image.RootDir()
	check(b.t, err)
	children, err := root.GetChildren()
	check(b.t, err)
	files := map[string]string{}
	for _, child := range children {
		text, err := io.ReadAll(child.Reader())
		check(b.t, err)
		files[child.Name()] = string(text)
	}
	return files
}

func TestCloudInitDrive(t *testing.T) {
	const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f admin"
	b := withQEMU(t, nil)
	check(t, b.WriteFile("pve1", "local:snippets/own", []byte("#cloud-config\n")))
	b.must("POST", vms, "vmid", "100", "name", "web", "searchdomain", "example.org", "ide2", "data:cloudinit", "ciuser", "admin",
		"sshkeys", url.PathEscape(key+"\n"), "net0", "virtio=BC:24:11:00:00:01,bridge=vmbr0", "ipconfig0", "ip=192.0.2.20/24,gw=192.0.2.1,ip6=auto")
	regenerate := func(pairs ...string) map[string]string {
		b.must("PUT", vm100+"/config", pairs...)
		b.must("PUT", vm100+"/cloudinit")
		return b.cloudInitFiles()
	}

	files := regenerate("nameserver", "192.0.2.2")
	equal(t, "user-data", files["user-data"], "#cloud-config\nhostname: web\nmanage_etc_hosts: true\nfqdn: web.example.org\nuser: admin\n"+
		"ssh_authorized_keys:\n  - "+key+"\nchpasswd:\n  expire: False\nusers:\n  - default\npackage_upgrade: true\n")
	equal(t, "network-config", files["network-config"], `version: 1
config:
    - type: physical
      name: eth0
      mac_address: 'bc:24:11:00:00:01'
      subnets:
      - type: static
        address: '192.0.2.20'
        netmask: '255.255.255.0'
        gateway: '192.0.2.1'
      - type: ipv6_slaac
    - type: nameserver
      address:
      - '192.0.2.2'
      search:
      - 'example.org'
`)
	instance := fmt.Sprintf("instance-id: %x\n", sha1.Sum([]byte(files["user-data"]+files["network-config"])))
	equal(t, "meta-data", files["meta-data"], instance)

	files = regenerate("cicustom", "vendor=local:snippets/own")
	equal(t, "vendor-data", files["vendor-data"], "#cloud-config\n")
	equal(t, "meta-data after new vendor data", files["meta-data"], instance)

	files = regenerate("cipassword", "secret", "ciupgrade", "0")
	hash := b.guest(100).Config["cipassword"]
	check(t, sha256_crypt.New().Verify(hash, []byte("secret")))
	contains(t, "user-data", files["user-data"], "password: "+hash+"\n")
	equal(t, "an upgrade", strings.Contains(files["user-data"], "package_upgrade"), false)

	equal(t, "user-data from a snippet", regenerate("cicustom", "user=local:snippets/own")["user-data"], "#cloud-config\n")
}
