package rollout

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestRollbackOfOneGuestBlocksTheImageForThatGuestAlone(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a")+vm("b"), "vm a", "vm b")
		f.wantRefused(api.VerbRollback, "vm a", "no previous boot disk")
		f.Mark("vm a", "scsi0", "the old system")
		digest := f.publish(2)
		f.rolledOut(digest)

		f.do(api.VerbRollback, "vm a")
		f.want("vm a", status.Outdated, "pvectl retry vm a")
		f.wantServing(1, "vm a")
		f.wantServing(2, "vm b")
		if f.Marker("vm a", "scsi0") != "the old system" || !slices.Contains(f.Status("image os").Blocked, digest) {
			t.Errorf("the old disk is not back, or a wait for the digest would pass:\n%s", f.Statuses())
		}
		f.wantRefused(api.VerbRollback, "vm a", "no previous boot disk")
		f.wantTidy(1)

		f.do(api.VerbRetry, "vm a")
		f.want("vm a", status.Converged)
		f.wantServing(2, "vm a")
	})
}

func TestRollbackOfAnImageKeepsToItsPaceAndNotToItsSoak(t *testing.T) {
	run(t, func(f *fleet) {
		documents, refs := vms(3)
		f.start(osImage("")+documents, refs...)
		f.rolledOut(f.publish(2))
		f.Apply(osImage("soak: 1h"))
		f.Sim.SetTaskTime("qmstart", 3*time.Second)
		f.do(api.VerbRollback, "image os")
		f.awaitStep("start", refs...)
		f.Restart()
		for _, ref := range refs {
			f.want(ref, status.RolloutHalted)
		}
		f.wantServing(1, refs...)
		f.wantTidy(0)
		if most := f.mostDown(refs...); most != 1 {
			t.Errorf("%d guests were down at once", most)
		}
		f.wantRefused(api.VerbRollback, "image os", "no guest")
	})
}

// stage is a write in the middle of a rebuild.
type stage struct {
	name    string
	request func(pvesim.Request) bool
	// stopped is true once the guest has been asked to stop, and done once it has passed its check.
	stopped, done bool
}

func nth(n int, pattern string) func(pvesim.Request) bool {
	matches, left := pvesim.Matching(pattern), n
	return func(request pvesim.Request) bool {
		if matches(request) {
			left--
			return left == 0
		}
		return false
	}
}

// atEachStage rebuilds "vm a" from version 2 to 3, and acts while a request of
// that rebuild is under way.
func atEachStage(t *testing.T, act func(f *fleet), check func(f *fleet, s stage)) {
	for _, s := range []stage{
		{"import", nth(1, `POST /nodes/\w+/qemu$`), false, false},
		{"reassignment", nth(1, `move_disk`), false, false},
		{"shutdown", nth(1, `status/shutdown`), true, false},
		{"check", nth(1, `agent/ping`), true, false},
		{"retirement", nth(2, `move_disk`), true, true},
	} {
		t.Run(s.name, func(t *testing.T) {
			run(t, func(f *fleet) {
				f.start(osImage("")+vm("a"), "vm a")
				f.rolledOut(f.publish(2))
				reached, acted := make(chan struct{}), make(chan struct{})
				f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
					if request.Method == http.MethodPost && s.request(request) {
						close(reached)
						<-acted
					}
					return next()
				})
				f.publish(3)
				select {
				case <-reached:
				case <-time.After(time.Minute):
					f.T.Fatal("the rebuild did not get there")
				}
				time.Sleep(time.Second)
				func() {
					defer close(acted)
					act(f)
				}()
				f.Settle()
				check(f, s)
			})
		})
	}
}

