package rollout

import (
	"strings"
	"testing"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/status"
)

func TestNoVolumeIsMadeOnANodeThatHasLostItsQuorum(t *testing.T) {
	runWith(t, nodes(3), func(f *fleet) {
		f.useTemplates()
		f.start(osImage("")+container("a"), "container a")
		recorded := nth(1, "950000/config")
		f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			response := next()
			if request.IsWrite() && recorded(request) {
				f.Sim.IsolateNode("pve1") // The next write makes a stub.
			}
			return response
		})
		digest := f.publish(2)
		f.Await("container a", status.Unreachable)
		time.Sleep(5 * time.Second)
		f.Sim.ReturnNode("pve1")
		f.rolledOut(digest)
		f.wantTidy(1)
	})
}

func TestABootDiskThatABrokenHandoverLeftInNoConfigIsNamedUntilItIsGone(t *testing.T) {
	for name, c := range map[string]struct {
		ref, document, key string
		handover           func(pvesim.Request) bool
	}{
		"replaced VM":        {"vm a", vm("a"), "unused255", nth(1, "move_disk")},
		"recreated VM":       {"vm a", vm("a", "onNewImage: recreate"), "scsi0", nth(4, "move_disk")},
		"replaced container": {"container a", container("a"), "unused255", nth(1, "move_volume")},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fleet) {
				ref := c.ref
				if isContainer(ref) {
					f.useTemplates()
				}
				f.start(osImage("")+c.document, ref)
				f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
					if !c.handover(request) {
						return next()
					}
					f.AsRoot(request.Method, request.Path, handoverParams(request)...)
					f.Must(f.Sim.Edit(100, map[string]string{c.key: ""}))
					return pvesim.Failure(500, "cluster not ready - no quorum?")
				})
				digest := f.publish(2)
				f.want(ref, status.StepFailed, "pvesm free data:100/")
				f.do(bus.VerbRetry, ref)
				f.rolledOut(digest)
				f.wantServing(2, ref)
				stray := f.Orphans()[0].VolID
				f.want(ref, status.Converged, "pvesm free "+stray)

				f.AsRoot("DELETE", "/nodes/pve1/storage/data/content/"+stray)
				f.Restart()
				if f.Settle(); strings.Contains(f.Guest(ref).Config["description"]+strings.Join(f.Status(ref).Notes, ""), "stray") {
					t.Errorf("it is still remembered: %s", f.Guest(ref).Config["description"])
				}
				f.wantTidy(1)
			})
		})
	}
}

func handoverParams(request pvesim.Request) (pairs []string) {
	for name := range request.Params {
		if !strings.HasSuffix(name, "digest") {
			pairs = append(pairs, name, request.Params.Get(name))
		}
	}
	return pairs
}
