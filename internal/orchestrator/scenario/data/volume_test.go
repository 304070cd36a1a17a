package data_test

import (
	"net/http"
	"strings"
	"testing"

	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/rig"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/status"
)

// named returns an own volume of 1G that snapshots can cover.
func named(slot, name string) string {
	if strings.HasPrefix(slot, "mp") {
		return slot + ": {name: " + name + ", storage: local-lvm, size: 1G, backup: true, mp: /" + name + "}"
	}
	return slot + ": {name: " + name + ", storage: local-lvm, size: 1G}"
}

// withTwo makes the VM a, with the volumes x and y marked as such.
func (s site) withTwo() {
	s.T.Helper()
	s.Converge(vm("a", named("scsi1", "x"), named("scsi2", "y")))
	s.Mark("vm a", "scsi1", "x")
	s.Mark("vm a", "scsi2", "y")
}

func TestAnOwnVolumeKeepsItsDataThroughEveryLiveChange(t *testing.T) {
	onEachStorage(t, func(s site, storage string) {
		www := func(slot, rest string) string { return vm("a", slot+": {name: www, "+rest+"}") }
		s.Converge(vm("a"))
		s.staysUp("vm a", func() {
			s.Converge(www("scsi1", "storage: "+storage+", size: 1G"))
			s.Mark("vm a", "scsi1", "pages")
			id := s.only("pages").VolID
			s.configure(s.Guest("vm a"), "scsi1", s.Guest("vm a").Config["scsi1"]+",serial=byhand")

			s.Converge(www("scsi1", "storage: "+storage+", size: 2G, backup: false"))
			s.sized("pages", 2*option.GiB)
			s.says(s.Guest("vm a").Config["scsi1"], id, "backup=0")

			s.Converge(www("virtio2", "storage: "+storage+", size: 2G"))
			s.lacks("vm a", "scsi1", "unused0")
			line := s.Guest("vm a").Config["virtio2"]
			s.expect(line == id+",serial=byhand,size=2G", "after the change of slot it is %s", line)

			s.Converge(vm("a"))
			s.expect(s.detached()["www"] == id, "detached: %v", s.detached())
			s.Converge(www("scsi5", "storage: fast, size: 2G"))
		})
		s.has("vm a", "scsi5", "pages")
		s.says(s.Guest("vm a").Config["scsi5"], "fast:", "serial=byhand")
		s.expect(len(s.Sim.Volumes()) == 2 && len(s.detached()) == 0, "the volumes are %v", s.Sim.Volumes())
	})
}

func TestTheOrderOfADocumentMeansNothing(t *testing.T) {
	run(t, func(s site) {
		boot := "scsi0: {image: os, storage: data, size: 1G}"
		s.Converge(vm("a", boot, "scsi1: {storage: data, size: 1G}"))
		writes := s.Writes()
		s.Converge(vm("a", "scsi1: {storage: data, size: 2G}", boot))
		s.expect(len(writes()) == 1, "wrote %q", writes())
		s.says(writes()[0], "/resize", "disk:[scsi1]")
	})
}

func TestAVolumeNeverShrinks(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.refuses(vm("a", "cores: 4", named("scsi1", "x"), "scsi2: {name: y, storage: local-lvm, size: 512M}"), "config.scsi2.size", "never shrinks")
		s.refuses(vm("a", named("scsi1", "x"), "scsi3: {name: y, storage: local-lvm, size: 512M}"), "config.scsi3.size", "never shrinks")

		s.writesNothing(func() {
			s.byHand(s.Guest("vm a"), http.MethodPut, "/resize", "disk", "scsi0", "size", "30G")
			s.release(2, "")
		})
		s.is("vm a", status.SizeMismatch, "set size to 30G")
	})
}