func TestPauseAtEachStageLeavesTheGuestRunning(t *testing.T) {
	atEachStage(t, func(f *fleet) { f.Do(api.VerbPause, api.ActionRequest{All: true}) }, func(f *fleet, s stage) {
		f.Restart()
		f.Apply(vm("a"))
		if s.stopped {
			f.want("vm a", status.Converged)
			f.wantServing(3, "vm a")
		} else {
			f.want("vm a", status.Paused, "pvectl resume --all")
			f.wantServing(2, "vm a")
		}
		f.Do(api.VerbResume, api.ActionRequest{All: true})
		f.want("vm a", status.Converged)
		f.wantServing(3, "vm a")
		f.wantStops(2, "vm a")
		f.wantTidy(1)
		if imports := f.Sim.Imports(); len(imports) != 3 {
			f.T.Errorf("three versions took the imports %v", imports)
		}
	})
}

func TestAbortAtEachStage(t *testing.T) {
	atEachStage(t, func(f *fleet) { f.do(api.VerbAbort, "vm a") }, func(f *fleet, s stage) {
		if !s.done {
			f.want("vm a", status.Aborted, "pvectl retry vm a")
			f.wantServing(2, "vm a")
			f.wantTidy(1)
			if !s.stopped {
				f.wantStops(1, "vm a")
			}
			f.do(api.VerbRetry, "vm a")
		}
		if previous := f.want("vm a", status.Converged).Previous; previous == nil || previous.File != "os-2.raw" {
			f.T.Errorf("the previous disk is %+v", previous)
		}
		f.wantServing(3, "vm a")
		f.wantTidy(1)
		f.wantRefused(api.VerbAbort, "vm a", "no rebuild")
	})
}

// Whoever sees a rebuild go wrong means the version before it, and not the one before that.
func TestRollbackAtEachStageGoesBackOneVersion(t *testing.T) {
	for _, ref := range []string{"vm a", "image os"} {
		t.Run(ref, func(t *testing.T) {
			atEachStage(t, func(f *fleet) { f.do(api.VerbRollback, ref) }, func(f *fleet, s stage) {
				f.wantServing(2, "vm a")
				if !s.stopped {
					f.wantStops(1, "vm a")
				}
				if s := f.Status("vm a"); s.Phase == status.Failed && s.Reason != status.RolledBack {
					f.T.Errorf("pvectl rollback --wait would fail on %s", s.Reason)
				}
				if blocked := f.Status("image os").Blocked; len(blocked) != 1 || blocked[0] != f.Status("image os").Digest {
					f.T.Errorf("the image blocks %v", blocked)
				}
			})
		})
	}
}

func TestRollbackDuringAFailingCheckDoesNotWaitForIt(t *testing.T) {
	eachShape(t, []string{"health: {tcp: 22, timeout: 1h}", "state: stopped"}, func(f *fleet, s shape) {
		f.rolledOut(f.publish(2))
		f.Converge(replaceAll(s.document, "state: stopped", "state: running", "tcp: 22, ", ""))
		f.Converge(replaceAll(s.document, "state: stopped\n", ""))
		f.publish(3)
		f.awaitStep("TCP port 22", s.ref)
		f.do(api.VerbRollback, s.ref)
		f.Patience = time.Minute
		// The old disk has no port 22 either.
		f.awaitStep("1h0m0s, after the undo", s.ref)
		f.Apply(replaceAll(s.document, "state: stopped", "state: running", "tcp: 22, ", ""))
		f.want(s.ref, status.RolledBack)
		f.wantServing(2, s.ref)
	})
}

func TestPauseAndAbortOfAnImage(t *testing.T) {
	run(t, func(f *fleet) {
		documents, refs := vms(3)
		f.start(osImage("")+documents, refs...)
		f.Sim.SetTaskTime("qmstart", 3*time.Second)
		digest := f.publish(2)
		first := f.awaitStep("start", refs...)
		others := without(refs, first)
		f.do(api.VerbPause, "image os")
		f.want("image os", status.Paused, "pvectl resume image os")
		f.want(others[0], status.Paused, "pvectl resume image os")
		f.wantServing(2, first)

		f.Do(api.VerbAbort, rig.On("image os"))
		f.Restart()
		f.do(api.VerbResume, "image os")
		f.want(others[0], status.RolloutHalted, "pvectl retry image os")
		f.wantStops(0, others...)
		f.wantTidy(1)

		f.do(api.VerbRetry, "image os")
		f.rolledOut(digest)
		f.wantServing(2, refs...)
	})
}

