package setup

import (
	"bytes"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/access"
	"pve-operator/internal/bus/credential"
	"pve-operator/internal/pve"
	"pve-operator/internal/pvesim"
)

// host is a machine to run init on, beside a cluster of two nodes.
type host struct {
	t       *testing.T
	cluster *pvesim.Cluster
	dir     string
}

func newHost(t *testing.T, release pvesim.Release) host {
	t.Parallel()
	h := host{t: t, dir: t.TempDir()}
	h.cluster = must(pvesim.Start(pvesim.Options{Dir: t.TempDir(), Nodes: 2, Release: release}))
	t.Cleanup(h.cluster.Close)
	h.save("ca.pem", string(h.cluster.CertificatePEM()))
	h.save("admin", h.cluster.Token(pvesim.AdminToken))
	return h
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

func (h host) path(name string) string { return filepath.Join(h.dir, name) }

func (h host) save(name, text string) string {
	check(os.MkdirAll(filepath.Dir(h.path(name)), 0o755))
	check(os.WriteFile(h.path(name), []byte(text), 0o600))
	return h.path(name)
}

// run runs init as its command does, and returns what it printed.
func (h host) run(args ...string) (string, error) {
	var out bytes.Buffer
	config, flags := Config{Out: &out}, pflag.NewFlagSet("init", pflag.ContinueOnError)
	config.AddFlags(flags)
	check(flags.Parse(append([]string{"--config-dir", h.path("etc"), "--state-dir", h.path("state"), "--pve-dir", h.path("pve")}, args...)))
	check(InheritSettings(flags, config.ConfigDir))
	err := Init(h.t.Context(), config)
	return out.String(), err
}

func (h host) first(args ...string) (string, error) {
	return h.run(append([]string{
		"--pve-url", h.cluster.URL(), "--pve-ca-file", h.path("ca.pem"), "--admin-token-file", h.path("admin"), "--nats-listen", "127.0.0.1:4222",
	}, args...)...)
}

func (h host) again(args ...string) string {
	return must(h.run(append(args, "--admin-token-file", h.path("admin"))...))
}

func (h host) client(tokenFile string) *pve.Client {
	client := must(pve.New(must(Proxmox{URLs: []string{h.cluster.URL()}, CAFile: h.path("ca.pem"), TokenFile: h.path(tokenFile)}.Options())))
	h.t.Cleanup(client.Close)
	return client
}

func (h host) held() pve.Permissions {
	return must(h.client("etc/pve-token").Permissions(h.t.Context()))
}

func (h host) files() map[string]string {
	files := map[string]string{}
	check(filepath.WalkDir(h.dir, func(path string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = string(must(os.ReadFile(path)))
		}
		return err
	}))
	return files
}

func TestTheTokenHasWhatItNeedsAndNothingDangerous(t *testing.T) {
	for major, release := range map[int]pvesim.Release{8: pvesim.Release8, 9: pvesim.Release9} {
		t.Run(string(release), func(t *testing.T) {
			h := newHost(t, release)
			must(h.first())
			held := h.held()
			for _, need := range Needs(major, "pve-operator", nil) {
				for _, privilege := range need.Privileges {
					if !held.Has(need.Path, privilege) {
						t.Errorf("the token lacks %s on %s", privilege, need.Path)
					}
				}
			}
			for path, privileges := range held {
				for _, privilege := range []string{"Datastore.Allocate", "Permissions.Modify", "User.Modify", "Sys.Console", "Sys.Modify", "VM.Console", "VM.Snapshot", "VM.GuestAgent.Unrestricted"} {
					if _, ok := privileges[privilege]; ok {
						t.Errorf("the token has %s on %s", privilege, path)
					}
				}
			}

			h.again("--allow", "exec,ha,mappings,restore,snapshot,system")
			h.again()
			held = h.held()
			for _, extra := range Extras {
				if !held.Has(extra.Path, extra.On(major)) {
					t.Errorf("--allow %s did not give, or a later run took, %s", extra.Name, extra.On(major))
				}
			}
			if held.Has("/nodes/pve1", "Sys.Console") || held.Has("/nodes/pve1", "Sys.Modify") {
				t.Error("the token may open a shell on a node, or change it")
			}
		})
	}
}