func TestNamedVolumesChangePlaces(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.Converge(vm("a", named("scsi1", "y"), named("scsi2", "x")))
		s.has("vm a", "scsi1", "y", "scsi2", "x")

		// SATA is not plugged live, so the volume must stay where it is until the restart.
		s.Apply(vm("a", named("scsi1", "y"), named("sata0", "x")))
		s.is("vm a", status.RestartNeeded)
		s.has("vm a", "scsi2", "x")
		s.do(bus.VerbRestart, rig.On("vm a"))
		s.has("vm a", "sata0", "x")

		s.configure(s.Guest("vm a"), "scsi4", "data:1")
		s.Apply(vm("a", named("scsi4", "y"), named("sata0", "x")))
		s.is("vm a", status.VolumeConflict, "scsi4 holds")
		s.has("vm a", "scsi1", "y")
	})
}

func TestAVolumeWithoutANameIsKnownByItsSlot(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a", "scsi1: {storage: local-lvm, size: 1G}"))
		s.Mark("vm a", "scsi1", "rows")
		elsewhere := vm("a", "scsi2: {storage: local-lvm, size: 1G}")
		s.says(strings.Join(s.Plan(elsewhere)["vm a"].Notes, "\n"), "scsi2 is blank", "give it a name")

		s.Converge(vm("a"))
		s.Converge(vm("a", "scsi1: {storage: local-lvm, size: 1G}"))
		s.Converge(vm("a", named("scsi1", "db")))
		s.Converge(vm("a", named("scsi2", "db")))
		s.has("vm a", "scsi2", "rows")
		s.expect(len(s.Sim.Volumes()) == 2, "the volumes are %v", s.Sim.Volumes())
	})
}

func TestOnlyTheDetachedVolumeThatIsNamedIsFreed(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.declines(bus.VerbDelete, rig.On("volume "+s.only("x").VolID), "not a detached volume")
		s.snapshot(s.Guest("vm a"))
		s.Converge(vm("a"))
		detached := s.detached()
		s.expect(len(detached) == 2 && detached["x"] == s.only("x").VolID && detached["y"] == s.only("y").VolID, "detached: %v", detached)

		s.declines(bus.VerbDelete, rig.On("volume "+detached["x"]), "snapshot before")
		s.byHand(s.Guest("vm a"), http.MethodDelete, "/snapshot/before")
		s.Converge(vm("b", "scsi1: {volume: "+detached["y"]+"}"))
		s.declines(bus.VerbDelete, rig.On("volume "+detached["y"]), "vm b")

		s.do(bus.VerbDelete, rig.On("volume "+detached["x"]))
		s.expect(len(s.Marked("x")) == 0, "x is not freed")
		s.has("vm b", "scsi1", "y")

		s.Apply(vm("a", named("scsi2", "y")))
		s.is("vm a", status.VolumeConflict, "attached to vm b")
		s.Converge(vm("b"))
		s.has("vm a", "scsi2", "y")
	})
}

func TestTwoDocumentsDoNotBothAttachAnExistingVolume(t *testing.T) {
	run(t, func(s site) {
		s.AsRoot(http.MethodPost, "/nodes/pve1/storage/ceph/content", "vmid", "900", "filename", "vm-900-old", "size", "1G")
		uses := "scsi1: {volume: ceph:vm-900-old}"
		s.Converge(vm("a") + vm("b"))
		s.writesNothing(func() { s.Apply(vm("a", uses) + vm("b", uses)) })
		s.is("vm a", status.VolumeConflict, "vm b wants")
		s.Converge(vm("b"))
		s.Mark("vm a", "scsi1", "rows")
		s.do(bus.VerbDelete, deleteData("vm a"))
		s.only("rows")
	})
}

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

func TestARollbackNeverTakesADataVolumeForTheEarlierBootDisk(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a", "^onNewImage: replace"))
		a := s.Guest("vm a")
		s.snapshot(a)
		s.release(2, "")
		s.Settle()
		s.byHand(a, http.MethodDelete, "/snapshot/before")
		s.do(bus.VerbDelete, rig.On("volume "+s.detached()["an earlier boot disk"]))

		s.withMarkedNames("vm a", vm("a", named("scsi1", "x")), "scsi1", "x")
		s.expect(s.only("x").VolID == a.Volumes["scsi0"], "the id was not used again")
		s.Converge(vm("a"))
		s.declines(bus.VerbRollback, rig.On("vm a"), "no previous boot disk")
	})
}

func TestADoubtOutlastsWhatGivesTheVolumesOtherIds(t *testing.T) {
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
