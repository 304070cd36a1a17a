package rollout

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/mark"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestNoVolumeIsMadeOnANodeThatHasLostItsQuorum(t *testing.T) {
	runWith(t, nodes(3), func(f *fleet) {
		f.useTemplates()
		f.start(osImage("")+container("a"), "container a")
		recorded := nth(1, "950000/config")
		f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			response := next()
			if request.IsWrite() && recorded(request) {
				f.Sim.IsolateNode("pve1") // The next write makes a placeholder.
			}
			return response
		})
		digest := f.publish(2)
		f.Await("container a", status.Unreachable)
		time.Sleep(5 * time.Second)
		f.Sim.ReturnNode("pve1")
		f.rolledOut(digest)
		f.wantTidy(1)
	})
}

func TestANewBootDiskThatACutLeftInNoConfigIsToldFromWhatTheGuestOwnedBefore(t *testing.T) {
	for name, c := range map[string]struct {
		ref, document string
		reassignment  func(pvesim.Request) bool
	}{
		"replaced VM":        {"vm a", vm("a"), nth(1, "move_disk")},
		"recreated VM":       {"vm a", vm("a", "onNewImage: recreate"), nth(1, "move_disk")},
		"replaced container": {"container a", container("a"), nth(1, "move_volume")},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fleet) {
				ref := c.ref
				if isContainer(ref) {
					f.useTemplates()
				}
				f.start(osImage("")+c.document, ref)
				f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
					if !c.reassignment(request) {
						return next()
					}
					f.breakReassignment(request, false)
					return pvesim.Failure(500, "cluster not ready - no quorum?")
				})
				f.AsRoot("POST", "/nodes/pve1/storage/data/content", "vmid", "100", "filename", "vm-100-disk-9.raw", "size", "1G")
				f.rolledOut(f.publish(2))
				f.wantServing(2, ref)
				if orphans := f.Orphans(); len(orphans) != 1 || orphans[0].VolID != "data:100/vm-100-disk-9.raw" || len(f.Status(ref).Notes) > 0 {
					t.Errorf("in no config: %v; notes: %q", orphans, f.Status(ref).Notes)
				}
			})
		})
	}
}

func TestEachOfSeveralOrphanedBootDisksIsNamedUntilItIsGone(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.leaveOrphan("vm a", 2)
		f.leaveOrphan("vm a", 3)
		f.rolledOut(f.publish(2))
		orphans := f.Orphans()
		if len(orphans) != 2 {
			t.Fatalf("the orphans are %v, want two", orphans)
		}
		f.want("vm a", status.Converged, "pvesm free "+orphans[0].VolID, "pvesm free "+orphans[1].VolID)

		for _, orphan := range orphans {
			f.AsRoot("DELETE", "/nodes/pve1/storage/data/content/"+orphan.VolID)
		}
		f.Restart()
		if f.Settle(); strings.Contains(f.Guest("vm a").Config["description"]+strings.Join(f.Status("vm a").Notes, ""), orphans[0].VolID) {
			t.Errorf("it is still remembered: %s", f.Guest("vm a").Config["description"])
		}
		f.wantTidy(1)
	})
}

// leaveOrphan gives guest 100 a boot disk in no config, and names it in its notes as version 1 did.
func (f *fleet) leaveOrphan(ref string, number int) {
	f.T.Helper()
	name := fmt.Sprintf("vm-100-disk-%d.raw", number)
	f.AsRoot("POST", "/nodes/pve1/storage/data/content", "vmid", "100", "filename", name, "size", "1G")
	notes, m, err := mark.Split(f.Guest(ref).Config["description"])
	f.Must(err)
	m.Orphans = append(m.Orphans, "data:100/"+name)
	f.Must(f.Sim.Edit(100, map[string]string{"description": mark.Join(notes, m)}))
	f.Until("the orphan is named", func() bool { return strings.Contains(strings.Join(f.Status(ref).Notes, ""), name) })
}

