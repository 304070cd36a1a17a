package data_test

import (
	"net/http"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// withWaitingDisk adds to withTwo the Disk pg, which waits for the VM to let go of x.
func (s site) withWaitingDisk() (document string) {
	s.T.Helper()
	s.withTwo()
	document = diskFrom("pg", s.only("x").VolID)
	s.says(s.planNotes(document, "disk pg"), "takes the volume x away from vm a")
	s.Apply(document)
	s.is("disk pg", status.DiskUnavailable, "vm a has")
	return document
}

func (s site) pgHolds(marker string) {
	s.T.Helper()
	s.is("disk pg", status.Converged)
	s.expect(s.Status("disk pg").Volume == s.only(marker).VolID, "disk pg does not hold %q", marker)
}

func TestNoDeleteFreesAVolumeThatADiskWaitsFor(t *testing.T) {
	for name, request := range map[string]api.ActionRequest{"delete data": deleteData("vm a"), "keep data": keepData("vm a")} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.withWaitingDisk()
				s.Do(api.VerbPause, rig.On("disk pg"))
				s.says(strings.Join(s.Do(api.VerbDelete, request).Notes, "\n"), "scsi1 becomes disk pg")
				s.Until("the delete waits for the Disk", func() bool { return strings.Contains(s.Status("vm a").Message, "disk pg is taking over") })

				s.do(api.VerbResume, rig.On("disk pg"))
				s.AwaitGone("vm a")
				s.pgHolds("x")
				s.expect((len(s.Marked("y")) == 1) == request.KeepData, "y is in %v", s.Marked("y"))
			})
		})
	}
}

func TestADeleteIsRefusedWhileADiskCannotGetItsVolume(t *testing.T) {
	run(t, func(s site) {
		s.withWaitingDisk()
		s.snapshot(s.Guest("vm a"))
		s.declines(api.VerbDelete, deleteData("vm a"), "snapshot before", "from becoming a Disk")
	})
}

func TestAVMAndTheDiskThatItIsGivingAVolumeToAreDeletedTogether(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.Do(api.VerbPause, api.ActionRequest{All: true})
		s.Apply(diskFrom("pg", s.only("x").VolID) + vm("a", usesPG, named("scsi2", "y")))
		s.Do(api.VerbDelete, deleteData("vm a"))
		s.Do(api.VerbDelete, rig.On("disk pg"))
		s.do(api.VerbResume, api.ActionRequest{All: true})
		s.AwaitGone("disk pg")
		s.nothingLeft()
	})
}

func TestNothingOfOursChangesAnIDThatADiskWaitsFor(t *testing.T) {
	x, y := named("scsi1", "x"), named("scsi2", "y")
	for name, change := range map[string]func(site){
		"migration": func(s site) { s.Apply(vm("a", "^node: pve2", x, y)) },
		"move":      func(s site) { s.Apply(vm("a", strings.Replace(x, "local-lvm", "data", 1), y)) },
	} {
		t.Run(name, func(t *testing.T) {
			onNodes(t, 2, func(s site) {
				s.withWaitingDisk()
				s.writesNothing(func() { change(s) })
				s.is("vm a", status.DiskUnavailable, "disk pg is yet to take over")

				s.Converge(vm("a", y))
				s.pgHolds("x")
				s.has("vm a", "scsi2", "y")
			})
		})
	}
}

func TestARecreationKeepsAnIDThatADiskWaitsFor(t *testing.T) {
	run(t, func(s site) {
		s.withWaitingDisk()
		s.do(api.VerbRebuild, recreate("vm a"))
		s.Converge(vm("a", named("scsi2", "y")))
		s.pgHolds("x")
		s.has("vm a", "scsi2", "y")
	})
}

func TestADiskIsNotMadeOfAnIDThatADestroyOutdates(t *testing.T) {
	run(t, func(s site) {
		s.withMarkedNames(ct, container("c", named("mp0", "x")), "mp0", "x")
		s.Apply(container("c", named("mp0", "x"), privileged))
		id, answer := s.only("x").VolID, make(chan error, 1)
		s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if request.Method == http.MethodDelete && len(answer) == 0 {
				_, err := s.TryApply(diskFrom("pg", id), false)
				answer <- err
			}
			return next()
		})
		s.do(api.VerbRebuild, recreate(ct))
		s.expect(len(answer) == 1, "the container was not destroyed")
		err := <-answer
		s.expect(err != nil && strings.Contains(err.Error(), "container c is being recreated"), "the apply answered %v", err)
	})
}

