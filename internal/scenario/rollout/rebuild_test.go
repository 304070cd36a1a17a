package rollout

import (
	"slices"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestTakingBackARebuildFromTheSameFileDoesNotBlockThatFile(t *testing.T) {
	eachShape(t, nil, func(f *fleet, s shape) {
		f.rolledOut(f.publish(2))
		f.Sim.SetTaskTime("qmstart", 3*time.Second)
		f.Sim.SetTaskTime("vzstart", 3*time.Second)
		rebuildStaysOnTwo := func() {
			f.T.Helper()
			f.do(api.VerbRebuild, s.ref)
			f.want(s.ref, status.Converged)
			f.wantServing(2, s.ref)
		}
		for verb, reason := range map[api.Verb]status.Reason{api.VerbAbort: status.Aborted, api.VerbRollback: status.RolledBack} {
			f.do(api.VerbRebuild, s.ref)
			f.awaitStep("start", s.ref)
			f.do(verb, s.ref)
			f.want(s.ref, reason)
			rebuildStaysOnTwo()
		}
		f.do(api.VerbRollback, s.ref)
		f.want(s.ref, status.Converged)
		rebuildStaysOnTwo()
	})
}

func TestARebuildSaysThatItTakesAnOlderFile(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.publish(2, pvesim.WordNoAgent)
		f.want("vm a", status.RolledBack)
		const note = "vm a gets the older os-1.raw, since os-2.raw is blocked"
		if notes := f.Do(api.VerbRebuild, rig.On("vm a")).Notes; !slices.Contains(notes, note) {
			t.Errorf("the reply lacks %q: %q", note, notes)
		}
	})
}

func TestRebuildOfAHaltedImageTakesOnlyTheGuestsThatGetANewerFile(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a")+vm("b", "onNewImage: ignore"), "vm a", "vm b")
		f.rolledOut(f.publish(2))
		f.publish(3, pvesim.WordNoAgent)
		f.want("vm a", status.RolledBack)
		stops := len(f.stops("vm a"))

		f.do(api.VerbRebuild, "image os")
		f.want("vm b", status.Outdated)
		f.wantServing(2, "vm a", "vm b")
		f.wantStops(stops, "vm a")
		f.wantRefused(api.VerbRebuild, "image os", "os-3.raw is blocked; to allow it again: pvectl retry image os")
	})
}

func TestAPausedImageHoldsARebuildThatWasAskedFor(t *testing.T) {
	run(t, func(f *fleet) {
		documents, refs := vms(2, "onNewImage: ignore")
		f.start(osImage("")+documents, refs...)
		f.publish(2)
		f.want("vm a", status.Outdated)
		f.Sim.SetTaskTime("qmstart", 3*time.Second)
		f.do(api.VerbRebuild, "image os")
		second := without(refs, f.awaitStep("start", refs...))[0]
		f.do(api.VerbPause, "image os")
		f.want(second, status.Paused, "pvectl resume image os")
		f.wantStops(0, second)

		f.do(api.VerbResume, "image os")
		f.want(second, status.Converged)
		f.wantServing(2, refs...)
	})
}

// Whoever waits for the rebuild would take the earlier failure for its end.
func TestAGuestWhoseRebuildWaitsDoesNotShowAnEarlierFailure(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a")+vm("b", "onNewImage: ignore"), "vm a", "vm b")
		f.publish(2, pvesim.WordNoAgent)
		f.want("vm a", status.RolledBack)
		f.Sim.SetTaskTime("qmstart", 20*time.Second)
		f.do(api.VerbRebuild, "vm b")
		f.awaitStep("start", "vm b")
		f.do(api.VerbRebuild, "vm a")
		f.Await("vm a", status.AwaitingTurn)
		f.Settle()
		f.wantServing(1, "vm a", "vm b")
	})
}

func TestAnAbortThatComesTooLateNamesTheRollback(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("soak: 1m")+vm("a"), "vm a")
		f.publish(2)
		f.Until("the guest soaks", func() bool { return !f.Status("vm a").SoaksUntil.IsZero() })
		f.wantRefused(api.VerbAbort, "image os", "pvectl rollback image os")
	})
}
