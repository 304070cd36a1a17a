package pvesim_test

import (
	"regexp"
	"strings"
	"testing"

	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
)

var moreStorages = pvesim.Options{Storages: append(pvesim.BlockStorages(),
	pvesim.Storage{ID: "thick", Type: "lvm", Content: []string{"images"}},
	pvesim.Storage{ID: "chain", Type: "lvm", Content: []string{"images"}, Settings: map[string]string{"snapshot-as-volume-chain": "1"}},
	pvesim.Storage{ID: "drbd", Type: "drbd", Content: []string{"images"}, Shared: true},
)}

func TestThickLVMRefusesMoreThanIsFree(t *testing.T) {
	simulate(t, moreStorages, func(t *testing.T, b bench) {
		b.SetFree("pve1", "thick", 3<<30)
		b.expect("not enough free space", "POST", vms, "vmid", "100", "scsi0", "thick:2", "scsi1", "thick:2")
		b.must("POST", vms, "vmid", "100", "scsi0", "thick:2")
		contains(t, "status", b.call("GET", "/nodes/pve1/storage/thick/status").Data, `"avail":1073741824`)
		b.expect("not enough free space", "PUT", vm100+"/resize", "disk", "scsi0", "size", "4G")
		b.SetFree("pve1", "thick", -1)
		b.must("PUT", vm100+"/resize", "disk", "scsi0", "size", "4G")
		equal(t, "freed", len(b.Freed()), 1)
	})
}

func TestThinStorageTakesRoomOnlyForData(t *testing.T) {
	for _, storage := range []string{"data", "local-lvm", "local-zfs", "ceph"} {
		simulate(t, moreStorages, func(t *testing.T, b bench) {
			b.SetFree("pve1", storage, 1<<20)
			b.must("POST", vms, "vmid", "100", "scsi0", storage+":100")
			b.must("PUT", vm100+"/resize", "disk", "scsi0", "size", "200G")
			check(t, b.WriteFile("pve1", "local:import/a.raw", []byte(strings.Repeat("x", 2<<20))))
			b.expect("No space left", "POST", vm100+"/config", "scsi1", storage+":0,import-from=local:import/a.raw")
			b.SetFree("pve1", storage, 0)
			b.expect("No space left", "POST", vm100+"/config", "scsi1", storage+":1")
		})
	}
}

func TestLVMWithAVolumeChainWantsNamesThatFitTheFormat(t *testing.T) {
	simulate(t, moreStorages, func(t *testing.T, b bench) {
		allocate := func(want, storage string, pairs ...string) {
			t.Helper()
			b.expect(want, "POST", "/nodes/pve1/storage/"+storage+"/content", append(pairs, "vmid", "100", "size", "4M")...)
		}
		allocate("does not match requested format 'qcow2' (did you mean 'vm-100-a.qcow2'?)", "chain", "filename", "vm-100-a")
		allocate("OK", "chain", "filename", "vm-100-a", "format", "raw")
		allocate("OK", "chain", "filename", "vm-100-b.qcow2")
		allocate("unsupported format 'qcow2'", "thick", "filename", "vm-100-b.qcow2")
		b.must("POST", vms, "vmid", "100", "scsi0", "chain:1")
		equal(t, "volume", b.guest(100).Volumes["scsi0"], "chain:vm-100-disk-0.qcow2")
		b.must("POST", vm100+"/snapshot", "snapname", "before")
		contains(t, "formats", b.call("GET", "/nodes/pve1/storage", "storage", "chain", "format", "1").Data, `"default":"qcow2"`)
	})
}

func TestAnImportKeepsItsFormatWhereItCanAndAVMDKCannotGrow(t *testing.T) {
	simulate(t, moreStorages, func(t *testing.T, b bench) {
		check(t, b.WriteFile("pve1", "local:import/a.vmdk", recordedFile{Format: "vmdk", VirtualSize: 1 << 20, FileSize: 1024}.padded()))
		const from = ":0,import-from=local:import/a.vmdk"
		b.must("POST", vms, "vmid", "100", "scsi0", "data"+from, "scsi1", "data"+from+",format=qcow2", "scsi2", "thick"+from+",format=qcow2", "scsi3", "chain"+from)
		equal(t, "volumes", b.volumeIDs(), "chain:vm-100-disk-0.qcow2 data:100/vm-100-disk-0.vmdk data:100/vm-100-disk-1.qcow2 thick:vm-100-disk-0")
		b.expect("can't resize this image format", "PUT", vm100+"/resize", "disk", "scsi0", "size", "1G")
		b.must("PUT", vm100+"/resize", "disk", "scsi1", "size", "1G")
	})
}

