package data_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// withEverything makes a VM that has a marked volume of every kind, and returns
// their slots.
func (s site) withEverything(storage, onNewImage string) []string {
	s.T.Helper()
	on := "{storage: " + storage
	lines := []string{
		"^onNewImage: " + onNewImage, "^health: {agent: true, timeout: 10s}", "agent: true", "bios: ovmf", "net0: virtio,bridge=vmbr0",
		"scsi0: " + on + ", image: os, size: 1G}", "efidisk0: " + on + ", efitype: 4m}", "scsi1: " + on + ", size: 1G, discard: on}", "scsi2: {disk: pg}",
	}
	s.Converge(disk("pg", "ceph", "1G") + vm("a", append(lines, "scsi3: "+on+", name: old, size: 1G}")...))
	s.Mark("vm a", "scsi3", "old")
	s.Converge(vm("a", append(lines, "^restart: auto", "tpmstate0: "+on+", version: v2.0}")...))
	s.configure(s.Guest("vm a"), "virtio5", storage+":1,serial=byhand", "cpuunits", "200")
	s.Settle()
	slots := []string{"efidisk0", "tpmstate0", "scsi1", "scsi2", "virtio5"}
	s.markAll("vm a", slots...)
	return slots
}

// isAsBefore checks that a VM has its identity and its volumes with their options.
func (s site) isAsBefore(before pvesim.Guest, slots []string) {
	s.T.Helper()
	after := s.Guest("vm a")
	s.expect(after.VMID == before.VMID && after.Pool == before.Pool, "it was %+v, and is %+v", before, after)
	for _, key := range append([]string{"smbios1", "net0", "boot"}, slots...) {
		was, is := strings.TrimPrefix(before.Config[key], before.Volumes[key]), strings.TrimPrefix(after.Config[key], after.Volumes[key])
		s.expect(was == is, "%s was %s, and is %s", key, was, is)
	}
	for _, slot := range slots {
		s.has("vm a", slot, slot)
	}
	s.expect(after.Volumes["scsi2"] == before.Volumes["scsi2"], "the Disk was renamed")
	s.expect(s.detached()["old"] == s.only("old").VolID, "detached: %v", s.detached())
	s.noOrphans()
}

func TestARecreatedVMKeepsItsIdentityAndEveryVolume(t *testing.T) {
	onEachStorage(t, func(s site, storage string) {
		slots := s.withEverything(storage, "recreate")
		vmid := s.Guest("vm a").VMID
		s.Must(s.Sim.AddPool("prod", vmid))
		s.Must(s.Sim.AddToHA(vmid, "started"))
		s.Must(s.Sim.AddBackupJob("nightly", vmid))
		s.Settle()
		before := s.Guest("vm a")

		s.release(2, "")
		s.is("vm a", status.Converged)
		s.runs("vm a", 2)
		s.isAsBefore(before, slots)
		s.lacks("vm a", "cpuunits")
		ha, err := s.Sim.Do(http.MethodGet, "/cluster/ha/resources")
		s.Must(err)
		s.says(string(ha), `"state":"started"`)
		s.expect(slices.Contains(s.Sim.BackupJobGuests("nightly"), vmid), "it left its backup job")

		s.release(3, pvesim.WordNoAgent)
		s.is("vm a", status.RolledBack)
		s.runs("vm a", 2)
		s.isAsBefore(before, slots)
	})
}

func TestANewBootDiskLeavesEveryOtherVolumeAsItIs(t *testing.T) {
	run(t, func(s site) {
		slots := s.withEverything("data", "replace")
		before := s.Guest("vm a")
		s.release(2, "")
		s.is("vm a", status.Converged)
		s.runs("vm a", 2)
		s.isAsBefore(before, slots)
	})
}

func TestADestroyIsRefusedWhereSomethingCouldNotBeBroughtBack(t *testing.T) {
	onNodes(t, 2, func(s site) {
		const root = "rootfs: {image: ct, storage: local-zfs, size: 1G}"
		s.Converge(container("c", root))
		s.Apply(container("c", root, privileged))
		s.Settle()
		c := s.Guest(ct)
		declined := func(words ...string) {
			s.T.Helper()
			s.declines(api.VerbRebuild, recreate(ct), words...)
		}
		s.Must(s.Sim.AddFirewallRule(c.VMID))
		declined("firewall")
		s.AsRoot(http.MethodPut, "/access/acl", "path", "/vms/100", "users", "orch@pve", "roles", "PVEAuditor")
		declined("permissions of its own")
		s.snapshot(c)
		declined("snapshots")
		s.Must(s.Sim.Edit(c.VMID, map[string]string{"dev0": "/dev/net/tun"}))
		declined("only root@pam", "dev0")
		s.Must(s.Sim.AddReplication(c.VMID, "pve2"))
		declined("replication")
		s.configure(c, "protection", "1")
		declined("protected", "replace only its boot disk")
	})
}

