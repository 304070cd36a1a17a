package spec_test

import (
	"fmt"
	"strings"
	"testing"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

const three = "kind: VM\nname: db\nnode: any\nreplicas: 3\n"

func setOf(t *testing.T, documents []*spec.Document) *spec.Set {
	t.Helper()
	set, problems := spec.NewSet(documents)
	if problems != nil {
		t.Fatal(problems)
	}
	return set
}

func TestReplicaNHasAddressN(t *testing.T) {
	for text, want := range map[string]string{
		"ip=192.0.2.21-192.0.2.40/24,gw=192.0.2.1":           "192.0.2.23",
		"{IP: 192.0.2.21/24 - 192.0.2.23/24}":                "192.0.2.23",
		"ip=198.18.0.254-198.18.1.9/16":                      "198.18.1.0",
		"{ip: dhcp, ip6: '2001:DB8::ffff-2001:db8::1:9/64'}": "2001:db8::1:1",
		"ip=192.0.2.21-40/24,ip6=2001:db8::21-40/64":         "192.0.2.23 2001:db8::23",
	} {
		documents := parse(t, three+"config:\n  ipconfig0: "+text)
		survivesPrinting(t, documents[0])
		var got []string
		for _, address := range setOf(t, documents).Guests[spec.Ref{Kind: spec.KindVM, Name: "db-3"}].Addresses() {
			got = append(got, address.IP)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s gives %v, want %s", text, got, want)
		}
	}
}

func TestEachWinsOverItsFleetAndThatOverAChainOfProfiles(t *testing.T) {
	documents := parse(t, `
{kind: Profile, name: base, node: pve1, after: vm/db-1, health: {tcp: 22}, config: {cores: 1, memory: 1G, cicustom: {vendor: {text: "a: ${{ a }}${{ b }}${{ c }}", vars: {a: 1, b: 1, c: 1}}}}}
---
{kind: Profile, name: big, profile: base, node: [pve2, pve1], config: {cores: 2, ipconfig0: ip=192.0.2.5-9/24}}
---
{kind: VM, name: db, profile: big, replicas: 2, vmid: 210, config: {cicustom: {vendor: {vars: {b: 2}}}},
 each: {db-2: {node: pve3, after: [], group: other, config: {memory: 3G, cipassword: hunter2, cicustom: {vendor: {vars: {c: hunter3}}}}}}}`)
	set := setOf(t, documents)
	for name, want := range map[string]string{
		"db-1": `210  [pve1 pve2] db [] 2 1024 192.0.2.5 a: "121"`,
		"db-2": `211 pve3 [] other [] 2 3072 192.0.2.6 a: "12hunter3"`,
	} {
		g := set.Guests[spec.Ref{Kind: spec.KindVM, Name: name}]
		got := fmt.Sprintln(g.VMID, g.Node, g.Among.Nodes, g.Group, set.Predecessors(g), g.Settings["cores"][option.Scalar], g.Settings["memory"]["current"], g.Health.TCP.Host, g.Snippets["vendor"])
		if got != want+"\n" {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
	db := documents[2]
	if brief := db.Brief(); strings.Contains(string(brief.JSON()), "hunter") || !brief.WithSecretsOf(db).Equal(db) {
		t.Errorf("hidden, it is %s", brief.JSON())
	}
	for _, d := range append(documents, db.Brief()) {
		survivesPrinting(t, d)
	}
}

func TestEachMistakeInAFleetGivesOneProblem(t *testing.T) {
	const config = three + "config:\n  "
	for _, c := range []struct{ text, field, cause string }{
		{vm + "replicas: 5001", "replicas", "from 0 to 5000"},
		{vm + "replicas: -1", "replicas", "from 0"},
		{vm + "replicaOf: db", "replicaOf", "unknown field"},
		{vm + "each: {1: {group: a}}", "each", "give replicas too"},
		{"kind: Profile\nname: a\nreplicas: 2", "replicas", "no guests of its own"},
		{"kind: VM\nname: a\nnode: []", "node", "empty"},
		{"kind: VM\nname: a\nnode: pve1, pve2", "node", "as a list"},
		{"kind: VM\nnode: any\nreplicas: 10\nname: " + strings.Repeat("a", 61), "name", "63 characters"},
		{three + "---\n{kind: VM, name: db-2, node: any}", "name", "replica 2 would be vm db-2"},
		{three + "each: {0: {group: a}}", "each.0", "count from 1"},
		{three + "each: {1: {profile: a}}", "each.1.profile", "leave it out"},
		{three + "each: {2: {config: {balloon: 4096, memory: 1G}}}", "each.2.config.balloon", "more than the memory"},
		{three + "state: template", "state", "cannot be templates"},
		{three + "vmid: 999999998", "vmid", "db-3 would have vmid 1000000000"},
		{three + "vmid: 100\neach: {1: {vmid: 102}}", "vmid", "db-3 would have vmid 102, which vm db-1"},
		{config + "ipconfig0: ip=192.0.2.21-22/24", "config.ipconfig0.ip", "no address for db-3"},
		{config + "ipconfig0: ip=192.0.2.21-192.0.3.22/24", "config.ipconfig0", "not in the network"},
		{config + "ipconfig0: ip=192.0.2.21-11/24", "config.ipconfig0", "before its start"},
		{config + "ipconfig0: ip=192.0.2.21-255/24", "config.ipconfig0", "no guest's"},
		{config + "ipconfig0: {ip: 192.0.2.21-192.0.2.40}", "config.ipconfig0.ip", "not a range such as"},
		{config + "ipconfig0: ip=192.0.2.1-9/24,gw=192.0.2.1", "config.ipconfig0.ip", "holds the gateway"},
		{config + "ipconfig0: ip=192.0.2.21/24", "config.ipconfig0.ip", "give a range"},
		{vm + "config: {ipconfig0: ip=192.0.2.21-30/24}", "config.ipconfig0.ip", "give one address, or replicas"},
		{config + "name: same", "config.name", "would both have"},
		{config + "net0: virtio=BC:24:11:00:00:01", "config.net0", "MAC address"},
		{config + "scsi1: data:vm-100-disk-1", "config.scsi1", "a volume each"},
		{config + "scsi1: {disk: pg}", "config.scsi1.disk", "would both use disk pg"},
		{vm + "after: [dns]", "after[0]", "vm/dns"},
		{vm + "after: [vm/a]", "after", "vm a, after vm a"},
		{three + "after: vm/db", "after", "vm db, after vm db-1, after vm db"},
		{"{kind: Profile, name: a, profile: a}", "profile", "builds on itself"},
		{config + "cicustom: {user: {text: 'a: ${{ namme }}'}}", "config.cicustom.user", "correct it to name"},
		{config + "cicustom: {user: {text: 'a: ${{ address }}'}}", "config.cicustom.user", "it has none"},
		{config + "cicustom: {user: {vars: {a: b}}}", "config.cicustom.user.vars", "no snippet"},
		{config + "cicustom: {user: {text: a, vars: {name: b}}}", "config.cicustom.user.vars.name", "choose another name"},
		{vm + "config: {cicustom: {user: {text: 'a: ${{ index }}', vars: {}}}}", "config.cicustom.user", "this guest is none"},
	} {
		problems := refusal(t, c.text)
		if p := problems[0]; len(problems) != 1 || p.Field != c.field || !strings.Contains(p.Message, c.cause) || p.Line == 0 {
			t.Errorf("%s\nwant one problem at %q about %q, got:\n%v", c.text, c.field, c.cause, problems)
		}
	}
}

func TestASnippetWithoutVarsIsLeftAsItIs(t *testing.T) {
	const text = "a: ${{ name }} $${{ x }}"
	documents := parse(t, vm+"config: {cicustom: {user: {text: '"+text+"'}}}")
	if got := setOf(t, documents).Guests[documents[0].Ref].Snippets["user"]; got != text {
		t.Errorf("it became %q", got)
	}
}
