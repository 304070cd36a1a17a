package pvesim_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"pve-operator/internal/pvesim"
)

// site is three nodes with every type of storage, on a fake clock.
type site struct {
	*pvesim.Cluster
	t *testing.T
}

func onSite(t *testing.T, release pvesim.Release, test func(site)) {
	synctest.Test(t, func(t *testing.T) {
		c, err := pvesim.New(pvesim.Options{Dir: t.TempDir(), Nodes: 3, Release: release, Speed: 1, Storages: pvesim.BlockStorages()})
		check(t, err)
		t.Cleanup(c.Close)
		test(site{c, t})
	})
}

func (s site) ok(err error) { s.t.Helper(); check(s.t, err) }

func (s site) refused(err error, words string) {
	s.t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		s.t.Fatalf("got %v, want %q", err, words)
	}
}

func (s site) equal(got, want any) {
	s.t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		s.t.Fatalf("(-want +got):\n%s", diff)
	}
}

// add seeds a guest on pve1, a container if it has a rootfs. Its volumes start with data.
func (s site) add(vmid int, running bool, data string, lines ...string) {
	s.t.Helper()
	config := strings.Join(lines, "\n") + "\n"
	s.ok(s.Seed(pvesim.Seed{VMID: vmid, Container: strings.Contains(config, "rootfs:"), Config: config, Running: running, Volumes: true, Data: data}))
}

func (s site) guest(vmid int) pvesim.Guest { g, _ := s.Guest(vmid); return g }

func (s site) wantPlace(vmid int, node string, running bool) {
	s.t.Helper()
	s.equal(fmt.Sprint(s.guest(vmid).Node, " ", s.guest(vmid).Running), fmt.Sprint(node, " ", running))
}

func (s site) wantVolumes(want ...string) {
	s.t.Helper()
	var got []string
	for _, v := range s.Volumes() {
		got = append(got, strings.TrimSpace(v.Node+" "+v.VolID))
	}
	s.equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

func (s site) wantData(vmid int, slot, want string) {
	s.t.Helper()
	s.equal(string(bytes.Trim(s.Head(vmid, slot), "\x00")), want)
}

// root makes a call such as "POST /pools poolid=a".
func (s site) root(call string) error {
	words := strings.Fields(call)
	var pairs []string
	for _, word := range words[2:] {
		name, value, _ := strings.Cut(word, "=")
		pairs = append(pairs, name, value)
	}
	_, err := s.Do(words[0], words[1], pairs...)
	return err
}

// ask sends a GET with a token to a node, and returns status and body.
func (s site) ask(token, node, path string) string {
	s.t.Helper()
	return s.send(http.MethodGet, token, node, path)
}

func (s site) send(method, token, node, path string) string {
	s.t.Helper()
	target, err := url.Parse("https://" + node + ":8006/api2/json" + path)
	s.ok(err)
	response, err := s.RoundTrip(&http.Request{Method: method, URL: target, Body: http.NoBody, Header: http.Header{"Authorization": {"PVEAPIToken=" + s.Token(token)}}})
	s.ok(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	s.ok(err)
	return response.Status + " " + string(body)
}

func (s site) says(text, words string, want bool) {
	s.t.Helper()
	if strings.Contains(text, words) != want {
		s.t.Fatalf("%q is there: %t\n%s", words, !want, text)
	}
}

const sharedDisk = "scsi0: ceph:vm-100-disk-0,size=1G"

func TestRolesOnADeeperPathReplaceInheritedOnes(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		const token = pvesim.PowerlessToken
		s.add(100, false, "", "name: a")
		sees := func(want bool) {
			s.t.Helper()
			s.says(s.ask(token, "pve1", "/cluster/resources"), "qemu/100", want)
			s.says(s.ask(token, "pve1", vm100+"/config"), "403", !want)
		}
		sees(false)
		s.ok(s.Grant(token, "/vms", "VM.Audit"))
		sees(true)
		s.ok(s.Grant(token, "/vms/100", "VM.PowerMgmt"))
		sees(false)
		s.ok(s.AddPool("prod", 100))
		s.ok(s.Grant(token, "/pool/prod", "VM.Audit"))
		sees(true) // a pool's roles add
		s.ok(s.Deny(token, "/pool/prod"))
		sees(false)
		s.Revoke(token, "/pool/prod")
		s.Revoke(token, "/vms/100")
		sees(true)
		s.refused(s.Grant(token, "/vms", "VM.Monitor"), "invalid privilege")
	})
	onSite(t, pvesim.Release8, func(s site) {
		s.ok(s.Grant(pvesim.PowerlessToken, "/vms", "VM.Monitor"))
		s.refused(s.Grant(pvesim.PowerlessToken, "/vms", "VM.GuestAgent.Audit"), "invalid privilege")
	})
}

