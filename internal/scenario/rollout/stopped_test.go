package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestAStoppedGuestStaysStopped(t *testing.T) {
	eachOf(t, shapesInPlace(nil), func(f *fleet, s shape) {
		f.AsRoot("POST", f.path(s.ref, "status/stop"))
		f.Settle()
		f.rolledOut(f.publish(2))
		f.wantDisks(2, s.ref)
		f.do(api.VerbRollback, s.ref)
		f.want(s.ref, status.Outdated)
		f.wantDisks(1, s.ref)
		if events := f.power(s.ref); len(events) != 1 {
			f.T.Errorf("its power went %v", events)
		}
	})
}

// getsBadImageFirst has a stopped guest get an image that crashes, while the
// running guest that is returned is paused.
func (f *fleet) getsBadImageFirst(s shape) (witness string) {
	f.T.Helper()
	_, document, _ := strings.Cut(s.document, "---")
	witness = strings.TrimSuffix(s.ref, "a") + "b"
	f.start(s.document+"---"+replaceAll(document, "name: a", "name: b"), witness)
	f.AsRoot("POST", f.path(s.ref, "status/stop"))
	f.do(api.VerbPause, witness)
	f.Settle()
	time.Sleep(2 * time.Second) // Proxmox tells the time of a start in whole seconds.
	bad := f.publish(2, pvesim.WordCrash)
	f.Until("the stopped guest has the image", func() bool { return f.Status(s.ref).Digest == bad })
	f.Settle()
	return witness
}

func TestAStoppedGuestGivesUpAnImageThatItNeverRanOnceThatFailsElsewhere(t *testing.T) {
	eachOf(t, shapesInPlace(nil), func(f *fleet, s shape) {
		witness := f.getsBadImageFirst(s)
		f.do(api.VerbResume, witness)
		f.want(witness, status.RolledBack)
		f.want(s.ref, status.RolloutHalted)
		f.wantDisks(1, s.ref)
		f.wantTidy(0)

		f.rolledOut(f.publish(3))
		f.wantDisks(3, s.ref)
		if events := f.power(s.ref); len(events) != 1 {
			f.T.Errorf("its power went %v", events)
		}
	})
}

func TestAStoppedGuestKeepsAFailedImageThatSomeoneHasRun(t *testing.T) {
	run(t, func(f *fleet) {
		s := shape{ref: "vm a", document: osImage("") + vm("a")}
		f.start(s.document, s.ref)
		witness := f.getsBadImageFirst(s)
		time.Sleep(2 * time.Second)
		f.AsRoot("POST", f.path(s.ref, "status/start"))
		f.Until("it has crashed", func() bool { return !f.Guest(s.ref).Running })
		f.do(api.VerbResume, witness)
		f.want(witness, status.RolledBack)
		f.want(s.ref, status.Converged, "rolled back on vm b", "pvectl rollback vm a")
		f.wantDisks(2, s.ref)

		f.do(api.VerbRollback, "image os")
		f.want(s.ref, status.RolloutHalted)
		f.wantDisks(1, s.ref)
	})
}

func TestAStoppedGuestGivesUpNoDiskWhileTheTokenCannotSeeWhetherItRan(t *testing.T) {
	run(t, func(f *fleet) {
		s := shape{ref: "vm a", document: osImage("") + vm("a")}
		f.start(s.document, s.ref)
		f.getsBadImageFirst(s)
		f.Must(f.Sim.Grant(rig.User, "/nodes/pve1", "Sys.Syslog"))
		f.do(api.VerbResume, "vm b")
		f.want("vm b", status.RolledBack)
		f.want(s.ref, status.Forbidden, "Sys.Audit")
		f.wantDisks(2, s.ref)

		f.Sim.Revoke(rig.User, "/nodes/pve1")
		f.want(s.ref, status.RolloutHalted)
		f.wantDisks(1, s.ref)
	})
}

func TestAStoppedGuestKeepsAnImageWhoseRolloutIsAborted(t *testing.T) {
	run(t, func(f *fleet) {
		s := shape{ref: "vm a", document: osImage("") + vm("a")}
		f.start(s.document, s.ref)
		f.getsBadImageFirst(s)
		f.do(api.VerbAbort, "image os")
		f.want(s.ref, status.Converged, "pvectl rollback vm a")
		f.wantDisks(2, s.ref)
	})
}

func TestAStoppedGuestKeepsAFailedImageThatItMayHaveRunOnAnotherNode(t *testing.T) {
	runWith(t, nodes(2), func(f *fleet) {
		s := shape{ref: "vm a", document: osImage("") + vm("a")}
		f.start(s.document, s.ref)
		witness, vmid := f.getsBadImageFirst(s), f.Guest(s.ref).VMID
		f.Crash()
		time.Sleep(2 * time.Second)
		f.Must(f.Sim.Migrate(vmid, "pve2"))
		f.Must(f.Sim.Migrate(vmid, "pve1"))
		f.Restart()
		f.do(api.VerbResume, witness)
		f.want(witness, status.RolledBack)
		f.want(s.ref, status.Converged, "pvectl rollback vm a")
	})
}

