package data_test

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// backupDuring rebuilds a guest, and backs it up once it has been started on its new disk.
func (s site) backupDuring(request api.ActionRequest, ref string) (restore func()) {
	s.T.Helper()
	g := s.Guest(ref)
	var once sync.Once
	var started atomic.Bool
	stop := s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if started.Load() && request.IsWrite() {
			once.Do(func() { restore = s.backup(g) })
		}
		if strings.HasSuffix(request.Path, "/status/start") {
			started.Store(true)
		}
		return next()
	})
	defer stop()
	s.do(api.VerbRebuild, request)
	return restore
}

func TestAnOperationThatABackupBringsBackTouchesNoVolume(t *testing.T) {
	for _, c := range []struct {
		name, ref, document, gap, slot string
		request                        api.ActionRequest
	}{
		{"replaced VM", "vm a", vm("a"), "scsi1", "scsi2", rig.On("vm a")},
		{"recreated VM", "vm a", vm("a"), "scsi1", "scsi2", recreate("vm a")},
		{"replaced container", "container a", container("a"), "mp0", "mp1", rig.On("container a")},
	} {
		for _, store := range []string{"kept", "lost"} {
			t.Run(c.name+", store "+store, func(t *testing.T) {
				run(t, func(s site) {
					// The new boot disk gets the id of gap, and the restore gives that to x.
					document := c.document + "  " + named(c.slot, "x") + "\n"
					s.withMarkedNames(c.ref, document+"  "+named(c.gap, "gap")+"\n", c.slot, "x")
					s.Converge(document + "restart: auto\n")
					s.do(api.VerbDelete, rig.On("volume "+s.detached()["gap"]))
					restore := s.backupDuring(c.request, c.ref)
					g := s.Guest(c.ref)

					s.Crash()
					restore()
					restored, _ := s.Sim.Guest(g.VMID)
					s.expect(strings.Contains(restored.Config["description"], "operation: "), "the backup has no operation")
					if store == "kept" {
						s.Restart()
					} else {
						s.RestartEmpty()
						s.Apply(images + document)
					}
					s.Settle()
					now := s.Guest(c.ref)
					for key, id := range restored.Volumes {
						s.expect(now.Volumes[key] == id, "%s was %s, and is %s", key, id, now.Volumes[key])
					}

					if s.Status(c.ref).Reason == status.OriginMismatch && store == "lost" {
						s.do(api.VerbAbort, rig.On(c.ref))
						s.do(api.VerbRetry, rig.On(c.ref))
					}
					s.do(api.VerbRebuild, rig.On(c.ref))
					s.do(api.VerbRebuild, rig.On(c.ref))
					s.is(c.ref, status.Converged)
					s.has(c.ref, c.slot, "x")
				})
			})
		}
	}
}

func TestTheBootDiskThatOldNotesKeptIsNoWayBack(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm("a"))
		a := s.Guest("vm a")
		s.snapshot(a) // It keeps the old boot disk on the guest.
		s.do(api.VerbRebuild, rig.On("vm a"))
		restore := s.backup(a)
		s.byHand(a, http.MethodDelete, "/snapshot/before")
		s.do(api.VerbDelete, rig.On("volume "+a.Volumes["scsi0"]))
		s.configure(a, "scsi5", "local-lvm:1")
		s.Mark("vm a", "scsi5", "undeclared")
		s.Settle()

		s.unseen(restore)
		s.expect(s.only("undeclared").VolID == a.Volumes["scsi0"], "the data did not get the id of the old boot disk")
		s.declines(api.VerbRollback, rig.On("vm a"), "no previous boot disk")
	})
}

func TestAnAdoptionVouchesForNoDetachedVolumeWhoseIdMayHaveChanged(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		s.Converge(vm("a", named("scsi2", "y")))
		a := s.Guest("vm a")
		restore := s.backup(a)
		s.configure(a, "scsi2", a.Volumes["unused0"])
		s.is("vm a", status.VolumeConflict)
		s.unseen(func() {
			s.destroy(a)
			restore()
			s.configure(a, "delete", "scsi2")
		})
		s.expect(s.only("y").VolID == a.Volumes["unused0"], "y did not get the id of x")
		s.Adopt(vm("a"))
		s.is("vm a", status.Converged)
		for _, name := range []string{"x", "y"} {
			s.writesNothing(func() { s.Apply(vm("a", named("scsi1", name))) })
			s.is("vm a", status.VolumeMissing, "it may be "+s.only("y").VolID)
		}
	})
}

