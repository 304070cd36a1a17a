package data_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestKeepDataMakesDisksOfAVMsVolumes(t *testing.T) {
	onEachStorage(t, func(s site, storage string) {
		s.withEverything(storage, "replace")
		s.declines(api.VerbDelete, rig.On("vm a"), "--keep-data or --delete-data", "scsi1", "tpmstate0", "virtio5", "unused0")

		s.says(strings.Join(s.do(api.VerbDelete, keepData("vm a")).Notes, "\n"), "scsi1 becomes disk a-scsi1", "becomes disk a-old")
		s.expect(!s.Has("vm a"), "it is not gone")
		for name, marker := range map[string]string{"a-scsi1": "scsi1", "a-old": "old", "a-virtio5": "virtio5", "a-tpmstate0": "tpmstate0", "pg": "scsi2"} {
			found := s.Status("disk " + name)
			s.expect(found.Reason == status.Converged && found.Volume == s.only(marker).VolID, "disk %s: %+v", name, found)
		}
		s.expect(len(s.Sim.Volumes()) == 5, "the volumes are %v", s.Sim.Volumes())
		s.Converge(vm("a", "scsi1: {disk: a-old}"))
		s.has("vm a", "scsi1", "old")
	})
}

func TestDisksThatWereKeptFromOneVolumeIdStayApart(t *testing.T) {
	run(t, func(s site) {
		document := vm("a", "^vmid: 100", named("scsi1", "x"))
		for _, marker := range []string{"first", "second"} {
			s.withMarkedNames("vm a", document, "scsi1", marker)
			id := s.only(marker).VolID
			s.refuses(diskFrom("p", id)+diskFrom("q", id), "takes over the same volume")
			s.do(api.VerbDelete, keepData("vm a"))
		}
		s.Converge(vm("b", "scsi1: {disk: a-x}", "scsi2: {disk: a-x-2}"))
		s.has("vm b", "scsi1", "first", "scsi2", "second")
	})
}

func TestAnApplyThatMakesABlankVolumeNamesTheDataThatWasKept(t *testing.T) {
	run(t, func(s site) {
		document := vm("a", named("scsi1", "x"))
		for range 2 {
			s.Converge(document)
			s.do(api.VerbDelete, keepData("vm a"))
		}
		s.do(api.VerbDelete, rig.On("disk a-x"))
		for _, wanted := range []bool{true, false} {
			reply, err := s.TryApply(document, false)
			s.Must(err)
			notes := strings.Join(reply.Results[0].Notes, "\n")
			s.expect(strings.Contains(notes, "{disk: a-x-2}") == wanted, "the %s document has the notes %q", reply.Results[0].Result, notes)
		}
	})
}

func TestADiskInUseIsNotReleased(t *testing.T) {
	run(t, func(s site) {
		s.Converge(disk("pg", "ceph", "1G") + vm("a", "scsi1: {disk: pg}"))
		s.declines(api.VerbRelease, rig.On("disk pg"), "vm a has it in scsi1")
	})
}

func TestDeleteDataFreesOwnVolumesAndNoDisk(t *testing.T) {
	run(t, func(s site) {
		s.withEverything("data", "replace")
		s.release(2, "")
		s.Settle()
		s.do(api.VerbDelete, deleteData("vm a"))
		s.only("scsi2")
		s.expect(len(s.Sim.Volumes()) == 1 && len(s.Sim.Guests()) == 1, "left over: %v and %v", s.Sim.Guests(), s.Sim.Volumes())
	})
}

func TestADetachedVolumeAloneNeedsAFlag(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.Converge(vm("a"))
		s.declines(api.VerbDelete, rig.On("vm a"), "unused0", "unused1", "--keep-data")
	})
}

func TestADataVolumeWithTheBootDisksIdIsNotDisposable(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a", "^state: stopped"))
		a := s.Guest("vm a")
		s.unseen(func() {
			s.configure(a, "delete", "scsi0", "force", "1")
			s.configure(a, "virtio0", "local-lvm:1")
		})
		s.expect(s.Guest("vm a").Volumes["virtio0"] == a.Volumes["scsi0"], "the id was not used again")
		s.declines(api.VerbDelete, rig.On("vm a"), "virtio0", "--keep-data")
	})
}

