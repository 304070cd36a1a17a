package fleet

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

func moves(reply api.NodeReply) (text string) {
	for _, move := range reply.Moves {
		text += fmt.Sprintf("%s>%s%s ", move.Name, move.To, move.Obstacle)
	}
	return text
}

func TestADrainMovesGuestsAtTheirGroupsPaceAndAnUndrainBringsThemHome(t *testing.T) {
	forBoth(t, func(s site, k kind) {
		s.Converge(k.db(6) + k.document("fixed", "node: pve1"))
		home := s.nodes(k, 6)
		s.markAll(k, 6)
		s.Sim.SetTaskTime("", 2*time.Second)
		s.Do(api.VerbPause, rig.On(k.word+" fixed"))
		s.want("the moves", moves(s.onNode(api.VerbDrain, "pve1")), "db-3>pve2 db-6>pve3 fixed>it is paused")
		s.Settle()
		s.wantOneAtATime(2*time.Second, "qmigrate", "vzmigrate")
		s.Do(api.VerbResume, rig.On(k.word+" fixed"))
		s.Restart()
		s.Converge(k.db(7))
		if nodes := s.nodes(k, 7) + s.Guest(k.word+" fixed").Node; strings.Contains(nodes, "pve1") {
			s.T.Errorf("the guests are on %s", nodes)
		}
		s.want("the status", s.Status(k.replica(3)).Message, "on pve2 while pve1 is drained")
		s.want("the drained nodes", fmt.Sprint(s.Get("").Drained), "[pve1]")
		s.wantServing(k, 6, 6)

		s.want("the moves", moves(s.onNode(api.VerbUndrain, "pve1")), "db-3>pve1 db-6>pve1 fixed>pve1")
		s.Restart()
		s.Converge(k.db(7))
		s.want("the nodes", s.nodes(k, 6)+" "+s.Guest(k.word+" fixed").Node, home+" pve1")
		s.wantServing(k, 6, 6)
		if k.word == "vm" && len(s.Sim.Downtimes(212)) > 0 {
			s.T.Errorf("a VM was down for %v", s.Sim.Downtimes(212))
		}
	})
}

func TestADrainNamesThoseThatCannotMove(t *testing.T) {
	run(t, func(s site) {
		s.Must(s.Sim.Seed(pvesim.Seed{VMID: 500, Config: "name: printer\n", Running: true}))
		s.Sim.SetBridges("pve1", "vmbr0", "vmbr7")
		s.Converge("{kind: Disk, name: pg, node: pve1, storage: data, size: 1G}\n" + vm.document("a", " scsi2: {disk: pg}") +
			vm.document("b", " net1: virtio,bridge=vmbr7") + vm.document("c", "node: [pve1]"))
		reply := s.onNode(api.VerbDrain, "pve1")
		s.want("the moves", moves(reply), "a>pve2, pve3 (scsi2 holds a local volume", "b>pve2, pve3 (the node has no bridge vmbr7", "c>there is no other node")
		s.want("the notes", fmt.Sprint(reply.Notes), "500")
		s.want("the status", s.Await("vm b", status.Unplaced).Message, "cannot leave pve1", "vmbr7")
		s.Apply(vm.document("d", "node: pve1"))
		s.want("a new guest's status", s.Await("vm d", status.Unplaced).Next, "pvectl undrain pve1")

		s.Patience = 5 * time.Minute
		s.Sim.SetBridges("pve3", "vmbr0", "vmbr7")
		s.want("its node", s.Await("vm b", status.Converged).Node, "pve3")
		s.onNode(api.VerbUndrain, "pve1")
		s.Converge(images)
		if _, err := rig.Call[api.NodeReply](s.Rig, api.VerbDrain, api.NodeRequest{Node: "pve9"}); err == nil || !strings.Contains(err.Error(), "pve1, pve2, pve3") {
			s.T.Errorf("an unknown node gives %v", err)
		}
	})
}

func TestNodesAreDrainedOneAfterAnother(t *testing.T) {
	forBoth(t, func(s site, k kind) {
		s.Converge(k.db(3))
		s.markAll(k, 3)
		for _, c := range []struct {
			verb        api.Verb
			node, nodes string
		}{
			{api.VerbDrain, "pve1", "pve2 pve2 pve3"}, {api.VerbDrain, "pve2", "pve3 pve3 pve3"},
			{api.VerbUndrain, "pve1", "pve1 pve3 pve3"}, {api.VerbDrain, "pve3", "pve1 pve1 pve1"},
			{api.VerbUndrain, "pve3", "pve1 pve1 pve3"}, {api.VerbUndrain, "pve2", "pve1 pve2 pve3"},
		} {
			s.onNode(c.verb, c.node)
			s.Converge(images)
			s.want(fmt.Sprint("the nodes after ", c.verb, " ", c.node), s.nodes(k, 3), c.nodes)
		}
		s.wantServing(k, 3, 3)
	})
}

func TestAGuestThatSomeoneMovesOntoADrainedNodeLeavesItAgain(t *testing.T) {
	run(t, func(s site) {
		s.Converge(vm.document("web", "node: pve1"))
		s.onNode(api.VerbDrain, "pve2")
		s.Must(s.Sim.Migrate(100, "pve2"))
		time.Sleep(30 * time.Second)
		s.Converge(images)
		s.want("its node", s.Guest("vm web").Node, "pve1")

		// A document that names a drained node moves nothing onto it.
		s.Apply(vm.document("web", "node: pve2"))
		s.want("its status", s.Await("vm web", status.Converged).Message, "on pve1 while pve2 is drained")
		s.onNode(api.VerbUndrain, "pve2")
		s.want("its node", s.Await("vm web", status.Converged).Node, "pve2")
	})
}

func TestAContainerLeavesWithItsHooks(t *testing.T) {
	run(t, func(s site) {
		hooks := s.logHooks()
		s.Converge(container.document("dns", logged, "node: pve1"))
		s.onNode(api.VerbDrain, "pve1")
		s.Converge(images)
		s.want("the hooks", hooks(), "afterStart dns create, beforeStop dns drain, afterStart dns restart")
	})
}
