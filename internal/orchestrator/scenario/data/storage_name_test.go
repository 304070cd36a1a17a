package data_test

import (
	"testing"

	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/rig"
	"pve-operator/internal/pvesim"
)

func TestAStorageIsNotTakenForATemplateByItsName(t *testing.T) {
	withStorage := options(1)
	withStorage.Cluster.Storages = append(withStorage.Cluster.Storages, pvesim.Storage{ID: "database-ssd", Type: "lvmthin", Content: []string{"images"}})
	rig.Run(t, withStorage, func(r *rig.Rig) {
		s := newSite(r)
		s.Converge(vm("a", "scsi1: {storage: database-ssd, size: 1G}"))
		s.Mark("vm a", "scsi1", "x")
		s.do(bus.VerbRebuild, recreate("vm a"))
		s.has("vm a", "scsi1", "x")
	})
}
