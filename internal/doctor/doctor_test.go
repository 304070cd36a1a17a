package doctor

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/internal/buildinfo"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/bustest"
	"pve-operator/internal/orchestrator/catalog"
	"pve-operator/internal/pve"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rootonly"
	"pve-operator/internal/setup"
	"pve-operator/internal/spec"
)

// patient is a cluster of two nodes on which init has run.
type patient struct {
	Doctor
	t       *testing.T
	cluster *pvesim.Cluster
	admin   *pve.Client
	agents  []catalog.Agent
	marked  []api.Undocumented
	lists   map[string]bus.RootList
}

func newPatient(t *testing.T, release pvesim.Release, pools ...string) *patient {
	t.Parallel()
	dir := t.TempDir()
	p := &patient{t: t, cluster: must(pvesim.Start(pvesim.Options{Dir: dir, Nodes: 2, Release: release}))}
	t.Cleanup(p.cluster.Close)
	adminToken := p.cluster.Token(pvesim.AdminToken)
	config := setup.Config{
		Proxmox:        setup.Proxmox{URLs: []string{p.cluster.URL()}, Fingerprints: []string{p.cluster.Fingerprint()}, TokenFile: filepath.Join(dir, "token")},
		AdminTokenFile: filepath.Join(dir, "admin"),
		Installation:   "default", Pool: "pve-operator", GuestPools: pools, NATSURL: "unused", ConfigDir: dir, Out: io.Discard,
	}
	p.admin = must(pve.New(pve.Options{URLs: config.Proxmox.URLs, Trust: pve.Trust{Fingerprints: config.Proxmox.Fingerprints}, Token: pve.Token(adminToken)}))
	for _, pool := range pools {
		check(p.admin.CreatePool(t.Context(), pool, ""))
	}
	check(os.WriteFile(config.AdminTokenFile, []byte(adminToken), 0o600))
	check(setup.Init(t.Context(), config))
	for _, node := range p.cluster.Nodes() {
		p.agents = append(p.agents, catalog.Agent{Node: node, Alive: true, WatchesGuests: true, Release: buildinfo.Version()})
	}
	p.Doctor = Doctor{Proxmox: must(config.Proxmox.Options()), Pool: config.Pool, Conn: bustest.Start(t).Connect(), Agents: func() []catalog.Agent { return p.agents }}
	p.RootList = func(_ context.Context, node string) (bus.RootList, error) { return p.lists[node], nil }
	p.Undocumented = func() []api.Undocumented { return p.marked }
	return p
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// expect checks the warnings and errors: each holds one of the texts, in order.
func (p *patient) expect(texts ...string) {
	p.t.Helper()
	p.Client = must(pve.New(p.Proxmox))
	defer p.Client.Close()
	var got []string
	for _, f := range must(p.Check(p.t.Context(), struct{}{}, nil)).Findings {
		if f.Verdict == api.VerdictWarning || f.Verdict == api.VerdictError {
			got = append(got, f.Message+" $ "+f.Fix)
		}
	}
	if !slices.EqualFunc(got, texts, strings.Contains) {
		p.t.Errorf("found:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(texts, "\n"))
	}
}

func TestHealthyOn8(t *testing.T)     { newPatient(t, pvesim.Release8).expect() }
func TestHealthyOn9(t *testing.T)     { newPatient(t, pvesim.Release9).expect() }
func TestHealthyInAPool(t *testing.T) { newPatient(t, pvesim.Release9, "web").expect() }

func TestEachMissingPrivilegeIsFound(t *testing.T) {
	p := newPatient(t, pvesim.Release9)
	roles := must(p.admin.Roles(t.Context()))
	role := roles[slices.IndexFunc(roles, func(r pve.Role) bool { return r.Name == "GuestOperator" })]
	for i, privilege := range role.Privileges {
		if privilege == setup.Replicate {
			continue // Work goes on without it: see TestARoleFromBeforeReplicationIsOnlyANote.
		}
		check(p.admin.UpdateRole(t.Context(), pve.Role{Name: role.Name, Privileges: slices.Delete(slices.Clone(role.Privileges), i, i+1)}))
		p.expect("the token lacks " + privilege + " on /")
	}
}

func TestAHandMadeTokenGetsPveumLines(t *testing.T) {
	p := newPatient(t, pvesim.Release9)
	p.Proxmox.Token = pve.Token(p.cluster.Token(pvesim.AuditorToken))
	p.expect("pveum acl modify /vms ", "pveum acl modify /pool/pve-operator ", "--privs Datastore.AllocateSpace &&", "--tokens '"+pvesim.AuditorToken+"'")
}

func TestTokens(t *testing.T) {
	p := newPatient(t, pvesim.Release9)
	p.Proxmox.Token = must(p.admin.CreateToken(t.Context(), "pve-operator@pve", pve.TokenInfo{Name: "brief", Expires: time.Now().Add(48 * time.Hour)}))
	p.expect("$ pveum user token modify pve-operator@pve brief --expire 0")
	check(p.admin.DeleteToken(t.Context(), "pve-operator@pve", "brief"))
	p.expect("refuses the token pve-operator@pve!brief: it is wrong, expired or deleted $ pve-orchestrator init")
}

func TestAnotherCertificate(t *testing.T) {
	p := newPatient(t, pvesim.Release9)
	p.Proxmox.Trust.Fingerprints = []string{strings.Repeat("ab", 32)}
	p.expect("is not trusted")
}

func TestAHostThatDoesNotResolve(t *testing.T) {
	p := newPatient(t, pvesim.Release9)
	p.Proxmox.URLs = append(p.Proxmox.URLs, "https://pve2..example:8006") // No resolver is asked for such a name.
	p.expect("$ getent hosts pve2..example")
}

func TestEachNodesListIsShown(t *testing.T) {
	p := newPatient(t, pvesim.Release9)
	p.lists = map[string]bus.RootList{
		"pve1": {Entries: must(rootonly.ParseList("path /srv/media\nfeature keyctl"))},
		"pve2": {Fault: "others than root can write to it", Next: "change its mode"},
	}
	p.expect("others than root can write to it; change its mode")
	findings := must(p.Check(t.Context(), struct{}{}, nil)).Findings
	if !slices.ContainsFunc(findings, func(f api.Finding) bool { return f.Message == "pve1 allows: path /srv/media, feature keyctl" }) {
		t.Errorf("found %+v", findings)
	}
}

func TestAgents(t *testing.T) {
	p := newPatient(t, pvesim.Release9)
	p.agents[0].Storages = []bus.NodeStorage{{ID: "nfs", State: bus.StorageUnknown, Reason: "not mounted"}}
	p.agents[1].Alive = false
	p.expect("nfs on pve1: not mounted $ pvesm status", "the agent on pve2 is silent $ systemctl restart pve-agent")
	p.agents = p.agents[1:]
	p.expect("no agent was ever heard from pve1", "pve2 is silent")
}

func TestAFolderThatOnlyTheAgentMissesIsHiddenByItsUnit(t *testing.T) {
	p := newPatient(t, pvesim.Release9)
	p.agents[0].Storages = []bus.NodeStorage{
		{ID: "local", State: bus.StorageUnknown, Reason: "/root/images: no such file or directory"},
		{ID: "unplugged", State: bus.StorageUnknown, Reason: "/media/usb: no such file or directory"},
	}
	p.expect(`BindPaths=-%s\n' '/root/images'`, "/media/usb: no such file or directory $ pvesm status")
}

func TestAFreshInstallationIsToldToAddImport(t *testing.T) {
	var run checkRun
	run.storages(pve.Resources{Nodes: []pve.Node{{Name: "pve", Status: "online"}}, Storages: []pve.Storage{
		{Name: "backups", Node: "pve", Plugin: "nfs", Content: []string{"backup"}, Available: true},
		{Name: "local-lvm", Node: "pve", Plugin: "lvmthin", Content: []string{"images", "rootdir"}, Available: true},
		{Name: "local", Node: "pve", Plugin: "dir", Content: []string{"backup", "iso", "vztmpl"}, Available: true},
	}})
	if got, want := run.findings[0], "pvesm set local --content backup,import,iso,snippets,vztmpl"; got.Verdict != api.VerdictWarning || got.Fix != want {
		t.Errorf("got %+v, want %s", got, want)
	}
}

func TestMarkedGuestsWithNoDocumentAreNamed(t *testing.T) {
	p := newPatient(t, pvesim.Release9)
	p.marked = []api.Undocumented{{Ref: spec.Ref{Kind: spec.KindVM, Name: "web"}, VMID: 104}}
	p.expect("vm web (104); if the store was lost, apply the documents again")
}

func (p *patient) notes() (all string) {
	p.Client = must(pve.New(p.Proxmox))
	defer p.Client.Close()
	for _, f := range must(p.Check(p.t.Context(), struct{}{}, nil)).Findings {
		if f.Verdict == api.VerdictNote {
			all += f.Message + " $ " + f.Fix + "\n"
		}
	}
	return all
}

func TestAFirewallThatLacksOurPortsIsNamed(t *testing.T) {
	p := newPatient(t, pvesim.Release9)
	const on, rule = `{"enable": 1}`, `{"type": "in", "action": "ACCEPT", "proto": "tcp", "enable": %d, "dport": %q}`
	for _, c := range []struct{ options, rules, closed string }{
		{`{}`, "", ""},
		{`{"enable": 1, "policy_in": "ACCEPT"}`, "", ""},
		{on, fmt.Sprintf(rule, 0, "4222,9732"), "4222,9732"},
		{on, fmt.Sprintf(rule, 1, "22,4222"), "9732"},
		{on, fmt.Sprintf(rule, 1, "4222,9730:9740"), ""},
	} {
		remove := p.cluster.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			data, ok := map[string]string{"GET /cluster/firewall/options": c.options, "GET /cluster/firewall/rules": "[" + c.rules + "]"}[request.String()]
			if !ok {
				return next()
			}
			return pvesim.Response{Status: 200, Body: []byte(`{"data": ` + data + `}`)}
		})
		notes := p.notes()
		if named := strings.Contains(notes, "firewall"); named != (c.closed != "") || (named && !strings.Contains(notes, "--dport "+c.closed+" ")) {
			t.Errorf("with %+v:\n%s", c, notes)
		}
		remove()
	}
}

func TestARoleFromBeforeReplicationIsOnlyANote(t *testing.T) {
	p := newPatient(t, pvesim.Release9)
	for _, role := range must(p.admin.Roles(t.Context())) {
		if role.Name == "GuestOperator" {
			role.Privileges = slices.DeleteFunc(role.Privileges, func(privilege string) bool { return privilege == setup.Replicate })
			check(p.admin.UpdateRole(t.Context(), role))
		}
	}
	if p.expect(); !strings.Contains(p.notes(), "its job's schedule $ pve-orchestrator init") {
		t.Errorf("the notes are:\n%s", p.notes())
	}
}
