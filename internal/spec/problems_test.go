package spec_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"pve-operator/internal/spec"
)

func TestAllMistakesAreListedAtOnceInTheirPlaces(t *testing.T) {
	_, problems := spec.Parse(spec.Source{Name: "web.yaml", Text: `kind: VM
name: web-1
node: pve1
vmid: 120
onNewImage: repalce
config:
  memroy: 2048
  scsi0: {image: debian, storage: data, size: 20G, discrad: on}
---
kind: Disk
name: "broken
---
kind: Disk
name: pgdata
node: pve1
size: 10G
`}, spec.Source{Name: "dns.json", Text: `{
  "kind": "Container", "name": "dns", "node": "pve1",
  "vmid": 120,
  "config": {"description": "größe", "cores": 0}
}`})
	want := `web.yaml:5:13: vm web-1: onNewImage: unknown value "repalce"; did you mean "replace"?
web.yaml:7:3: vm web-1: config.memroy: unknown option "memroy"; did you mean "memory"?
web.yaml:8:52: vm web-1: config.scsi0.discrad: unknown sub-key "discrad"; did you mean "discard"?
web.yaml:11:7: not valid YAML: the quote that opens here is never closed
web.yaml:13:1: disk pgdata: storage: missing; name the storage that holds the disk
dns.json:3:3: container dns: vmid: vm web-1 (web.yaml:4:1) has vmid 120 too; give each guest its own, or leave vmid out for a free one
dns.json:4:47: container dns: config.cores: "0" is not a whole number from 1 to 8192`
	if diff := cmp.Diff(want, problems.Error()); diff != "" {
		t.Error(diff)
	}
}

