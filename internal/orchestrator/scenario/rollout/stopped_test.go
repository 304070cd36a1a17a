package rollout

import (
	"strings"
	"testing"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/status"
)

func TestAStoppedGuestStaysStopped(t *testing.T) {
	eachShape(t, nil, func(f *fleet, s shape) {
		f.AsRoot("POST", f.path(s.ref, "status/stop"))
		f.Settle()
		f.rolledOut(f.publish(2))
		f.wantDisks(2, s.ref)
		f.do(bus.VerbRollback, s.ref)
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
	f.start("---"+replaceAll(document, "name: a", "name: b"), witness)
	f.AsRoot("POST", f.path(s.ref, "status/stop"))
	f.do(bus.VerbPause, witness)
	f.Settle()
	time.Sleep(2 * time.Second) // Proxmox tells the time of a start in whole seconds.
	bad := f.publish(2, pvesim.WordCrash)
	f.Until("the stopped guest has the image", func() bool { return f.Status(s.ref).Digest == bad })
	f.Settle()
	return witness
}

func TestAStoppedGuestGivesUpAnImageThatItNeverRanOnceThatFailsElsewhere(t *testing.T) {
	eachShape(t, nil, func(f *fleet, s shape) {
		witness := f.getsBadImageFirst(s)
		f.do(bus.VerbResume, witness)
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
		f.do(bus.VerbResume, witness)
		f.want(witness, status.RolledBack)
		f.want(s.ref, status.Converged, "rolled back on vm b", "pvectl rollback vm a")
		f.wantDisks(2, s.ref)

		f.do(bus.VerbRollback, "image os")
		f.want(s.ref, status.RolloutHalted)
		f.wantDisks(1, s.ref)
	})
}

func TestAStoppedGuestKeepsAnImageWhoseRolloutIsAborted(t *testing.T) {
	run(t, func(f *fleet) {
		s := shape{ref: "vm a", document: osImage("") + vm("a")}
		f.start(s.document, s.ref)
		f.getsBadImageFirst(s)
		f.do(bus.VerbAbort, "image os")
		f.want(s.ref, status.Converged, "pvectl rollback vm a")
		f.wantDisks(2, s.ref)
	})
}
