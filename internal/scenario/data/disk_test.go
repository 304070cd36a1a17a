package data_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const usesPG = "scsi1: {disk: pg}"

// withDisk makes the VMs a, which has the Disk pg with the marker "rows", and b.
func (s site) withDisk(storage string) {
	s.T.Helper()
	s.Converge(disk("pg", storage, "1G") + vm("a", usesPG) + vm("b"))
	s.Mark("vm a", "scsi1", "rows")
}

func TestADiskLivesThroughGrowthReassignmentAndTheEndOfItsUsers(t *testing.T) {
	onEachStorage(t, func(s site, storage string) {
		s.Converge(disk("pg", storage, "1G"))
		s.writesNothing(func() { s.Converge(disk("pg", storage, "1G")) })
		holder, made := s.Guest("disk pg"), s.Status("disk pg")
		s.expect(len(s.volumes()) == 1 && holder.Config["protection"] == "1" && len(holder.Volumes) == 0, "the holder is %+v", holder)
		s.expect(made.SizeBytes == int64(option.GiB) && made.Node == "pve1" && strings.HasPrefix(made.Volume, storage+":"), "status: %+v", made)

		s.Converge(vm("a") + vm("b", optedIn))
		s.staysUp("vm a", func() {
			s.Converge(vm("a", usesPG))
			s.Mark("vm a", "scsi1", "rows")
			s.says(s.Guest("vm a").Config["scsi1"], "serial=pg")
			s.Converge(disk("pg", storage, "2G"))
			s.sized("rows", 2*option.GiB)
			s.expect(s.Status("disk pg").UsedBy == "vm a" && s.Status("disk pg").SizeBytes == int64(2*option.GiB), "status: %+v", s.Status("disk pg"))

			writes := s.Writes()
			s.Converge(vm("b", optedIn, "virtio3: {disk: pg}") + vm("a"))
			detach := slices.IndexFunc(writes(), func(write string) bool { return strings.Contains(write, "delete:[scsi1]") })
			attach := slices.IndexFunc(writes(), func(write string) bool { return strings.Contains(write, "virtio3:[") })
			s.expect(0 <= detach && detach < attach, "the detach did not come first: %q", writes())
		})
		s.has("vm b", "virtio3", "rows")
		s.lacks("vm a", "scsi1", "unused0")

		s.destroy(s.Guest("vm b"))
		s.is("vm b", status.Converged)
		s.has("vm b", "virtio3", "rows")

		s.do(api.VerbDelete, rig.On("vm b"))
		s.Converge(disk("pg", storage, "3G"))
		s.sized("rows", 3*option.GiB)
		holder = s.Guest("disk pg")
		s.expect(holder.Config["protection"] == "1" && len(holder.Volumes) == 0, "after growing, the holder is %+v", holder)

		s.do(api.VerbDelete, rig.On("disk pg"))
		s.do(api.VerbDelete, deleteData("vm a"))
		s.nothingLeft()
	})
}

func TestWhatWouldHarmADiskIsRefusedBeforeAnythingChanges(t *testing.T) {
	onNodes(t, 2, func(s site) {
		s.withDisk("local-zfs")
		s.says(s.notes("vm a"), "cannot migrate the guest off pve1")

		s.refuses(vm("b", usesPG), "pg", "vm a")
		s.refuses(vm("a")+vm("c", "^node: pve2", usesPG), "pve2 cannot reach", "own disk")
		s.refuses(vm("a", "^node: pve2", usesPG), "cannot migrate")
		s.refuses(vm("a")+vm("b", "^node: pve2", usesPG), "pve2 cannot reach")
		s.refuses(vm("a", "^ha: {}", usesPG), "HA", "own disk")
		s.refuses(vm("a")+vm("b", "^ha: {}", usesPG), "HA", "own disk")
		s.refuses(disk("pg", "local-zfs", "512M"), "never shrinks", "1G")
		s.refuses(disk("pg", "ceph", "1G"), "does not move to another storage")
		s.refuses(strings.Replace(disk("pg", "local-zfs", "1G"), "pve1", "pve2", 1)+vm("a"), "does not move to another node")
		s.declines(api.VerbDelete, rig.On("disk pg"), "in use", "vm a")
		s.declines(api.VerbDelete, keepData("disk pg"), "release")

		s.Converge(vm("replica", "scsi0: {image: os, storage: local-zfs, size: 1G}"))
		s.Must(s.Sim.AddReplication(s.Guest("vm replica").VMID, "pve2"))
		s.refuses(vm("a")+vm("replica", "scsi0: {image: os, storage: local-zfs, size: 1G}", usesPG), "replicated", "own disk")

		s.snapshot(s.Guest("vm a"))
		s.refuses(vm("a")+vm("b", usesPG), "snapshot before", "delete the snapshot")
		s.has("vm a", "scsi1", "rows")
	})
}