func TestOurFirstStartOnAnUntriedDiskIsChecked(t *testing.T) {
	eachOf(t, shapesInPlace([]string{"state: stopped"}), func(f *fleet, s shape) {
		running := replaceAll(s.document, "state: stopped", "state: running")
		f.rolledOut(f.publish(2, pvesim.WordCrash))
		f.Apply(running)
		f.want(s.ref, status.RolledBack, "at its first start")
		f.want("image os", status.RolledBack)
		f.wantServing(1, s.ref)

		f.Apply(s.document)
		f.Until("it has stopped", func() bool { return !f.Guest(s.ref).Running })
		f.rolledOut(f.publish(3))
		f.Converge(running)
		f.wantServing(3, s.ref)
		if notes := f.Guest(s.ref).Config["description"]; strings.Contains(notes, "untried") {
			f.T.Errorf("its disk still counts as untried: %s", notes)
		}
	})
}

func TestAGuestThatWasMadeStoppedIsNotStartedOverAndOver(t *testing.T) {
	run(t, func(f *fleet) {
		f.publish(2, pvesim.WordCrash)
		f.start(osImage("")+vm("a", "state: stopped"), "vm a")
		f.Apply(vm("a", "state: running"))
		f.want("vm a", status.Unhealthy)
		time.Sleep(time.Minute)
		f.wantStops(1, "vm a")
		f.rolledOut(f.publish(3))
		f.wantServing(3, "vm a")
	})
}

func TestAStoppedGuestGoesBackBeforeWeStartIt(t *testing.T) {
	run(t, func(f *fleet) {
		s := shape{ref: "vm a", document: osImage("") + vm("a")}
		f.start(s.document, s.ref)
		witness := f.getsBadImageFirst(s)
		f.do(api.VerbPause, s.ref)
		f.do(api.VerbResume, witness)
		f.want(witness, status.RolledBack)
		f.Apply(vm("a", "state: running"))
		if f.want(s.ref, status.Paused).Down {
			t.Error("it counts as one that we stopped")
		}
		f.do(api.VerbResume, s.ref)
		f.want(s.ref, status.RolloutHalted)
		f.wantServing(1, s.ref)
		f.wantStops(1, s.ref)
	})
}

func TestAStoppedGuestKeepsTheDiskThatItLastRanThroughSeveralImages(t *testing.T) {
	eachOf(t, shapesInPlace(nil), func(f *fleet, s shape) {
		witness := f.getsBadImageFirst(s)
		worse := f.publish(3, pvesim.WordCrash)
		f.Until("the stopped guest has the next image", func() bool { return f.Status(s.ref).Digest == worse })
		f.Settle()
		f.do(api.VerbResume, witness)
		f.want(s.ref, status.RolloutHalted)
		f.wantDisks(1, s.ref)
		f.wantTidy(0)
	})
}

func TestAGuestWithNoDiskToGoBackToSaysThatItsImageFailed(t *testing.T) {
	run(t, func(f *fleet) {
		s := shape{ref: "vm a", document: osImage("") + vm("a", "keepPrevious: 0s")}
		f.start(s.document, s.ref)
		witness := f.getsBadImageFirst(s)
		f.AsRoot("DELETE", fmt.Sprintf("/nodes/pve1/qemu/%d", f.helpers()[0].VMID))
		f.Settle()
		f.do(api.VerbResume, witness)
		f.want("vm b", status.RolledBack)
		f.want(s.ref, status.Converged, "rolled back on vm b", "pvectl rebuild vm a")
		f.do(api.VerbRebuild, s.ref)
		f.want(s.ref, status.RolloutHalted)
		f.wantDisks(1, s.ref)
	})
}

func TestAnAbortOfAFirstStartPassesNoDisk(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a", "state: stopped"), "vm a")
		f.rolledOut(f.publish(2, pvesim.WordNoAgent))
		f.Apply(vm("a", "state: running"))
		f.awaitStep("guest agent", "vm a")
		f.do(api.VerbAbort, "vm a")
		f.want("image os", status.Aborted)
		f.do(api.VerbRetry, "vm a")
		f.want("vm a", status.RolledBack)
		f.wantServing(1, "vm a")
	})
}

func TestAFirstStartIsFollowedByTheSoak(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("soak: 1m")+vm("a", "state: stopped"), "vm a")
		f.rolledOut(f.publish(2))
		f.Apply(vm("a", "state: running"))
		f.Until("it soaks", func() bool { return !f.Status("vm a").SoaksUntil.IsZero() })
		f.want("image os", status.RollingOut, "Soaking")
		f.Await("image os", status.Converged)
	})
}
