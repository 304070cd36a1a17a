package pvesim_test

import (
	"fmt"
	"strings"
	"testing"

	"pve-operator/internal/pvesim"
)

// Each answer in this file was seen on the code of Proxmox 9.2, on a directory storage.

// subject is guest 100 with its system on disk 0. It owns disks 1 to 3 too, and lists none of them.
type subject struct {
	bench
	path string
	isVM bool
}

func ownDisk(number int) string { return fmt.Sprintf("data:100/vm-100-disk-%d.raw", number) }

func eachGuestType(t *testing.T, test func(*testing.T, subject)) {
	for _, kind := range []string{"qemu", "lxc"} {
		t.Run(kind, func(t *testing.T) {
			simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
				s := subject{b, "/nodes/pve1/" + kind + "/100", kind == "qemu"}
				create := []string{"scsi0", "data:1"}
				if !s.isVM {
					check(t, b.WriteFile("pve1", "local:vztmpl/os.tar.gz", pvesim.Archive("os.tar.gz", map[string]string{"sbin/init": "os"})))
					create = []string{"rootfs", "data:1", "ostemplate", "local:vztmpl/os.tar.gz"}
				}
				b.must("POST", "/nodes/pve1/"+kind, append(create, "vmid", "100")...)
				for number := 1; number <= 3; number++ {
					b.must("POST", "/nodes/pve1/storage/data/content", "vmid", "100", "filename", fmt.Sprintf("vm-100-disk-%d.raw", number), "size", "1M")
				}
				test(t, s)
			})
		})
	}
}

func (s subject) put(pairs ...string) {
	s.t.Helper()
	s.must("PUT", s.path+"/config", pairs...)
}

func (s subject) lists(key, current, pending string) {
	s.t.Helper()
	equal(s.t, key, s.guest(100).Config[key], current)
	equal(s.t, "pending "+key, s.guest(100).Pending[key], pending)
}

func (s subject) owns(numbers ...int) {
	s.t.Helper()
	var ids []string
	for _, number := range numbers {
		ids = append(ids, ownDisk(number))
	}
	equal(s.t, "volumes", s.volumeIDs(), strings.Join(ids, " "))
}

func TestWritingAnUnusedEntryNeedsNoVolumeAndFreesNone(t *testing.T) {
	eachGuestType(t, func(_ *testing.T, s subject) {
		for _, number := range []int{9, 1, 2} {
			s.put("unused0", ownDisk(number))
			s.lists("unused0", ownDisk(number), "")
		}
		s.put("unused0", ownDisk(0)) // An attached volume takes the entry away.
		s.lists("unused0", "", "")
		s.owns(0, 1, 2, 3)
	})
}

func TestDeletingAnUnusedEntryFreesWhateverHasItsID(t *testing.T) {
	eachGuestType(t, func(_ *testing.T, s subject) {
		s.put("unused0", ownDisk(9), "unused1", ownDisk(1), "unused2", ownDisk(1))
		s.put("delete", "unused0")
		s.lists("unused0", "", "")
		s.owns(0, 1, 2, 3)
		s.put("delete", "unused1")
		s.lists("unused2", ownDisk(1), "")
		s.owns(0, 2, 3)
	})
}

func TestAnUnusedEntryOfARunningGuestStaysPending(t *testing.T) {
	eachGuestType(t, func(_ *testing.T, s subject) {
		s.put("unused0", ownDisk(1))
		s.must("POST", s.path+"/status/start")
		s.put("unused0", ownDisk(2), "unused1", ownDisk(3))
		s.lists("unused0", ownDisk(1), ownDisk(2))
		s.lists("unused1", "", ownDisk(3))
		s.put("delete", "unused0")
		s.owns(0, 2, 3)
		s.must("POST", s.path+"/status/stop")
		s.lists("unused1", ownDisk(3), "")
	})
}

func TestRevertingANewUnusedEntryFreesTheVolumeOfAVM(t *testing.T) {
	eachGuestType(t, func(_ *testing.T, s subject) {
		s.must("POST", s.path+"/status/start")
		s.put("unused0", ownDisk(1))
		s.put("revert", "unused0")
		s.lists("unused0", "", "")
		if s.isVM {
			s.owns(0, 2, 3)
		} else {
			s.owns(0, 1, 2, 3)
		}
	})
}

func TestOnlyAVMChecksTheContentOfAnUnusedEntry(t *testing.T) {
	eachGuestType(t, func(_ *testing.T, s subject) {
		want := "OK"
		if s.isVM {
			want = "500 unable to use volume local:vztmpl/os.tar.gz - content type needs to be 'images'"
		}
		s.expect(want, "PUT", s.path+"/config", "unused0", "local:vztmpl/os.tar.gz")
	})
}

func TestASerialFollowsAVolumeUntilItIsUnused(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		hasSerial := func(vmid int, slot string, want bool) {
			t.Helper()
			line := b.guest(vmid).Config[slot]
			contains(t, slot, line, fmt.Sprintf("vm-%d-disk-", vmid))
			equal(t, "the serial in "+line, strings.Contains(line, "serial=ONE"), want)
		}
		b.must("POST", vms, "vmid", "100", "scsi1", "data:1,format=qcow2,serial=ONE")
		b.must("POST", vm100+"/snapshot", "snapname", "before")
		b.must("PUT", vm100+"/config", "scsi1", b.guest(100).Volumes["scsi1"]+",serial=TWO")
		b.must("POST", vm100+"/snapshot/before/rollback")
		hasSerial(100, "scsi1", true)
		b.must("DELETE", vm100+"/snapshot/before")
		b.must("POST", vm100+"/move_disk", "disk", "scsi1", "storage", "fast", "delete", "1")
		hasSerial(100, "scsi1", true)

		backup, err := b.Backup(100)
		check(t, err)
		check(t, b.Restore(backup, 101))
		hasSerial(101, "scsi1", true)
		contains(t, "the task that deletes a backup", b.call("DELETE", "/nodes/pve1/storage/local/content/"+backup).upid(), ":imgdel:100@local:")

		b.must("POST", vm100+"/move_disk", "disk", "scsi1", "target-vmid", "101", "target-disk", "scsi2")
		hasSerial(101, "scsi2", true)
		b.must("POST", vms+"/101/move_disk", "disk", "scsi2", "target-vmid", "100", "target-disk", "unused0")
		hasSerial(100, "unused0", false)
	})
}
