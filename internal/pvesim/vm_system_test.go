package pvesim_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"pve-operator/internal/pvesim"
)

type vmStatus struct {
	Status                    string
	NetOut, DiskWrite, Uptime int64
	NICs                      map[string]struct{ NetOut int64 }
	BlockStat                 map[string]struct {
		Read    int64 `json:"rd_bytes"`
		Written int64 `json:"wr_bytes"`
	}
}

func (b bench) status(vm string) (status vmStatus) {
	b.t.Helper()
	check(b.t, json.Unmarshal(b.call("GET", vm+"/status/current").Data, &status))
	return status
}

func TestCountersTellWhatBooted(t *testing.T) {
	const nic = "virtio,bridge=vmbr0"
	for name, test := range map[string]struct {
		image, slot, drive, nic string
		read, written, sent     int64
	}{
		"a system":         {"", "scsi0", fromImage, nic, 48 << 20, 8 << 20, 656},
		"a blank import":   {"", "scsi0", "data:0,import-from=local:import/zeros.raw", nic, 48 << 20, 8 << 20, 656},
		"a link down":      {"", "scsi0", fromImage, nic + ",link_down=1", 48 << 20, 8 << 20, 0},
		"a kernel panic":   {pvesim.WordHang, "scsi0", fromImage, nic, 48 << 20, 0, 0},
		"an ISO":           {"", "ide2", "local:iso/live.iso,media=cdrom", nic, 48 << 20, 0, 656},
		"a new blank disk": {"", "scsi0", "data:1", nic, 512, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
				b.image(test.image)
				check(t, b.WriteFile("pve1", "local:import/zeros.raw", make([]byte, 4096)))
				check(t, b.WriteFile("pve1", "local:iso/live.iso", []byte("live")))
				b.must("POST", vms, "vmid", "100", test.slot, test.drive, "net0", test.nic)
				b.must("POST", vm100+"/status/start")
				status := b.status(vm100)
				equal(t, "read", status.BlockStat[test.slot].Read, test.read)
				equal(t, "written", status.BlockStat[test.slot].Written, test.written)
				equal(t, "diskwrite", status.DiskWrite, test.written)
				equal(t, "netout", status.NetOut, test.sent)
				equal(t, "sent by the NIC", status.NICs["tap100i0"].NetOut, test.sent)

				b.OmitBlockStats(true)
				equal(t, "drives, when left out", len(b.status(vm100).BlockStat), 0)
				equal(t, "netout then", b.status(vm100).NetOut, test.sent)
			})
		})
	}
}

func TestCountersRestartAfterALiveMigration(t *testing.T) {
	simulate(t, pvesim.Options{Nodes: 2}, func(t *testing.T, b bench) {
		b.image("")
		b.must("POST", vms, "vmid", "100", "scsi0", "pve-shared:0,import-from=local:import/os.qcow2")
		b.must("POST", vm100+"/status/start")
		time.Sleep(time.Minute)
		b.must("POST", vm100+"/migrate", "target", "pve2", "online", "1")
		status := b.status("/nodes/pve2/qemu/100")
		equal(t, "uptime", status.Uptime, 0)
		equal(t, "diskwrite", status.DiskWrite, 0)
	})
}

// bootWithMount starts VM 100 with two data disks, and vendor data that mounts the serial.
func (b bench) bootWithMount(words, serial string) {
	b.t.Helper()
	script := base64.StdEncoding.EncodeToString([]byte("#!/bin/sh\nmount\t" + serial + "\txfs\tformat\tdisk\t/srv/my data\n"))
	check(b.t, b.WriteFile("pve1", "local:snippets/vendor", []byte("Content-Type: multipart/mixed; boundary=b\n\n--b\n"+
		"Content-Type: text/cloud-boothook\nContent-Transfer-Encoding: base64\n\n"+script+"\n--b--\n")))
	b.boot(words, "ide2", "data:cloudinit", "cicustom", "vendor=local:snippets/vendor", "virtio1", "data:1,serial=db", "virtio2", "data:1,serial=spare")
}

func TestGuestMountsWhatItsVendorDataNames(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		b.bootWithMount("", "db")
		check(t, b.WriteFile("pve1", "local:snippets/vendor", nil))
		equal(t, "mounts", fmt.Sprint(b.Mounts(100)), "[{virtio1 db xfs /srv/my data true false}]")
		status := b.status(vm100)
		equal(t, "written to the mounted disk", status.BlockStat["virtio1"].Written, 1<<20)
		equal(t, "written to the other", status.BlockStat["virtio2"].Written, 0)
		equal(t, "data on the mounted disk", len(b.Head(100, "virtio1")), 0)
		var info struct {
			Result []struct {
				Mountpoint, Type string
				Disk             []struct{ Dev, Serial string }
			}
		}
		check(t, json.Unmarshal(b.call("GET", vm100+"/agent/get-fsinfo").Data, &info))
		equal(t, "file systems", fmt.Sprint(info.Result), "[{/ ext4 [{/dev/sda1 0QEMU_QEMU_HARDDISK_drive-scsi0}]} {/srv/my data xfs [{/dev/vda db}]}]")

		b.must("PUT", vm100+"/config", "delete", "virtio1")
		equal(t, "mounts after an unplug", len(b.Mounts(100)), 0)
	})
}

func TestGuestThatMountsNothing(t *testing.T) {
	for _, test := range []struct{ words, serial, status string }{
		{"", "absent", "stopped"},
		{pvesim.WordNoMount, "db", "stopped"},
		{pvesim.WordNoCloudInit, "db", "running"},
		{pvesim.WordHang, "db", "running"},
	} {
		simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
			b.bootWithMount(test.words, test.serial)
			equal(t, fmt.Sprint("mounts of ", test), len(b.Mounts(100)), 0)
			time.Sleep(time.Minute)
			equal(t, fmt.Sprint("status of ", test), b.status(vm100).Status, test.status)
		})
	}
}

func TestStartNeedsTheSnippets(t *testing.T) {
	simulate(t, pvesim.Options{}, func(_ *testing.T, b bench) {
		b.must("POST", vms, "vmid", "100", "ide2", "data:cloudinit", "cicustom", "vendor=local:snippets/gone")
		b.expect("volume 'local:snippets/gone' does not exist", "POST", vm100+"/status/start")
	})
}
