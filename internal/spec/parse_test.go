package spec_test

import (
	"encoding/binary"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/spec/spectest"
)

const (
	vm        = "kind: VM\nname: a\nnode: pve1\n"
	container = "kind: Container\nname: a\nnode: pve1\n"
	image     = "kind: Image\nname: a\nmatch: a-*.qcow2\n"
)

const database = `kind: VM
name: db-1
node: pve1
vmid: 120
onNewImage: replace
state: running
restart: auto
group: db
shutdown: {timeout: 3m, force: false}
health: {tcp: 5432, timeout: 5m}
hooks: {beforeStop: drain, afterStart: ready}
keepPrevious: 24h
pool: prod
ha: {state: started, group: rack-a}
config:
  agent: true
  cicustom:
    user:
      text: |
        #cloud-config
        packages: [postgresql]
    vendor: local:snippets/vendor.yaml
  cipassword: {secret: admin-password}
  cores: 2
  description: Größe ✓
  ide0: {cloudinit: data}
  ide2: {cdrom: none}
  memory: 2048
  net0: virtio,bridge=vmbr0
  scsi0: {image: debian-13, storage: data, size: 20G, discard: on}
  scsi1: {disk: pgdata}
  scsi2: {name: wal, storage: data, size: 10G}
  scsi10: {volume: /dev/sdb, backup: false}
extra:
  future: a=b
`

var parse = spectest.Parse

func refusal(t testing.TB, text string) spec.Problems {
	t.Helper()
	documents, problems := spec.Parse(spec.Source{Name: "a.yaml", Text: text})
	if problems == nil || documents != nil {
		t.Fatalf("accepted %d documents:\n%.400s", len(documents), text)
	}
	return problems
}

func TestAGuestIsReadIntoItsFields(t *testing.T) {
	want := &spec.Guest{
		Ref: spec.Ref{Kind: spec.KindVM, Name: "db-1"}, Node: "pve1", VMID: 120,
		OnNewImage: spec.Replace, State: spec.Running, Restart: spec.RestartAuto, Group: "db",
		Shutdown:     spec.Shutdown{Timeout: 3 * time.Minute, Force: new(false)},
		Health:       spec.Health{TCP: &spec.Endpoint{Port: 5432}, Timeout: 5 * time.Minute},
		Hooks:        spec.Hooks{BeforeStop: "drain", AfterStart: "ready"},
		KeepPrevious: new(24 * time.Hour), Pool: "prod", HA: &spec.HA{State: "started", Group: "rack-a"},
		Settings: map[string]option.Value{
			"agent": {"enabled": "1"}, "cicustom": {"vendor": "local:snippets/vendor.yaml"}, "cores": {"": "2"},
			"description": {"": "Größe ✓"}, "memory": {"current": "2048"}, "net0": {"model": "virtio", "bridge": "vmbr0"},
		},
		Volumes: map[string]spec.Volume{
			"ide0":   {Source: spec.CloudInit, Storage: "data"},
			"ide2":   {Source: spec.CDROM, ID: "none"},
			"scsi0":  {Source: spec.FromImage, Image: "debian-13", Storage: "data", Size: 20 * option.GiB, Options: option.Value{"discard": "on"}},
			"scsi1":  {Source: spec.FromDisk, Disk: "pgdata"},
			"scsi2":  {Source: spec.Own, Name: "wal", Storage: "data", Size: 10 * option.GiB},
			"scsi10": {Source: spec.Existing, ID: "/dev/sdb", Options: option.Value{"backup": "0"}},
		},
		Password: &spec.Secret{Name: "admin-password"},
		Snippets: map[string]string{"user": "#cloud-config\npackages: [postgresql]\n"},
		Extra:    map[string]string{"future": "a=b"},
	}
	if diff := cmp.Diff(want, parse(t, database)[0].Guest); diff != "" {
		t.Error(diff)
	}
}

func TestTidyYAMLIsPrintedAsItWasWritten(t *testing.T) {
	if diff := cmp.Diff(database, spec.YAML(parse(t, database)...)); diff != "" {
		t.Error(diff)
	}
}

// Stored documents outlive releases, so these bytes may never change.
func TestTheStoredFormIsFixed(t *testing.T) {
	const want = `{"kind":"VM","name":"db-1","version":1,"node":"pve1","vmid":120,"onNewImage":"replace","state":"running",` +
		`"restart":"auto","group":"db","shutdown":{"timeout":"3m","force":false},"health":{"tcp":5432,"timeout":"5m"},` +
		`"hooks":{"beforeStop":"drain","afterStart":"ready"},"keepPrevious":"24h","pool":"prod","ha":{"state":"started","group":"rack-a"},` +
		`"config":{"agent":true,"cicustom":{"user":{"text":"#cloud-config\npackages: [postgresql]\n"},"vendor":"local:snippets/vendor.yaml"},` +
		`"cipassword":{"secret":"admin-password"},"cores":2,"description":"Größe ✓","ide0":{"cloudinit":"data"},"ide2":{"cdrom":"none"},` +
		`"memory":2048,"net0":{"bridge":"vmbr0","model":"virtio"},"scsi0":{"image":"debian-13","storage":"data","size":"20G","discard":"on"},` +
		`"scsi1":{"disk":"pgdata"},"scsi2":{"name":"wal","storage":"data","size":"10G"},"scsi10":{"volume":"/dev/sdb","backup":false}},"extra":{"future":"a=b"}}`
	written := parse(t, database)[0]
	if diff := cmp.Diff(want, string(written.JSON())); diff != "" {
		t.Error(diff)
	}
	stored, err := spec.ParseStored([]byte(want))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(written.Guest, stored.Guest); diff != "" {
		t.Error(diff)
	}
}

