package advice

import (
	"net/http"

	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
)

var root = pvesim.FileSystem{Slot: "scsi0", Path: "/", Type: "ext4"}

var volumeTroubles = []trouble{{
	name: "efitype", reason: status.Unsupported,
	cause: func(s *site) {
		s.start("restart: auto", " bios: ovmf", " efidisk0: {storage: data, efitype: 2m}")
		s.change(" efidisk0: {storage: data, efitype: 4m}")
	},
	ways: []way{{
		edit("give the volume a name", " efidisk0: {name: old, storage: data, efitype: 4m}"),
		byHand("once that is applied", (*site).Settle),
		edit("give it another", " efidisk0: {name: new, storage: data, efitype: 4m}"),
		inForce("efidisk0", "efitype=4m"),
	}},
}, {
	name: "efitype of a named volume", reason: status.Unsupported,
	cause: func(s *site) {
		s.start("restart: auto", " bios: ovmf", " efidisk0: {name: old, storage: data, efitype: 2m}")
		s.change(" efidisk0: {name: old, storage: data, efitype: 4m}")
	},
	ways: []way{{edit("give the volume another name", " efidisk0: {name: new, storage: data, efitype: 4m}"), inForce("efidisk0", "efitype=4m")}},
}, {
	name: "protected", reason: status.Unsupported,
	cause: func(s *site) { s.start(); s.set("protection", "1"); s.change(" scsi1:") },
	ways: []way{
		{byHand("lift it", func(s *site) { s.set("protection", "0") })},
		{edit("name protection in the document", " protection: true")},
	},
}, {
	name: "a snapshot in the way of a move", reason: status.Unsupported,
	cause: func(s *site) {
		s.start()
		s.post("/snapshot", "snapname", "before")
		s.change(" scsi1: {storage: fast, size: 1G}")
	},
	ways: []way{
		{byHand("delete the snapshot", deleteSnapshot)},
		{edit("name the present storage", " scsi1: {storage: data, size: 1G}")},
	},
}, {
	name: "mounted", reason: status.DetachPending,
	cause: func(s *site) {
		s.start()
		s.Sim.SetFileSystems(first, root, pvesim.FileSystem{Slot: "scsi1", Path: "/srv", Type: "ext4"})
		s.change(" scsi1:")
	},
	ways: []way{{byHand("unmount it in the guest", func(s *site) { s.Sim.SetFileSystems(first, root) })}, {run("pvectl restart")}},
}, {
	name: "not let go", reason: status.DetachPending,
	cause: func(s *site) {
		s.publish(2, pvesim.WordNoUnplug)
		s.start(" virtio1: {storage: data, size: 1G}")
		s.change(" virtio1:")
	},
	ways: []way{{run("pvectl restart")}},
}, {
	name: "grown behind its config", reason: status.RootNeeded,
	cause: func(s *site) {
		s.start()
		s.Must(s.Sim.GrowVolume(first, "scsi1", 2<<30))
		s.change(" scsi1: {storage: data, size: 2G}")
	},
	ways: []way{{run("qm rescan")}},
}, {
	name: "vmdk", reason: status.RootNeeded,
	cause: func(s *site) {
		s.start(" scsi1: {storage: data, size: 1G, format: vmdk}")
		s.change(" scsi1: {storage: data, size: 2G}")
	},
	ways: []way{{run("qm disk move")}},
}, {
	name: "grown by hand", reason: status.SizeMismatch,
	cause: func(s *site) {
		s.start()
		s.AsRoot(http.MethodPut, s.path(first)+"/resize", "disk", "scsi1", "size", "3G")
	},
	ways: []way{{edit(`set size to (\S+) or more`, " scsi1: {storage: data, size: $1}")}},
}, {
	name: "file system", reason: status.SizeMismatch, ref: dns,
	cause: func(s *site) {
		s.start()
		s.Sim.NextTask("resize", pvesim.Fate{FileSystemFails: true})
		s.change(" mp0: {storage: data, size: 2G, mp: /srv}")
	},
	ways: []way{{edit("raise its size again", " mp0: {storage: data, size: 3G, mp: /srv}")}, {run("pvectl retry")}},
}, {
	name: "freed by hand", reason: status.VolumeMissing,
	cause: func(s *site) { s.start(); s.backUp(); s.set("delete", "scsi1"); s.set("delete", "unused0") },
	ways: []way{
		{byHand("restore it", func(s *site) { stop(s); s.restore() })},
		{edit("give it another name in the document", " scsi1: {name: blank, storage: data, size: 1G}")},
	},
}, {
	name: "given to another guest", reason: status.VolumeMissing,
	cause: func(s *site) {
		s.start()
		s.seed(300, "theirs")
		stop(s)
		s.post("/move_disk", "disk", "scsi1", "target-vmid", "300", "target-disk", "scsi5")
	},
	ways: []way{{byHand(`attach it to (\w+)`, func(s *site) {
		s.AsRoot(http.MethodPost, s.path(300)+"/status/stop")
		s.AsRoot(http.MethodPost, s.path(300)+"/move_disk", "disk", "scsi5", "target-vmid", "100", "target-disk", s.said[1])
	})}},
}, {
	name: "freed under a running guest", reason: status.VolumeMissing,
	cause: func(s *site) {
		s.start(" scsi2: {storage: data, size: 1G}")
		s.AsRoot(http.MethodDelete, "/nodes/pve1/storage/data/content/"+s.volume("scsi2"))
		s.publish(2)
	},
	ways: []way{{edit(`take (\w+) out of its document`, " $1:"), then(status.VolumeMissing), run("pvectl delete volume")}},
}, {
	name: "the volume of a Disk", reason: status.VolumeConflict,
	cause: func(s *site) {
		s.write(pg)
		s.start()
		s.markDisk()
		s.change(" scsi2: {volume: '" + s.Status(pg).Volume + "'}")
	},
	ways: []way{{edit(`name the Disk, as ({disk:) NAME}`, " scsi2: $1 pg}")}},
}, {
	name: "in use by a stranger", reason: status.VolumeConflict,
	cause: func(s *site) {
		s.start()
		s.seed(300, "theirs")
		s.change(" scsi2: {volume: 'data:300/vm-300-disk-1.raw'}")
	},
	ways: []way{{byHand("detach it there first", func(s *site) {
		s.AsRoot(http.MethodPut, s.path(300)+"/config", "delete", "scsi1")
	})}},
}, {
	name: "disabled", reason: status.StorageUnusable,
	cause: func(s *site) {
		s.AsRoot(http.MethodPut, "/storage/fast", "disable", "1")
		changed(" scsi2: {storage: fast, size: 1G}")(s)
	},
	ways: []way{{byHand("enable the storage", func(s *site) { s.AsRoot(http.MethodPut, "/storage/fast", "disable", "0") })}},
}, {
	name: "boot disk", reason: status.VolumeMissing,
	cause: func(s *site) { s.start(); stop(s); s.set("delete", "scsi0"); s.set("delete", "unused0") },
	ways:  []way{{run("pvectl rebuild")}},
}, {
	name: "restored without a mount point", reason: status.VolumeMissing, ref: dns,
	cause: func(s *site) {
		s.start(" mp0: {storage: data, size: 1G, mp: /srv, backup: false}")
		s.backUp()
		stop(s)
		s.restore()
	},
	ways: []way{{adopt("to go on with what it holds now")}},
}, {
	name: "no such id", reason: status.VolumeMissing,
	cause: func(s *site) {
		s.AsRoot(http.MethodPost, "/nodes/pve1/storage/data/content", "vmid", "300", "filename", "vm-300-disk-0.raw", "size", "1G")
		changed(" scsi2: {volume: 'data:300/vm-300-disk-7.raw'}")(s)
	},
	ways: []way{{edit("correct the id", " scsi2: {volume: 'data:300/vm-300-disk-0.raw'}")}},
}, {
	name: "an ISO is gone", reason: status.VolumeMissing,
	cause: func(s *site) {
		s.AddImage("pve1", "tools.iso", "tools")
		s.start()
		stop(s)
		s.set("ide0", "local:iso/tools.iso,media=cdrom")
		s.post("/status/start")
		s.Settle()
		s.RemoveFile("pve1", "local:iso/tools.iso")
		s.publish(2)
	},
	ways: []way{
		{byHand("put the file back", func(s *site) { s.AddImage("pve1", "tools.iso", "tools") })},
		{byHand(`empty the drive (\w+)`, func(s *site) { s.set(s.said[1], "none,media=cdrom") })},
	},
}, {
	name: "moved by hand", reason: status.VolumeConflict,
	cause: func(s *site) { s.start(); s.post("/move_disk", "disk", "scsi1", "storage", "fast", "delete", "1") },
	ways: []way{
		{edit(`set its storage to (\w+) in the document`, " scsi1: {storage: $1, size: 1G}")},
		{byHand("move it back", func(s *site) { s.post("/move_disk", "disk", "scsi1", "storage", "data", "delete", "1") })},
	},
}, {
	name: "in another slot", reason: status.VolumeConflict,
	cause: func(s *site) { s.start(); s.reslot("scsi1", "scsi2") },
	ways: []way{
		{byHand("put it back in Proxmox", func(s *site) { s.reslot("scsi2", "scsi1") })},
		{adopt("make the document say what each slot holds now", " scsi1:", " scsi2: {storage: data, size: 1G}")},
	},
}, {
	name: "a slot is taken", reason: status.VolumeConflict,
	cause: func(s *site) {
		s.write(pg)
		s.start()
		s.set("scsi2", "data:1")
		s.markData()
		s.change(" scsi2: {disk: pg}")
	},
	ways: []way{
		{byHand("detach it in Proxmox", func(s *site) { s.set("delete", "scsi2") })},
		{edit("use another slot", " scsi2:", " scsi3: {disk: pg}")},
	},
}, {
	name: "rolled back to a snapshot", reason: status.OriginMismatch,
	cause: func(s *site) {
		s.start()
		s.post("/snapshot", "snapname", "before")
		s.publish(2)
		s.Settle()
		s.post("/snapshot/before/rollback")
	},
	ways: []way{{adopt("to keep it as data")}, {run("pvectl rebuild")}},
}, {
	name: "unknown", reason: status.StorageUnusable, cause: changed(" scsi2: {storage: dtaa, size: 1G}"),
	ways: []way{{edit("correct the name", " scsi2: {storage: data, size: 1G}")}},
}, {
	name: "content", reason: status.StorageUnusable, cause: changed(" scsi2: {storage: local, size: 1G}"),
	ways: []way{
		{edit("name another storage", " scsi2: {storage: data, size: 1G}")},
		{byHand("add that content type to it", func(s *site) { s.AsRoot(http.MethodPut, "/storage/local", "content", "import,images") })},
	},
}, {
	name: "full", reason: status.StorageUnusable,
	cause: func(s *site) { s.Sim.SetFree("pve1", "fast", 0); changed(" scsi2: {storage: fast, size: 1G}")(s) },
	ways: []way{
		{byHand("free some space", func(s *site) { s.Sim.SetFree("pve1", "fast", -1) })},
		{edit("name another storage", " scsi2: {storage: data, size: 1G}")},
	},
}}