func TestThePlanSaysWhatARecreationDiscards(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a"))
		s.configure(s.Guest("vm a"), "cpuunits", "200", "net3", "virtio,bridge=vmbr0")
		s.release(2, "")
		s.is("vm a", status.Outdated)
		s.says(s.planNotes(vm("a", "^onNewImage: recreate"), "vm a"), "discards", "cpuunits", "net3")
		s.says(strings.Join(s.do(api.VerbRebuild, recreate("vm a")).Notes, "\n"), "discards", "cpuunits", "net3")
		s.runs("vm a", 2)
	})
}

func TestADestroyedGuestIsMadeAgainOnlyIfThatLosesNothing(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a", optedIn, named("scsi1", "x")) + container("c", optedIn, named("mp0", "y")) + container("stateless", optedIn))
		a := s.Guest("vm a")
		restore := s.withMarkerInBackup(a)
		s.writesNothing(func() {
			s.destroy(a)
			s.destroy(s.Guest("container c"))
		})
		s.is("vm a", status.GuestGone, "pvectl rebuild vm a --recreate")
		s.is("container c", status.GuestGone)

		restore()
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "x")

		s.destroy(s.Guest("container stateless"))
		s.Do(api.VerbRebuild, recreate("container c"))
		s.is("container c", status.Converged)
		s.runs("container c", 1)
		s.runs("container stateless", 1)
	})
}

func (s site) withMarkerInBackup(g pvesim.Guest) (restore func()) {
	s.T.Helper()
	s.Mark("vm "+g.Name, "scsi1", "x")
	return s.backup(g)
}

func TestAnAdoptedVMsDataSurvivesARebuildAndADelete(t *testing.T) {
	run(t, func(s site) {
		s.Must(s.Sim.Seed(pvesim.Seed{VMID: 105, Running: true, Volumes: true, Data: "installed", Config: `name: a
boot: order=scsi0
scsi0: data:105/vm-105-disk-0.raw,size=1G
scsi1: data:105/vm-105-disk-1.raw,size=1G
scsi2: data:105/vm-105-disk-2.raw,size=1G
scsi3: data:105/vm-105-disk-3.raw,size=1G
`}))
		s.Adopt(vm("a", "^vmid: 105", "^onNewImage: replace", "scsi0: {image: os, storage: data, size: 1G}", "scsi1: {storage: data, size: 1G}"))
		s.is("vm a", status.Converged)
		s.markAll("vm a", "scsi0", "scsi1", "scsi2", "scsi3")
		s.Must(s.Sim.Edit(105, map[string]string{"scsi3": ""}))

		s.do(api.VerbRebuild, rig.On("vm a"))
		s.do(api.VerbRebuild, recreate("vm a"))
		s.runs("vm a", 1)
		s.has("vm a", "scsi1", "scsi1", "scsi2", "scsi2")
		s.declines(api.VerbDelete, rig.On("vm a"), "scsi1", "scsi2", "the kept boot disk")

		s.do(api.VerbDelete, keepData("vm a"))
		s.expect(!s.Has("vm a") && s.Status("disk a-scsi2").Volume == s.only("scsi2").VolID, "scsi2 is not a Disk")
		s.only("scsi1")
		s.only("scsi3")

		// The original boot disk is still listed, and can become a Disk too.
		original := s.detached()["the original boot disk"]
		s.expect(original == s.only("scsi0").VolID, "detached: %v", s.detached())
		s.Converge(diskFrom("original", original) + vm("b", "scsi1: {disk: original}"))
		s.has("vm b", "scsi1", "scsi0")
		s.expect(s.Guest("vm b").VMID != 105, "a new guest has the vmid that still owns a volume")
	})
}

func TestARecreationThatWasAskedForEarlierIsNoLeaveForBlankVolumes(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		restore := s.backup(s.Guest("vm a"))
		s.do(api.VerbRebuild, recreate("vm a"))
		imports := len(s.Sim.Imports())
		restore()
		s.is("vm a", status.Converged)
		s.expect(len(s.Sim.Imports()) == imports, "the restore made the request count again")

		s.Do(api.VerbPause, rig.On("vm a"))
		s.do(api.VerbRebuild, recreate("vm a"))
		s.destroy(s.Guest("vm a"))
		s.Do(api.VerbResume, rig.On("vm a"))
		s.is("vm a", status.GuestGone)
	})
}