func TestARootAsSmallAsAPlaceholderIsStillData(t *testing.T) {
	run(t, func(s site) {
		s.Converge(container("c", "rootfs: {image: ct, storage: data, size: 16M}"))
		s.Mark(ct, "rootfs", "installed")
		document := container("c", fmt.Sprint("^vmid: ", s.Guest(ct).VMID), "rootfs: {image: ct, storage: data, size: 16M}")
		s.do(api.VerbRelease, rig.On(ct))
		_, err := s.TryApply(document, true)
		s.Must(err)
		s.Settle()

		s.declines(api.VerbDelete, rig.On(ct), "rootfs", "--keep-data")
		s.do(api.VerbRebuild, recreate(ct))
		s.is(ct, status.Converged)
		s.only("installed")
	})
}

func TestAVolumeIsNotCalledDeletedWhenItsGuestSlipsAway(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.Converge(vm("a"))
		a, volume := s.Guest("vm a"), s.detached()["x"]
		s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if strings.HasSuffix(request.Path, "/snapshot") {
				s.Must(s.Sim.Edit(a.VMID, map[string]string{"description": "rewritten by another tool"}))
			}
			return next()
		})
		_, err := s.TryDo(api.VerbDelete, rig.On("volume "+volume))
		s.expect(err != nil && strings.Contains(err.Error(), "no longer bears our mark"), "the delete answered %v", err)
		s.only("x")
	})
}

func TestADeleteHandlesOrNamesWhatHoldsAGuest(t *testing.T) {
	onNodes(t, 2, func(s site) {
		s.Must(s.Sim.AddPool("prod"))
		lines := []string{"^ha: {}", "^pool: prod", "scsi0: {image: os, storage: ceph, size: 1G}", "scsi1: {storage: ceph, size: 1G}"}
		s.Converge(vm("a", append(lines, "protection: true")...) + vm("b", "scsi0: {image: os, storage: local-zfs, size: 1G}"))
		s.declines(api.VerbDelete, deleteData("vm a"), "protected", "protection: false")
		s.Converge(vm("a", append(lines, "protection: false")...))
		s.snapshot(s.Guest("vm a"))
		s.declines(api.VerbDelete, keepData("vm a"), "snapshot before")
		s.Must(s.Sim.AddReplication(s.Guest("vm b").VMID, "pve2"))
		s.declines(api.VerbDelete, rig.On("vm b"), "replication job")

		const tries = 3
		for range tries {
			s.Sim.NextTask("qmdestroy", pvesim.Fate{Error: "rbd error: timed out"})
		}
		vmid := s.Guest("vm a").VMID
		s.says(strings.Join(s.Do(api.VerbDelete, deleteData("vm a")).Notes, "\n"), "pool prod", "out of HA", "firewall rules", "backup job")
		s.says(s.Await("vm a", status.StepFailed).Message, "rbd error")
		s.AwaitGone("vm a")
		_, exists := s.Sim.Guest(vmid)
		s.expect(!exists, "its status went before the guest")
	})
}

func TestAReleasedGuestKeepsAllThatItHas(t *testing.T) {
	run(t, func(s site) {
		s.Converge(container("c", "description: mine", named("mp0", "y")))
		slots := s.withEverything("data", "replace")
		volumes := len(s.Sim.Volumes())
		for _, ref := range []string{"vm a", "container c"} {
			before := s.Guest(ref)
			s.do(api.VerbRelease, rig.On(ref))
			after, _ := s.Sim.Guest(before.VMID)
			s.expect(!s.Has(ref) && after.Running && !strings.Contains(after.Config["description"], "pve-operator"), "%s is %+v", ref, after)
		}
		s.expect(len(s.Sim.Volumes()) == volumes, "the volumes are %v", s.Sim.Volumes())
		for _, slot := range slots {
			s.only(slot)
		}

		_, err := s.TryDo(api.VerbDelete, rig.On("disk pg"))
		refusal, refused := errors.AsType[*api.Error](err)
		s.expect(refused && strings.Contains(refusal.Message, "attached to VM"), "deleting the Disk of a released guest: %v", err)
	})
}

