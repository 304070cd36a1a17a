package rollout

import (
	"fmt"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/rig"
)

// hideAndRestart starts an orchestrator whose token does not see some guests.
func (f *fleet) hideAndRestart(vmids ...int) (reveal func()) {
	f.Crash()
	for _, vmid := range vmids {
		f.Must(f.Sim.Deny(rig.User, fmt.Sprint("/vms/", vmid)))
	}
	f.Restart()
	return func() {
		for _, vmid := range vmids {
			f.Sim.Revoke(rig.User, fmt.Sprint("/vms/", vmid))
		}
	}
}

func TestAGuestThatIsHiddenWhenTheOrchestratorStartsIsNotTakenForDeleted(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+"---\nkind: Disk\nname: pg\nnode: pve1\nstorage: data\nsize: 1G\n"+vm("a")+vm("b"), "vm a", "vm b")
		f.do(api.VerbPause, "vm b")
		f.Do(api.VerbDelete, api.ActionRequest{Kind: "vm", Name: "b", DeleteData: true})
		writes := f.Writes()
		reveal := f.hideAndRestart(f.Guest("vm a").VMID, f.Guest("vm b").VMID, f.Guest("disk pg").VMID)
		for _, ref := range []string{"vm a", "vm b", "disk pg"} {
			f.want(ref, status.Unreachable, "VM.Audit")
		}
		if len(writes()) > 0 {
			t.Errorf("wrote %q", writes())
		}
		reveal()
		f.want("vm a", status.Converged)
		f.want("disk pg", status.Converged)
	})
}

func TestAnOperationWaitsForAGuestThatIsHiddenWhenTheOrchestratorStarts(t *testing.T) {
	eachShape(t, nil, func(f *fleet, s shape) {
		f.Sim.SetTaskTime("", time.Second)
		digest := f.publish(2)
		f.awaitStep("shut down", s.ref)
		reveal := f.hideAndRestart(100)
		f.Await(s.ref, status.Unreachable)
		reveal()
		f.rolledOut(digest)
		f.wantServing(2, s.ref)
		f.wantTidy(1)
	})
}

func TestARecreationWaitsForAParkingGuestThatIsHiddenWhenTheOrchestratorStarts(t *testing.T) {
	run(t, func(f *fleet) {
		f.useTemplates()
		f.start(osImage("")+destroyed(), "container a")
		f.Sim.SetTaskTime("", time.Second)
		digest := f.publish(2)
		f.awaitStep("destroy", "container a")
		reveal := f.hideAndRestart(orchestrator.DefaultStagingVMIDs)
		f.want("container a", status.Unreachable, "VM.Audit")
		reveal()
		f.rolledOut(digest)
		f.wantServing(2, "container a")
		f.wantTidy(1)
	})
}

func TestARecreationWaitsForAParkingGuestWhoseNotesAreOverwritten(t *testing.T) {
	run(t, func(f *fleet) {
		const parking = orchestrator.DefaultStagingVMIDs
		f.useTemplates()
		f.start(osImage("")+destroyed(), "container a")
		f.Sim.SetTaskTime("", time.Second)
		digest := f.publish(2)
		f.awaitStep("destroy", "container a")
		before, _ := f.Sim.Guest(parking)
		f.Must(f.Sim.Edit(parking, map[string]string{"description": "Managed by another tool."}))
		f.want("container a", status.MarkLost, "put the block back", "container 950000")
		f.Must(f.Sim.Edit(parking, map[string]string{"description": before.Config["description"]}))
		f.rolledOut(digest)
		f.wantServing(2, "container a")
		f.wantTidy(1)
	})
}
