package advice

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

var (
	threeNodes = pvesim.Options{Nodes: 3}
	withZFS    = pvesim.Options{Nodes: 3, Storages: pvesim.BlockStorages()}
)

var addToList = byHand(`add "(.*)" to (\S+) on pve1`, func(s *site) { s.Must(os.WriteFile(s.said[2], []byte(s.said[1]+"\n"), 0o644)) })

var guestTroubles = []trouble{{
	name: "guest", reason: status.Paused,
	cause: func(s *site) { s.start(); s.run("pvectl pause vm web"); s.change(" onboot: true") },
	ways:  []way{{run("pvectl resume")}},
}, {
	name: "all", reason: status.Paused,
	cause: func(s *site) { s.start(); s.run("pvectl pause --all"); s.change(" onboot: true") },
	ways:  []way{{run("pvectl resume")}},
}, {
	name: "cores", reason: status.RestartNeeded, cause: changed(" cores: 2"),
	ways: []way{{run("pvectl restart")}},
}, {
	name: "unprivileged", reason: status.RecreateNeeded, ref: dns, cause: changed(" unprivileged: false"),
	ways: []way{{run("pvectl rebuild")}},
}, {
	name: "args", reason: status.RootNeeded, cause: func(s *site) { s.start("restart: auto"); s.change(" args: -no-hpet -S") },
	ways: []way{{run("qm set")}},
}, {
	name: "features", reason: status.RootNeeded, ref: dns,
	cause: func(s *site) { s.start("restart: auto"); s.change(" features: {nesting: true, keyctl: true}") },
	ways:  []way{{run("pct set")}, {addToList}},
}, {
	name: "bind mount", reason: status.RootNeeded, ref: dns,
	cause: func(s *site) { s.change(" mp5: {volume: '" + s.NodeFolder("our films") + "', mp: /films}") },
	ways:  []way{{run("pct set")}, {addToList}},
}, {
	name: "link", reason: status.RootNeeded, ref: dns,
	cause: func(s *site) {
		media := s.NodeFolder("media")
		s.Must(os.Symlink(s.NodeFolder("media/2026"), media+"/latest"))
		s.Allow("pve1", "path "+media)
		s.change(" mp5: {volume: " + media + "/latest, mp: /films}")
	},
	ways: []way{{edit(`write "(.*)" in the document`, " mp5: {volume: $1, mp: /films}")}},
}, {
	name: "open list", reason: status.RootNeeded, ref: dns,
	cause: func(s *site) {
		s.Allow("pve1", "device /dev/null")
		s.Must(os.Chmod(s.ListFile("pve1"), 0o666))
		s.change(" dev0: /dev/null")
	},
	ways: []way{{run("pct set")}, {byHand(`give (\S+) the owner root, and a mode such as .*0644`, func(s *site) { s.Must(os.Chmod(s.said[1], 0o644)) })}},
}, {
	name: "template", reason: status.RootNeeded,
	cause: func(s *site) {
		s.Sim.NextTask("qmtemplate", pvesim.StorageBusy)
		s.change("state: template", " scsi1:")
	},
	ways: []way{{run("qm template")}},
}, {
	name: "before a rebuild", reason: status.PendingChanges,
	cause: func(s *site) { s.start(); s.set("sockets", "2"); s.publish(2) },
	ways: []way{
		{byHand("restart the guest yourself", func(s *site) { s.post("/status/reboot") })},
		{byHand("revert them in Proxmox", func(s *site) { s.set("revert", "sockets") })},
	},
}, {
	name: "before an adoption", reason: status.PendingChanges,
	cause: func(s *site) { s.seed(first, "web"); s.set("sockets", "2"); s.write(""); s.apply("--adopt") },
	ways: []way{
		{byHand("restart the guest", func(s *site) { s.post("/status/reboot") })},
		{byHand("revert them in Proxmox", func(s *site) { s.set("revert", "sockets") })},
	},
}, {
	name: "left by a backup", reason: status.Locked,
	cause: func(s *site) { s.start(); s.Must(s.Sim.SetLock(first, "backup")); s.change(" onboot: true") },
	ways:  []way{{run("qm unlock")}},
}, {
	name: "a backup runs", reason: status.Locked,
	cause: func(s *site) {
		s.start()
		finish, err := s.Sim.BeginBackup(first)
		s.Must(err)
		s.undo = func() {
			_, err := finish()
			s.Must(err)
		}
		s.change(" onboot: true")
	},
	ways: []way{{byHand("wait for the task to end", undo)}, {byHand("if none is running", undo), run("qm unlock")}},
}, {
	name: "container", reason: status.Locked, ref: dns,
	cause: func(s *site) { s.start(); s.Must(s.Sim.SetLock(first, "snapshot")); s.change(" onboot: true") },
	ways:  []way{{run("pct unlock")}},
}, {
	name: "node down", reason: status.Unreachable, cluster: threeNodes,
	cause: func(s *site) { s.start("node: pve2"); s.Sim.StopNode("pve2") },
	ways:  []way{{byHand("bring the node back", func(s *site) { s.Sim.ReturnNode("pve2") })}},
}, {
	name: "no such node", reason: status.Unreachable, cause: created("node: pve9"),
	ways: []way{{edit("correct node in the document", "node: pve1")}},
}, {
	name: "out of its pool", reason: status.Forbidden, cause: leaveThePool,
	ways: []way{
		{byHand("put it back in a pool", func(s *site) { s.Must(s.Sim.MoveToPool("prod", first)) })},
	},
}, {
	name: "its vmid is taken", reason: status.NotOurs,
	cause: func(s *site) {
		s.run("pvectl pause --all")
		s.change("vmid: 100")
		s.seed(first, "theirs")
		s.run("pvectl resume --all")
	},
	ways: []way{{adopt("to take it over")}, {edit("choose another vmid", "vmid: 200")}},
}, {
	name: "a second store", reason: status.OtherStore,
	cause: func(s *site) { s.start(); s.RestartEmpty(); s.change(" onboot: true") },
	ways:  []way{{adopt("gone for good")}, {run("pvectl release")}},
}, {
	name: "notes overwritten", reason: status.MarkLost,
	cause: func(s *site) { s.start(); s.set("description", "mine now") },
	ways:  []way{{adopt("if it is the same guest")}, {run("pvectl release")}},
}, {
	name: "destroyed", reason: status.GuestGone,
	cause: func(s *site) { s.start(); s.backUp(); stop(s); s.remove("") },
	ways:  []way{{byHand("restore it from a backup", (*site).restore)}, {run("pvectl rebuild")}},
}, {
	name: "password", reason: status.SecretMissing,
	cause: func(s *site) { s.change(" ide2: {cloudinit: data}", " cipassword: {secret: admin}") },
	ways: []way{{byHand("put a file of that name in the orchestrator's secrets folder", func(s *site) { s.AddSecret("admin", "secret") })},
		{byHand("pvectl secret set admin", func(s *site) {
			_, err := rig.Call[api.SecretReply](s.Rig, api.VerbSecret, api.SecretRequest{Set: "admin", Value: "secret"})
			s.Must(err)
		})}},
}, {
	name: "stored by an earlier release", reason: status.SnippetFormats,
	cause: func(s *site) {
		s.start(" scsi1:", " ide2: {cloudinit: data}", snippet("partition: none"))
		s.write("", " scsi1: {storage: data, size: 1G}")
		s.storeUnchecked("scsi1", map[string]string{"storage": "data", "size": "1G"})
		s.markData()
		s.publish(2)
	},
	ways: []way{{edit(`write (partition: \w+).*apply the document again`, snippet("$1"))}},
}, {
	name: "missing", reason: status.HookFailed, cause: created("hooks: {beforeStop: drain}"),
	ways: []way{
		{byHand("mend the hook", func(s *site) { s.AddHook("drain", "true") })},
		{edit("take it out of the document", "hooks:")},
	},
}, {
	name: "fails", reason: status.HookFailed,
	cause: func(s *site) { s.AddHook("drain", "false"); s.start("hooks: {beforeStop: drain}"); s.publish(2) },
	ways:  []way{{byHand("mend the hook", func(s *site) { s.AddHook("drain", "true") })}},
}, {
	name: "bridge", reason: status.Unsupported, cause: created(" net0: virtio,bridge=vmbr7"),
	ways: []way{
		{edit("correct net0", " net0: virtio,bridge=vmbr0")},
		{byHand("add the bridge", func(s *site) { s.Sim.SetBridges("pve1", "vmbr0", "vmbr7") })},
	},
}, {
	name: "pool", reason: status.Unsupported, cause: created("pool: prod"),
	ways: []way{{edit("correct pool", "pool:")}, {run("pveum pool add")}},
}, {
	name: "CPUs", reason: status.Unsupported, cause: created(" cores: 128"),
	ways: []way{{edit("lower cores", " cores: 2")}},
}, {
	name: "clone", reason: status.Unsupported, cause: created("create: {clone: 300, full: true}", "onNewImage:", " scsi0:", " scsi1:"),
	ways: []way{{byHand("make that guest", func(s *site) { s.seed(300, "source") })}},
}, {
	name: "linked clone", reason: status.Unsupported,
	cause: func(s *site) {
		s.seed(300, "source")
		s.AsRoot(http.MethodPost, s.path(300)+"/status/stop")
		s.change("create: {clone: 300, full: false}", "onNewImage:", " scsi0:", " scsi1:")
	},
	ways: []way{
		{edit("set create.full", "create: {clone: 300, full: true}")},
		{byHand("make it a template", func(s *site) { s.AsRoot(http.MethodPost, s.path(300)+"/template") })},
	},
}, {
	name: "long notes", reason: status.Unsupported,
	cause: func(s *site) { s.start(); s.setNotes(strings.Repeat("x", 7000)); s.publish(2) },
	ways:  []way{{byHand("shorten its notes", func(s *site) { s.setNotes("short") })}},
}, {
	name: "a write keeps failing", reason: status.StepFailed,
	cause: func(s *site) { s.start(); s.fail("(PUT|POST) .*/config", "out of luck"); s.change(" onboot: true") },
	ways:  []way{{byHand("mend the cause", undo), run("pvectl retry")}},
}, {
	name: "fails", reason: status.ReplicationFailing, cluster: withZFS,
	cause: func(s *site) {
		s.startReplicated()
		s.Sim.StopNode("pve2")
		if s.Sim.Replicate(first) == nil {
			s.T.Fatal("the job ran without its target")
		}
	},
	ways: []way{{byHand("mend the cause", func(s *site) { s.Sim.ReturnNode("pve2") }), run("pvesr schedule-now")}},
}, {
	name: "disabled", reason: status.ReplicationFailing, cluster: withZFS,
	cause: func(s *site) {
		s.startReplicated()
		s.publish(2)
		s.Settle()
		s.AsRoot(http.MethodPut, "/cluster/replication/100-2", "disable", "1")
		s.publish(3)
	},
	ways: []way{
		{run("pvesr enable")},
		{byHand("remove the job", removeReplication)},
	},
}}