func TestAGuestServesUntilItsConfigHasTheDiskOfACutReassignment(t *testing.T) {
	for _, sourceToo := range []bool{false, true} {
		t.Run(fmt.Sprint("both configs ", sourceToo), func(t *testing.T) {
			eachOf(t, shapesInPlace(nil), func(f *fleet, s shape) {
				const cuts = 3
				var seen atomic.Int32
				receives, stops := pvesim.Matching(`^POST .*/9\d+/move_(disk|volume)`), pvesim.Matching("status/shutdown")
				f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
					if g, _ := f.Sim.Guest(100); stops(request) && g.Volumes["unused255"] == "" {
						f.T.Errorf("it is stopped with only %v", g.Volumes)
					}
					if !receives(request) || request.User != rig.Token || seen.Add(1) > cuts {
						return next()
					}
					f.breakReassignment(request, sourceToo)
					return pvesim.Failure(500, "cluster not ready - no quorum?")
				})
				f.rolledOut(f.publish(2))
				f.wantServing(2, s.ref)
				if f.wantTidy(1); len(f.Sim.Imports()) != 2 {
					f.T.Errorf("the imports are %v, want one of each version", f.Sim.Imports())
				}
			})
		})
	}
}

func TestARebuildDoesNotTurnBackWhileItsDiskIsBetweenTwoGuests(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.breakReassignments(1)
		var refused atomic.Int32
		again := func(request pvesim.Request) bool { return strings.HasPrefix(request.Params.Get("disk"), "unused") }
		mend := f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if !again(request) {
				return next()
			}
			refused.Add(1)
			return pvesim.Failure(500, "input/output error")
		})
		digest := f.publish(2)
		f.Until("it has tried more often than other steps are", func() bool { return refused.Load() > 4 })
		f.wantServing(1, "vm a")
		mend()
		f.rolledOut(digest)
		f.wantServing(2, "vm a")
		f.wantTidy(1)
	})
}

func TestARescanThatFindsTheDiskOfACutReassignmentStopsNoGuest(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.breakReassignments(1)
		rescan := sync.OnceFunc(func() { f.Must(f.Sim.Rescan(100)) })
		f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if strings.HasPrefix(request.Params.Get("disk"), "unused") {
				rescan()
			}
			return next()
		})
		f.publish(2)
		f.Await("vm a", status.StepFailed)
		f.wantStops(0, "vm a")
		f.wantServing(1, "vm a")
	})
}

func TestARebuildWaitsOutRefusalsToListItsDiskAgain(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.breakReassignments(1)
		var refused atomic.Int32
		f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if request.Params.Has("unused0") && refused.Add(1) <= 4 {
				return pvesim.Failure(500, "input/output error")
			}
			return next()
		})
		f.rolledOut(f.publish(2))
		f.wantServing(2, "vm a")
		f.wantTidy(1)
	})
}

func TestARollbackIsCompletedAfterACutAlthoughItsDisksIdWasNeverRecorded(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.Sim.SetTaskTime("qmstart", 5*time.Second)
		f.publish(2)
		f.awaitStep("start", "vm a")
		f.do(api.VerbPause, "vm a") // Tidying up, which records the id, waits for the pause to end.
		f.Until("the rebuild has ended", func() bool { return len(f.helpers()[0].Volumes) == 1 })
		f.Settle()
		f.breakReassignments(1)
		f.do(api.VerbRollback, "vm a")
		f.Until("it is back", func() bool { return f.Holds("vm a", "scsi0", "version 1.") && f.Guest("vm a").Running })
		f.do(api.VerbResume, "vm a")
		f.Settle()
		f.wantTidy(0)
	})
}

func TestADeleteFindsTheOldBootDiskThatACutLeftInNoConfig(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		const retirement = 2
		f.loseQuorumAt(retirement, false, func() { f.publish(2) }, func() {
			f.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "a", DeleteData: true})
		})
		f.AwaitGone("vm a")
		f.wantTidy(0)
	})
}