func TestRebuildOfAnImageTakesTheGuestsThatDoNotFollowIt(t *testing.T) {
	run(t, func(f *fleet) {
		documents, refs := vms(2, "onNewImage: ignore")
		f.start(osImage("")+documents, refs...)
		f.wantRefused(api.VerbRebuild, "image os", "no guest")
		f.publish(2)
		f.want("vm a", status.Outdated, "pvectl rebuild vm a")
		f.want("image os", status.Converged)
		f.Sim.SetTaskTime("qmstart", 3*time.Second)
		f.do(api.VerbRebuild, "image os")
		for _, ref := range refs {
			f.want(ref, status.Converged)
		}
		f.wantServing(2, refs...)
		if most := f.mostDown(refs...); most != 1 {
			t.Errorf("%d guests were down at once", most)
		}
	})
}

func TestAbortDropsARollbackOnlyIfItIsStuck(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a", "shutdown: {force: false}"), "vm a")
		f.Sim.SetTaskTime("qmshutdown", 10*time.Second)
		f.publish(2, pvesim.WordNoAgent)
		f.awaitStep("to undo", "vm a")
		f.do(api.VerbAbort, "vm a")
		f.want("vm a", status.RolledBack)
		f.wantServing(1, "vm a")

		f.Mark("vm a", "scsi0", "the old system")
		f.publish(3, pvesim.WordNoAgent, pvesim.WordNoShutdown)
		f.want("vm a", status.RollbackFailed)
		f.do(api.VerbAbort, "vm a")
		f.want("vm a", status.Aborted, "left as they were")
		f.wantServing(3, "vm a")
		if len(f.Marked("the old system")) != 1 {
			t.Error("the old disk is gone")
		}
	})
}

func TestAGuestThatIsGivenUpFreesItsTurn(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a")+vm("b", "onNewImage: ignore"), "vm a", "vm b")
		f.leaveDown([]string{"vm a"})
		f.do(api.VerbRestart, "vm b")
		f.want("vm b", status.AwaitingTurn, "vm a")
		f.Apply(vm("a", "state: stopped", "onNewImage: ignore"))
		f.do(api.VerbRetry, "vm a")
		f.want("vm b", status.Outdated)
		f.wantStops(1, "vm b")
	})
}

func TestARetryOfOneGuestDoesNotTakeBackTheRollbackOfAnImage(t *testing.T) {
	run(t, func(f *fleet) {
		documents, refs := vms(2)
		f.start(osImage("")+documents, refs...)
		digest := f.publish(2)
		f.rolledOut(digest)
		f.do(api.VerbPause, "vm a")
		f.wantWords(api.Status{Notes: f.Do(api.VerbRollback, rig.On("image os")).Notes}, "vm a goes back to os-1.raw")
		f.want("image os", status.RolledBack, "on request")
		f.wantServing(1, refs...)
		f.do(api.VerbResume, "vm a")

		for _, ref := range refs {
			f.wantWords(api.Status{Notes: f.Do(api.VerbRetry, rig.On(ref)).Notes}, "pvectl retry image os")
			f.want(ref, status.RolloutHalted)
		}
		f.wantServing(1, refs...)

		f.do(api.VerbRetry, "image os")
		f.rolledOut(digest)
		f.wantServing(2, refs...)
	})
}

func TestAnAbortWhileTheNewDiskIsReassignedLeavesNothingOver(t *testing.T) {
	eachOf(t, shapesInPlace(nil), func(f *fleet, s shape) {
		f.Sim.SetTaskTime("", 2*time.Second)
		f.publish(2)
		f.awaitStep("reassign", s.ref)
		f.do(api.VerbAbort, s.ref)
		f.want(s.ref, status.Aborted)
		f.wantServing(1, s.ref)
		f.wantStops(0, s.ref)
		f.wantTidy(0)
	})
}