func TestEachMistakeGivesOneProblemThatNamesItsCause(t *testing.T) {
	const (
		vmConfig = vm + "config:\n  "
		ctConfig = container + "config:\n  "
		disk     = "kind: Disk\nname: a\nnode: pve1\n"
	)
	for _, c := range []struct{ text, field, cause string }{
		{"just words", "", "must be a map"},
		{"name: a", "kind", "missing"},
		{"knid: VM", "knid", `did you mean "kind"`},
		{"kind: Cntainer", "kind", `did you mean "Container"`},
		{"kind: Profile", "name", "missing"},
		{"kind: Profile\nname: Web-1", "name", `write "web-1"`},
		{"kind: Profile\nname: a.b", "name", "lower-case letters"},
		{"kind: Profile\nname: a\nvmid: 100", "vmid", "cannot share"},
		{"kind: VM\nname: a", "node", "missing"},
		{vm + "version: 2\nnovel: 1", "version", "upgrade"},
		{vm + "Node: pve2", "Node", "given twice, first on line 3"},
		{vm + vm, "kind", "line of ---"},
		{vm + "cores: 2", "cores", "under config"},
		{vm + "force: true", "force", "destroy data"},
		{vm + "vmid: 99", "vmid", "from 100"},
		{vm + "vmid:", "vmid", "empty"},
		{vm + "pool: [a]", "pool", "is a list"},
		{vm + "shutdown: {timeout: 30}", "shutdown.timeout", "no unit"},
		{vm + "shutdown: {timeout: 0s}", "shutdown.timeout", "too short"},
		{vm + "shutdown: {timeout:3m}", "shutdown.timeout", "a colon and a space"},
		{vm + "keepPrevious: 99999999999999999999d", "keepPrevious", "limit"},
		{vm + "hooks: {beforeStop: ../../bin/sh}", "hooks.beforeStop", "without a folder"},
		{vm + "health: {tcp: 70000}", "health.tcp", "port"},
		{vm + "health: {http: true}", "health.http", "give a port"},
		{vm + "health: {http: 'ftp://a/'}", "health.http", "not http"},
		{vm + "health: {exec: a | b}", "health.exec", "no shell"},
		{vm + "health: {exec: []}", "health.exec", "name a program"},
		{vm + "health: agent\nconfig: {agent: false}", "health", "turns off"},
		{vm + "state: stopped\nha: {state: started}", "ha.state", "contradicts"},
		{vm + "state: template\nha: {}", "ha", "never runs"},
		{vm + "create: {password: abcdef}", "create.password", "only containers"},
		{vm + "create: {clone: 9000, full: no, storage: fast}", "create.storage", "linked clone"},
		{vm + "extra: {cores: 2}", "extra.cores", "under config"},
		{vm + "extra: {delete: scsi1}", "extra.delete", "drop it"},
		{vm + "extra: {archive: x}", "extra.archive", "API request"},
		{vm + "extra: {scsi31: 'data:1'}", "extra.scsi31", "unchecked"},
		{vm + "config:\n\tcores: 2", "", "tab"},
		{vm + "config:\n\u00a0\u00a0cores: 2", `\u00a0\u00a0cores`, "no-break space"},
		{"kind:\u00a0VM\nname: a", "", "no-break space"},
		{"```yaml\n" + vm, "", "Markdown"},
		{vm + "<<<<<<< HEAD\npool: a\n=======\npool: b\n>>>>>>> main", "", "merge conflict"},
		{"kind: Image\nname: a\nmatch: *.qcow2", "", "in quotes"},
		{vm + "pool: {{ pool }}", "", "placeholder"},
		{vm + "pool: *other", "", "no anchor"},
		{vm + "pool: !env POOL", "", "tags"},
		{vm + "# gr\xf6\xdfe", "", "UTF-8"},
		{`{"kind": "VM" "name": "a"}`, "", "not valid JSON"},
		{`{"kind": "VM", "name": "a"`, "", "ends too early"},
		{`{"kind": "Profile", "name": "a", "name": "b"}`, "name", "given twice"},
		{vmConfig + "lock: backup", "config.lock", "no token can clear it"},
		{vmConfig + "unused0: data:vm-100-disk-0", "config.unused0", "detached volumes"},
		{vmConfig + "scsi31: data:1", "config.scsi31", "scsi0 to scsi30"},
		{vmConfig + "nte1: virtio", "config.nte1", `did you mean "net1"`},
		{vmConfig + "rootfs: data:1", "config.rootfs", "only containers"},
		{vmConfig + "pool: prod", "config.pool", "beside config"},
		{vmConfig + "bios: omvf", "config.bios", `did you mean "ovmf"`},
		{vmConfig + "memory: 2,048", "config.memory", "MiB"},
		{vmConfig + "memory: 512\n  balloon: 1G", "config.balloon", "more than the memory"},
		{vmConfig + "net0: virtio,brigde=vmbr0", "config.net0", `did you mean "bridge"`},
		{vmConfig + "net0: {bridge: vmbr0}", "config.net0", "model is missing"},
		{vmConfig + "net0: {model: virtio, bridge: 'vmbr0,tag=5'}", "config.net0.bridge", "not an interface name"},
		{vmConfig + "cpu: {reported-model: 'a,hidden=1'}", "config.cpu.reported-model", "comma"},
		{vmConfig + `ciuser: "a\nargs: -x"`, "config.ciuser", "line break"},
		{vmConfig + "cicustom: {user: {file: a.yaml}}", "config.cicustom.user.file", "pvectl"},
		{vmConfig + "cicustom: {user: a.yaml}", "config.cicustom.user", "{file: PATH}"},
		{vmConfig + "scsi0:", "config.scsi0", "empty"},
		{vmConfig + "scsi0: [a]", "config.scsi0", "is a list"},
		{vmConfig + "scsi0: {storage: data}", "config.scsi0.size", "missing"},
		{vmConfig + "scsi0: {image: a}", "config.scsi0.storage", "missing"},
		{vmConfig + "scsi0: {storage: data, size: 20}", "config.scsi0.size", "no unit"},
		{vmConfig + "scsi0: {imgae: a}", "config.scsi0.imgae", `did you mean "image"`},
		{vmConfig + "scsi0: {image: a, disk: b}", "config.scsi0.disk", "one volume"},
		{vmConfig + "scsi0: {image: a, storage: data, name: b}", "config.scsi0.name", "own data volume"},
		{vmConfig + "scsi0: {image: a, storage: data, serial: b}", "config.scsi0.serial", "records its image"},
		{vmConfig + "scsi0: {disk: a, size: 1G}", "config.scsi0.size", "Disk's own document"},
		{vmConfig + "scsi0: {volume: 'data:vm-1-disk-0,backup=0'}", "config.scsi0.volume", "not a volume id"},
		{vmConfig + "scsi0: data:0,import-from=local:import/a.raw", "config.scsi0.import-from", "declare an Image"},
		{vmConfig + "scsi0: {image: a, storage: data}\n  scsi1: {image: b, storage: data}", "config.scsi1.image", "only one"},
		{vmConfig + "scsi0: data:1,name=a\n  scsi1: data:1,name=a", "config.scsi1.name", "its own name"},
		{vmConfig + "ide2: {cdrom: debian.iso}", "config.ide2.cdrom", "local:iso/"},
		{vmConfig + "ide2: {image: a, storage: data, media: cdrom}", "config.ide2", "{cdrom: MEDIUM}"},
		{vmConfig + "virtio0: {cdrom: none}", "config.virtio0", "ide, sata or scsi"},
		{vmConfig + "efidisk0: {disk: a}", "config.efidisk0", "own state"},
		{ctConfig + "force: 1", "config.force", "destroy data"},
		{ctConfig + "password: abcdef", "config.password", "under create"},
		{ctConfig + "environment: {A: b}", "config.environment", "write env:"},
		{ctConfig + "command: serve", "config.command", "entrypoint"},
		{ctConfig + "ports: [80]", "config.ports", "its own address"},
		{ctConfig + "rootfs: {image: 'postgres:17', storage: data}", "config.rootfs.image", "source: {oci: NAME:TAG}"},
		{ctConfig + "ostemplate: a", "config.ostemplate", "declare an Image"},
		{ctConfig + "mp0: data:1", "config.mp0", "mp is missing"},
		{ctConfig + "mp0: data:1,mp=srv", "config.mp0.mp", "full path"},
		{ctConfig + "mp0: data:1,mp=/a/../b", "config.mp0.mp", "without . or .."},
		{ctConfig + "mp0: data:1,mp=/a\n  mp1: data:1,mp=/a/", "config.mp1.mp", "hide the other"},
		{ctConfig + "mp0: {disk: a, mp: /a}", "config.mp0", "only a VM"},
		{ctConfig + "unprivileged: 1\n  rootfs: data:1,quota=1", "config.rootfs.quota", "unprivileged"},
		{ctConfig + "net0: name=eth0\n  net1: name=eth0", "config.net1.name", "its own"},
		{ctConfig + `env: {A: "1\nB=2"}`, "config.env.A", "line break"},
		{container + "health: {exec: [a]}", "health.exec", "no guest agent"},
		{container + "create: {password: abc}", "create.password", "5 characters"},
		{container + "create: {clone: 100, restore: 'local:backup/a.tar'}", "create.restore", "one origin"},
		{disk + "storage: data", "size", "missing"},
		{disk + "storage: data\nsize: 0G", "size", "holds nothing"},
		{disk + "storage: data\nvolume: fast:vm-1-disk-0", "storage", "is on fast"},
		{"kind: Image\nname: a\nmatch: 'a['", "match", "not a pattern"},
		{"kind: Image\nname: a\nmatch: local:import/a*", "match", "is a path"},
		{image + "pin: b.qcow2", "pin", "does not fit"},
		{image + "pin: sha256:abc", "pin", "64 hex digits"},
		{image + "keep: 0", "keep", "from 1"},
		{image + "source: {url: 'file:///a-1.qcow2'}", "source.url", "https://"},
		{image + "source: {url: 'https://a.test/b.qcow2'}", "source", "set filename"},
		{image + "source: {url: 'https://a.test/b', filename: ../a-1.qcow2}", "source.filename", "is a path"},
		{image + "rollout: {window: 'Sat 02:00-06:00 Mars/Base'}", "rollout.window", "time zone"},
	} {
		problems := refusal(t, c.text)
		if p := problems[0]; len(problems) != 1 || p.Field != c.field || !strings.Contains(p.Message, c.cause) || p.Line == 0 || p.Column == 0 {
			t.Errorf("%s\nwant one problem at %q about %q, got:\n%v", c.text, c.field, c.cause, problems)
		}
	}
}

func TestALaterProblemIsPlacedAtItsFieldOrTheNearestParent(t *testing.T) {
	d := parse(t, "# note\n"+vm+"config:\n  scsi0: data:1\n  SCSI1: {storage: data, size: 1G}\n")[0]
	for field, want := range map[string]string{"config.scsi1.size": "7:26", "config.scsi0.size": "6:3", "config.cores": "5:1", "size": "2:1"} {
		if p := d.Problem(field, "no"); fmt.Sprintf("%d:%d", p.Line, p.Column) != want {
			t.Errorf("%s is at %v, want %s", field, p, want)
		}
	}
}