// reslot moves a drive to another slot, with all its options.
func (s *site) reslot(from, to string) {
	g, _ := s.Sim.Guest(first)
	s.Must(s.Sim.Edit(first, map[string]string{from: "", to: g.Config[from]}))
}

var diskTroubles = []trouble{{
	name: "its holder runs", reason: status.VolumeConflict, ref: pg,
	cause: func(s *site) {
		s.start()
		s.markDisk()
		s.AsRoot(http.MethodPost, s.path(s.Status(pg).VMID)+"/status/start")
		s.change("size: 2G")
	},
	ways: []way{{run("qm stop")}},
}, {
	name: "its holder's notes", reason: status.MarkLost, ref: pg,
	cause: func(s *site) {
		s.start()
		s.markDisk()
		s.AsRoot(http.MethodPut, s.path(s.Status(pg).VMID)+"/config", "description", "mine now")
	},
	ways: []way{{adopt("apply the Disk")}},
}, {
	name: "a Disk is freed", reason: status.VolumeMissing, ref: pg,
	cause: func(s *site) {
		s.start()
		s.AsRoot(http.MethodDelete, "/nodes/pve1/storage/data/content/"+s.Status(pg).Volume)
		s.change("size: 2G")
	},
	ways: []way{{byHand("delete the Disk and apply it again", func(s *site) {
		s.run("pvectl delete disk pg --wait")
		s.leaves = false
		s.apply()
	})}},
}, {
	name: "in a stranger", reason: status.DiskUnavailable, ref: pg,
	cause: func(s *site) {
		s.start()
		s.seed(first, "theirs")
		s.set("scsi2", s.Status(pg).Volume)
		s.markData()
		s.Settle()
		s.change("size: 2G")
	},
	ways: []way{
		{byHand("detach it", func(s *site) { s.set("delete", "scsi2") })},
		{byHand("grow it there", func(s *site) { s.AsRoot(http.MethodPut, s.path(first)+"/resize", "disk", "scsi2", "size", "2G") })},
	},
}, {
	name: "not made yet", reason: status.DiskUnavailable,
	cause: func(s *site) { s.start(); s.write(pg, "storage: dtaa"); s.change(" scsi2: {disk: pg}") },
	ways:  []way{{run("pvectl describe"), editOf(pg, "correct the name", "storage: data")}},
}, {
	name: "a stranger's volume", reason: status.NotOurs, ref: pg,
	cause: func(s *site) {
		s.seed(first, "web")
		volume := s.volume("scsi1")
		s.set("delete", "scsi1")
		s.change("storage:", "size:", "volume: "+volume)
	},
	ways: []way{{byHand("adopt that guest first", func(s *site) { s.write(web, " scsi1:"); s.apply("--adopt") })}},
}, {
	name: "still in a document", reason: status.DiskUnavailable, ref: pg,
	cause: func(s *site) {
		s.write(web)
		s.Converge(s.text())
		s.markData()
		s.change("storage:", "size:", "volume: "+s.volume("scsi1"))
	},
	ways: []way{
		{editOf(web, "take it out of that document", " scsi1:")},
		{editOf(web, "name the Disk in its place", " scsi1: {disk: pg}")},
	},
}}
