package config

import (
	"sync/atomic"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestAGuestThatKeepsStoppingIsReportedAndStartedLessOften(t *testing.T) {
	for ref, document := range map[string]string{web: vm("state: running"), dns: container("state: running")} {
		t.Run(ref, func(t *testing.T) {
			run(t, func(s site) {
				s.reach(document)
				vmid := s.Guest(ref).VMID
				var starts atomic.Int32
				s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
					if pvesim.Matching("^POST .*/status/start")(request) {
						starts.Add(1)
					}
					return next()
				})
				keepsStopping := func(span time.Duration) {
					for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(2 * time.Second) {
						if s.Guest(ref).Running {
							s.Sim.Crash(vmid)
						}
					}
				}

				keepsStopping(3 * time.Minute)
				s.expect(ref, status.Unhealthy, "stopped after each of its last 6 starts", "pvectl retry "+ref)
				s.Restart()
				s.expect(ref, status.Unhealthy, "last 6 starts")
				if starts.Load() != 6 {
					s.T.Errorf("it was started %d times", starts.Load())
				}

				// It comes back by itself once the cause has passed.
				time.Sleep(2 * time.Minute)
				if s.expect(ref, status.Converged); !s.Guest(ref).Running {
					s.T.Fatal("it does not run")
				}

				keepsStopping(10 * time.Second)
				s.expect(ref, status.Unhealthy, "last 7 starts")
				s.Do(api.VerbRetry, rig.On(ref))
				if s.expect(ref, status.Converged); !s.Guest(ref).Running {
					s.T.Fatal("a retry did not start it")
				}
			})
		})
	}
}
