package rollout

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// Proxmox gives the id of a volume that has left to the next one. These tests
// break a reassignment, and check that no volume then passes for another.

// breakReassignments leaves the volumes of the next reassignments in no config.
func (f *fleet) breakReassignments(count int32) {
	reassignment := pvesim.Matching("^POST .*/move_(disk|volume)")
	var seen atomic.Int32
	f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if !reassignment(request) || seen.Add(1) > count {
			return next()
		}
		f.breakReassignment(request, false)
		return pvesim.Failure(500, "cluster not ready - no quorum?")
	})
}

func TestARecreationListsTheVolumeOfABrokenReassignmentBeforeTheNextOne(t *testing.T) {
	runRecreated(t, func(f *fleet, s shape) {
		const everyReassignment = 3
		f.breakReassignments(everyReassignment)
		f.rolledOut(f.publish(2))
		f.wantServing(2, s.ref)
		f.wantTidy(1)
	})
}

func TestKeptDataKeepsItsNameThroughBrokenReassignments(t *testing.T) {
	for _, s := range []shape{
		{"VM", "vm a", vm("a", "  scsi2: {storage: data, size: 1G}")},
		{"container", "container a", container("a", "  mp1: {storage: data, size: 1G, mp: /var/lib}")},
	} {
		t.Run(s.name, func(t *testing.T) {
			run(t, func(f *fleet) {
				keys := []string{"scsi1", "scsi2"}
				if isContainer(s.ref) {
					f.useTemplates()
					keys = []string{"mp0", "mp1"}
				}
				f.Converge(osImage("") + s.document)
				for _, key := range keys {
					f.Mark(s.ref, key, key)
				}
				f.breakReassignments(2)
				f.deleteKeepingData(s.ref)
				f.AwaitGone(s.ref)
				f.Settle()
				for _, key := range keys {
					if marked := f.Marked(key); len(marked) != 1 || marked[0].VolID != f.keptAs(s.ref, key) {
						f.T.Errorf("the data of %s is in %v, and its name stands for %q", key, marked, f.keptAs(s.ref, key))
					}
				}
			})
		})
	}
}

// keptAs returns the id under which a deleted guest's volume is shown.
func (f *fleet) keptAs(ref, key string) string {
	if !isContainer(ref) {
		return f.Status("disk a-" + key).Volume
	}
	for _, volume := range f.Get("volume").Volumes {
		if volume.Name == key {
			return volume.Volume
		}
	}
	return ""
}

func (f *fleet) deleteKeepingData(ref string) {
	request := rig.On(ref)
	request.KeepData = true
	f.Do(api.VerbDelete, request)
}

// loseQuorumAt breaks the nth reassignment after begin, and refuses writes until meanwhile has run.
func (f *fleet) loseQuorumAt(n int, sourceToo bool, begin, meanwhile func()) {
	f.T.Helper()
	reassignment := nth(n, "move_(disk|volume)")
	var broken atomic.Bool
	regainQuorum := f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if !request.IsWrite() || (!broken.Load() && !reassignment(request)) {
			return next()
		}
		if !broken.Load() {
			f.breakReassignment(request, sourceToo)
			broken.Store(true)
		}
		return pvesim.Failure(500, "cluster not ready - no quorum?")
	})
	begin()
	f.Until("the reassignment breaks", broken.Load)
	meanwhile()
	regainQuorum()
}

func TestABrokenReassignmentIsFoundAfterItsDeleteHasEnded(t *testing.T) {
	for _, s := range []shape{{"VM", "vm a", vm("a")}, {"container", "container a", container("a")}} {
		for name, end := range map[string]func(*fleet){
			"abort":      func(f *fleet) { f.do(api.VerbAbort, s.ref) },
			"lost store": func(f *fleet) { f.RestartEmpty(); f.Apply(osImage("") + s.document) },
		} {
			begin := func(f *fleet, sourceToo bool) {
				if isContainer(s.ref) {
					f.useTemplates()
				}
				f.start(osImage("")+s.document, s.ref)
				f.loseQuorumAt(1, sourceToo, func() { f.deleteKeepingData(s.ref) }, func() { end(f) })
			}
			t.Run(s.name+", "+name+", no config written", func(t *testing.T) {
				run(t, func(f *fleet) {
					begin(f, true)
					f.publish(2) // Its disk would get the id that the guest still lists.
					f.want(s.ref, status.VolumeMissing)
					if f.Settle(); len(f.Marked(precious)) != 1 || len(f.Guest(s.ref).Volumes) != 1 {
						f.T.Errorf("the data is in %v, and the guest lists %v", f.Marked(precious), f.Guest(s.ref).Volumes)
					}
				})
			})
			if !isContainer(s.ref) {
				continue
			}
			t.Run(s.name+", "+name+", one config written", func(t *testing.T) {
				run(t, func(f *fleet) {
					begin(f, false)
					id := f.Marked(precious)[0].VolID
					f.want(s.ref, status.VolumeMissing, id)
					if kept := f.keptAs(s.ref, "mp0"); kept != id {
						f.T.Errorf("mp0 is listed as %q, want %s", kept, id)
					}
				})
			})
		}
	}
}

