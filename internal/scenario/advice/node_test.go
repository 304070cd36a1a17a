package advice

import (
	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

var twoNodes = pvesim.Options{Nodes: 2}

var nodeTroubles = []trouble{{
	name: "fits nowhere", reason: status.Unplaced, cluster: twoNodes,
	cause: func(s *site) {
		s.Sim.SetBridges("pve2", "vmbr0")
		s.change("node: [pve2]", " net0: virtio,bridge=vmbr1")
	},
	ways: []way{{byHand("mend that on one node", addBridge)}, {edit("name others in its document", "node: any")}},
}, {
	name: "cannot leave", reason: status.Unplaced, cluster: twoNodes,
	cause: func(s *site) {
		s.Sim.SetBridges("pve2", "vmbr0")
		s.start(" net0: virtio,bridge=vmbr1")
		s.drain("pve1")
	},
	ways: []way{{byHand("mend that", addBridge)}, {run("pvectl undrain")}},
}, {
	name: "its node is drained", reason: status.Unplaced, cluster: twoNodes,
	cause: func(s *site) {
		s.drain("pve2")
		s.change("node: pve2")
	},
	ways: []way{{edit("name another node in its document", "node: pve1")}, {run("pvectl undrain")}},
}}

func addBridge(s *site) { s.Sim.SetBridges("pve2", "vmbr0", "vmbr1") }

func (s *site) drain(node string) {
	_, err := rig.Call[api.NodeReply](s.Rig, api.VerbDrain, api.NodeRequest{Node: node})
	s.Must(err)
}
