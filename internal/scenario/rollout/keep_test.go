package rollout

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
)

// hasCopy reports whether pve2 has the file that its agent copied.
func (f *fleet) hasCopy(name string) bool {
	return slices.ContainsFunc(f.Get(api.KindFile).Files, func(file api.FileStatus) bool {
		return file.Node == "pve2" && strings.HasSuffix(file.Volume, name)
	})
}

func TestKeepSparesTheImageOfAGuestThatCannotBeRead(t *testing.T) {
	for name, obscure := range map[string]func(f *fleet, vmid int) (reveal func()){
		"hidden": func(f *fleet, vmid int) func() { return f.hideAndRestart(vmid) },
		"unread": func(f *fleet, _ int) func() {
			isRead := pvesim.Matching("qemu/120/")
			reveal := f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
				if isRead(request) {
					return pvesim.Failure(500, "got timeout")
				}
				return next()
			})
			f.Restart()
			return reveal
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWith(t, nodes(2), func(f *fleet) {
				f.start(osImage("")+"keep: 1\n"+vm("a", "vmid: 120", "node: pve2", "onNewImage: ignore"), "vm a")
				f.publish(2)
				f.Apply(vm("b", "node: pve2"))
				f.want("vm b", status.Converged)

				reveal := obscure(f, 120)
				if time.Sleep(10 * time.Second); !f.hasCopy("os-1.raw") {
					t.Error("the file that vm a runs is deleted")
				}
				reveal()
				f.Await("vm a", status.Outdated)
				f.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "a", DeleteData: true})
				f.Until("the file that nothing runs is deleted", func() bool { return !f.hasCopy("os-1.raw") })
			})
		})
	}
}
