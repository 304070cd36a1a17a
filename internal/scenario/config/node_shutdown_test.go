package config

import (
	"testing"
	"time"

	"pve-operator/api/status"
)

func TestAGuestThatItsNodeStopsIsNotStartedIntoTheShutdown(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("state: running"))
		s.writesNothing(func() { s.Must(s.Sim.StopAll("pve1", 3*time.Minute)) })
		s.expect(web, status.Locked, "may be shutting down")

		// The node stays up, so it was a person in the web UI.
		time.Sleep(time.Minute)
		s.Await(web, status.Converged)
		if !s.Guest(web).Running {
			s.T.Error("it does not run")
		}
	})
}

func TestABootingNodeStartsItsGuestsInItsOwnOrder(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm("state: running", " onboot: true"))
		s.writesNothing(func() {
			s.Must(s.Sim.StopAll("pve1", 0))
			s.Must(s.Sim.StartAll("pve1", 5*time.Minute))
		})
		s.expect(web, status.Converged)
	})
}
