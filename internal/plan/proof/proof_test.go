package proof_test

import (
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/stored"
)

func TestABootDiskIsProvenOnlyByItsSerial(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*cluster.Guest)
		proven bool
	}{
		"as it was made":     {func(*cluster.Guest) {}, true},
		"without its serial": {func(g *cluster.Guest) { g.Config["scsi0"] = plantest.Boot }, false},
		"from another image": {func(g *cluster.Guest) { g.Config["scsi0"] = plantest.Boot + ",serial=" + plantest.New.Serial() }, false},
		"not made by us":     {func(g *cluster.Guest) { g.Mark.Boot = nil }, false},
		"its serial on a data disk": {func(g *cluster.Guest) {
			g.Config["scsi0"], g.Config["scsi1"] = plantest.Boot, plantest.Data+",serial="+plantest.Old.Serial()
		}, false},
	} {
		_, g := plantest.Example(t)
		c.change(g)
		proofs := proof.BootDisk(g, g.Mark)
		if proof.Covers(proofs, plantest.Boot) != c.proven || proof.Covers(proofs, plantest.Data) {
			t.Errorf("%s: got %v", name, proofs)
		}
	}
}

func TestOnlyADeleteWithItsFlagProvesData(t *testing.T) {
	_, g := plantest.Example(t)
	for request, proven := range map[stored.Request]bool{
		{Type: stored.Delete, DeleteData: true}:  true,
		{Type: stored.Delete}:                    false,
		{Type: stored.Delete, KeepData: true}:    false,
		{Type: stored.Release, DeleteData: true}: false,
		{Type: stored.Recreate}:                  false,
	} {
		if got := proof.Covers(proof.Requested(g, request), plantest.Data); got != proven {
			t.Errorf("%+v: got %t", request, got)
		}
	}
}