func TestARestoredVolumeDoesNotPassForTheUnnamedOneThatHadItsSlotSince(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		restore := s.backup(s.Guest("vm a"))
		s.Converge(vm("a", named("scsi2", "y")))
		s.do(api.VerbDelete, rig.On("volume "+s.detached()["x"]))
		s.Converge(vm("a", "scsi1: {storage: local-lvm, size: 1G}", named("scsi2", "y")))
		s.unseen(restore)
		s.is("vm a", status.VolumeMissing, "the volume scsi1 is gone")
		s.Converge(vm("a", named("scsi1", "x"), named("scsi2", "y")))
		s.has("vm a", "scsi1", "x", "scsi2", "y")
	})
}

func TestARestoredVolumeDoesNotPassForAnUnnamedOneThatIsYetToBeMade(t *testing.T) {
	unnamed, y := "scsi1: {storage: local-lvm, size: 1G}", named("scsi2", "y")
	for name, adopted := range map[string]string{"with its name": named("scsi1", "x"), "without": unnamed} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.withTwo()
				restore := s.backup(s.Guest("vm a"))
				s.Converge(vm("a", y))
				s.Do(api.VerbPause, rig.On("vm a"))
				s.Apply(vm("a", unnamed, y))
				s.Settle()
				restore()
				s.Settle()
				s.writesNothing(func() { s.Do(api.VerbResume, rig.On("vm a")) })
				s.is("vm a", status.VolumeConflict, "the volume x", "has come into scsi1")
				s.Adopt(vm("a", adopted, y))
				s.Settle()
				s.is("vm a", status.Converged)
				s.has("vm a", "scsi1", "x", "scsi2", "y")
			})
		})
	}
}

func TestVolumesAreFollowedWhileTheNotesOfABackupStayUnwritten(t *testing.T) {
	run(t, func(s site) {
		s.withTwo()
		a := s.Guest("vm a")
		restore := s.backup(a)
		s.Converge(vm("a", named("scsi3", "x"), named("scsi2", "y"))) // So the old x outlasts the restore, and keeps its id.
		s.Do(api.VerbPause, rig.On("vm a"))
		restore()
		s.Settle()
		s.Mark("vm a", "scsi1", "restored x")
		s.Mark("vm a", "scsi2", "restored y")
		s.byHand(a, http.MethodPut, "/config", "delete", "scsi1,scsi2")
		s.Settle()

		s.do(api.VerbResume, rig.On("vm a"))
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi3", "restored x", "scsi2", "restored y")
	})
}

// The restore deals out the ids in the order of the slots, so each is now the other volume's.
func TestARestoreFromBeforeTwoVolumesTradedSlotsIsNotTakenForAChangeByHand(t *testing.T) {
	run(t, func(s site) {
		s.withMarkedNames("vm a", vm("a", named("scsi2", "x")), "scsi2", "x")
		then, now := vm("a", named("scsi1", "y"), named("scsi2", "x")), vm("a", named("scsi1", "x"), named("scsi2", "y"))
		s.withMarkedNames("vm a", then, "scsi1", "y")
		s.dropSerials("vm a")
		restore := s.backup(s.Guest("vm a"))
		s.Converge(now)
		s.writesNothing(restore)
		s.has("vm a", "scsi1", "y", "scsi2", "x")
		s.is("vm a", status.VolumeConflict, "the volume x was", "in scsi2, and may now be", "a restore or a migration keeps slots", "look at the data")

		reply, err := s.TryPlan(now, true)
		s.Must(err)
		s.says(strings.Join(reply.Resources[0].Notes, "\n"), "what scsi1 holds", "is taken to be the volume x")

		s.Adopt(then)
		s.is("vm a", status.Converged)
		s.Converge(now)
		s.has("vm a", "scsi1", "x", "scsi2", "y")
	})
}

func TestARestoredContainerSaysWhyItsRootMayBeAnother(t *testing.T) {
	run(t, func(s site) {
		s.withMarkedNames(ct, container("c", "^onNewImage: replace", named("mp0", "x")), "mp0", "x")
		s.do(api.VerbRebuild, rig.On(ct)) // Its root then has an id that a restore would not give it.
		s.writesNothing(s.backup(s.Guest(ct)))
		s.is(ct, status.OriginMismatch, "as after a restore", "no new image replaces", "pvectl rebuild container c")

		s.do(api.VerbRebuild, rig.On(ct))
		s.is(ct, status.Converged)
		s.has(ct, "mp0", "x")
		s.expect(s.Status(ct).Follows, "it does not follow its Image again")
	})
}