func TestALostNodeAndALostQuorum(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		s.add(100, true, "system", sharedDisk, "onboot: 1")
		s.add(101, false, "", "name: b")
		s.says(s.ask(pvesim.AdminToken, "pve2", vm100+"/config"), "onboot", true)
		finish, err := s.BeginBackup(100)
		s.ok(err)

		s.StopNode("pve1")
		_, err = finish()
		s.refused(err, "unexpected status")
		s.says(s.ask(pvesim.AdminToken, "pve2", vm100+"/config"), "595", true)
		s.ok(s.AddPool("a"))
		s.IsolateNode("pve3")
		s.refused(s.AddPool("b"), "no quorum")
		s.says(s.ask(pvesim.AdminToken, "pve2", "/cluster/status"), `"quorate":0`, true)

		s.ReturnNode("pve1")
		time.Sleep(time.Minute)
		s.wantPlace(100, "pve1", true)
		s.wantPlace(101, "pve1", false)
		s.says(s.ask(pvesim.AdminToken, "pve3", "/cluster/status"), `"quorate":0`, true)
	})
}

func TestMigrationCopiesDetachedVolumesBeforeThoseInUse(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		s.add(100, true, "data", "scsi0: local-lvm:vm-100-disk-5,size=1G", "unused0: local-lvm:vm-100-disk-0")
		s.ok(s.Migrate(100, "pve2"))
		s.equal(s.guest(100).Volumes["unused0"], "local-lvm:vm-100-disk-0")
		s.equal(s.guest(100).Volumes["scsi0"], "local-lvm:vm-100-disk-1")
	})
}

func TestMigrationCopiesWhatTheConfigNames(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		s.add(100, true, "data", "scsi0: local-lvm:vm-100-disk-5,size=1G,serial=a", "scsi1: ceph:vm-900-a,size=1G", "unused0: data:100/vm-100-disk-7.raw")
		s.ok(s.root("POST /nodes/pve1/storage/local-lvm/content vmid=100 filename=vm-100-stray size=4M"))
		s.refused(s.root("POST "+vm100+"/migrate target=pve2"), "without --online")
		s.refused(s.root("POST "+vm100+"/migrate target=pve2 online=1"), "migration aborted")

		s.ok(s.Migrate(100, "pve2"))
		s.wantPlace(100, "pve2", true)
		s.wantVolumes("pve2 local-lvm:vm-100-disk-0", "pve2 data:100/vm-100-disk-7.raw", "ceph:vm-900-a", "pve1 local-lvm:vm-100-stray")
		s.wantData(100, "scsi0", "data")
		s.equal(len(s.Downtimes(100)), 0)
		s.equal(s.guest(100).Config["lock"], "")
	})
}

func TestAMigrationThatFailsLosesNothing(t *testing.T) {
	for name, spoil := range map[string]func(site){
		"a foreign local volume": func(s site) { s.ok(s.Edit(100, map[string]string{"scsi2": "data:900/vm-900-a.raw"})) },
		"a local ISO":            func(s site) { s.ok(s.Edit(100, map[string]string{"ide2": "local:iso/a.iso,media=cdrom"})) },
		"a snapshot on LVM":      func(s site) { s.ok(s.root("POST " + vm100 + "/snapshot snapname=before")) },
		"a target that is down":  func(s site) { s.StopNode("pve2") },
		"a target that is full":  func(s site) { s.SetFree("pve2", "local-lvm", 0) },
		"a broken copy":          func(s site) { s.NextTask("qmigrate", pvesim.Fate{Error: "broken pipe"}) },
	} {
		t.Run(name, func(t *testing.T) {
			onSite(t, pvesim.Release9, func(s site) {
				s.add(100, false, "data", "scsi0: local-lvm:vm-100-disk-0,size=1G", "scsi1: local-lvm:vm-100-disk-1,size=1G")
				spoil(s)
				s.refused(s.Migrate(100, "pve2"), "migration aborted")
				s.wantPlace(100, "pve1", false)
				s.wantVolumes("pve1 local-lvm:vm-100-disk-0", "pve1 local-lvm:vm-100-disk-1")
				s.equal(s.guest(100).Config["lock"], "")
			})
		})
	}
}

