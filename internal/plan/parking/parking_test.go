package parking_test

import (
	"fmt"
	"strings"
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/parking"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// parkingGuest returns the example, stopped, with a parking guest that has none of its volumes yet.
func parkingGuest(t *testing.T) (in *plantest.Input, g, parked *cluster.Guest) {
	in, g = plantest.Example(t)
	g.Running = false
	parked = &cluster.Guest{VMID: 950000, Node: "pve1", Type: option.VM, Config: map[string]string{"protection": "1"}}
	parked.Mark = &mark.Mark{Version: mark.Version, Installation: "default", Role: mark.RoleStaging, Kind: spec.KindVM, Name: "db", VMID: parked.VMID}
	parked.Mark = parking.Begin(in.Diff(t), mark.Operation{Type: mark.Recreate}, parked).Mark
	in.Cluster.Guests[parked.VMID] = parked
	in.Answers.Volumes["pve1 data 950000"] = nil
	return in, g, parked
}

func TestAGuestIsDestroyedOnlyOnceEachOfItsVolumesIsParked(t *testing.T) {
	in, g, parked := parkingGuest(t)
	for i, key := range []string{"scsi0", "scsi1"} {
		plantest.Want(t, parking.Continue(in.Diff(t)), g.InForce(key).Volume+" from VM 100 to VM 950000")
		delete(g.Config, key)
		parked.Config[key] = fmt.Sprintf("data:vm-950000-disk-%d", i)
	}
	plantest.Want(t, parking.Continue(in.Diff(t)), "destroy VM 100")

	g.Config["scsi7"] = "data:vm-100-disk-7" // Someone adds a volume just then.
	if o := parking.Continue(in.Diff(t)); strings.Contains(plantest.Says(o), "destroy VM 100") && o.Runs() {
		t.Errorf("got %s", plantest.Says(o))
	}
}

func TestProtectingTheGuestUndoesItsRecreation(t *testing.T) {
	in, g, _ := parkingGuest(t)
	g.Config["protection"] = "1"
	if o := parking.Continue(in.Diff(t)); o.Mark == nil || o.Mark.Recreation.Phase != mark.Restore {
		t.Errorf("got %s", plantest.Says(o))
	}
}
