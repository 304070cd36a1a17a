package rollout

import (
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// whileStuck runs a test once vm a will not stop to give up a bad image, which vm b has yet to get.
func whileStuck(t *testing.T, test func(f *fleet)) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a", "shutdown: {timeout: 5s, force: false}")+vm("b"), "vm a", "vm b")
		f.do(api.VerbPause, "vm b")
		f.publish(2, pvesim.WordNoAgent, pvesim.WordNoShutdown)
		f.want("vm a", status.RollbackFailed)
		f.do(api.VerbResume, "vm b")
		f.want("image os", status.RolledBack, "vm a does not serve on its old disk")
		test(f)
	})
}

func TestAGuestThatAnAbortLeftOnAFailedImageIsCheckedBeforeItCounts(t *testing.T) {
	whileStuck(t, func(f *fleet) {
		f.do(api.VerbAbort, "vm a")
		f.want("vm a", status.Aborted)
		f.do(api.VerbRetry, "vm a")
		f.want("vm a", status.Unhealthy, "guest agent")
		f.want("vm b", status.RolloutHalted)
		f.wantStops(0, "vm b")

		f.Apply(vm("a", "shutdown: {timeout: 5s, force: true}"))
		f.Settle()
		f.do(api.VerbRollback, "vm a")
		f.want("vm a", status.RolloutHalted)
		f.wantServing(1, "vm a")
	})
}

func TestADeleteThatWaitsForAStuckRollbackShowsAndCanBeCancelled(t *testing.T) {
	whileStuck(t, func(f *fleet) {
		request := rig.On("vm a")
		request.DeleteData = true
		f.Do(api.VerbDelete, request)
		if s := f.want("vm a", status.RollbackFailed, "someone asked for a delete", "pvectl abort vm a"); s.Requested != "delete" {
			t.Errorf("the request is %q", s.Requested)
		}
		f.do(api.VerbAbort, "vm a")
		f.AsRoot("POST", f.path("vm a", "status/stop"))
		f.want("vm a", status.RolledBack)
		f.wantServing(1, "vm a")
	})
}

func TestNoWayOutOfAStuckRollbackPassesTheFailedDiskUnchecked(t *testing.T) {
	for name, detour := range map[string]func(f *fleet){
		"a rollback that times out": func(f *fleet) {
			f.do(api.VerbRollback, "vm a")
			f.want("vm a", status.ShutdownTimeout, "ask again: pvectl rollback vm a")
			f.do(api.VerbRetry, "vm a")
		},
		"a stop and a start": func(f *fleet) {
			f.AsRoot("POST", f.path("vm a", "status/stop"))
			f.Apply(vm("a", "state: stopped"))
			f.do(api.VerbRetry, "vm a")
			f.want("vm a", status.Converged)
			f.Apply(vm("a", "state: running"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			whileStuck(t, func(f *fleet) {
				f.do(api.VerbAbort, "vm a")
				f.want("vm a", status.Aborted)
				detour(f)
				f.want("vm a", status.Unhealthy, "guest agent")
				f.wantStops(0, "vm b")

				f.Apply(vm("a", "shutdown: {timeout: 5s, force: true}"))
				f.rolledOut(f.publish(3))
				if previous := f.Status("vm a").Previous; previous == nil || previous.File != "os-1.raw" {
					f.T.Errorf("a rollback would go to %+v", previous)
				}
			})
		})
	}
}
