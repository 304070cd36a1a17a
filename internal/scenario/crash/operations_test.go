package crash

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// operation is one thing that the product does, from a settled cluster to another.
type operation struct {
	name    string
	cluster pvesim.Options
	// before are the documents of the settled cluster, which prepare may take further.
	// early makes what they need.
	before         string
	early, prepare func(*rig.Rig)
	// amended are applied over them, and have a change that waits for the operation.
	amended string

	// One of these begins it. Drain names a node.
	drain   string
	image   file
	apply   string
	command command

	// ends holds the reason of every guest and Disk afterwards.
	ends map[string]status.Reason
	// holds says what is in some volumes afterwards, by "KIND NAME SLOT". A data
	// volume holds the name of the place where it was before.
	holds map[string]string
	// frees is the data that is to go. All other data must stay, in one volume each.
	frees []string
	// replicated is the vmid of a guest whose replication must still work.
	replicated int
	// stopped is a guest that must not be started.
	stopped string
	// dies is true if a container stops after its start, as it does on brokenRoot.
	dies bool
	// tests is true if its Image has a test, which a lost store makes again.
	tests bool
}

type file struct{ name, text string }

type command struct {
	verb    api.Verb
	request api.ActionRequest
}

const images = `
kind: Image
name: os
match: os-*.raw
---
kind: Image
name: root
match: root-*.tar
`

const disk = `---
kind: Disk
name: pg
node: pve1
storage: data
size: 1G
`

const vm = `---
kind: VM
name: web
node: pve1
onNewImage: replace
health: {timeout: 3s}
config:
  agent: true
  net0: virtio,bridge=vmbr0
  scsi0: {image: os, storage: data, size: 1G, discard: on}
  scsi1: {storage: data, size: 1G, serial: own}
  ide2: {cloudinit: data}
`

const (
	usesDisk = "  scsi2: {disk: pg}\n"
	usesEFI  = "  bios: ovmf\n  efidisk0: {storage: data, efitype: 4m}\n"
)

const container = `---
kind: Container
name: dns
node: pve1
onNewImage: replace
config:
  net0: name=eth0,bridge=vmbr0,ip=dhcp
  rootfs: {image: root, storage: data, size: 1G}
  mp0: {name: zones, storage: data, size: 1G, mp: /var/lib/bind}
  mp1: {storage: data, size: 1G, mp: /var/log}
`

const fromISO = `{kind: Image, name: live, match: live-*.iso}
---
kind: VM
name: web
node: pve1
onNewImage: replace
restart: auto
config:
  agent: true
  boot: order=ide2
  ide2: {cdrom: live}
  scsi1: {storage: data, size: 1G}
`

// borrowed is a volume of a container that lend makes.
const borrowed = "  mp2: {volume: \"data:777/vm-777-disk-1.raw\", mp: /mnt}\n"

func lend(r *rig.Rig) {
	r.AsRoot(http.MethodPost, "/nodes/pve1/lxc", "vmid", "777", "ostemplate", "local:vztmpl/root-1.tar", "rootfs", "data:1", "mp0", "data:1,mp=/mnt", "unprivileged", "1")
	r.AsRoot(http.MethodPut, "/nodes/pve1/lxc/777/config", "delete", "mp0")
}

func underHA(documents string) string {
	return strings.Replace(documents, "config:", "ha: {state: started}\nconfig:", 1)
}

const protected = "  protection: true\n"

var (
	oldFiles     = []file{{"os-1.raw", "system 1"}, {"root-1.tar", "system 1"}}
	newDisk      = file{"os-2.raw", "system 2"}
	newRoot      = file{"root-2.tar", "system 2"}
	brokenDisk   = file{"os-2.raw", "system 2 " + pvesim.WordNoAgent}
	brokenRoot   = file{"root-2.tar", "system 2 " + pvesim.WordCrash}
	vmAndDisk    = images + disk + vm + usesDisk
	secondVM     = strings.Replace(vm, "name: web", "name: spare", 1)
	vmWithMounts = strings.NewReplacer("serial: own}", "serial: own, mp: /srv}", "{disk: pg}", "{disk: pg, mp: /var/lib/pg}", "config:", "restart: auto\nconfig:").Replace(vmAndDisk)
	vmWithEFI    = vmAndDisk + usesEFI
	vmUnderHA    = underHA(images + vm)
	containerDoc = images + container
)

