package data_test

import (
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestAStorageIsNotTakenForATemplateByItsName(t *testing.T) {
	withStorage := options(1)
	withStorage.Cluster.Storages = append(withStorage.Cluster.Storages, pvesim.Storage{ID: "database-ssd", Type: "lvmthin", Content: []string{"rootdir"}})
	rig.Run(t, withStorage, func(r *rig.Rig) {
		s := newSite(r)
		const data = "mp0: {storage: database-ssd, size: 1G, mp: /x}"
		s.Converge(container("c", data))
		s.Mark(ct, "mp0", "x")
		s.Apply(container("c", data, privileged))
		s.do(api.VerbRebuild, recreate(ct))
		s.is(ct, status.Converged)
		s.has(ct, "mp0", "x")
	})
}