func TestTheLockOfAStagingGuestsCutMigrationHoldsNothingUpAndIsNamed(t *testing.T) {
	runWith(t, nodes(3), func(f *fleet) {
		const ref = "container a"
		f.useTemplates()
		f.start(osImage("")+container("a"), ref)
		f.rolledOut(f.publish(2))
		f.Sim.SetTaskTime("vzmigrate", 10*time.Second)
		f.Apply(container("a", "node: pve2", "restart: auto"))
		f.Until("the previous disk is on its way", func() bool { return f.helpers()[0].Config["lock"] == "migrate" })
		f.Sim.IsolateNode("pve1")
		time.Sleep(20 * time.Second)
		f.Sim.ReturnNode("pve1")

		f.rolledOut(f.publish(3))
		f.wantServing(3, ref)
		f.want(ref, status.Converged, "run on pve1: pct unlock 950000")
		f.Must(f.Sim.SetLock(950000, ""))
		f.Until("it is destroyed", func() bool { return len(f.helpers()) == 1 })
		f.wantTidy(1)
	})
}

// breakReassignment renames the volume of a request, and leaves the target's config as it was.
func (f *fleet) breakReassignment(request pvesim.Request, sourceToo bool) {
	number := func(text string) int { n, _ := strconv.Atoi(text); return n }
	source, _ := f.Sim.Guest(number(strings.Split(request.Path, "/")[4]))
	from := request.Params.Get("disk") + request.Params.Get("volume")
	to := request.Params.Get("target-disk") + request.Params.Get("target-volume")
	f.AsRoot(request.Method, request.Path, reassignmentParams(request)...)
	f.Must(f.Sim.Edit(number(request.Params.Get("target-vmid")), map[string]string{to: ""}))
	if sourceToo {
		f.Must(f.Sim.Edit(source.VMID, map[string]string{from: source.Config[from]}))
	}
}

func TestTheOldBootDisksReassignmentIsNotGivenUpIfItsLastTryBrokeOff(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		const lastTry = 3
		var tries atomic.Int32
		retires := pvesim.Matching("qemu/100/move_disk")
		f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if !retires(request) {
				return next()
			}
			if tries.Add(1) == lastTry {
				f.breakReassignment(request, true)
			}
			return pvesim.Failure(500, "input/output error")
		})
		f.rolledOut(f.publish(2))
		f.wantServing(2, "vm a")
		f.wantTidy(1)
	})
}

func TestAnAbortDoesNotTurnBackPastABrokenReassignment(t *testing.T) {
	const recreates = "onNewImage: recreate"
	for _, c := range []struct {
		shape
		reassignments int
	}{
		{shape{"replaced VM", "vm a", vm("a")}, 1},
		{shape{"recreated VM", "vm a", vm("a", recreates)}, 1},
		{shape{"replaced container", "container a", container("a")}, 1},
		{shape{"recreated container", "container a", container("a", recreates)}, 1},
		{shape{"destroyed container", "container a", destroyed()}, 3},
	} {
		for n := 1; n <= c.reassignments; n++ {
			for _, sourceToo := range []bool{true, false} {
				t.Run(fmt.Sprintf("%s, reassignment %d, both configs %t", c.name, n, sourceToo), func(t *testing.T) {
					run(t, func(f *fleet) { f.abortAfterBrokenReassignment(c.shape, n, sourceToo) })
				})
			}
		}
	}
}

func (f *fleet) abortAfterBrokenReassignment(s shape, n int, sourceToo bool) {
	if isContainer(s.ref) {
		f.useTemplates()
	}
	f.start(osImage("")+s.document, s.ref)
	f.loseQuorumAt(n, sourceToo, func() { f.publish(2) }, func() {
		f.do(api.VerbAbort, s.ref)
		f.Crash()
	})
	f.Restart()

	f.want(s.ref, status.Aborted)
	f.wantServing(1, s.ref)
	if orphans := f.Orphans(); len(orphans) > 0 {
		f.T.Errorf("no guest names %v", orphans)
	}
}

func reassignmentParams(request pvesim.Request) (pairs []string) {
	for name := range request.Params {
		if !strings.HasSuffix(name, "digest") {
			pairs = append(pairs, name, request.Params.Get(name))
		}
	}
	return pairs
}