func TestHAThatSomeoneGivesTheUserOfALocalDiskIsPointedOut(t *testing.T) {
	run(t, func(s site) {
		s.withDisk("data")
		s.Must(s.Sim.AddToHA(s.Guest("vm a").VMID, "started"))
		s.Converge(vm("b"))
		s.Apply(vm("a", usesPG, "onboot: true"))
		s.is("vm a", status.DiskUnavailable, "HA could not start the guest elsewhere")
		s.expect(s.Guest("vm a").Config["onboot"] == "1", "other changes were held up")
	})
}

func TestADiskThatAGuestWillNotLetGoOfGoesNowhereElse(t *testing.T) {
	run(t, func(s site) {
		s.release(2, pvesim.WordNoUnplug)
		s.Converge(disk("pg", "data", "1G") + vm("a", "virtio1: {disk: pg}") + vm("b"))
		s.Mark("vm a", "virtio1", "rows")

		s.Apply(vm("a") + vm("b", usesPG))
		s.says(s.Await("vm a", status.DetachPending).Next, "pvectl restart vm a")
		s.says(s.Await("vm b", status.DiskUnavailable).Message, "still attached to vm a")
		s.lacks("vm b", "scsi1")

		s.Do(api.VerbRestart, rig.On("vm a"))
		s.is("vm b", status.Converged)
		s.has("vm b", "scsi1", "rows")
		s.lacks("vm a", "virtio1")
	})
}

func TestADiskStaysWithTheSnapshotThatCouldBringItBack(t *testing.T) {
	run(t, func(s site) {
		s.withDisk("ceph")
		a := s.Guest("vm a")
		s.Do(api.VerbPause, rig.On("vm a"))
		s.Apply(vm("a") + vm("b", usesPG))
		s.snapshot(a)
		s.configure(a, "delete", "scsi1")
		s.Do(api.VerbResume, rig.On("vm a"))
		s.is("vm a", status.DiskUnavailable, "snapshot before")
		s.lacks("vm b", "scsi1")

		s.byHand(a, http.MethodDelete, "/snapshot/before")
		s.is("vm b", status.Converged)
		s.has("vm b", "scsi1", "rows")
	})
}

func TestASnapshotThatComesJustAfterWeLookedStillKeepsItsDisk(t *testing.T) {
	run(t, func(s site) {
		s.withDisk("ceph")
		a := s.Guest("vm a")
		s.Do(api.VerbPause, rig.On("vm a"))
		s.Apply(vm("a") + vm("b", usesPG))
		s.Settle()
		var once sync.Once
		s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			response := next()
			if request.User == rig.Token && strings.HasSuffix(request.Path, "/snapshot") {
				once.Do(func() { s.snapshot(a) })
			}
			return response
		})
		s.Do(api.VerbResume, rig.On("vm a"))
		s.is("vm a", status.DiskUnavailable, "snapshot before")
		s.expect(s.Guest("vm a").Config["scsi1"] != "", "the Disk was detached")
	})
}

func TestADiskWaitsForAUserOnASilentNode(t *testing.T) {
	onNodes(t, 3, func(s site) {
		s.Converge(disk("pg", "ceph", "1G") + vm("a", "^node: pve2", usesPG) + vm("b"))
		s.unseen(func() { s.Sim.IsolateNode("pve2") })
		s.Apply(vm("a", "^node: pve2") + vm("b", usesPG))
		s.is("vm b", status.Unreachable)
		s.Sim.StopNode("pve2")
		s.Until("vm b names the guest that it waits for", func() bool { return strings.Contains(s.Status("vm b").Message, "had disk pg last") })
		s.lacks("vm b", "scsi1")

		s.Sim.ReturnNode("pve2")
		s.is("vm b", status.Converged)
		s.lacks("vm a", "scsi1")
	})
}

