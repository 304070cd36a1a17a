package rollout

import (
	"testing"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestARollbackOutwaitsThePostStopHookOfAContainerThatDied(t *testing.T) {
	for _, policy := range []string{"replace", "recreate"} {
		t.Run(policy, func(t *testing.T) {
			rig.Run(t, rig.Options{Cluster: pvesim.Options{Speed: 1, PostStopTime: 5 * time.Second}}, func(r *rig.Rig) {
				r.AddImage("pve1", "ct-1.tar.gz", "system 1")
				r.Converge(`
kind: Image
name: ct
match: ct-*.tar.gz
---
kind: Container
name: dns
node: pve1
onNewImage: ` + policy + `
config:
  rootfs: {image: ct, storage: data, size: 1G}
  mp0: {storage: data, size: 1G, mp: /srv}
`)
				r.Mark("container dns", "mp0", "zones")
				r.AddImage("pve1", "ct-2.tar.gz", pvesim.WordCrash)
				r.Await("container dns", status.RolledBack)
				writes := r.Writes()
				time.Sleep(time.Minute)

				if later := writes(); len(later) > 0 {
					r.T.Errorf("the rollback had to be mended: %v", later)
				}
				if !r.Holds("container dns", "rootfs", "system 1") || r.Marker("container dns", "mp0") != "zones" {
					r.T.Errorf("the container is not as it was: %+v", r.Guest("container dns"))
				}
			})
		})
	}
}