func TestHAActsLateAndAlwaysCutsThePower(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		s.add(100, true, pvesim.WordNoShutdown, sharedDisk)
		s.ok(s.AddToHA(100, "started"))
		s.SettleHA()
		s.Crash(100)
		s.SettleHA()
		s.wantPlace(100, "pve1", true)

		s.ok(s.root("POST " + vm100 + "/status/shutdown timeout=100 forceStop=0"))
		time.Sleep(90 * time.Second)
		s.wantPlace(100, "pve1", true)
		s.SettleHA()
		s.wantPlace(100, "pve1", false)
		s.refused(s.root("DELETE "+vm100), "used in HA resources")

		s.ok(s.root("POST " + vm100 + "/status/start"))
		s.wantPlace(100, "pve1", false)
		s.SettleHA()
		s.ok(s.Migrate(100, "pve3"))
		s.wantPlace(100, "pve1", true)
		s.SettleHA()
		s.wantPlace(100, "pve3", true)
	})
}

func TestHARecoversAGuestAndBringsItBack(t *testing.T) {
	for _, release := range []pvesim.Release{pvesim.Release8, pvesim.Release9} {
		onSite(t, release, func(s site) {
			s.add(100, true, "system", sharedDisk)
			s.ok(s.AddToHA(100, "started"))
			s.ok(s.AddHAGroup("rack", "pve1:2,pve3:1", 100))
			s.StopNode("pve1")
			time.Sleep(time.Minute)
			s.wantPlace(100, "pve1", false)
			s.SettleHA()
			s.wantPlace(100, "pve3", true)
			s.ReturnNode("pve1")
			s.SettleHA()
			s.wantPlace(100, "pve1", true)
		})
	}
}

func TestRecoveryNeedsAReplica(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		s.add(100, true, "system", "scsi0: local-zfs:vm-100-disk-0,size=1G")
		s.add(101, true, "system", "scsi0: local-zfs:vm-101-disk-0,size=1G", "scsi1: local-zfs:vm-900-a,size=1G")
		for _, vmid := range []int{100, 101} {
			s.ok(s.AddReplication(vmid, "pve2"))
			s.ok(s.AddToHA(vmid, "started"))
		}
		s.refused(s.root("POST "+vm100+"/config scsi1=data:1"), "non-replicatable")
		s.StopNode("pve1")
		s.SettleHA()
		s.wantPlace(100, "pve2", true)
		s.wantData(100, "scsi0", "system")

		// Its foreign volume was silently never replicated.
		s.wantPlace(101, "pve2", false)
		s.refused(s.SetHAState(101, "started"), "error state")
		s.ok(s.SetHAState(101, "disabled"))
		s.SettleHA()
		s.ok(s.SetHAState(101, "stopped"))
	})
}

func TestAReplicatedGuestLeavesAReplicaBehind(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		s.add(100, true, "system", "scsi0: local-zfs:vm-100-disk-3,size=1G")
		s.ok(s.AddReplication(100, "pve2"))
		s.refused(s.Migrate(100, "pve3"), "not a replication target")
		s.ok(s.Migrate(100, "pve2"))
		s.wantVolumes("pve1 local-zfs:vm-100-disk-3", "pve2 local-zfs:vm-100-disk-3")
		s.says(s.ask(pvesim.AuditorToken, "pve1", "/cluster/replication"), `"target":"pve1"`, true)
		s.says(s.ask(pvesim.PowerlessToken, "pve1", "/cluster/replication"), `"data":[]`, true)
	})
}

func TestOnlyAPurgeLeavesJobsAndHA(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		s.add(100, false, "", "scsi0: local-zfs:vm-100-disk-0,size=1G")
		s.add(101, false, "", "name: b")
		s.ok(s.AddBackupJob("nightly", 100, 101))
		s.ok(s.AddReplication(100, "pve2"))
		s.ok(s.AddToHA(100, "stopped"))
		s.ok(s.AddHAGroup("rack", "pve1", 100))
		s.ok(s.root("DELETE /nodes/pve1/qemu/101"))
		s.ok(s.root("DELETE " + vm100 + " purge=1"))
		s.equal(s.BackupJobGuests("nightly"), []int{101})
		for _, path := range []string{"/cluster/replication", "/cluster/ha/resources", "/cluster/ha/rules"} {
			s.says(s.ask(pvesim.AdminToken, "pve1", path), `"data":[]`, true)
		}
	})
}