func recreated(documents string) string {
	return strings.ReplaceAll(documents, "onNewImage: replace", "onNewImage: recreate")
}

// Options that no document names, which a recreation resets.
var (
	vmByHand        = byHand("vm web", "cpuunits", "200", "cpu", "kvm64", "net1", "e1000,bridge=vmbr0", "sata0", "none,media=cdrom", "protection", "1")
	containerByHand = byHand("container dns", "cpuunits", "200", "memory", "1024", "net1", "name=eth1,bridge=vmbr0", "protection", "1")
	// cloudInitByHand has a drive that an undo must make again, and a boot order in the legacy form.
	cloudInitByHand = byHand("vm web", "ide2", "data:cloudinit", "ciuser", "ops", "boot", "cdn", "bootdisk", "scsi0")
)

func byHand(ref string, pairs ...string) func(*rig.Rig) {
	return func(r *rig.Rig) {
		g := r.Guest(ref)
		r.AsRoot(http.MethodPut, fmt.Sprintf("/nodes/%s/%s/%d/config", g.Node, g.Type, g.VMID), pairs...)
		r.AsRoot(http.MethodPost, fmt.Sprintf("/nodes/%s/%s/%d/status/reboot", g.Node, g.Type, g.VMID))
		r.Settle()
	}
}

// privileged is a change that only a destroy can make, at the next recreation.
const privileged = "  unprivileged: false\n"

// destroying is the recreation of a container that parks its volumes and destroys it.
func destroying(name string, template file, reason status.Reason, system string) operation {
	return operation{
		name: name, before: recreated(containerDoc), amended: recreated(containerDoc) + privileged, image: template,
		ends: only("container dns", reason), holds: containerRuns(system),
	}
}

// withRootOnly gives an operation's container what only its node can set.
func withRootOnly(op operation) operation {
	const settings = "  mp3: {volume: /usr, mp: /mnt/usr, ro: true}\n  dev0: /dev/null\n  features: keyctl=1\n"
	for _, documents := range []*string{&op.before, &op.amended, &op.apply} {
		if strings.Contains(*documents, "kind: Container") {
			*documents += settings
		}
	}
	op.early = func(r *rig.Rig) { r.Allow("pve1", "path /usr", "device /dev/null", "feature keyctl") }
	return op
}

func ignoring(documents string) string {
	return strings.ReplaceAll(documents, "onNewImage: replace", "onNewImage: ignore")
}

func updatedTo(f file) func(*rig.Rig) {
	return func(r *rig.Rig) {
		f.add(r)
		r.Settle()
	}
}

// withdrawal is the way back of a stopped twin of a guest, from an image that has
// since failed on that guest. Its pause keeps the two apart.
func withdrawal(name, ref, document string, broken file, boot, data string) operation {
	kind, own, _ := strings.Cut(ref, " ")
	twin := kind + " cold"
	return operation{
		name: name, before: images + document + strings.Replace(document, "name: "+own, "name: cold\nstate: stopped", 1), stopped: twin,
		prepare: func(r *rig.Rig) {
			r.Do(api.VerbPause, rig.On(ref))
			updatedTo(broken)(r)
			r.Do(api.VerbPause, rig.On(twin))
			r.Do(api.VerbResume, rig.On(ref))
			r.Await(ref, status.RolledBack)
			r.Settle()
		},
		command: command{api.VerbResume, rig.On(twin)},
		ends:    map[string]status.Reason{ref: status.RolledBack, twin: status.RolloutHalted},
		holds:   map[string]string{twin + " " + boot: "system 1", twin + " " + data: twin + " " + data},
	}
}

func vmEnds(reason status.Reason) map[string]status.Reason {
	return map[string]status.Reason{"vm web": reason, "disk pg": status.Converged}
}

func only(ref string, reason status.Reason) map[string]status.Reason {
	return map[string]status.Reason{ref: reason}
}

func vmRuns(system string) map[string]string {
	return map[string]string{"vm web scsi0": system, "vm web scsi1": "vm web scsi1", "vm web scsi2": "vm web scsi2"}
}

func vmAloneRuns(system string) map[string]string {
	return map[string]string{"vm web scsi0": system, "vm web scsi1": "vm web scsi1"}
}

