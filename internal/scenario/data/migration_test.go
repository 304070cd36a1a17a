package data_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// leaveOnPVE2 takes some names there, as an aborted migration does. The next one
// then gives even detached volumes other ids.
func (s site) leaveOnPVE2(names ...string) {
	s.T.Helper()
	for _, name := range names {
		s.AsRoot(http.MethodPost, "/nodes/pve2/storage/local-lvm/content", "vmid", "100", "filename", name, "size", "4M")
	}
}

func TestADetachedVolumeIsFollowedThroughAMigrationWhileItsGuestWaits(t *testing.T) {
	onNodes(t, 2, func(s site) {
		y, pg := named("scsi2", "y"), "scsi3: {disk: pg}"
		s.withTwo()
		s.Converge(disk("pg", "ceph", "1G") + vm("a", y, pg))
		a := s.Guest("vm a")
		s.byHand(a, http.MethodPost, "/move_disk", "disk", "scsi3", "storage", "local-zfs")
		s.is("vm a", status.VolumeConflict, "serial of disk pg")
		s.Must(s.Sim.Edit(a.VMID, map[string]string{"unused0": a.Volumes["scsi2"], "scsi2": "", "unused7": a.Volumes["unused0"]}))
		s.Settle()
		s.Must(s.Sim.Migrate(a.VMID, "pve2"))
		s.Settle()

		s.configure(s.Guest("vm a"), "delete", "scsi3")
		s.Converge(vm("a", named("scsi1", "x"), y))
		s.has("vm a", "scsi1", "x", "scsi2", "y")
	})
}

func TestAVolumeThatIsDetachedAndMigratedUnseenIsNotKnownByItsIdAlone(t *testing.T) {
	onNodes(t, 2, func(s site) {
		s.Converge(vm("a"))
		s.configure(s.Guest("vm a"), "scsi5", "local-lvm:1")
		s.withMarkedNames("vm a", vm("a", named("scsi1", "x")), "scsi1", "x", "scsi5", "undeclared")
		a := s.Guest("vm a")
		s.leaveOnPVE2("vm-100-disk-0", "vm-100-disk-1")
		s.writesNothing(func() {
			s.unseen(func() {
				s.configure(a, "delete", "scsi5")
				s.configure(a, "delete", "scsi1")
				s.Must(s.Sim.Migrate(a.VMID, "pve2"))
			})
		})
		s.expect(s.only("undeclared").VolID == a.Volumes["scsi1"], "the other volume did not get the id of x")
		s.is("vm a", status.VolumeMissing, "it may be "+s.only("x").VolID)

		s.configure(s.Guest("vm a"), "scsi1", s.only("x").VolID)
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "x")
	})
}

func TestDetachedVolumesAreNotKnownByTheirKeysAfterAMigrationAndARestore(t *testing.T) {
	for _, seen := range []bool{true, false} {
		onNodes(t, 2, func(s site) {
			s.withTwo()
			s.Converge(vm("a", named("scsi1", "x")))
			s.Converge(vm("a")) // So x has the lower id, and y the lower key.
			a := s.Guest("vm a")
			s.leaveOnPVE2("vm-100-disk-0", "vm-100-disk-2")
			s.Do(api.VerbPause, rig.On("vm a"))
			move := func() {
				a.Node = "pve2"
				s.Must(s.Sim.Migrate(a.VMID, a.Node))
			}
			if seen {
				s.unseen(move)
			}
			s.unseen(func() {
				if !seen {
					move()
				}
				s.backup(a)()
			})
			s.Do(api.VerbResume, rig.On("vm a"))
			s.Apply(vm("a", named("scsi1", "x"), named("scsi2", "y")))
			s.Settle()
			s.lacks("vm a", "scsi1", "scsi2")
			s.is("vm a", status.VolumeMissing, "it may be "+s.only("x").VolID)
			s.configure(s.Guest("vm a"), "scsi1", s.only("x").VolID, "scsi2", s.only("y").VolID)
			s.is("vm a", status.Converged)
			s.has("vm a", "scsi1", "x", "scsi2", "y")
		})
	}
}

func TestTheOnlyVolumeThatIsDetachedAndMigratedUnseenComesBack(t *testing.T) {
	onNodes(t, 2, func(s site) {
		s.withTwo()
		a := s.Guest("vm a")
		s.unseen(func() {
			s.configure(a, "delete", "scsi1")
			s.Must(s.Sim.Migrate(a.VMID, "pve2"))
		})
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "x", "scsi2", "y")
	})
}

