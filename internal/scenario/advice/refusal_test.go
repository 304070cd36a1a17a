package advice

import (
	"bytes"
	"net/http"

	"pve-operator/internal/pvesim"
)

// refusedDocument is a new VM that is refused for some lines, with the edits that mend it.
func refusedDocument(name string, lines []string, edits ...move) trouble {
	c := trouble{name: name, cause: func(s *site) { s.refusesChange(lines...) }}
	for _, e := range edits {
		c.ways = append(c.ways, way{e})
	}
	return c
}

const cloudInit = " ide2: {cloudinit: data}"

var refusals = []trouble{
	refusedDocument("hotplug", []string{" hotplug: disk,memory", " memory: 1G"}, edit("add (numa: true)", " $1")),
	refusedDocument("little memory", []string{" hotplug: memory", " numa: true", " memory: 512"}, edit(`less than (\d+) MiB; give it that much`, " memory: $1")),
	refusedDocument("odd memory", []string{" hotplug: memory", " numa: true", " memory: 1100"}, edit("round memory up", " memory: 1536")),
	refusedDocument("vcpus", []string{" vcpus: 4", " cores: 2"}, edit("lower vcpus", " vcpus: 2")),
	refusedDocument("32 bits", []string{" bios: ovmf", " cpu: kvm32"}, edit("name a 64-bit CPU", " cpu: host")),
	refusedDocument("boot order", []string{" boot: order=scsi0;net0"},
		edit("add that device", " net0: virtio,bridge=vmbr0"), edit("take it out of the order", " boot: order=scsi0")),
	refusedDocument("no cloud-init drive", []string{" ciuser: admin"},
		edit(`add one, as (ide2: {cloudinit:) STORAGE}`, " $1 data}"), edit("take (ciuser) out", " $1:")),
	refusedDocument("user snippet", []string{cloudInit, " ciuser: admin", ` cicustom: {user: {text: "#cloud-config"}}`},
		edit(`give that snippet as cicustom\.(\w+)`, ` cicustom: {$1: {text: "#cloud-config"}}`), edit("take (ciuser) out", " $1:")),
	refusedDocument("address without a NIC", []string{cloudInit, " ipconfig0: ip=dhcp"},
		edit("add that NIC", " net0: virtio,bridge=vmbr0"), edit("take (ipconfig0) out", " $1:")),
	refusedDocument("a check without the agent", []string{" agent:", "health: {exec: ['true']}"}, edit("write (agent: true) in config", " $1")),
	{
		name: "lxc.idmap", ref: dns,
		cause: func(s *site) {
			config := "hostname: dns\nunprivileged: 1\nrootfs: data:100/vm-100-disk-0.raw,size=1G\nmp0: data:100/vm-100-disk-1.raw,mp=/srv,size=1G\n"
			s.Must(s.Sim.Seed(pvesim.Seed{VMID: first, Container: true, Volumes: true, Config: config + "lxc.idmap: u 0 200000 65536\n"}))
			s.markData()
			s.write("", "vmid: 100", " onboot: true", " lxc.idmap: u 0 200000 65536")
			s.refuses("pvectl apply -f - --adopt")
		},
		ways: []way{{
			byHand("leave it out", func(s *site) { s.write("", " lxc.idmap:") }), again(""), inForce("onboot", "1"),
			byHand("/etc/pve/lxc/VMID.conf, where it is left alone", func(s *site) {
				if config, err := s.Sim.Do(http.MethodGet, s.path(first)+"/config"); !bytes.Contains(config, []byte("u 0 200000")) {
					s.T.Errorf("the line is gone from %s: %v", config, err)
				}
			}),
		}},
	}, {
		name: "rebuild a template", cause: func(s *site) { s.start("state: template"); s.refuses("pvectl rebuild vm web") },
		ways: []way{{byHand("apply its document under another name", func(s *site) {
			s.ref = other
			s.change("state: template")
		})}},
	}, {
		name: "another file system",
		cause: func(s *site) {
			s.start(cloudInit, " scsi1: {storage: data, size: 1G, mp: /srv}")
			s.refusesChange(" scsi1: {storage: data, size: 1G, mp: /srv, fs: xfs}")
		},
		ways: []way{{edit("leave fs as it was", " scsi1: {storage: data, size: 1G, mp: /srv}")}},
	}, {
		name: "a path twice", ref: dns,
		cause: func(s *site) {
			s.start()
			s.set("mp1", "data:1,mp=/opt")
			s.markData()
			s.Settle()
			s.refusesChange(" mp2: {storage: data, size: 1G, mp: /opt}")
		},
		ways: []way{
			{edit(`describe that volume, as (\w+)`, " mp2:", " $1: {storage: data, size: 1G, mp: /opt}")},
			{edit("use another path", " mp2: {storage: data, size: 1G, mp: /mnt}")},
		},
	}, {
		name: "adopt another kind", ref: dns,
		cause: func(s *site) { s.seed(first, "dns"); s.write("", "vmid: 100"); s.refuses("pvectl apply -f - --adopt") },
		ways:  []way{{edit("correct kind or vmid", "vmid: 101")}},
	}, {
		name: "adopt one of two",
		cause: func(s *site) {
			s.seed(first, "web")
			s.seed(300, "web")
			s.write("")
			s.refuses("pvectl apply -f - --adopt")
		},
		ways: []way{{byHand("give the vmid of the one to adopt", func(s *site) { s.write("", "vmid: 100") }), again("")}},
	}, {
		name: "a local ISO in the way of a migration", cluster: threeNodes,
		cause: func(s *site) {
			s.AddImage("pve1", "tools.iso", "tools")
			s.start()
			stop(s)
			s.set("ide0", "local:iso/tools.iso,media=cdrom")
			s.refusesChange("node: pve2")
		},
		ways: []way{{byHand("empty the drive", func(s *site) { s.set("ide0", "none,media=cdrom") }), again("")}},
	}, {
		name: "free a volume of a protected guest",
		cause: func(s *site) {
			s.start()
			s.change(" scsi2: {storage: data, size: 1G}")
			s.Settle()
			s.change(" scsi2:")
			s.Settle()
			s.set("protection", "1")
			s.refuses("pvectl delete volume " + s.volume("unused0"))
		},
		ways: []way{{byHand("lift the protection first", func(s *site) { s.set("protection", "0") }), again("")}},
	}, {
		name: "quota", ref: dns, cause: func(s *site) { s.refusesChange(" mp0: {storage: data, size: 1G, mp: /srv, quota: true}") },
		ways: []way{{edit("leave quota out", " mp0: {storage: data, size: 1G, mp: /srv}")}},
	}, {
		name: "shrink", cause: func(s *site) { s.start(); s.refusesChange(" scsi1: {storage: data, size: 512M}") },
		ways: []way{{edit(`set size to (\S+) or more`, " scsi1: {storage: data, size: $1}")}},
	}, {
		name: "vmid", cause: func(s *site) { s.start(); s.refusesChange("vmid: 200") },
		ways: []way{{edit(`set vmid to (\d+)`, "vmid: $1")}},
	}, {
		name: "its name is taken", cause: func(s *site) { s.seed(first, "web"); s.refusesChange() },
		ways: []way{{adopt("to take it over")}, {edit("give a vmid", "vmid: 200")}},
	}, {
		name: "a template again", cause: func(s *site) { s.start("state: template"); s.refusesChange("state: running") },
		ways: []way{{edit("set (state: template)", "$1")}},
	}, {
		name: "a snapshot in the way of a migration", cluster: threeNodes,
		cause: func(s *site) { s.start(); s.post("/snapshot", "snapname", "before"); s.refusesChange("node: pve2") },
		ways:  []way{{edit(`keep (node: \w+)`, "$1")}, {byHand("delete the snapshot", deleteSnapshot), again("")}},
	}, {
		name: "delete with data", cause: func(s *site) { s.start(); s.refuses("pvectl delete vm web") },
		ways: []way{{again("add (--keep-data)")}},
	}, {
		name:  "delete when protected",
		cause: func(s *site) { s.start(" protection: true"); s.refuses("pvectl delete vm web --keep-data") },
		ways:  []way{{edit("set (protection: false) in its document first", " $1"), again("")}},
	}, {
		name:  "delete a template",
		cause: func(s *site) { s.start("state: template"); s.refuses("pvectl delete vm web --keep-data") },
		ways:  []way{{run("pvectl release")}},
	}, {
		name: "delete a replicated guest", cluster: withZFS,
		cause: func(s *site) { s.startReplicated(); s.refuses("pvectl delete vm web --keep-data") },
		ways:  []way{{byHand("remove the job in Proxmox first", removeReplication), again("")}},
	}, {
		name: "release a Disk in use", ref: pg,
		cause: func(s *site) { s.write(web, " scsi2: {disk: pg}"); s.start(); s.refuses("pvectl release disk pg") },
		ways:  []way{{editOf(web, "take it out of that document first", " scsi2:"), again("")}},
	}, {
		name:  "no previous disk",
		cause: func(s *site) { s.publish(2); s.start(); s.refuses("pvectl rollback vm web") },
		ways:  []way{{editOf(osImage, "pin the Image to the file that you want", "pin: os-1.raw"), bootsVersion1}},
	}, {
		name:  "no previous disk, and it does not follow",
		cause: func(s *site) { s.publish(2); s.start("onNewImage: ignore"); s.refuses("pvectl rollback vm web") },
		ways:  []way{{editOf(osImage, "pin the Image to the file that you want", "pin: os-1.raw"), run("pvectl rebuild"), bootsVersion1}},
	}, {
		name:  "restart a stopped guest",
		cause: func(s *site) { s.start(); stop(s); s.Settle(); s.refuses("pvectl restart vm web") },
		ways: []way{
			{byHand("start it in Proxmox", func(s *site) { s.post("/status/start") }), again("")},
			{edit("set (state: running)", "$1"), again("")},
		},
	}, {
		name: "rebuild without an image",
		cause: func(s *site) {
			s.start("onNewImage:", " scsi0: {storage: data, size: 1G}", " agent:", "health:")
			s.refuses("pvectl rebuild vm web")
		},
		ways: []way{{edit("add image: to its boot disk first", " scsi0: {image: os, storage: data, size: 1G}"), again(""), bootsVersion1}},
	},
}
