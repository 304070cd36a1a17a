package data_test

import (
	"net/http"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/rig"
)

func TestAMissingVolumeIsNeverReplacedByABlankOne(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		a, id := s.Guest("vm a"), s.only("x").VolID
		s.writesNothing(func() { s.configure(a, "delete", "scsi1", "force", "1") })
		s.is("vm a", status.VolumeMissing, "the volume x is gone")

		// The next volume gets its id.
		s.writesNothing(func() {
			s.configure(a, "scsi7", "local-lvm:1")
			s.expect(s.Guest("vm a").Volumes["scsi7"] == id, "the id was not used again")
			s.configure(a, "delete", "scsi7")
		})
		s.is("vm a", status.VolumeMissing)

		s.Converge(vm("a", named("scsi1", "fresh"), named("scsi2", "y")))
		s.has("vm a", "scsi1", "", "scsi2", "y")
	})
}

func TestAVolumeThatWasMovedAndDetachedUnseenIsNotForgotten(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		a := s.Guest("vm a")
		s.unseen(func() {
			s.byHand(a, http.MethodPost, "/move_disk", "disk", "scsi1", "storage", "fast", "delete", "1")
			s.configure(a, "delete", "scsi1")
		})
		moved := s.only("x").VolID
		s.is("vm a", status.VolumeMissing, "the volume x is gone", "it may be "+moved+" in unused0")

		s.Converge(vm("a"))
		back := "scsi5: {name: x, storage: fast, size: 1G}"
		s.Apply(vm("a", back))
		s.is("vm a", status.VolumeMissing, "it may be "+moved)

		// A name is free again once its volume was deleted on request.
		s.Converge(vm("a"))
		s.do(api.VerbDelete, rig.On("volume "+s.detached()["y"]))
		s.Converge(vm("a", named("scsi2", "y")))

		s.Apply(vm("a", back))
		s.configure(a, "scsi5", moved)
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi5", "x")
	})
}

func TestWhatAPersonDoesToAVolumeIsMendedOrLeftAlone(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		a := s.Guest("vm a")
		s.configure(a, "delete", "scsi1")
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "x")

		s.byHand(a, http.MethodPost, "/move_disk", "disk", "scsi1", "storage", "fast")
		s.is("vm a", status.VolumeConflict, "someone moved scsi1", "set its storage to fast")
		onFast := "scsi1: {name: x, storage: fast, size: 1G}"
		s.Converge(vm("a", onFast))

		s.configure(a, "scsi6", s.detached()["y"], "scsi7", "data:1")
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "x", "scsi6", "y", "scsi7", "")
		s.Converge(vm("a", onFast, named("scsi2", "y")))
		s.has("vm a", "scsi2", "y")
	})
}

func TestVolumesThatChangedPlacesBehindOurBackAreNotTakenForEachOther(t *testing.T) {
	for name, change := range map[string]func(site) (truth string){
		"swapped by hand": func(s site) string {
			a := s.Guest("vm a")
			s.unseen(func() {
				s.configure(a, "delete", "scsi1,scsi2")
				s.configure(a, "scsi1", a.Volumes["scsi2"], "scsi2", a.Volumes["scsi1"])
			})
			return vm("a", named("scsi1", "y"), named("scsi2", "x"))
		},
		"put in another slot": func(s site) string {
			a := s.Guest("vm a")
			s.unseen(func() {
				s.configure(a, "delete", "scsi1")
				s.configure(a, "scsi3", a.Volumes["scsi1"])
			})
			return vm("a", named("scsi3", "x"), named("scsi2", "y"))
		},
		"displaced by a blank one": func(s site) string {
			s.configure(s.Guest("vm a"), "scsi1", "local-lvm:1")
			return vm("a", named("scsi1", "blank"), named("scsi2", "y"))
		},
		"rolled back over a swap": func(s site) string {
			s.snapshot(s.Guest("vm a"))
			s.Converge(vm("a", named("scsi1", "y"), named("scsi2", "x")))
			s.rollBack(s.Guest("vm a"))
			return vm("a", named("scsi1", "x"), named("scsi2", "y"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.withTwo()
				truth := change(s)
				s.is("vm a", status.VolumeConflict, "--adopt")
				s.Adopt(truth)
				s.is("vm a", status.Converged)

				s.Converge(vm("a", named("scsi8", "x"), named("scsi9", "y")))
				s.has("vm a", "scsi8", "x", "scsi9", "y")
			})
		})
	}
}