func TestANameThatRestoredNotesLackGetsNoBlankVolumeAfterAMigration(t *testing.T) {
	onNodes(t, 2, func(s site) {
		x, z := named("scsi1", "x"), named("scsi2", "z")
		s.withMarkedNames("vm a", vm("a", x), "scsi1", "x")
		a := s.Guest("vm a")
		restore := s.backup(a)
		s.withMarkedNames("vm a", vm("a", x, z), "scsi2", "z")
		s.Converge(vm("a", x))
		s.leaveOnPVE2("vm-100-disk-2")
		s.unseen(func() {
			restore()
			s.Must(s.Sim.Migrate(a.VMID, "pve2"))
		})
		s.is("vm a", status.Converged)

		s.Apply(vm("a", x, z))
		s.is("vm a", status.VolumeMissing, "it may be "+s.only("z").VolID)
		s.configure(s.Guest("vm a"), "scsi2", s.only("z").VolID)
		s.is("vm a", status.Converged)
		s.has("vm a", "scsi1", "x", "scsi2", "z")
	})
}

// roundTrip migrates VM 100 to pve2 and back, with one id taken on each node.
func (s site) roundTrip(there, back string) {
	s.T.Helper()
	s.leaveOnPVE2(there)
	s.Must(s.Sim.Migrate(100, "pve2"))
	s.AsRoot(http.MethodPost, "/nodes/pve1/storage/local-lvm/content", "vmid", "100", "filename", back, "size", "4M")
	s.Must(s.Sim.Migrate(100, "pve1"))
}

// hasOrMisses checks that each slot has its own data, or that the guest waits for it.
func (s site) hasOrMisses(ref string, slots map[string]string) {
	s.T.Helper()
	for slot, name := range slots {
		if s.Guest(ref).Volumes[slot] == "" {
			s.is(ref, status.VolumeMissing)
		} else {
			s.has(ref, slot, name)
		}
	}
}

// dropTasks empties each guest's list of tasks, as a few hundred later tasks on its node do.
func (s site) dropTasks() {
	s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		response := next()
		if request.Route == "/nodes/{node}/tasks" && request.Params.Has("vmid") && !request.Params.Has("typefilter") {
			response.Body = []byte(`{"data":[]}`)
		}
		return response
	})
}

// hideTasks takes Sys.Audit on pve1 from the token, which then sees only its own tasks.
func (s site) hideTasks() {
	s.T.Helper()
	s.Must(s.Sim.Grant(rig.User, "/nodes/pve1", "Sys.Syslog"))
}

// showTasks undoes hideTasks, once a guest waits for that.
func (s site) showTasks(ref string) {
	s.T.Helper()
	s.is(ref, status.Forbidden, "may not read the tasks of pve1")
	s.Sim.Revoke(rig.User, "/nodes/pve1")
	time.Sleep(time.Minute)
	s.Settle()
}

// A guest that has been away and back is on the node of our last look, with ids that may be each other's.
func TestDetachedVolumesAreNotMixedUpByAnUnseenRoundTrip(t *testing.T) {
	t.Run("listed", func(t *testing.T) { unseenRoundTrips(t, func(site) {}) })
	t.Run("dropped from the task list", func(t *testing.T) { unseenRoundTrips(t, site.dropTasks) })
}

func unseenRoundTrips(t *testing.T, afterwards func(site)) {
	t.Helper()
	const volumes = 3
	x, y := named("scsi1", "x"), named("scsi2", "y")
	for other, c := range map[string]struct {
		prepare  func(site)
		document string
		slots    map[string]string
	}{
		"a detached one": {site.withTwo, vm("a", x, y), map[string]string{"scsi1": "x", "scsi2": "y"}},
		"an undeclared one": {func(s site) {
			s.withMarkedNames("vm a", vm("a", x), "scsi1", "x")
			s.configure(s.Guest("vm a"), "scsi5", "local-lvm:1")
		}, vm("a", x), map[string]string{"scsi1": "x"}},
	} {
		for taken := range volumes * volumes {
			there, back := fmt.Sprint("vm-100-disk-", taken/volumes), fmt.Sprint("vm-100-disk-", taken%volumes)
			t.Run(fmt.Sprintf("with %s, where %s and %s are taken", other, there, back), func(t *testing.T) {
				onNodes(t, 2, func(s site) {
					c.prepare(s)
					s.Converge(vm("a"))
					s.unseen(func() { s.roundTrip(there, back); afterwards(s) })
					s.Apply(c.document)
					s.Settle()
					s.hasOrMisses("vm a", c.slots)
				})
			})
		}
	}
}

