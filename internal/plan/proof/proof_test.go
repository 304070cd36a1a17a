package proof_test

import (
	"cmp"
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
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

func TestARollbackProvesOnlyItsStandIn(t *testing.T) {
	const standIn, previous, parked = "data:vm-100-disk-0", "data:vm-100-disk-2", "data:vm-950000-disk-0"
	for name, c := range map[string]struct {
		phase                          mark.RecreationPhase
		key, volume, standIn, incoming string
		proven                         bool
	}{
		"before the previous root moves":  {mark.Repark, "rootfs", standIn, "", parked, true},
		"beside the previous root":        {mark.Repark, "rootfs", standIn, standIn, previous, true},
		"the previous root":               {mark.Repark, "rootfs", previous, standIn, previous, false},
		"that under the stand-in's id":    {mark.Repark, "rootfs", standIn, standIn, standIn, false},
		"a root that is neither":          {mark.Repark, "rootfs", "data:vm-100-disk-9", standIn, previous, false},
		"with no previous root on record": {mark.Repark, "rootfs", standIn, standIn, "", false},
		"once it is exchanged":            {mark.Build, "", standIn, standIn, parked, true},
		"another volume in its key":       {mark.Build, "", previous, standIn, parked, false},
	} {
		r := &mark.Recreation{Phase: c.phase, StandIn: c.standIn, Guest: &mark.Mark{Operation: &mark.Operation{Type: mark.Rollback, Slot: "rootfs"}}}
		if c.incoming != "" {
			r.Parked = []mark.Parked{{Key: "rootfs", At: "unused0", Volume: c.incoming, Incoming: true}}
		}
		g := &cluster.Guest{VMID: 100, Type: option.Container, Config: map[string]string{cmp.Or(c.key, proof.StandInKey(r)): c.volume}}
		if got := proof.Covers(append(proof.Remade(g, r), proof.StandIn(g, r)...), c.volume); got != c.proven {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
