package install_test

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/credential"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox/sandboxtest"
)

const profile = "kind: Profile\nname: small\nconfig: {cores: 1}\n"

func refused(t *testing.T, who string, result sandboxtest.Result, want string) {
	t.Helper()
	if result.Code != 1 || !strings.Contains(result.Stderr, want) {
		t.Errorf("%s: want %q, got %s", who, want, result)
	}
}

func TestOnlyTheRightCredentialsChangeAnything(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandboxtest.Programs(t), pvesim.Release9)
	h.serve(h.initialize(), "pve-orchestrator")
	admin := h.as(h.adminFile())
	create := func(name, role string) string {
		succeed(t, admin("", "credentials", "create", name, "--role", role, "--file", h.path(name)))
		return "PVECTL_CREDENTIALS=" + h.path(name)
	}
	viewer, former, ci, agent := h.as(create("viewer", "read")), h.as(create("former", "apply")), h.as(create("ci", "apply")), h.as(create("pve2", "agent"))
	succeed(t, former("", "get"))
	succeed(t, admin("", "credentials", "revoke", "former"))
	server := must(credential.ReadFile(h.path("ci")))
	stranger := h.as("NATS_URL="+server.URL, "NATS_CA="+h.save("nats-ca.pem", string(server.CA)))

	refused(t, "no credentials", stranger(profile, "apply", "-f", "-"), "missing, unknown or revoked")
	refused(t, "revoked", former(profile, "apply", "-f", "-"), "missing, unknown or revoked")
	refused(t, "read", viewer(profile, "apply", "-f", "-"), "does not allow that")
	refused(t, "read", viewer("hunter2", "secret", "set", "root"), "does not allow that")
	refused(t, "read", viewer("", "secret", "list"), "does not allow that")
	overhearsNoSecret(t, h.path("viewer"), func() { succeed(t, ci("hunter2", "secret", "set", "root")) })
	succeed(t, viewer("", "inventory"))
	refused(t, "agent", agent("", "get"), "does not allow that")
	refused(t, "apply", ci("", "credentials", "create", "boss", "--role", "admin"), "does not allow that")
	refused(t, "a file that exists", admin("", "credentials", "create", "twin", "--role", "read", "--file", h.path("ci")), "file exists")
	for _, name := range []string{"viewer", "pve2"} {
		conn := must(bus.Dial(bus.Settings{Credentials: h.path(name)}, "test"))
		check(conn.Publish(api.DesiredSubject, []byte(profile)))
		heartbeat := must(json.Marshal(bus.Heartbeat{AgentHeader: bus.AgentHeader{Version: bus.AgentFormat, Node: "pve1", Run: "1", Time: time.Now()}}))
		check(conn.Publish(bus.HeartbeatSubject("pve1"), heartbeat))
		check(conn.Publish(bus.HeartbeatSubject("pve2"), heartbeat))
		check(conn.Flush())
		conn.Close()
	}

	if got := succeed(t, ci(profile, "apply", "-f", "-")); !strings.Contains(got, "created") {
		t.Errorf("someone had stored the document before: %s", got)
	}
	if got := viewer("", "doctor"); !strings.Contains(got.Stdout, "no agent was ever heard from pve1") {
		t.Errorf("another agent passed for pve1: %s", got)
	}
	byCI := regexp.MustCompile(`"by": ?"ci"`)
	sandboxtest.Eventually(t, "the audit trail names ci", func() bool { return byCI.MatchString(viewer("", "events", "-o", "json").Stdout) })
	if got := succeed(t, viewer("", "events")); !strings.Contains(got, "revoked the credentials former, by admin") {
		t.Errorf("the audit trail lacks the revocation:\n%s", got)
	}
	if got := succeed(t, admin("", "credentials", "list")); strings.Contains(got, "former") || strings.Contains(got, "twin") || !strings.Contains(got, "viewer") {
		t.Errorf("credentials list:\n%s", got)
	}

	// The standard nats command reads the file with these two calls.
	conn := must(nats.Connect(server.URL, must(nats.NkeyOptionFromSeed(h.path("ci"))), nats.RootCAs(h.path("ci"))))
	defer conn.Close()
	if reply := must(conn.Request("pve.api.get", nil, sandboxtest.Patience)); !strings.Contains(string(reply.Data), "small") {
		t.Errorf("pve.api.get: %s", reply.Data)
	}

	// Init, run while the daemon does, lets back in an admin who lost the file.
	check(os.Rename(h.path("etc/admin.credentials"), h.path("lost")))
	succeed(t, h.run(nil, "", "pve-orchestrator", "init", "--config-dir", h.path("etc"), "--pve-dir", h.pveDir, "--admin-token-file", h.path("admin-token")))
	sandboxtest.Eventually(t, "the new admin gets in", func() bool { return admin("", "credentials", "list").Code == 0 })
	refused(t, "the lost file", h.as("PVECTL_CREDENTIALS="+h.path("lost"))("", "get"), "missing, unknown or revoked")
}