func TestDataThatGetsTheIDOfAFreedOrphanIsNoOrphan(t *testing.T) {
	for _, aborts := range []bool{false, true} {
		t.Run(fmt.Sprint("abort ", aborts), func(t *testing.T) {
			run(t, func(f *fleet) {
				const ref = "container a"
				f.useTemplates()
				f.start(osImage("")+container("a"), ref)
				f.rolledOut(f.publish(2)) // The lowest id is free now.
				f.leaveOrphan(ref, 0)
				f.rolledOut(f.publish(3))
				f.AsRoot("DELETE", "/nodes/pve1/storage/data/content/"+f.Orphans()[0].VolID)

				f.Apply(container("a", privileged))
				recreate, end := rig.On(ref), status.Converged
				recreate.Recreate = true
				const dataComesBack = 3
				f.loseQuorumAt(dataComesBack, false, func() { f.Do(api.VerbRebuild, recreate) }, func() {
					if aborts {
						f.do(api.VerbAbort, ref)
						end = status.Aborted
					}
				})
				f.want(ref, end)
				f.wantServing(3, ref)
			})
		})
	}
}

func TestAnOriginalRootThatABrokenRollbackLeftIsNoOrphan(t *testing.T) {
	run(t, func(f *fleet) {
		const ref = "container a"
		f.useTemplates()
		f.Must(f.Sim.Seed(pvesim.Seed{VMID: 100, Container: true, Running: true, Volumes: true, Config: strings.Join([]string{
			"hostname: a", "ostype: debian", "arch: amd64", "unprivileged: 1",
			"rootfs: data:100/vm-100-disk-0.raw,size=1G", "mp0: data:100/vm-100-disk-1.raw,mp=/srv,size=1G", "",
		}, "\n")}))
		f.Adopt(osImage("") + container("a", "vmid: 100"))
		f.Settle()
		f.Mark(ref, "rootfs", "original")
		f.do(api.VerbRebuild, ref)
		f.want(ref, status.Converged, "its original boot disk is kept")

		f.breakReassignments(1)
		f.do(api.VerbRollback, ref)
		f.Until("the original is back", func() bool { return f.Marker(ref, "rootfs") == "original" && f.Guest(ref).Running })
	})
}

func TestAContainerThatIsStartedWithoutItsVolumeAsksToBeShutDown(t *testing.T) {
	run(t, func(f *fleet) {
		const ref, dataComesBack = "container a", 3
		f.useTemplates()
		f.start(osImage("")+destroyed(), ref)
		f.loseQuorumAt(dataComesBack, false, func() { f.publish(2) }, func() { f.AsRoot("POST", "/nodes/pve1/lxc/100/status/start") })
		f.want(ref, status.VolumeMissing, "shut it down")
		f.AsRoot("POST", "/nodes/pve1/lxc/100/status/shutdown")
		f.want(ref, status.Converged)
		f.wantServing(2, ref)
	})
}

func TestAVolumeThatIsAddedToTheNewGuestTakesNoNameInTheUndo(t *testing.T) {
	run(t, func(f *fleet) {
		const ref = "container a"
		with := func(more ...string) string {
			return osImage("") + container("a", append(more, "onNewImage: recreate", "restart: auto")...)
		}
		gap, old := "  mp2: {name: gap, storage: data, size: 1G, mp: /gap}", "  mp3: {name: old, storage: data, size: 1G, mp: /old}"
		f.useTemplates()
		f.start(with(gap, old), ref)
		f.Mark(ref, "mp3", "old")
		id := f.Guest(ref).Volumes["mp2"]
		f.Converge(with())
		f.do(api.VerbDelete, "volume "+id) // So that the new guest's next id is the one that old has now.
		f.Settle()

		f.Apply(with(privileged))
		starts := nth(1, "status/start")
		f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if starts(request) {
				f.AsRoot("PUT", "/nodes/pve1/lxc/100/config", "mp5", "data:1,mp=/added")
			}
			return next()
		})
		f.publish(2, pvesim.WordCrash)
		f.want(ref, status.RolledBack)
		f.Apply(with(old))
		f.Until("mp3 is attached", func() bool { return f.Guest(ref).Volumes["mp3"] != "" })
		if got := f.Marker(ref, "mp3"); got != "old" {
			t.Errorf("mp3 holds %q", got)
		}
	})
}

func TestEveryTransferSurvivesACutAfterEitherOfItsFirstTwoWrites(t *testing.T) {
	for _, c := range []struct {
		shape
		transfers int
	}{
		{shape{"VM", "vm a", vm("a")}, 2},
		{shape{"container", "container a", container("a")}, 2},
		{shape{"destroyed container", "container a", destroyed()}, 3},
	} {
		for n := 1; n <= c.transfers; n++ {
			for _, sourceUnwritten := range []bool{true, false} {
				t.Run(fmt.Sprintf("%s, transfer %d, only renamed %t", c.name, n, sourceUnwritten), func(t *testing.T) {
					run(t, func(f *fleet) {
						if isContainer(c.ref) {
							f.useTemplates()
						}
						f.start(osImage("")+c.document, c.ref)
						var digest image.Digest
						f.loseQuorumAt(n, sourceUnwritten, func() { digest = f.publish(2) }, f.Crash)
						f.Restart()
						f.rolledOut(digest)
						f.Settle()
						f.wantServing(2, c.ref)
						f.wantTidy(1)
					})
				})
			}
		}
	}
}