func TestASecondRunChangesNothing(t *testing.T) {
	h := newHost(t, pvesim.Release9)
	out := must(h.first("--installation", "lab", "--pool", "lab-disks"))
	before, held := h.files(), h.held()
	for path, text := range before {
		secret := strings.Contains(text, "\nSU") || strings.Contains(text, "PRIVATE KEY") || strings.HasSuffix(path, TokenFileName)
		if mode := must(os.Stat(path)).Mode().Perm(); secret && mode != 0o600 {
			t.Errorf("%s has mode %o", path, mode)
		}
	}
	if _, secret, _ := strings.Cut(before[h.path("etc/pve-token")], "="); strings.Contains(out, strings.TrimSpace(secret)) {
		t.Error("init printed the token")
	}

	out = h.again() + must(h.run())
	if diff := cmp.Diff(before, h.files()) + cmp.Diff(held, h.held()); diff != "" {
		t.Error(diff)
	}
	for _, deed := range []string{"made ", "wrote ", "granted ", "widened "} {
		if strings.Contains(out, "\n"+deed) {
			t.Errorf("a later run printed:\n%s", out)
		}
	}
}

func TestALimitToOnePoolOutlastsLaterRuns(t *testing.T) {
	h := newHost(t, pvesim.Release9)
	check(h.client("admin").CreatePool(t.Context(), "web", ""))
	must(h.first("--limit-to-pool", "web"))
	h.again("--allow", "exec")
	held := h.held()
	if held.Has("/vms/100", "VM.Audit") || held.Has("/pool/other", "VM.Audit") || !held.Has("/pool/web", "VM.Allocate") || !held.Has("/pool/pve-operator", "VM.Allocate") {
		t.Errorf("the token holds %v", held)
	}
}

func TestWhatWasLostIsMadeAnewAndWhatWasRevokedStaysSo(t *testing.T) {
	h := newHost(t, pvesim.Release9)
	h.save("pve/.version", "{}")
	must(h.first())
	folder, agentFile := access.Folder(h.path("state")), bus.AgentFile(h.path("pve"), "pve2")
	before := must(folder.List())
	h.save("other-host", string(must(os.ReadFile(h.path("etc/pve-token")))))
	check(os.Remove(h.path("etc/pve-token")))
	check(os.Remove(h.path("etc/admin.credentials")))
	check(folder.Edit(func(list access.List) (access.List, error) { return list.Without("pve2"), nil }))

	h.again()
	after := must(folder.List())
	for name, path := range map[string]string{"admin": h.path("etc/admin.credentials"), "pve1": bus.AgentFile(h.path("pve"), "pve1"), "pve2": agentFile} {
		was, _ := before.Find(name)
		is, _ := after.Find(name)
		if key := must(must(credential.ReadFile(path)).PublicKey()); key != is.PublicKey || (key == was.PublicKey) != (name == "pve1") {
			t.Errorf("%s: the file has key %s; the list had %s, and has %s", name, key, was.PublicKey, is.PublicKey)
		}
	}
	for _, file := range []string{"etc/pve-token", "other-host"} {
		if _, err := h.client(file).Version(t.Context()); err != nil {
			t.Errorf("%s: %v", file, err)
		}
	}
}

func TestAgentsFilesThatWereMovedToTheNodesStayValid(t *testing.T) {
	h := newHost(t, pvesim.Release9)
	must(h.first())
	before := must(access.Folder(h.path("state")).List())
	check(os.RemoveAll(h.path("etc/nodes")))
	h.again()
	if after := must(access.Folder(h.path("state")).List()); len(before) != 3 || !slices.EqualFunc(before, after, api.Credential.Equal) {
		t.Errorf("the credentials were %v, and are %v", before, after)
	}
}

func TestAgentsFilesAreCopiedWithoutTheirFolder(t *testing.T) {
	h := newHost(t, pvesim.Release9)
	want := "scp " + h.path("etc/nodes/priv/pve-operator") + "/* root@NODE:/etc/pve/priv/pve-operator/\n"
	if out := must(h.first()); !strings.Contains(out, want) {
		t.Errorf("init did not print %q:\n%s", want, out)
	}
}

