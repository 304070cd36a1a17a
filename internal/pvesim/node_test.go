package pvesim_test

import (
	"testing"

	"pve-operator/internal/pvesim"
)

func TestTheNextVMIDStaysInItsRange(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		s.ok(s.SetVMIDRange(500, 501))
		s.says(s.ask(pvesim.PowerlessToken, "pve1", "/cluster/nextid"), `"500"`, true)
		s.add(500, false, "", "name: a")
		s.says(s.ask(pvesim.PowerlessToken, "pve1", "/cluster/nextid"), "unable to get any free VMID in range [500, 501]", true)
		s.says(s.ask(pvesim.PowerlessToken, "pve1", "/cluster/nextid?vmid=900"), `"900"`, true)
		s.says(s.ask(pvesim.AuditorToken, "pve1", "/cluster/options"), `"next-id":{"lower":"500","upper":"501"}`, true)
		s.says(s.ask(pvesim.PowerlessToken, "pve1", "/cluster/options"), "next-id", false)
	})
}

func TestANodeReportsItsOwnBridgesAndMemory(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		const token, bridges = pvesim.PowerlessToken, "/nodes/pve2/network?type=any_bridge"
		s.SetBridges("pve2", "lan", "dmz")
		s.says(s.ask(token, "pve1", bridges), `"data":[]`, true)
		s.ok(s.Grant(token, "/sdn/zones/localnetwork/lan", "SDN.Use"))
		s.says(s.ask(token, "pve1", bridges), `"iface":"lan"`, true)
		s.says(s.ask(token, "pve1", bridges), `"iface":"dmz"`, false)

		s.SetNodeMemory("pve1", 8<<30)
		s.add(100, true, "", "memory: 1024")
		s.says(s.ask(pvesim.AuditorToken, "pve1", "/nodes"), `"maxmem":8589934592,"mem":1073741824`, true)
	})
}

func TestUserDataShowsAPasswordHashAsItWasSent(t *testing.T) {
	onSite(t, pvesim.Release9, func(s site) {
		const hash, userData = "$5$salt$hash", "/nodes/pve1/qemu/100/cloudinit/dump?type=user"
		s.add(100, false, "", "memory: 64")
		s.ok(s.root("PUT /nodes/pve1/qemu/100/config cipassword=" + hash))
		s.says(s.ask(pvesim.AdminToken, "pve1", userData), `\npassword: `+hash+`\n`, true)
		s.says(s.ask(pvesim.AuditorToken, "pve1", userData), `\npassword: **********\n`, true)
	})
}

func TestTheAgentReportsTheFileSystemsThatATestSets(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		b.boot("system", "virtio1", "data:1,serial=pg")
		b.SetFileSystems(100, pvesim.FileSystem{Slot: "virtio1", Path: "/srv", Type: "xfs", Used: 5})
		got := b.call("GET", vm100+"/agent/get-fsinfo").Data
		contains(t, "disk", got, `"serial":"pg"`)
		contains(t, "row", got, `"name":"vda","total-bytes":1073741824,"type":"xfs","used-bytes":5`)
		b.SetFileSystems(100)
		contains(t, "root", b.call("GET", vm100+"/agent/get-fsinfo").Data, `"name":"sda1"`)
	})
}