func snippet(partition string) string {
	return fmt.Sprintf(" cicustom: {vendor: {text: %q}}", "#cloud-config\nfs_setup: [{device: /dev/sdb, filesystem: ext4, "+partition+"}]\n")
}

func (s *site) startReplicated() {
	s.start(" scsi0: {image: os, storage: local-zfs, size: 1G}", " scsi1: {storage: local-zfs, size: 1G}")
	s.Must(s.Sim.AddReplication(first, "pve2"))
	time.Sleep(15 * rig.Survey)
}

// leaveThePool limits the token to a pool, and takes web out of that.
func leaveThePool(s *site) {
	s.start()
	s.Must(s.Sim.AddPool("prod", first))
	s.Must(s.Sim.Grant(rig.User, "/pool/prod", "VM.Audit", "Pool.Audit"))
	s.Sim.Revoke(rig.User, "/vms")
	s.AsRoot(http.MethodPut, "/pools/prod", "vms", "100", "delete", "1")
}

// storeUnchecked adds an option to web's stored document, as a release without today's checks did.
func (s *site) storeUnchecked(key string, value map[string]string) {
	s.Crash()
	ctx := s.T.Context()
	opened, err := store.Open(ctx, s.Conn, store.Options{})
	s.Must(err)
	table := store.NewTable[map[string]any](opened, "documents", 1)
	records, err := table.All(ctx)
	s.Must(err)
	records["VM/web"]["document"].(map[string]any)["config"].(map[string]any)[key] = value
	s.Must(table.Put(ctx, "VM/web", records["VM/web"]))
	s.Restart()
	s.Settle()
}

func removeReplication(s *site) {
	s.AsRoot(http.MethodDelete, "/cluster/replication/100-2")
	time.Sleep(15 * rig.Survey) // Proxmox removes it in the background.
}

// setNotes replaces the text above our block.
func (s *site) setNotes(text string) {
	_, block, _ := strings.Cut(s.Guest(web).Config["description"], "```")
	s.set("description", text+"\n```"+block)
}