func TestLINSTORHasTheOwnerAtTheEndOfAName(t *testing.T) {
	simulate(t, moreStorages, func(t *testing.T, b bench) {
		b.must("POST", vms, "vmid", "100", "scsi0", "drbd:1")
		b.must("POST", vms, "vmid", "101")
		b.must("POST", vm100+"/move_disk", "disk", "scsi0", "target-vmid", "101")
		equal(t, b.volumeIDs(), regexp.MustCompile(`^drbd:pm-[0-9a-f]{8}_101$`).MatchString(b.volumeIDs()), true)
		b.must("DELETE", vms+"/101")
		equal(t, "volumes", b.volumeIDs(), "")
	})
}

func TestOnlyRelease9TakesAPlainTarTemplate(t *testing.T) {
	for release, want := range map[pvesim.Release]string{pvesim.Release9: "OK", pvesim.Release8: "unable to parse directory volume name"} {
		simulate(t, pvesim.Options{Release: release}, func(t *testing.T, b bench) {
			check(t, b.WriteFile("pve1", "local:vztmpl/a.tar", pvesim.Archive("a.tar", map[string]string{"etc/debian_version": "13.0"})))
			b.expect(want, "POST", "/nodes/pve1/lxc", "vmid", "200", "ostemplate", "local:vztmpl/a.tar", "rootfs", "data:1", "ostype", "unmanaged")
			equal(t, "listed", strings.Contains(string(b.call("GET", "/nodes/pve1/storage/local/content").Data), "a.tar"), want == "OK")
		})
	}
}

func TestABusyStorageLeavesVolumesBehind(t *testing.T) {
	simulate(t, moreStorages, func(t *testing.T, b bench) {
		b.NextTask("qmcreate", pvesim.LeaksFirstVolume)
		b.expect("got timeout", "POST", vms, "vmid", "100", "scsi0", "local-zfs:1", "scsi1", "local-zfs:1")
		b.NextTask("qmcreate", pvesim.LeaksFirstVolume)
		b.expect("got timeout", "POST", vms, "vmid", "100", "scsi0", "local-zfs:1")
		b.must("POST", vms, "vmid", "100", "scsi0", "local-zfs:1")

		b.NextTask("qmtemplate", pvesim.StorageBusy)
		b.expect("can't lock file '/var/lock/pve-manager/pve-storage-local-zfs'", "POST", vm100+"/template")
		equal(t, "template", b.guest(100).Config["template"], "1")
		b.expect("Linked clone feature is not supported", "POST", vm100+"/clone", "newid", "101")

		b.NextTask("qmdestroy", pvesim.StorageBusy)
		b.expect("WARNINGS: 1", "DELETE", vm100)
		equal(t, "guests", len(b.Guests()), 0)
		equal(t, "volumes", b.volumeIDs(), "local-zfs:vm-100-disk-0 local-zfs:vm-100-disk-1 local-zfs:vm-100-disk-2")
	})
}

func TestResizesThatEndWellAndDoHalf(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		s.add(100, false, "", "scsi0: local-lvm:vm-100-disk-0,size=32M")
		s.ok(s.GrowVolume(100, "scsi0", 64<<20))
		s.ok(s.root("PUT " + vm100 + "/resize disk=scsi0 size=64M"))
		s.says(s.guest(100).Config["scsi0"], "size=32M", true)
		s.ok(s.Rescan(100))
		s.says(s.guest(100).Config["scsi0"], "size=64M", true)

		s.add(200, false, "", "rootfs: local-lvm:vm-200-disk-0,size=32M")
		s.NextTask("resize", pvesim.Fate{FileSystemFails: true})
		s.ok(s.root("PUT /nodes/pve1/lxc/200/resize disk=rootfs size=64M"))
		s.equal(s.Tasks()[1].Exit, "OK")
		s.says(s.Tasks()[1].Log[0], "Failed to update the container's filesystem", true)
	})
}

func TestAStartNeedsItsBridgeISOAndSnippets(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		b.SetBridges("pve1", "lan")
		config := "ide0: local:iso/a.iso,media=cdrom\nide2: data:100/vm-100-cloudinit.qcow2,media=cdrom\ncicustom: user=local:snippets/a.yaml\nnet0: virtio,bridge=vmbr0\n"
		check(t, b.Seed(pvesim.Seed{VMID: 100, Config: config}))
		for _, volid := range []string{"local:snippets/a.yaml", "local:iso/a.iso"} {
			b.expect("volume '"+volid+"' does not exist", "POST", vm100+"/status/start")
			check(t, b.WriteFile("pve1", volid, imagetest.Raw([]byte("text"), 512)))
		}
		b.expect("bridge 'vmbr0' does not exist", "POST", vm100+"/status/start")
		b.SetBridges("pve1", "vmbr0")
		b.must("POST", vm100+"/status/start")
	})
}

func TestLVMListsTheTimeOfCreationAsAString(t *testing.T) {
	simulate(t, moreStorages, func(t *testing.T, b bench) {
		b.must("POST", vms, "vmid", "100", "scsi0", "local-lvm:1")
		contains(t, "content", b.call("GET", "/nodes/pve1/storage/local-lvm/content").Data, `"ctime":"`)
	})
}
