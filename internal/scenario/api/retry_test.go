package api_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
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

func TestACorrectedHealthCheckTakesThePlaceOfTheOneThatRuns(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "sim:no-agent")
		r.Apply(image + "health: {timeout: 24h}\n" + vm("web", "agent: true"))
		r.Until("the check runs", func() bool { return strings.HasPrefix(r.Status("vm web").Message, "await the guest agent") })
		r.Converge("health: {agent: false}\n" + vm("web", "agent: true"))
	})
}

func TestAChangedProfileEndsAFailureAsAChangedDocumentDoes(t *testing.T) {
	profile := func(force bool) string {
		return fmt.Sprintf("kind: Profile\nname: base\nonNewImage: replace\nshutdown: {timeout: 20s, force: %t}\n---\n", force)
	}
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "sim:no-shutdown")
		r.Converge(image + profile(false) + "profile: base\n" + vm("web", "cores: 1"))
		next := r.AddImage("pve1", "os-2.raw", "v2")
		r.Await("vm web", status.ShutdownTimeout)
		r.Converge(profile(true))
		if r.Status("vm web").Digest != next {
			t.Errorf("it is %+v", r.Status("vm web"))
		}
		if !slices.ContainsFunc(r.Audits(), func(a api.Audit) bool {
			return a.Type == api.AuditRollout && strings.Contains(a.Message, "1 of 1 guests are up to date with os-2.raw")
		}) {
			t.Error("no event tells of the rollout's end")
		}
	})
}