func TestTheDocumentedConfigurationOfAnExistingNATS(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandboxtest.Programs(t), pvesim.Release9)
	_, config, _ := strings.Cut(repositoryFile(t, "docs/security.md"), "```conf\n")
	config, _, _ = strings.Cut(config, "```")
	config = strings.ReplaceAll(config, "$STORE_DIR", `"`+t.TempDir()+`"`)
	keys := map[string]string{}
	for _, name := range []string{"ORCHESTRATOR", "PVE1", "OPERATOR", "VIEWER"} {
		seed, public, err := credential.NewKey()
		check(err)
		keys[name], config = h.save(name, seed), strings.ReplaceAll(config, "$"+name+"_KEY", public)
	}
	options := &natsd.Options{Host: "127.0.0.1", Port: natsd.RANDOM_PORT, NoSigs: true, NoLog: true, AuthTimeout: sandboxtest.Patience.Seconds()}
	check(options.ProcessConfigString(config))
	server := must(natsd.NewServer(options))
	server.Start()
	t.Cleanup(server.WaitForShutdown)
	t.Cleanup(server.Shutdown)
	if !server.ReadyForConnections(sandboxtest.Patience) {
		t.Fatal("NATS did not start")
	}
	url := server.ClientURL()

	h.serve(append(h.initialize("--nats-url", url), "PVE_ORCHESTRATOR_NATS_NKEY="+keys["ORCHESTRATOR"]), "pve-orchestrator")
	h.serveAgent("PVE_AGENT_NATS_URL="+url, "PVE_AGENT_NATS_NKEY="+keys["PVE1"])
	h.rebuild(documents, "NATS_URL="+url, "NATS_NKEY="+keys["OPERATOR"])

	viewer := h.as("NATS_URL="+url, "NATS_NKEY="+keys["VIEWER"])
	refused(t, "a viewer", viewer(profile, "apply", "-f", "-"), "no orchestrator answers")
	if events := succeed(t, viewer("", "events", "-o", "json", "--limit", "1000")); !regexp.MustCompile(`"by": ?"operators"`).MatchString(events) {
		t.Errorf("the audit trail does not name the account:\n%s", events)
	}
	refused(t, "credentials", h.as("NATS_URL="+url, "NATS_NKEY="+keys["OPERATOR"])("", "credentials", "list"), "keeps its own users")
}

// overhearsNoSecret listens with some credentials wherever the value hunter2 passes.
func overhearsNoSecret(t *testing.T, credentials string, set func()) {
	conn := must(bus.Dial(bus.Settings{Credentials: credentials}, "test"))
	defer conn.Close()
	heard := make(chan *nats.Msg, 1000)
	for _, subject := range []string{">", api.VerbSecret.Subject(), "pve.store.table.secrets", api.AuditSubjects} {
		must(conn.ChanSubscribe(subject, heard))
	}
	check(conn.Flush())
	set()
	for told := false; !told; {
		select {
		case msg := <-heard:
			if told = strings.Contains(string(msg.Data), "secret root is set"); strings.Contains(string(msg.Data), "hunter2") {
				t.Errorf("the value was heard on %s", msg.Subject)
			}
		case <-time.After(sandboxtest.Patience):
			t.Fatal("the audit trail did not tell of the secret")
		}
	}
}
