package rollout

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// Someone overwrites a guest's notes, and with them our block.

func (f *fleet) overwriteNotes(ref string) {
	f.T.Helper()
	f.AsRoot(http.MethodPut, f.path(ref, "config"), "description", "mine now")
}

func TestAVMFollowsItsImageAgainOnceItsLostNotesAreAdopted(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.overwriteNotes("vm a")
		f.want("vm a", status.MarkLost)
		f.Adopt(vm("a"))
		f.want("vm a", status.Converged)
		f.rolledOut(f.publish(2))
		f.wantServing(2, "vm a")
	})
}

func TestAFollowerWhoseBootDiskIsDataHoldsUpItsImageUntilItIsRebuilt(t *testing.T) {
	run(t, func(f *fleet) {
		f.useTemplates()
		f.start(osImage("")+container("a"), "container a")
		f.overwriteNotes("container a")
		f.want("container a", status.MarkLost)
		f.Adopt(container("a"))
		f.want("container a", status.Converged)
		digest := f.publish(2)
		f.want("container a", status.RebuildNeeded, "pvectl rebuild container a")
		f.want("image os", status.RollingOut, "container a is RebuildNeeded")
		f.do(api.VerbRebuild, "container a")
		f.rolledOut(digest)
		f.wantServing(2, "container a")
	})
}

func TestAnOperationWhoseNotesAreOverwrittenIsFinishedFromTheStore(t *testing.T) {
	for _, call := range []string{"move_", "status/shutdown", "status/start"} {
		t.Run(strings.TrimPrefix(call, "status/"), func(t *testing.T) {
			eachOf(t, shapesInPlace(nil), func(f *fleet, s shape) {
				f.Must(f.Sim.AddToHA(100, "started"))
				f.Sim.SettleHA()
				path, first := f.path(s.ref, "config"), sync.Once{}
				f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
					response := next()
					if request.User == rig.Token && strings.Contains(request.Path, call) {
						first.Do(func() { f.AsRoot(http.MethodPut, path, "description", "mine now") })
					}
					return response
				})
				f.publish(2)
				f.want(s.ref, status.MarkLost)
				f.Adopt(s.document)
				f.want(s.ref, status.Converged)
				f.wantServing(2, s.ref)
				if resource := f.read("/cluster/ha/resources"); !strings.Contains(resource, `"state":"started"`) {
					f.T.Errorf("its HA resource is %s", resource)
				}
			})
		})
	}
}