func TestAnOwnVolumeBecomesADiskWithoutACopy(t *testing.T) {
	onEachStorage(t, func(s site, storage string) {
		s.Converge(vm("a", optedIn, "scsi1: {storage: "+storage+", size: 1G}"))
		s.Mark("vm a", "scsi1", "rows")
		s.staysUp("vm a", func() { s.Converge(diskFrom("pg", s.only("rows").VolID) + vm("a", optedIn, usesPG)) })

		s.has("vm a", "scsi1", "rows")
		s.expect(s.only("rows").Owner == s.Status("disk pg").VMID && len(s.volumes()) == 2, "the volumes are %v", s.volumes())
		s.expect(len(s.Guest("disk pg").Volumes) == 0, "the holder lists %v", s.Guest("disk pg").Volumes)
		s.destroy(s.Guest("vm a"))
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "rows")
	})
}

func TestVolumesThatNoGuestOwnsBecomeDisks(t *testing.T) {
	run(t, func(s site) {
		for _, name := range []string{"vm-900-a", "vm-900-placeholder", "vm-900-other"} {
			s.AsRoot(http.MethodPost, "/nodes/pve1/storage/local-lvm/content", "vmid", "900", "filename", name, "size", "1G")
		}
		s.Converge(diskFrom("x", "local-lvm:vm-900-a") + diskFrom("y", "local-lvm:vm-900-placeholder") + vm("a", "scsi1: {disk: x}", "scsi2: {disk: y}"))
		s.markAll("vm a", "scsi1", "scsi2")
		s.Converge(vm("a", "scsi2: {disk: y}"))
		s.do(api.VerbDelete, rig.On("disk x"))
		s.has("vm a", "scsi2", "scsi2")
		s.expect(len(s.Marked("scsi1")) == 0 && len(s.volumes()) == 3, "the volumes are %v", s.volumes())

		s.writesNothing(func() { s.Apply(diskFrom("z", "local-lvm:vm-901-typo")) })
		s.is("disk z", status.VolumeMissing, "there is no volume")
	})
}

func TestAVolumeThatCannotBecomeADiskStaysInItsGuest(t *testing.T) {
	run(t, func(s site) {
		own := []string{"scsi1: {storage: local-lvm, size: 1G}", "scsi2: {storage: san, size: 1G}"}
		s.Converge(vm("a", own...))
		s.markAll("vm a", "scsi1", "scsi2")
		s.refuses(diskFrom("pg", s.only("scsi2").VolID)+vm("a", own[0], "scsi2: {disk: pg}"), "cannot rename", "another storage")
		s.declines(api.VerbDelete, keepData("vm a"), "cannot rename")
		s.do(api.VerbRebuild, recreate("vm a"))
		s.has("vm a", "scsi1", "scsi1", "scsi2", "scsi2")

		// The guest's document still wants the volume, which is detached only for the moment.
		s.Do(api.VerbPause, rig.On("vm a"))
		s.configure(s.Guest("vm a"), "delete", "scsi1")
		s.Apply(diskFrom("thief", s.only("scsi1").VolID))
		s.is("disk thief", status.DiskUnavailable, "vm a has", "in scsi1")
		s.do(api.VerbResume, rig.On("vm a"))
		s.do(api.VerbDelete, rig.On("disk thief"))

		s.snapshot(s.Guest("vm a"))
		s.refuses(diskFrom("pg", s.only("scsi1").VolID)+vm("a", usesPG, own[1]), "snapshot before")
		s.has("vm a", "scsi1", "scsi1", "scsi2", "scsi2")
		s.runs("vm a", 1)
	})
}

func TestADiskOutlivesItsHolderAndIsNeverMadeBlankAgain(t *testing.T) {
	run(t, func(s site) {
		s.withDisk("data")
		holder := s.Guest("disk pg")
		s.unseen(func() {
			s.configure(holder, "protection", "0")
			s.byHand(holder, http.MethodDelete, "", "purge", "1")
		})
		s.Converge(vm("a"))
		s.expect(s.Status("disk pg").Volume == s.only("rows").VolID, "the Disk is %s", s.Status("disk pg").Volume)

		s.writesNothing(func() {
			s.unseen(func() {
				s.configure(holder, "protection", "0")
				s.destroy(holder)
			})
			s.Apply(vm("b", usesPG))
		})
		s.is("disk pg", status.VolumeMissing, "its volume is gone")
		s.is("vm b", status.DiskUnavailable)
	})
}

