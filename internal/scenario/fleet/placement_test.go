package fleet

import (
	"errors"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func TestFewestSiblingsComeFirstAndThenMostFreeMemory(t *testing.T) {
	forBoth(t, func(s site, k kind) {
		for node, size := range map[string]int64{"pve1": 8, "pve2": 32, "pve3": 21} {
			s.Sim.SetNodeMemory(node, size<<30)
		}
		s.Must(s.Sim.Seed(pvesim.Seed{VMID: 500, Node: "pve2", Config: "memory: 8192\n", Running: true}))
		time.Sleep(3 * rig.Survey)
		s.Converge(k.db(4, " memory: 4G"))
		s.want("the nodes", s.nodes(k, 4), "pve2 pve3 pve1 pve2")

		// Neither is made when the other is placed: pve2 has 16G left, and pve3 17G.
		s.Do(api.VerbPause, api.ActionRequest{All: true})
		s.Apply(k.document("a", " memory: 4G"))
		s.Apply(k.document("b", " memory: 4G"))
		s.Restart()
		s.Do(api.VerbResume, api.ActionRequest{All: true})
		s.Settle()
		s.want("their nodes", s.Guest(k.word+" a").Node+" "+s.Guest(k.word+" b").Node, "pve3 pve2")

		s.Sim.SetNodeMemory("pve1", 1<<40)
		s.RestartEmpty()
		s.Converge(images + k.db(4, " memory: 4G"))
		s.want("the nodes of guests that are placed already", s.nodes(k, 4), "pve2 pve3 pve1 pve2")
	})
}

func TestAGuestGoesWhereItHasAllThatItNames(t *testing.T) {
	for name, c := range map[string]struct {
		prepare     func(site)
		line, nodes string
	}{
		"a list":    {func(site) {}, "node: [pve3, pve1]", "pve1 pve3 pve1"},
		"a storage": {func(site) {}, " scsi2: {storage: ssd, size: 1G}", "pve2 pve3 pve2"},
		"a bridge":  {func(s site) { s.Sim.SetBridges("pve3", "vmbr0", "vmbr7") }, " net1: virtio,bridge=vmbr7", "pve3 pve3 pve3"},
		"a mapping": {func(s site) {
			s.Sim.AddMapping("usb", "stick", "pve2", "pve3")
			s.Must(errors.Join(s.Sim.Grant(rig.User, "/mapping", "Mapping.Use"), s.Sim.Grant(rig.Token, "/mapping", "Mapping.Use")))
		}, " usb0: {mapping: stick}", "pve2 pve3 pve2"},
		"a Disk": {func(s site) { s.Apply("{kind: Disk, name: pg, node: pve3, storage: data, size: 1G}") }, "each: {1: {config: {scsi2: {disk: pg}}}}", "pve3 pve1 pve2"},
		"a node that answers": {func(s site) {
			s.Sim.StopNode("pve2")
			time.Sleep(time.Minute)
		}, "node: any", "pve1 pve3 pve1"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s site) {
				c.prepare(s)
				s.Converge(vm.db(3, c.line))
				s.want("the nodes", s.nodes(vm, 3), c.nodes)
			})
		})
	}
}

func TestAGuestThatFitsNowhereGivesEachNodesReason(t *testing.T) {
	run(t, func(s site) {
		document := vm.document("web", "node: [pve1, pve2, pve3]", " scsi2: {storage: ssd, size: 1G}", " net1: virtio,bridge=vmbr7")
		reasons := []string{`pve1 (node pve1 has no storage "ssd"`, "pve2, pve3 (the node has no bridge vmbr7"}
		s.want("the plan", s.Plan(document)["vm web"].Wait.Message, reasons...)
		s.Apply(document)
		s.want("the status", s.Await("vm web", status.Unplaced).Message, reasons...)
		s.Sim.SetBridges("pve3", "vmbr0", "vmbr7")
		s.Patience = 5 * time.Minute
		s.want("its node", s.Await("vm web", status.Converged).Node, "pve3")
	})
}

func TestAGuestMovesOnlyWhenItsNodeLeavesTheList(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm.db(2, "node: pve3"))
		s.markAll(vm, 2)
		s.Converge(vm.db(2))
		s.want("the nodes", s.nodes(vm, 2), "pve3 pve3")
		s.Converge(vm.db(2, "node: [pve1, pve2]"))
		s.want("the nodes", s.nodes(vm, 2), "pve1 pve2")
		s.wantServing(vm, 2, 2)
	})
}

func TestANodeThatTheClusterLacksIsRefusedInAList(t *testing.T) {
	run(t, func(s site) { s.refuses(vm.db(2, "node: [pve1, pve33]"), `no node "pve33"`, "pve1, pve2, pve3") })
}
