package api_test

import (
	"net/http"
	"testing"
	"time"

	"pve-operator/internal/orchestrator/rig"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/status"
)

func TestAWriteThatProxmoxAcceptsAndIgnoresIsReportedAndBacksOff(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "v1")
		r.Converge(image + vm("web", "tags: old"))
		ignored := 0
		remove := r.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if !request.Params.Has("tags") {
				return next()
			}
			ignored++
			return pvesim.Response{Status: http.StatusOK, Body: []byte(`{"data":null}`)}
		})
		r.Apply(vm("web", "tags: new"))
		r.Await("vm web", status.StepFailed)
		time.Sleep(2 * time.Minute)
		if ignored > 20 {
			t.Errorf("the write was sent %d times", ignored)
		}
		remove()
		r.Await("vm web", status.Converged)
	})
}