func TestARestoreFromBeforeTwoLabelledVolumesTradedSlotsNeedsNoPerson(t *testing.T) {
	run(t, func(s site) {
		s.withMarkedNames("vm a", vm("a", named("scsi2", "x")), "scsi2", "x")
		s.withMarkedNames("vm a", vm("a", named("scsi1", "y"), named("scsi2", "x")), "scsi1", "y")
		restore := s.backup(s.Guest("vm a"))
		s.Converge(vm("a", named("scsi1", "x"), named("scsi2", "y")))
		restore()
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "x", "scsi2", "y")
		s.says(s.Guest("vm a").Config["scsi1"], "serial=x,")
	})
}

func TestTheBackupOfAnEarlierGuestWithItsVMIDMakesNoBlankVolume(t *testing.T) {
	for name, backup := range map[string]func(s site) func(){
		"at rest":          func(s site) func() { return s.backup(s.Guest("vm a")) },
		"during a rebuild": func(s site) func() { return s.backupDuring(rig.On("vm a"), "vm a") },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				s.Converge(images + vm("a", "^vmid: 200"))
				for range 3 {
					s.do(api.VerbRebuild, rig.On("vm a"))
				}
				restore := backup(s)
				s.do(api.VerbDelete, deleteData("vm a"))
				// A restore leaves a volume that no backup holds on the guest, detached.
				s.Converge(vm("a", "^vmid: 200") + "  scsi1: {name: x, storage: data, size: 1G, backup: false}\n")
				s.Mark("vm a", "scsi1", "rows")
				audits := len(s.Audits())
				s.unseen(restore)
				s.Settle()

				g := s.Guest("vm a")
				s.expect(g.Volumes["scsi1"] == "" || s.Marker("vm a", "scsi1") == "rows", "x is blank: %v", g.Volumes)
				for _, audit := range s.Audits()[audits:] {
					s.expect(!strings.Contains(audit.Why, "the replace begun"), "it went on with the operation of the earlier guest, to %s", audit.Message)
				}
			})
		})
	}
}

func TestARestoredVolumeDoesNotPassForTheDetachedOneWhoseIdItGot(t *testing.T) {
	run(t, func(s site) {
		const ct = "container c"
		x, y := "mp0: {name: x, storage: local-lvm, size: 1G, mp: /x}", "mp1: {name: y, storage: local-lvm, size: 1G, mp: /y}"
		s.withMarkedNames(ct, container("c", "^restart: auto", x, y), "mp0", "x", "mp1", "y")
		id := s.Guest(ct).Volumes["mp0"]
		s.Converge(container("c", "^restart: auto", y))
		c := s.Guest(ct)
		s.unseen(s.backup(c)) // No backup holds x, and the restore frees it.
		s.expect(s.only("y").VolID == id, "y did not get the id of x")
		s.is(ct, status.VolumeConflict)

		s.configure(c, "delete", "mp1")
		s.Settle()
		s.is(ct, status.VolumeConflict, "--adopt")
		for _, adopts := range []bool{false, true} {
			if adopts {
				s.Adopt(container("c", "^restart: auto"))
				s.is(ct, status.Converged)
			}
			for _, volume := range s.Get(api.KindVolume).Volumes {
				s.expect(volume.Name != "x", "%s holds y, and is listed as x", volume.Volume)
			}
		}
	})
}

func TestARestoredVolumeThatHadBeenLostDoesNotPassForTheNextInItsSlot(t *testing.T) {
	run(t, func(s site) {
		x := named("scsi1", "x")
		s.withTwo()
		a := s.Guest("vm a")
		s.Must(s.Sim.Edit(a.VMID, map[string]string{"scsi2": a.Volumes["scsi2"] + ",size=1G"})) // It has no serial.
		s.Settle()
		restore := s.backup(a)
		s.configure(a, "scsi5", "local-lvm:1") // While a volume has no name, a lost name is kept.
		s.unseen(func() {
			s.configure(a, "delete", "scsi2")
			s.configure(a, "delete", "unused0")
		})
		s.Converge(vm("a", x))
		s.withMarkedNames("vm a", vm("a", x, named("scsi2", "z")), "scsi2", "z")
		s.unseen(func() {
			s.destroy(a)
			restore()
		})
		s.is("vm a", status.VolumeConflict, "has z in scsi2", "have y")
		s.Adopt(vm("a", x, named("scsi2", "y")))
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "x", "scsi2", "y")
	})
}