func TestARestoreGivesAVMCopiesOfItsOwn(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		s.add(100, false, "old", "scsi0: local-lvm:vm-100-disk-0,format=raw,size=1G,serial=a", "scsi1: local-lvm:vm-900-a,size=1G",
			"scsi2: local-lvm:vm-100-disk-1,backup=0,size=1G", "ide2: local-lvm:vm-100-cloudinit,media=cdrom", "net0: virtio=BC:24:11:00:00:01")
		finish, err := s.BeginBackup(100)
		s.ok(err)
		s.refused(s.root("PUT "+vm100+"/config cores=2"), "VM is locked (backup)")
		_, err = s.Backup(100)
		s.refused(err, "VM is locked (backup)")
		archive, err := finish()
		s.ok(err)

		s.ok(s.root("PUT " + vm100 + "/config cores=2 protection=1"))
		s.refused(s.Restore(archive, 100), "protection mode")
		s.ok(s.root("PUT " + vm100 + "/config protection=0"))
		s.ok(s.Restore(archive, 100))
		s.equal(s.guest(100).Volumes, map[string]string{
			"scsi0": "local-lvm:vm-100-disk-0", "scsi1": "local-lvm:vm-100-disk-2", "unused0": "local-lvm:vm-100-disk-1", "ide2": "local-lvm:vm-100-cloudinit",
		})
		s.wantData(100, "scsi1", "old")
		s.equal(s.guest(100).Config["cores"], "")
		s.says(s.guest(100).Config["description"], "scsi2: local-lvm:vm-100-disk-1", true)

		s.refused(s.root("POST /nodes/pve1/qemu vmid=100 archive="+archive), "already exists")
		s.ok(s.root("POST /nodes/pve1/qemu vmid=101 storage=ceph unique=1 archive=" + archive))
		s.says(s.guest(101).Config["scsi0"], "serial=a", true)
		s.says(s.guest(101).Config["scsi0"], "format=", false)
		s.says(s.guest(101).Config["net0"], "00:00:01", false)
		s.wantData(101, "scsi0", "old")
	})
}

func TestARestoreEmptiesAMountPointThatWasNotBackedUp(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		s.add(200, false, "old", "rootfs: local-zfs:subvol-200-disk-0,size=1G", "mp0: local-zfs:subvol-200-disk-1,mp=/a,size=1G")
		archive, err := s.Backup(200)
		s.ok(err)
		s.ok(s.Restore(archive, 200))
		s.wantData(200, "rootfs", "old")
		s.wantData(200, "mp0", "")
		s.wantVolumes("pve1 local-zfs:subvol-200-disk-0", "pve1 local-zfs:subvol-200-disk-1")
	})
}

func TestARescanPutsAStrayVolumeInHarmsWay(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		s.add(100, false, "", "name: holder")
		s.ok(s.root("POST /nodes/pve1/storage/ceph/content vmid=100 filename=vm-100-data size=1M"))
		s.ok(s.Rescan(100))
		s.equal(s.guest(100).Volumes, map[string]string{"unused0": "ceph:vm-100-data"})
		s.ok(s.root("DELETE " + vm100))
		s.wantVolumes()
	})
}

func TestBlockStoragesDiffer(t *testing.T) {
	for storage, want := range map[string]struct {
		size, clone string
		rollsBack   bool
	}{
		"local-lvm": {"4M", "vm-101-disk-0", true},
		"local-zfs": {"1M", "base-100-disk-0/vm-101-disk-0", false},
		"ceph":      {"1M", "base-100-disk-0/vm-101-disk-0", true},
	} {
		onSite(t, pvesim.Release9, func(s site) {
			s.ok(s.WriteFile("pve1", "local:import/a.raw", []byte("system")))
			s.refused(s.root("POST /nodes/pve1/storage/"+storage+"/content vmid=100 filename=vm-101-a size=1M"), "illegal name")
			s.ok(s.root("POST /nodes/pve1/qemu vmid=100 scsi0=" + storage + ":0,import-from=local:import/a.raw,format=qcow2"))
			s.says(s.guest(100).Config["scsi0"], storage+":vm-100-disk-0,size="+want.size, true)
			s.ok(s.root("POST " + vm100 + "/template"))
			s.ok(s.root("POST " + vm100 + "/clone newid=101"))
			s.equal(s.guest(101).Volumes["scsi0"], storage+":"+want.clone)

			for _, name := range []string{"first", "second"} {
				s.ok(s.root("POST /nodes/pve1/qemu/101/snapshot snapname=" + name))
			}
			s.equal(s.root("POST /nodes/pve1/qemu/101/snapshot/first/rollback") == nil, want.rollsBack)
			s.equal(s.root("DELETE "+vm100) == nil, storage == "local-lvm")
		})
	}
}