func TestKeepDataLeavesAContainersVolumesOnAProtectedHolder(t *testing.T) {
	onEachStorage(t, func(s site, storage string) {
		root := "rootfs: {image: ct, storage: " + storage + ", size: 1G}"
		mount := func(slot, name string) string {
			return slot + ": {name: " + name + ", storage: " + storage + ", size: 1G, mp: /" + name + "}"
		}
		s.withMarkedNames("container c", container("c", optedIn, root, mount("mp0", "x"), mount("mp1", "y")), "mp0", "x", "mp1", "y")
		s.Converge(container("c", optedIn, "^restart: auto", root, mount("mp0", "x")))
		s.declines(api.VerbDelete, rig.On("container c"), "mp0", "unused0", "--keep-data")

		s.do(api.VerbDelete, keepData("container c"))
		holders, detached := s.Sim.Guests(), s.detached()
		s.expect(len(holders) == 1 && holders[0].Config["protection"] == "1" && !holders[0].Running, "the guests are %+v", holders)
		s.expect(len(detached) == 2 && detached["x"] == s.only("x").VolID && detached["y"] == s.only("y").VolID, "detached: %v", detached)

		s.Converge(container("c", optedIn, root, "mp0: {volume: "+detached["x"]+", mp: /x}"))
		s.has("container c", "mp0", "x")
		s.expect(len(s.detached()) == 1, "detached: %v", s.detached())
		s.declines(api.VerbDelete, rig.On("volume "+detached["x"]), "container c")
		s.do(api.VerbDelete, rig.On("container c"))

		s.do(api.VerbDelete, rig.On("volume "+detached["y"]))
		s.only("x")
		s.expect(s.Sim.Guests()[0].Config["protection"] == "1", "the holder is left unprotected")
		s.do(api.VerbDelete, rig.On("volume "+detached["x"]))
		s.nothingLeft()
	})
}

func TestAContainerWhoseVolumesCannotLeaveBecomesTheirHolder(t *testing.T) {
	run(t, func(s site) {
		s.withMarkedNames("container c", container("c", "onboot: true", named("mp0", "x")), "mp0", "x")
		c := s.Guest("container c")
		s.snapshot(c)
		s.do(api.VerbDelete, keepData("container c"))
		c, _ = s.Sim.Guest(c.VMID)
		s.expect(!s.Has("container c") && !c.Running && c.Config["protection"] == "1" && c.Config["onboot"] == "0", "it is %+v", c)
		s.expect(s.detached()["x"] == s.only("x").VolID, "detached: %v", s.detached())

		s.Converge(container("c"))
		s.expect(s.Guest("container c").VMID != c.VMID, "the holder was taken for the new container")
	})
}

func TestAReleaseSaysWhichBootDiskCannotBeMadeAgain(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a", "scsi0: {storage: local-lvm, size: 1G}"))
		s.Converge(vm("a"))
		s.do(api.VerbRebuild, rig.On("vm a"))
		s.do(api.VerbRebuild, rig.On("vm a"))
		s.says(strings.Join(s.do(api.VerbRelease, rig.On("vm a")).Notes, "\n"), "the original boot disk of vm a", "had from os-1.raw")
	})
}

func TestPlanAndStatusSayWhenABlankVolumeTakesTheNameOfKeptData(t *testing.T) {
	run(t, func(s site) {
		documents := vm("a", named("scsi1", "x")) + container("c", named("mp0", "y"))
		s.Converge(documents)
		s.Mark(ct, "mp0", "y")
		s.do(api.VerbDelete, keepData("vm a"))
		s.do(api.VerbDelete, keepData(ct))

		s.says(s.planNotes(documents, "vm a"), "scsi1 does not hold", "{disk: a-x}")
		s.says(s.planNotes(documents, ct), "mp0 does not hold", "{volume: "+s.only("y").VolID+", mp: /y}")

		s.Converge(documents)
		s.do(api.VerbDelete, keepData("vm a"))
		s.Converge(documents)
		s.says(s.notes("vm a"), "{disk: a-x}", "{disk: a-x-2}")
	})
}

func TestADetachedVolumeIsListedWithItsSize(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a", named("scsi1", "x")) + container("c", "^state: stopped", named("mp0", "y"), named("mp1", "z")))
		s.Converge(vm("a") + container("c", "^state: stopped", named("mp0", "y")))
		s.do(api.VerbDelete, keepData(ct))

		volumes := s.Get(api.KindVolume).Volumes
		s.expect(len(volumes) == 4, "the detached volumes are %+v", volumes)
		for _, volume := range volumes {
			s.expect(volume.SizeBytes == int64(option.GiB), "the size is wrong in %+v", volume)
		}
	})
}