func containerRuns(system string) map[string]string {
	return map[string]string{"container dns rootfs": system, "container dns mp0": "container dns mp0", "container dns mp1": "container dns mp1"}
}

func deletion(ref string, keepData bool) command {
	request := rig.On(ref)
	request.KeepData, request.DeleteData = keepData, !keepData
	return command{api.VerbDelete, request}
}

// scaling changes the count of a fleet that has had two replicas.
func scaling(name, ref, document, slot string, from, to int) operation {
	count := func(replicas int) string {
		return strings.Replace(document, "node: pve1", fmt.Sprintf("node: any\nvmid: 200\nreplicas: %d", replicas), 1)
	}
	op := operation{name: name, before: images + count(2), amended: images + count(from), apply: count(to), ends: only(ref, status.Converged), holds: map[string]string{}}
	for i := 1; i <= max(to, 2); i++ {
		replica := fmt.Sprint(ref, "-", i)
		if op.ends[replica] = status.Converged; i > to {
			op.ends[replica], op.stopped = status.ScaledIn, replica
		}
		if i <= 2 {
			op.holds[replica+" "+slot] = replica + " " + slot
		}
	}
	return op
}

// snapshotting puts a guest on ZFS, with a word for snapshot.
func snapshotting(word, documents string) string {
	return strings.NewReplacer(": data", ": local-zfs", "config:", "snapshot: "+word+"\nconfig:").Replace(documents)
}

var onBlockStorage = pvesim.Options{Storages: pvesim.BlockStorages()}

// withSnapshots are the operations of a guest that takes snapshots.
func withSnapshots(noun, ref, documents, volume string, good, broken file, runs func(string) map[string]string) []operation {
	rewind := command{api.VerbRollback, rig.On(ref)}
	rewind.request.Data = true
	// The volume in the slot extra is written to after the snapshot, so only a rewind brings its data back.
	extra, _, _ := strings.Cut(strings.TrimSpace(volume), ":")
	later := func(f file) func(*rig.Rig) {
		return func(r *rig.Rig) {
			r.Mark(ref, extra, "early")
			updatedTo(f)(r)
			r.Mark(ref, extra, "late")
			byHand(ref, "onboot", "1")(r)
		}
	}
	documents, rewound := documents+volume, runs("system 1")
	rewound[ref+" "+extra] = "early"
	kept := snapshotting("true", documents)
	operations := []operation{
		{name: "snapshot and replace " + noun, before: kept, image: good, ends: only(ref, status.Converged), holds: runs("system 2")},
		{name: "undo and rewind " + noun, before: snapshotting("rewind\nkeepPrevious: 0s", documents), image: broken, ends: only(ref, status.RolledBack), holds: runs("system 1")},
		{name: "roll back and rewind " + noun, before: kept, prepare: later(good), command: rewind, ends: only(ref, status.Outdated), holds: rewound},
		{name: "rewind " + noun, before: kept, prepare: later(broken), command: rewind, ends: only(ref, status.RolloutHalted), holds: rewound},
		{name: "expire the snapshot of a " + noun, before: kept, prepare: updatedTo(good), apply: strings.Replace(strings.TrimPrefix(kept, images), "config:", "keepPrevious: 0s\nconfig:", 1),
			ends: only(ref, status.Converged), holds: runs("system 2")},
	}
	for i := range operations {
		operations[i].cluster = onBlockStorage
	}
	return operations
}

// trying has the Image of a guest tested in a Profile like it.
func trying(noun, ref, document string, f file, system string, runs func(string) map[string]string) operation {
	stem, _, _ := strings.Cut(f.name, "-")
	tested := strings.Replace(images, "match: "+stem, "test: {profile: trial}\nmatch: "+stem, 1)
	profile := regexp.MustCompile(`kind: \w+\nname: \w+`).ReplaceAllString(document, "kind: Profile\nname: trial")
	return operation{name: "test " + noun, tests: true, before: tested + profile + document, image: f, ends: only(ref, status.Converged), holds: runs(system)}
}

// cloning has an operation's VM on LVM-thin, where its boot disk is a clone of a base.
func cloning(op operation) operation {
	thin := strings.NewReplacer(": data", ": local-lvm")
	op.name, op.cluster, op.before, op.apply = op.name+" from a base", onBlockStorage, thin.Replace(op.before), thin.Replace(op.apply)
	return op
}