func TestVolumesAreKnownAgainUnderTheIdsThatARestoreOrAMigrationGivesThem(t *testing.T) {
	onNodes(t, 2, func(s site) {
		// Made in this order, their ids are not the ones that they get anew.
		s.Converge(vm("a", named("scsi3", "z")))
		s.Converge(vm("a", named("scsi3", "z"), named("scsi2", "y")))
		s.withMarkedNames("vm a", vm("a", named("scsi3", "z"), named("scsi2", "y"), named("scsi1", "x")), "scsi1", "x", "scsi2", "y", "scsi3", "z")
		s.backup(s.Guest("vm a"))()
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "x", "scsi2", "y", "scsi3", "z")

		s.Converge(vm("a", "^state: running", named("scsi1", "z"), named("scsi2", "y")))
		s.Must(s.Sim.Migrate(s.Guest("vm a").VMID, "pve2"))
		s.Converge(vm("a", named("scsi1", "x"), named("scsi2", "y"), named("scsi3", "z")))
		s.has("vm a", "scsi1", "x", "scsi2", "y", "scsi3", "z")
		s.expect(len(s.Sim.Volumes()) == 4, "the volumes are %v", s.Sim.Volumes())
	})
}

func (s site) withMarkedNames(ref, document string, pairs ...string) {
	s.T.Helper()
	s.Converge(document)
	for i := 0; i < len(pairs); i += 2 {
		s.Mark(ref, pairs[i], pairs[i+1])
	}
}

func TestAVolumeThatCameAfterABackupIsNotMadeBlankByItsRestore(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a") + container("c"))
		restoreVM, restoreContainer := s.backup(s.Guest("vm a")), s.backup(s.Guest("container c"))
		s.withMarkedNames("vm a", vm("a", named("scsi1", "x")), "scsi1", "x")
		s.Converge(container("c", named("mp0", "y")))

		restoreVM()
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "x")

		// Restoring a container frees every volume that it had.
		s.writesNothing(restoreContainer)
		s.is("container c", status.VolumeMissing, "the volume y is gone")
	})
}

func TestARestoreDoesNotPassOneVolumeOffAsItsSuccessorInTheSlot(t *testing.T) {
	run(t, func(s site) {
		s.withMarkedNames("vm a", vm("a", named("scsi1", "x")), "scsi1", "x")
		restore := s.backup(s.Guest("vm a"))
		s.Converge(vm("a"))
		s.Converge(vm("a", "scsi1: {storage: data, size: 1G}"))
		s.writesNothing(restore)
		s.is("vm a", status.VolumeMissing, "the volume scsi1 is gone")

		s.Converge(vm("a", named("scsi2", "x")))
		s.has("vm a", "scsi2", "x")
	})
}

func TestAVolumeThatWasDetachedInABackupIsFoundUnderItsLaterId(t *testing.T) {
	run(t, func(s site) {
		s.withMarkedNames("vm a", vm("a", named("scsi1", "x")), "scsi1", "x")
		s.Converge(vm("a"))
		restore := s.backup(s.Guest("vm a"))
		s.Converge(vm("a", "scsi1: {name: x, storage: fast, size: 1G}"))
		restore()
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "x")
	})
}

func TestARollbackNeverTakesADataVolumeForTheEarlierBootDisk(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a", "^onNewImage: replace"))
		a := s.Guest("vm a")
		s.snapshot(a)
		s.release(2, "")
		s.Settle()
		s.byHand(a, http.MethodDelete, "/snapshot/before")
		s.do(api.VerbDelete, rig.On("volume "+s.detached()["an earlier boot disk"]))

		s.withMarkedNames("vm a", vm("a", named("scsi1", "x")), "scsi1", "x")
		s.expect(s.only("x").VolID == a.Volumes["scsi0"], "the id was not used again")
		s.Converge(vm("a"))
		s.declines(api.VerbRollback, rig.On("vm a"), "no previous boot disk")
	})
}