func TestADamagedStoredDocumentIsAnError(t *testing.T) {
	for _, data := range []string{"", "null", "[]", "{}", `{"kind":"VM"`, `{"kind":"VM","name":"a","version":2}`, `{"kind":"VM","name":"a","nod":"b"}`} {
		if d, err := spec.ParseStored([]byte(data)); err == nil {
			t.Errorf("%q gave %v", data, d)
		}
	}
}

func asUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestHowAFileWasSavedMakesNoDifference(t *testing.T) {
	want := parse(t, database+"---\n"+image)
	first, second := string(want[0].JSON()), string(want[1].JSON())
	both := database + "---\n" + image
	for name, text := range map[string]string{
		"BOM":                 "\uFEFF" + both,
		"CRLF":                strings.ReplaceAll(both, "\n", "\r\n"),
		"CR":                  strings.ReplaceAll(both, "\n", "\r"),
		"UTF-16LE":            asUTF16("\uFEFF"+strings.ReplaceAll(both, "\n", "\r\n"), binary.LittleEndian),
		"UTF-16BE":            asUTF16("\uFEFF"+both, binary.BigEndian),
		"joined with cat":     "\uFEFF---\n" + database + "\uFEFF---\n" + image + "\x1a",
		"no final newline":    strings.TrimSpace(both),
		"empty documents":     "# note\n---\n---\n" + database + "...\n--- # next\n" + image + "---\n# end\n",
		"directive":           "%YAML 1.2\n---\n" + both,
		"JSON lines":          first + "\n" + second + "\n",
		"JSON list with tabs": "[\n\t" + first + ",\n\t" + second + "\n]",
		"JSON in UTF-16":      asUTF16("\uFEFF["+first+","+second+"]", binary.LittleEndian),
		"JSON escapes":        strings.NewReplacer("✓", `\u2713`, "/", `\/`).Replace(first) + second,
		"JSON with ---":       first + "\n---\n" + second,
		"JSON, last comma":    "[" + first + "," + second + ",]",
		"JSON with comments":  "// first\n[" + first + ",\n  // second\n" + second + "]\n// end",
		"YAML list":           "- " + first + "\n- " + second,
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(spec.YAML(want...), spec.YAML(parse(t, text)...)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestUTF16ThatCannotBeReadIsNamed(t *testing.T) {
	whole := asUTF16("\uFEFF"+image, binary.LittleEndian)
	for text, want := range map[string]string{
		asUTF16(image, binary.LittleEndian):       "UTF-16 without a byte order mark",
		asUTF16(image, binary.BigEndian):          "UTF-16 without a byte order mark",
		asUTF16("é: "+image, binary.LittleEndian): "UTF-16 without a byte order mark",
		whole[:len(whole)-1]:                      "ends in half a character",
	} {
		if _, problems := spec.NewSource("a.yaml", []byte(text), nil); len(problems) != 1 || !strings.Contains(problems[0].Message, want) {
			t.Errorf("%.20q: got %v, want %q", text, problems, want)
		}
	}
}

func TestSpellingsOfOneMeaning(t *testing.T) {
	for _, group := range []struct {
		head      string
		spellings []string
	}{
		{"name: a\nnode: n\n", []string{"kind: Container", "Kind: container", "KIND: CT\nversion: 1", "kind: lxc\nversion: v1\nconfig:"}},
		{vm, []string{"onNewImage: replace", "on_new_image: Replace", "on-new-image: ' REPLACE '"}},
		{vm, []string{"keepPrevious: 36h", "keepPrevious: 1.5d", "keepPrevious: 1d12h", "keepPrevious: 1 day 12 hours", "keepPrevious: 2160M"}},
		{vm, []string{"vmid: 120", "vmid: '120'", "vmid: 0120", "vmid: 120.0"}},
		{vm, []string{"shutdown: {force: true}", "shutdown: {force: yes}", "shutdown: {Force: 1}", "shutdown: {force: 'ON'}"}},
		{vm, []string{"health: {agent: true}", "health: agent"}},
		{vm, []string{"health: {tcp: {host: '2001:db8::1', port: 22}}", "health: {tcp: '[2001:DB8:0::1]:22'}"}},
		{vm, []string{"health: {http: {port: 80, path: /up}}", "health: {http: /up}", "health: {http: 80/up}", "health: {http: 'http://:80/up'}"}},
		{vm, []string{"health: {http: {host: a.test, port: 443, tls: true, insecure: true}}", "health: {http: {url: 'https://a.test', insecure: 1}}"}},
		{vm, []string{"health: {exec: [pg_isready, -q]}", "health: {exec: pg_isready -q}"}},
		{vm, []string{"extra: {future: 1}", "config: {extra: {Future: true}}"}},
		{vm + "config:\n  ", []string{"memory: 2048", "Memory: 2G", "memory: 2 GiB", "memory: {current: 2048}", "memory: current=2048"}},
		{vm + "config:\n  ", []string{"agent: true", "agent: 1", "agent: Yes", "agent: enabled=1", "agent: {enabled: on}"}},
		{vm + "config:\n  ", []string{"tags: a;b", "tags: [a, b]", "tags: a, b"}},
		{vm + "config:\n  ", []string{"boot: order=scsi0;net0", "boot: {order: [scsi0, net0]}"}},
		{vm + "config:\n  ", []string{"sshkeys: [ssh-ed25519 A, ssh-ed25519 B]", "sshkeys: |\n    ssh-ed25519 A\n    ssh-ed25519 B\n"}},
		{vm + "config:\n  net0: ", []string{"virtio=BC:24:11:00:00:01,tag=5", "{model: virtio, macaddr: 'BC:24:11:00:00:01', tag: 5}", "{virtio: 'BC:24:11:00:00:01', TAG: '5'}"}},
		{vm + "config:\n  scsi1: ", []string{
			"{storage: data, size: 1536M, ssd: true}", "{Storage: data, SIZE: 1.5GiB, ssd: 1}", "{storage: data, size: 1.5 gb, ssd: yes}",
			"data:1.5,ssd=1", "data:1.5G, ssd=on", "storage=data,size=1.5G,ssd=1", "{<<: {storage: data, ssd: 0}, size: 1.5G, ssd: 1}",
		}},
		{vm + "config:\n  scsi1: ", []string{"{volume: 'lvm:vm-100-disk-0'}", "lvm:vm-100-disk-0,size=32G", "{file: 'lvm:vm-100-disk-0', storage: lvm}"}},
		{vm + "config:\n  ide2: ", []string{"{cdrom: 'local:iso/a.iso'}", "local:iso/a.iso,media=cdrom,size=112M", "{volume: 'local:iso/a.iso'}"}},
		{vm + "config:\n  ide2: ", []string{"{cdrom: none}", "{cdrom: None}", "none,media=cdrom", "none"}},
		{vm + "config:\n  ide2: ", []string{"{cloudinit: data}", "data:cloudinit", "data:vm-120-cloudinit,media=cdrom", "{cloud-init: data}"}},
		{vm + "config:\n  efidisk0: ", []string{"{storage: data, efitype: 4m}", "data:1,efitype=4m", "data:0,efitype=4M", "{storage: data, size: 528K, efitype: 4m}"}},
		{container + "config:\n  ", []string{"env: {A: 1, B: x y}", "env: [A=1, B=x y]", `env: "A=1\nB=x y"`}},
		{image, []string{"pin: sha256:0123456789ab", "pin: 0123456789AB"}},
		{image, []string{"pin: sha256:012345678901", "pin: 012345678901"}},
		{image, []string{"pin: sha256:1234567e8901", "pin: 1234567e8901"}},
		{image, []string{"pin: sha256:" + strings.Repeat("ab", 32), "pin: " + strings.Repeat("AB", 32)}},
		{image, []string{"rollout: {window: 'Sat-Sun 02:00-06:00 Europe/Berlin'}", "rollout: {window: 'saturday, sun 2:00 – 6:00 europe/berlin'}"}},
	} {
		want := parse(t, group.head+group.spellings[0])[0]
		for _, spelling := range group.spellings[1:] {
			if got := parse(t, group.head+spelling)[0]; !got.Equal(want) {
				t.Errorf("%s\n got %s\nwant %s", spelling, got.JSON(), want.JSON())
			}
		}
	}
}

func TestTextThatLooksLikeANumberStaysAsTyped(t *testing.T) {
	g := parse(t, container+"group: 24.10\ncreate: {password: 001e5}\nconfig:\n  hostname: 007\n  dev0: {path: /dev/a, mode: 0660}")[0].Guest
	got := []string{g.Group, g.Create.Password.Text, g.Settings["hostname"][option.Scalar], g.Settings["dev0"]["mode"]}
	if diff := cmp.Diff([]string{"24.10", "001e5", "007", "0660"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestJSONSurrogatePairsAreOneCharacter(t *testing.T) {
	g := parse(t, `{"kind":"VM","name":"a","node":"n","config":{"description":"\ud83d\udc18"}}`)[0].Guest
	if got := g.Settings["description"][option.Scalar]; got != "🐘" {
		t.Errorf("got %q", got)
	}
}