func TestACopyOfADiskIsNeverSwappedForIt(t *testing.T) {
	run(t, func(s site) {
		s.withDisk("data")
		restore := s.backup(s.Guest("vm a"))
		s.Mark("vm a", "scsi1", "newer rows")
		s.writesNothing(restore)
		s.is("vm a", status.VolumeConflict, "serial of disk pg")
		s.has("vm a", "scsi1", "rows")

		s.configure(s.Guest("vm a"), "delete", "scsi1")
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "newer rows", "unused0", "rows")

		s.writesNothing(func() {
			s.byHand(s.Guest("vm a"), http.MethodPost, "/move_disk", "disk", "scsi1", "storage", "fast", "delete", "1")
		})
		s.is("vm a", status.VolumeConflict, "serial of disk pg")
		s.is("disk pg", status.VolumeMissing, "move by hand")
	})
}

func TestAHolderThatADrainMovedIsBroughtBackToItsVolume(t *testing.T) {
	onNodes(t, 2, func(s site) {
		s.withDisk("local-lvm")
		s.Converge(vm("a"))
		s.Must(s.Sim.Migrate(s.Guest("disk pg").VMID, "pve2"))
		s.Converge(disk("pg", "local-lvm", "2G"))
		s.sized("rows", 2*option.GiB)

		s.Must(s.Sim.Migrate(s.Guest("disk pg").VMID, "pve2"))
		s.do(api.VerbDelete, rig.On("disk pg"))
		s.expect(!s.Has("disk pg") && len(s.Marked("rows")) == 0, "the volume is left: %v", s.Marked("rows"))
	})
}

func TestADiskIsFoundAgainAfterAReleaseOrALostStore(t *testing.T) {
	run(t, func(s site) {
		name := "a-name-that-is-too-long-for-a-serial-and-for-a-holders-name-too"
		documents := disk(name, "data", "1G") + vm("a", "scsi1: {disk: "+name+"}")
		s.Converge(documents)
		s.Mark("vm a", "scsi1", "rows")
		s.RestartEmpty()
		s.writesNothing(func() { newSite(s.Rig).Converge(documents) })

		s.do(api.VerbRelease, api.ActionRequest{All: true})
		s.expect(len(s.Get("").Resources) == 0, "not all was released")
		newSite(s.Rig).refuses(disk(name, "data", "1G"), "looks like the holder", "--adopt")
		s.Adopt(documents)
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "rows")
		s.expect(s.Status("disk "+name).Volume == s.only("rows").VolID && len(s.volumes()) == 2, "the volumes are %v", s.volumes())
	})
}

func TestANewDiskNeverTakesAVolumeThatItsHoldersVMIDOwnedAlready(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.Converge(vm("a"))
		s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if vmid := request.Params.Get("vmid"); strings.HasPrefix(request.Params.Get("name"), "disk-") {
				s.AsRoot(http.MethodPost, "/nodes/pve1/storage/local-lvm/content", "vmid", vmid, "filename", "vm-"+vmid+"-data", "size", "8M")
			}
			return next()
		})
		s.Converge(disk("new", "local-lvm", "1G") + diskFrom("old", s.only("x").VolID))
		s.expect(s.Status("disk old").Volume == s.only("x").VolID && s.Status("disk new").SizeBytes == int64(option.GiB), "the volumes are %v", s.volumes())

		s.do(api.VerbDelete, rig.On("disk new"))
		s.do(api.VerbDelete, rig.On("disk old"))
		s.expect(len(s.Orphans()) == 2, "the strangers that are left: %v", s.Orphans())
	})
}

func TestADiskDoesNotClaimToBeGrowingWhileItsUserWaits(t *testing.T) {
	run(t, func(s site) {
		s.Converge(disk("pg", "ceph", "1G") + vm("a", usesPG))
		s.Do(api.VerbPause, rig.On("vm a"))
		s.Apply(disk("pg", "ceph", "2G"))
		s.is("disk pg", status.DiskUnavailable, "pvectl describe vm a")
		s.do(api.VerbResume, rig.On("vm a"))
		s.is("disk pg", status.Converged)
	})
}