func TestAnAmbiguityOutlastsWhatGivesTheVolumesOtherIds(t *testing.T) {
	onNodes(t, 2, func(s site) {
		s.withTwo()
		a := s.Guest("vm a")
		s.snapshot(a)
		s.Converge(vm("a", named("scsi1", "y"), named("scsi2", "x")))
		s.rollBack(a)
		s.is("vm a", status.VolumeConflict)
		s.writesNothing(func() {
			s.byHand(a, http.MethodDelete, "/snapshot/before")
			s.Must(s.Sim.Migrate(a.VMID, "pve2"))
		})
		s.is("vm a", status.VolumeConflict, "--adopt")

		s.Adopt(vm("a", named("scsi1", "x"), named("scsi2", "y")))
		s.is("vm a", status.Converged)
		s.Converge(vm("a", named("scsi8", "x"), named("scsi9", "y")))
		s.has("vm a", "scsi8", "x", "scsi9", "y")
	})
}

func TestADetachedVolumeKeepsItsNameThroughARestoreFromBeforeARecreation(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.Converge(disk("pg", "ceph", "1G") + vm("a", named("scsi1", "x"), "scsi3: {disk: pg}"))
		restore := s.backup(s.Guest("vm a"))
		s.Converge(vm("a", named("sata0", "z"), named("virtio1", "x"), "scsi3: {disk: pg}", "^restart: auto"))
		before := s.only("y").VolID
		s.do(api.VerbRebuild, rig.On("vm a"))
		s.do(api.VerbRebuild, recreate("vm a"))
		s.expect(s.only("y").VolID == before, "the recreation renamed y")

		restore()
		s.is("vm a", status.VolumeConflict, "serial of disk pg")
		s.expect(s.detached()["y"] == s.only("y").VolID && s.detached()["x"] == "", "y is %s, and detached are %v", s.only("y").VolID, s.detached())

		s.configure(s.Guest("vm a"), "delete", "scsi3")
		s.Converge(vm("a", named("scsi1", "x"), named("scsi2", "y")))
		s.has("vm a", "scsi1", "x", "scsi2", "y")
	})
}

func TestADestroyedVMThatHadOnlyDetachedDataIsNotMadeAgainUnasked(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.Converge(vm("a"))
		s.writesNothing(func() { s.destroy(s.Guest("vm a")) })
		s.is("vm a", status.GuestGone)
	})
}

func TestAVolumeThatTakesTheSlotOfAFreedOneDoesNotPassForIt(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.Converge(vm("a", named("scsi1", "x")))
		a := s.Guest("vm a")
		s.writesNothing(func() {
			s.unseen(func() {
				s.configure(a, "delete", "scsi1", "force", "1")
				s.configure(a, "scsi1", a.Volumes["unused0"])
			})
		})
		s.is("vm a", status.VolumeConflict, "the volume y", "may now be "+a.Volumes["unused0"]+" in scsi1")

		s.Adopt(vm("a", named("scsi1", "y")))
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "y")
	})
}

func TestAnAmbiguityOutlastsACopyOfTheDisplacedVolume(t *testing.T) {
	run(t, func(s site) {
		s.withMarkedNames("vm a", vm("a", named("scsi1", "x")), "scsi1", "x")
		s.dropSerials("vm a")
		a := s.Guest("vm a")
		s.snapshot(a)
		s.Converge(vm("a", named("scsi2", "x")))
		s.rollBack(a)
		s.is("vm a", status.VolumeConflict, "is now in scsi1")
		s.writesNothing(func() { s.byHand(a, http.MethodPost, "/move_disk", "disk", "scsi1", "storage", "ceph") })
		s.is("vm a", status.VolumeConflict, "may have other ids")

		s.Adopt(vm("a", "scsi1: {name: x, storage: ceph, size: 1G}"))
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "x")
	})
}

func TestAVolumeThatCameAfterABackupKeepsItsNameWhenSomeoneAttachesIt(t *testing.T) {
	run(t, func(s site) {
		s.Converge(disk("pg", "ceph", "1G") + vm("a", usesPG))
		restore := s.backup(s.Guest("vm a"))
		s.withMarkedNames("vm a", vm("a", usesPG, named("scsi2", "x")), "scsi2", "x")
		s.Converge(vm("a", usesPG))
		restore()
		s.is("vm a", status.VolumeConflict, "serial of disk pg")
		s.configure(s.Guest("vm a"), "scsi5", s.only("x").VolID)
		s.Settle()
		s.configure(s.Guest("vm a"), "delete", "scsi1")
		s.is("vm a", status.Converged)

		s.Converge(vm("a", usesPG, named("scsi2", "x")))
		s.has("vm a", "scsi2", "x")
	})
}