func TestATokenSavedForAllToReadIsHidden(t *testing.T) {
	h := newHost(t, pvesim.Release9)
	must(h.first())
	check(os.Chmod(h.path("etc/pve-token"), 0o644))
	out := must(h.run())
	if mode := must(os.Stat(h.path("etc/pve-token"))).Mode(); mode != 0o600 || !strings.Contains(out, "every user could read") {
		t.Errorf("the token's mode is %s, and init printed:\n%s", mode, out)
	}
}

func TestWrongSettingsAreNamedAndMakeNothing(t *testing.T) {
	h := newHost(t, pvesim.Release9)
	before := slices.Sorted(maps.Keys(h.files()))
	for want, args := range map[string][]string{
		`--allow: "root" is no feature`:       {"--allow", "root"},
		"--limit-to-pool: there is no pool":   {"--limit-to-pool", "nope"},
		"--pool":                              {"--pool", "a b"},
		"--installation":                      {"--installation", "Lab; reboot"},
		"--nats-listen":                       {"--nats-listen", "127.0.0.1:0"},
		"--pve-ca-file":                       {"--pve-ca-file", h.path("admin")},
		"--admin-token-file: " + h.dir:        {"--admin-token-file", h.path("ca.pem")},
		"--admin-token-file: init needs":      {"--admin-token-file="},
		"--admin-token-file: this is a token": {"--admin-token-file", h.cluster.Token(pvesim.AdminToken)},
		"is not trusted":                      {"--pve-ca-file="},
	} {
		if _, err := h.first(args...); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), h.cluster.Token(pvesim.AdminToken)) {
			t.Errorf("%v: got %v, want %q", args, err, want)
		}
	}
	if writes, after := h.cluster.Writes(), slices.Sorted(maps.Keys(h.files())); len(writes) > 0 || !slices.Equal(before, after) {
		t.Errorf("init sent %v, and left %v", writes, after)
	}
}

func TestATokenFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const token = "ops@pve!ci=3f1c"
	path := filepath.Join(t.TempDir(), "token")
	for _, text := range []string{token, token + "\n", "\ufeff" + token + "\r\n", `"` + token + `"`, "  PVEAPIToken=" + token + "\n\n"} {
		check(os.WriteFile(path, []byte(text), 0o600))
		if got, err := readToken(path); string(got) != token {
			t.Errorf("%q reads as %v, %v", text, got, err)
		}
	}
}

func TestTheTokenCannotDoubleAsASecret(t *testing.T) {
	h := host{t: t, dir: t.TempDir()}
	if err := (Proxmox{TokenFile: h.save("a/pve-token", "")}).CheckSecretDir(h.path("a")); err == nil {
		t.Error("a token among the secrets was accepted")
	}
	t.Setenv(SystemdCredentials, filepath.Dir(h.save("b/"+tokenCredential, "ops@pve!ci=3f1c")))
	settings := Proxmox{URLs: []string{"127.0.0.1"}}
	if err := settings.CheckSecretDir(h.path("b")); err != nil || must(settings.Options()).Token.ID() != "ops@pve!ci" {
		t.Errorf("the token as systemd passes it: %v", err)
	}
}

func TestProbeTellsAWrongTokenFromAnUntrustedCertificateAndAnOutage(t *testing.T) {
	h := newHost(t, pvesim.Release9)
	probe := func(token, ca string) error {
		options := must(Proxmox{URLs: []string{h.cluster.URL()}, CAFile: ca, TokenFile: token}.Options())
		return Probe(t.Context(), options, slog.New(slog.DiscardHandler))
	}
	if err := probe(h.save("wrong", pvesim.AdminToken+"=0"), h.path("ca.pem")); err == nil || !strings.Contains(err.Error(), "refuses the token "+pvesim.AdminToken+":") {
		t.Errorf("a wrong token: %v", err)
	}
	if err := probe(h.path("admin"), ""); err == nil || !strings.Contains(err.Error(), h.cluster.Fingerprint()) {
		t.Errorf("an untrusted certificate: %v", err)
	}
	remove := h.cluster.Intercept(func(pvesim.Request, func() pvesim.Response) pvesim.Response { return pvesim.Response{Drop: true} })
	defer remove()
	if err := probe(h.path("admin"), h.path("ca.pem")); err != nil {
		t.Errorf("an outage: %v", err)
	}
}