func TestVolumesOnTheirWayToAParkingGuestAreNotListedAsDetached(t *testing.T) {
	onNodes(t, 2, func(s site) {
		const ct = "container c"
		x, y := "mp0: {name: x, storage: local-lvm, size: 1G, mp: /x}", "mp1: {name: y, storage: local-lvm, size: 1G, mp: /y}"
		s.withMarkedNames(ct, container("c", x, y), "mp0", "x", "mp1", "y")
		vmid := s.Guest(ct).VMID
		s.Apply(container("c", x, y, "unprivileged: false"))

		// With x parked and y detached, a migration gives y the id of x.
		var moved atomic.Bool
		s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			response := next()
			if g, _ := s.Sim.Guest(vmid); request.Method == http.MethodPut && g.Volumes["mp1"] == "" && !moved.Swap(true) {
				s.leaveOnPVE2("vm-100-disk-2")
				s.Must(s.Sim.Migrate(vmid, "pve2"))
			}
			return response
		})
		s.Do(api.VerbRebuild, recreate(ct))
		s.is(ct, status.Unsupported, "migrate it back")
		s.expect(len(s.detached()) == 0, "listed as detached are %v", s.detached())

		s.Apply(container("c", y, "unprivileged: false"))
		_, err := s.TryDo(api.VerbDelete, rig.On("volume "+s.only("y").VolID))
		s.expect(err != nil && len(s.Marked("y")) == 1, "y was freed: %v", err)
	})
}

// Once x is detached, the config is what it could have been without the migrations.
func TestVolumesAreNotMixedUpByAnUnseenRoundTripAndDetach(t *testing.T) {
	t.Run("listed", func(t *testing.T) { unseenRoundTripsAndDetach(t, false) })
	t.Run("hidden from the token", func(t *testing.T) { unseenRoundTripsAndDetach(t, true) })
}

func unseenRoundTripsAndDetach(t *testing.T, hidden bool) {
	t.Helper()
	const volumes = 4
	for taken := range volumes * volumes {
		there, back := fmt.Sprint("vm-100-disk-", taken/volumes), fmt.Sprint("vm-100-disk-", taken%volumes)
		t.Run(fmt.Sprintf("where %s and %s are taken", there, back), func(t *testing.T) {
			onNodes(t, 2, func(s site) {
				s.withTwo()
				s.Converge(vm("a", named("scsi1", "x")))
				a := s.Guest("vm a")
				s.Do(api.VerbPause, rig.On("vm a"))
				s.Apply(vm("a", named("scsi2", "y")))
				s.Settle()
				s.unseen(func() {
					s.roundTrip(there, back)
					s.byHand(a, http.MethodPut, "/config", "delete", "scsi1")
					if hidden {
						s.hideTasks()
					}
				})
				s.Do(api.VerbResume, rig.On("vm a"))
				if s.Settle(); hidden && s.Guest("vm a").Volumes["scsi2"] == "" {
					s.showTasks("vm a")
				}
				s.hasOrMisses("vm a", map[string]string{"scsi2": "y"})
			})
		})
	}
}

// Once a name has lost its volume, a document that moves the name does not show where that is.
func TestAMissingVolumesNameTakesNoOtherVolumeWithItsNewSlot(t *testing.T) {
	for name, seen := range map[string]bool{"after it was missed": true, "as it is missed": false} {
		t.Run(name, func(t *testing.T) {
			onNodes(t, 2, func(s site) {
				s.withTwo()
				s.Converge(vm("a", named("scsi1", "x"), named("scsi2", "y")))
				a := s.Guest("vm a")
				s.configure(a, "scsi1", a.Volumes["scsi1"], "scsi2", a.Volumes["scsi2"]) // No serials.
				s.Settle()
				s.Do(api.VerbPause, rig.On("vm a"))
				moved := vm("a", named("scsi4", "x"), named("scsi2", "y"))
				if !seen {
					s.Apply(moved)
				}
				s.unseen(func() {
					s.configure(a, "delete", "scsi1,scsi2")
					s.configure(a, "scsi3", a.Volumes["scsi1"], "scsi4", a.Volumes["scsi2"])
					s.Must(s.Sim.Migrate(a.VMID, "pve2"))
				})
				s.Do(api.VerbResume, rig.On("vm a"))
				s.Apply(vm("a", named("scsi4", "x")))
				s.is("vm a", status.VolumeConflict, "the volume x is missing", "scsi4")

				s.Adopt(vm("a", named("scsi3", "x"), named("scsi4", "y")))
				s.is("vm a", status.Converged)
				s.has("vm a", "scsi3", "x", "scsi4", "y")
			})
		})
	}
}

func TestAnEarlierRoundTripCostsDetachedVolumesNoName(t *testing.T) {
	for name, away := range map[string]func(s site, migrate func(string)){
		"seen": func(s site, migrate func(string)) {
			migrate("pve2")
			s.Settle()
			migrate("pve1")
			s.Settle()
		},
		"unseen": func(s site, migrate func(string)) {
			s.unseen(func() { migrate("pve2"); migrate("pve1") })
		},
	} {
		t.Run(name, func(t *testing.T) {
			onNodes(t, 2, func(s site) {
				s.withTwo()
				away(s, func(node string) { s.Must(s.Sim.Migrate(100, node)); time.Sleep(time.Minute) })
				s.Converge(vm("a"))
				s.Converge(vm("a", named("scsi1", "x"), named("scsi2", "y")))
				s.has("vm a", "scsi1", "x", "scsi2", "y")
			})
		})
	}
}