func TestADiskDoubtsAnIDThatOthersMayHaveGivenToAnotherVolume(t *testing.T) {
	for name, c := range map[string]struct {
		event func(site)
		cause string
	}{
		"restore": {func(s site) { s.backup(s.Guest("vm a"))() }, "restored"},
		"free and make": {func(s site) {
			s.configure(s.Guest("vm a"), "delete", "scsi1", "force", "1")
			s.Settle()
			s.configure(s.Guest("vm a"), "scsi1", "local-lvm:1")
		}, "it was missing"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.withWaitingDisk()
				c.event(s)
				s.is("disk pg", status.VolumeConflict, "may be other data", c.cause, "--adopt")
				s.Apply(vm("a"))
				s.is("disk pg", status.VolumeConflict)
				s.declines(api.VerbDelete, deleteData("vm a"), "disk pg", "not clear which")

				s.Converge(diskFrom("pg", s.only("y").VolID))
				s.pgHolds("y")
			})
		})
	}
}

func TestAnApplyWithAdoptSaysThatADoubtedIDIsRight(t *testing.T) {
	run(t, func(s site) {
		document := s.withWaitingDisk()
		s.Must(s.Sim.Edit(s.Guest("vm a").VMID, map[string]string{"vmgenid": "0"}))
		s.Apply(vm("a"))
		s.is("disk pg", status.VolumeConflict, "may be other data")
		s.Adopt(document)
		s.pgHolds("x")
	})
}

func TestALostDiskIsNotAdvisedToTakeItsOldIDAgain(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.do(api.VerbDelete, keepData("vm a"))
		holder := s.Guest("disk a-x")
		s.unseen(func() {
			s.configure(holder, "protection", "0")
			s.destroy(holder)
		})
		s.is("disk a-x", status.VolumeMissing, "with size in place of volume")
	})
}

func TestAVolumeKeepsItsSlotWhileTheDiskForThatSlotCannotBeMade(t *testing.T) {
	user := vm("a", usesPG, named("scsi2", "y"))
	for name, apply := range map[string]func(site){
		"mistyped id": func(s site) {
			s.withTwo()
			s.Apply(diskFrom("pg", "local-lvm:vm-100-disk-9") + user)
		},
		"doubted id": func(s site) {
			s.withWaitingDisk()
			s.Must(s.Sim.Edit(s.Guest("vm a").VMID, map[string]string{"vmgenid": "0"}))
			s.is("disk pg", status.VolumeConflict)
			s.Apply(user)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				apply(s)
				s.is("vm a", status.DiskUnavailable, "stays in scsi1", "pvectl describe disk pg")
				s.has("vm a", "scsi1", "x")

				s.Adopt(diskFrom("pg", s.only("x").VolID))
				s.is("vm a", status.Converged)
				s.pgHolds("x")
				s.has("vm a", "scsi1", "x")
			})
		})
	}
}

func TestAWaitingDiskFollowsItsDocumentToAnotherNode(t *testing.T) {
	for _, storage := range []string{"local-lvm", "ceph"} {
		t.Run(storage, func(t *testing.T) {
			onNodes(t, 2, func(s site) {
				s.withMarkedNames("vm a", vm("a", "scsi1: {storage: "+storage+", size: 1G}"), "scsi1", "x")
				s.Apply(diskFrom("pg", s.only("x").VolID))
				s.is("disk pg", status.DiskUnavailable)
				s.Must(s.Sim.Migrate(s.Guest("vm a").VMID, "pve2"))
				s.Settle()

				corrected := strings.Replace(diskFrom("pg", s.only("x").VolID), "pve1", "pve2", 1)
				changes := s.Plan(corrected)["disk pg"].Changes
				s.expect(len(changes) == 1 && changes[0].To == "pve2", "the plan shows %v", changes)
				s.Adopt(corrected + vm("a", "^node: pve2", usesPG))
				s.is("vm a", status.Converged)
				s.pgHolds("x")
				s.has("vm a", "scsi1", "x")
			})
		})
	}
}

func TestThePlanOfADiskSaysThatADocumentStillHasItsSource(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.says(s.planNotes(diskFrom("pg", s.only("x").VolID), "disk pg"), "it will wait, since vm a has")
	})
}