var cloneOperations = []operation{
	cloning(operation{name: "create VM", before: images, apply: vm, ends: only("vm web", status.Converged), holds: map[string]string{"vm web scsi0": "system 1"}}),
	cloning(operation{name: "replace VM", before: images + vm, image: newDisk, ends: only("vm web", status.Converged), holds: vmAloneRuns("system 2")}),
}

var operations = slices.Concat(plainOperations, ociOperations, cloneOperations,
	withSnapshots("VM", "vm web", images+vm, "  scsi3: {storage: data, size: 1G}\n", newDisk, brokenDisk, vmAloneRuns),
	withSnapshots("container", "container dns", containerDoc, "  mp2: {storage: data, size: 1G, mp: /opt}\n", newRoot, brokenRoot, containerRuns))

var plainOperations = []operation{
	trying("a good image", "vm web", vm, newDisk, "system 2", vmAloneRuns), trying("a bad image", "vm web", vm, brokenDisk, "system 1", vmAloneRuns),
	trying("a bad template", "container dns", container, brokenRoot, "system 1", containerRuns),
	{name: "create VM", before: images, apply: vm, ends: only("vm web", status.Converged), holds: map[string]string{"vm web scsi0": "system 1"}},
	{name: "create VM with mounts", before: images + disk, apply: vmWithMounts, ends: vmEnds(status.Converged), holds: map[string]string{"vm web scsi0": "system 1"}},
	{name: "add mounts", before: vmAndDisk, apply: vmWithMounts, ends: vmEnds(status.Converged), holds: vmRuns("system 1")},
	{name: "replace VM", before: vmAndDisk, image: newDisk, ends: vmEnds(status.Converged), holds: vmRuns("system 2")},
	{name: "replace VM under HA", before: vmUnderHA, image: newDisk, ends: only("vm web", status.Converged), holds: vmAloneRuns("system 2")},
	{name: "undo replace VM", before: vmAndDisk, image: brokenDisk, ends: vmEnds(status.RolledBack), holds: vmRuns("system 1")},
	{name: "recreate VM", before: recreated(vmWithEFI), prepare: vmByHand, image: newDisk, ends: vmEnds(status.Converged), holds: vmRuns("system 2")},
	{name: "recreate VM under HA", before: recreated(vmUnderHA), image: newDisk, ends: only("vm web", status.Converged), holds: vmAloneRuns("system 2")},
	{name: "undo recreate VM", before: recreated(vmWithEFI), prepare: vmByHand, image: brokenDisk, ends: vmEnds(status.RolledBack), holds: vmRuns("system 1")},
	{
		name: "undo recreate VM with a cloud-init drive", before: recreated(images + strings.Replace(vm, "  ide2: {cloudinit: data}\n", "", 1)), prepare: cloudInitByHand,
		image: brokenDisk, ends: only("vm web", status.RolledBack), holds: vmAloneRuns("system 1"),
	},
	{
		name: "roll back VM", before: vmAndDisk, prepare: updatedTo(newDisk), command: command{api.VerbRollback, rig.On("vm web")},
		ends: vmEnds(status.Outdated), holds: vmRuns("system 1"),
	},
	{
		name: "roll back replicated VM", replicated: 100, cluster: pvesim.Options{Nodes: 2, Storages: pvesim.BlockStorages()},
		before: images + strings.ReplaceAll(vm, ": data", ": local-zfs"),
		prepare: func(r *rig.Rig) {
			r.Must(r.Sim.AddReplication(100, "pve2"))
			updatedTo(newDisk)(r)
		},
		command: command{api.VerbRollback, rig.On("vm web")}, ends: only("vm web", status.Outdated), holds: vmAloneRuns("system 1"),
	},
	withdrawal("withdraw from a stopped VM", "vm web", vm, brokenDisk, "scsi0", "scsi1"),
	{name: "boot VM from a new ISO", before: fromISO, image: file{"live-2.iso", "system 2"}, ends: only("vm web", status.Converged),
		holds: map[string]string{"vm web scsi1": "vm web scsi1"}, early: func(r *rig.Rig) { r.AddImage("pve1", "live-1.iso", "system 1") }},
	{name: "restart VM", before: vmAndDisk, command: command{api.VerbRestart, rig.On("vm web")}, ends: vmEnds(status.Converged), holds: vmRuns("system 1")},
	{
		name: "delete VM and keep data", before: vmAndDisk, command: deletion("vm web", true),
		ends: map[string]status.Reason{"disk pg": status.Converged, "disk web-scsi1": status.Converged},
	},
	{
		name: "delete VM and keep its boot disk", before: ignoring(images + vm), command: deletion("vm web", true),
		ends: map[string]status.Reason{"disk web-scsi0": status.Converged, "disk web-scsi1": status.Converged},
	},
	{
		name: "delete VM with data", before: vmAndDisk, prepare: updatedTo(newDisk), command: deletion("vm web", false),
		ends: only("disk pg", status.Converged), frees: []string{"vm web scsi1"},
	},

	{
		name: "create container", before: images, apply: container,
		ends: only("container dns", status.Converged), holds: map[string]string{"container dns rootfs": "system 1"},
	},
	{
		name: "add a mount point", before: containerDoc, apply: container + "  mp2: {storage: data, size: 1G, mp: /srv}\n",
		ends: only("container dns", status.Converged), holds: containerRuns("system 1"),
	},
	{name: "replace container", before: containerDoc + protected, image: newRoot, ends: only("container dns", status.Converged), holds: containerRuns("system 2")},
	{name: "undo replace container", before: containerDoc + protected, image: brokenRoot, ends: only("container dns", status.RolledBack), holds: containerRuns("system 1")},
	{
		name: "recreate container", before: recreated(containerDoc), prepare: containerByHand, image: newRoot,
		ends: only("container dns", status.Converged), holds: containerRuns("system 2"),
	},
	{
		name: "undo recreate container", before: recreated(containerDoc), prepare: containerByHand, image: brokenRoot,
		ends: only("container dns", status.RolledBack), holds: containerRuns("system 1"),
	},
	destroying("destroy container", newRoot, status.Converged, "system 2"),
	destroying("undo destroy container", brokenRoot, status.RolledBack, "system 1"),
	withRootOnly(destroying("undo destroy container with root-only settings", brokenRoot, status.RolledBack, "system 1")),
	withRootOnly(operation{
		name: "create container with root-only settings", before: images, apply: container,
		ends: only("container dns", status.Converged), holds: map[string]string{"container dns rootfs": "system 1"},
	}),
	{
		name: "undo destroy container under HA", before: underHA(recreated(containerDoc)) + borrowed, amended: underHA(recreated(containerDoc)) + borrowed + privileged,
		image: brokenRoot, ends: only("container dns", status.RolledBack), holds: containerRuns("system 1"), early: lend,
	},
	{
		name: "roll back container", before: containerDoc, prepare: updatedTo(newRoot), command: command{api.VerbRollback, rig.On("container dns")},
		ends: only("container dns", status.Outdated), holds: containerRuns("system 1"),
	},
	withdrawal("withdraw from a stopped container", "container dns", container, brokenRoot, "rootfs", "mp0"),
	{name: "delete container and keep data", before: containerDoc, command: deletion("container dns", true)},
	{name: "delete container and keep its root", before: ignoring(containerDoc), command: deletion("container dns", true)},

	scaling("scale VMs in", "vm web", vm, "scsi1", 2, 1), scaling("scale VMs out", "vm web", vm, "scsi1", 1, 3),
	scaling("scale containers in", "container dns", container, "mp0", 2, 1), scaling("scale containers out", "container dns", container, "mp0", 1, 3),
	{name: "drain VM", cluster: pvesim.Options{Nodes: 2}, before: images + vm, drain: "pve1", ends: only("vm web", status.Converged), holds: vmAloneRuns("system 1")},
	{name: "drain container", cluster: pvesim.Options{Nodes: 2}, before: containerDoc, drain: "pve1", ends: only("container dns", status.Converged), holds: containerRuns("system 1")},

	{name: "create Disk", before: images + vm, apply: disk + vm + usesDisk, ends: vmEnds(status.Converged), holds: vmAloneRuns("system 1")},
	{
		name: "hand a Disk over", before: vmAndDisk + secondVM, apply: vm + secondVM + usesDisk,
		ends:  map[string]status.Reason{"vm web": status.Converged, "vm spare": status.Converged, "disk pg": status.Converged},
		holds: map[string]string{"vm web scsi1": "vm web scsi1", "vm spare scsi1": "vm spare scsi1", "vm spare scsi2": "vm web scsi2"},
	},
}
