package api_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestNoGuestGetsAVMIDAboveTheDatacentersRange(t *testing.T) {
	rig.Run(t, rig.Options{}, func(r *rig.Rig) {
		r.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if request.String() == "GET /cluster/options" {
				return pvesim.Response{Status: http.StatusOK, Body: []byte(`{"data": {"next-id": {"lower": "100", "upper": "103"}}}`)}
			}
			return next()
		})
		named := func(name string) string { return fmt.Sprintf("{kind: VM, name: %s, node: pve1}\n---\n", name) }
		r.Converge(named("a"))
		r.Converge(named("b") + named("c"))
		r.Do(api.VerbDelete, rig.On("vm a"))
		r.AwaitGone("vm a")
		r.Converge(named("d"))
		r.Apply(named("e"))
		if s := r.Await("vm e", status.StepFailed); r.Status("vm d").VMID != 100 || !strings.Contains(s.Message, "next-id") {
			t.Errorf("the guests are:\n%s", r.Statuses())
		}
	})
}

func TestAPlainTarIsCompressedOnlyForProxmox8(t *testing.T) {
	for release, ending := range map[pvesim.Release]string{pvesim.Release8: ".tar.gz", pvesim.Release9: "/distro-1.tar"} {
		rig.Run(t, rig.Options{Cluster: pvesim.Options{Release: release, Nodes: 2}}, func(r *rig.Rig) {
			digest := r.AddImage("pve1", "distro-1.tar", "v1")
			r.Apply("{kind: Image, name: distro, match: distro-*.tar}")
			for _, node := range r.Sim.Nodes() {
				writes, ref := r.Writes(), "container on-"+node
				r.Converge(fmt.Sprintf("{kind: Container, name: on-%s, node: %[1]s, config: {rootfs: {image: distro, storage: data, size: 1G}}}", node))
				if create := writes()[0]; !strings.Contains(create, ending+"]") || r.Status(ref).Digest != digest || !r.Holds(ref, "rootfs", "v1") {
					t.Errorf("on %s it was made by %s", release, create)
				}
			}
		})
	}
}
