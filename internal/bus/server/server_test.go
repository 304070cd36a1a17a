package server

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"pve-operator/internal/bus"
	"pve-operator/internal/bus/credential"
)

const patience = time.Minute

// bench is a server with a stand-in orchestrator, which answers each verb with
// the name of whoever asked.
type bench struct {
	*Server
	t   *testing.T
	own *nats.Conn
}

func start(t *testing.T, config Config) *bench {
	t.Helper()
	config.Listen, config.NoSync = "127.0.0.1:0", true
	if config.StateDir == "" {
		config.StateDir = t.TempDir()
	}
	s := must(Start(config))
	t.Cleanup(s.Close)
	b := &bench{Server: s, t: t, own: must(s.Connect("orchestrator"))}
	t.Cleanup(b.own.Close)

	handlers := map[bus.Verb]bus.Handler{}
	for _, verb := range slices.Concat(bus.ReadVerbs, bus.ApplyVerbs, bus.AdminVerbs) {
		handlers[verb] = bus.JSON(func(_ context.Context, padding string, header nats.Header) (string, error) {
			return bus.Asker(header) + padding, nil
		})
	}
	handlers[bus.VerbCredentials] = bus.JSON(s.Credentials)
	must(bus.Serve(t.Context(), b.own, handlers))
	check(b.own.Flush())
	return b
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

// create has conn make credentials, and returns their file.
func (b *bench) create(conn *nats.Conn, name string, role credential.Role) string {
	seed, public, err := credential.NewKey()
	check(err)
	reply := must(credentials(b.t, conn, bus.CredentialsRequest{Create: &bus.Credential{Name: name, Role: role, PublicKey: public}}))
	path := filepath.Join(b.t.TempDir(), name)
	check(os.WriteFile(path, credential.File{Name: name, Role: role, URL: reply.URL, Seed: seed, CA: []byte(reply.CA)}.Marshal(), 0o600))
	return path
}

func credentials(t *testing.T, conn *nats.Conn, request bus.CredentialsRequest) (bus.CredentialsReply, error) {
	return bus.Call[bus.CredentialsReply](deadline(t), conn, bus.VerbCredentials, request)
}

func (b *bench) dial(file string, extra ...nats.Option) *nats.Conn {
	conn := must(bus.Dial(bus.Settings{Credentials: file}, "test", extra...))
	b.t.Cleanup(conn.Close)
	return conn
}

func (b *bench) client(name string, role credential.Role) *nats.Conn {
	return b.dial(b.create(b.own, name, role))
}

func deadline(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// listen returns a function that lists the subjects heard since its last call,
// once the server has handled all that the senders sent.
func listen(conn *nats.Conn, subject string) func(senders ...*nats.Conn) []string {
	messages := make(chan *nats.Msg, 1000)
	must(conn.ChanSubscribe(subject, messages))
	check(conn.Flush())
	return func(senders ...*nats.Conn) (subjects []string) {
		for _, sender := range append(senders, conn) {
			check(sender.Flush())
		}
		for len(messages) > 0 {
			// The server's own messages come in their own time.
			if subject := (<-messages).Subject; subject != "pve.audit.accepted" && !strings.HasPrefix(subject, relayPrefix) {
				subjects = append(subjects, subject)
			}
		}
		return subjects
	}
}

func TestEachRoleReachesItsSubjectsAndNoOthers(t *testing.T) {
	b := start(t, Config{})
	read := []string{"pve.api.get", "pve.api.plan", "pve.api.events"}
	apply := append(slices.Clone(read), "pve.api.apply", "pve.api.delete", "pve.api.rebuild", "pve.desired")
	admin := append(slices.Clone(apply), "pve.api.dump", "pve.api.credentials")
	agent := []string{"pve.event.pve1.image.added", "pve.presence.pve1"}
	all := slices.Concat(admin, agent, []string{
		"pve.event.pve2.image.added", "pve.presence.pve2", "pve.agent.pve2.prune", "pve.agent-all.inventory",
		"pve.status.vm.web", "pve.audit.write", "$KV.state.key", "$JS.API.STREAM.DELETE.PVE_AUDIT",
	})
	for name, test := range map[string]struct {
		role credential.Role
		want []string
	}{"viewer": {credential.Read, read}, "ci": {credential.Apply, apply}, "root": {credential.Admin, admin}, "pve1": {credential.Agent, agent}} {
		conn := b.client(name, test.role)
		heard := listen(b.own, ">")
		for _, subject := range all {
			check(conn.Publish(subject, nil))
		}
		if got := heard(conn); !slices.Equal(got, test.want) {
			t.Errorf("role %s reached %q, want %q", test.role, got, test.want)
		}
		if bus.Denied(conn) == nil {
			t.Errorf("role %s was not told of the refusals", test.role)
		}
	}
}

func TestClientsHearOnlyWhatIsMeantForThem(t *testing.T) {
	b := start(t, Config{})
	viewer, pve1, pve2, admin := b.client("viewer", credential.Read), b.client("pve1", credential.Agent), b.client("pve2", credential.Agent), b.client("root", credential.Admin)
	viewerHeard, agentHeard := listen(viewer, ">"), listen(pve1, ">")

	must(bus.Call[string](deadline(t), admin, bus.VerbDump, ""))
	check(admin.Publish("pve.desired", nil))
	events := must(viewer.SubscribeSync("pve.event.pve2.>"))
	check(viewer.Flush())
	check(pve2.Publish("pve.event.pve2.inventory", nil))
	must(events.NextMsg(patience))
	for _, subject := range []string{"pve.status.vm.web", "pve.audit.write", "pve.agent.pve2.grant", "pve.agent.pve1.grant", "pve.agent-all.inventory", "$KV.state.key"} {
		check(b.own.Publish(subject, nil))
	}
	if got, want := viewerHeard(admin, b.own), []string{"pve.event.pve2.inventory", "pve.status.vm.web", "pve.audit.write"}; !slices.Equal(got, want) {
		t.Errorf("the reader heard %q, want %q", got, want)
	}
	if got, want := agentHeard(), []string{"pve.agent.pve1.grant", "pve.agent-all.inventory"}; !slices.Equal(got, want) {
		t.Errorf("the agent heard %q, want %q", got, want)
	}
}

func TestReplySubjectsStayInTheSendersAccount(t *testing.T) {
	b := start(t, Config{})
	js := must(jetstream.New(b.own))
	must(js.CreateStream(deadline(t), jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{bus.AllAgentEvents}}))
	for subject, conn := range map[string]*nats.Conn{"pve.event.pve1.inventory": b.client("pve1", credential.Agent), "pve.api.get": b.client("viewer", credential.Read)} {
		for _, reply := range []string{"$KV.state.key", "pve.desired", "pve.api.delete", "pve.event.pve2.inventory"} {
			heard, answers := listen(b.own, reply), must(conn.SubscribeSync(reply))
			check(conn.PublishRequest(subject, reply, nil))
			must(answers.NextMsg(patience))
			if got := heard(conn); got != nil {
				t.Errorf("the answer to %s was delivered on the orchestrator's %q", subject, got)
			}
		}
	}
}

func TestAskerIsTheCredentialWhateverTheRequestClaims(t *testing.T) {
	b := start(t, Config{})
	claim := `{"acc":"root"}`
	reply := must(b.client("ci", credential.Apply).RequestMsg(&nats.Msg{Subject: "pve.api.apply", Header: nats.Header{"Nats-Request-Info": {claim, claim}}}, patience))
	if got := string(reply.Data); got != `"ci"` {
		t.Errorf("asker = %s, want ci", got)
	}
}

func TestLargeRequestsAndRepliesCrossAccounts(t *testing.T) {
	b := start(t, Config{})
	padding := strings.Repeat("x", 2<<20)
	if got := must(bus.Call[string](deadline(t), b.client("ci", credential.Apply), bus.VerbApply, padding)); got != "ci"+padding {
		t.Errorf("got %d bytes back, want %d", len(got), len(padding)+2)
	}
}

func TestRequestsUnderWayOutlastAChangeOfCredentials(t *testing.T) {
	b := start(t, Config{})
	agent, admin := b.client("pve1", credential.Agent), b.client("root", credential.Admin)
	statuses := listen(admin, bus.StatusSubjects)
	requests := must(agent.SubscribeSync("pve.agent.pve1.>"))
	check(agent.Flush())
	answers := must(b.own.SubscribeSync(nats.NewInbox()))
	check(b.own.PublishRequest("pve.agent.pve1.confirm", answers.Subject, nil))
	request := must(requests.NextMsg(patience))

	b.create(admin, "pve2", credential.Agent)

	check(request.Respond([]byte("yes")))
	if answer, err := answers.NextMsg(10 * time.Second); err != nil || string(answer.Data) != "yes" {
		t.Errorf("the agent's answer: %v, %v (%v)", answer, err, agent.LastError())
	}
	check(b.own.Publish("pve.status.vm.web", nil))
	if got := statuses(b.own); len(got) != 1 {
		t.Errorf("an open subscription heard %q", got)
	}
	if _, err := must(jetstream.New(b.own)).AccountInfo(deadline(t)); err != nil {
		t.Errorf("the store: %v", err)
	}
}

func TestRevocationIsImmediateAndLasts(t *testing.T) {
	dir := t.TempDir()
	b := start(t, Config{StateDir: dir})
	adminFile := b.create(b.own, "root", credential.Admin)
	admin := b.dial(adminFile)
	file := b.create(admin, "ci", credential.Apply)
	dropped := make(chan struct{})
	b.dial(file, nats.NoReconnect(), nats.ClosedHandler(func(*nats.Conn) { close(dropped) }))

	must(credentials(t, admin, bus.CredentialsRequest{Revoke: "ci"}))
	if _, err := bus.Dial(bus.Settings{Credentials: file}, "test"); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("a new connection: %v", err)
	}
	select {
	case <-dropped:
	case <-time.After(patience):
		t.Error("the open connection stayed")
	}

	b.Close()
	b = start(t, Config{StateDir: dir})
	if _, err := bus.Dial(bus.Settings{Credentials: file, URL: b.URL()}, "test"); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("after a restart: %v", err)
	}
	must(bus.Dial(bus.Settings{Credentials: adminFile, URL: b.URL()}, "test")).Close()
}

func TestANameUsedAgainHasOnlyItsNewRole(t *testing.T) {
	b := start(t, Config{})
	b.client("ci", credential.Admin)
	must(credentials(t, b.own, bus.CredentialsRequest{Revoke: "ci"}))
	conn := b.client("ci", credential.Read)
	heard, answers := listen(b.own, "pve.api.dump"), must(conn.SubscribeSync("pve.api.dump"))
	check(conn.PublishRequest("pve.api.get", "pve.api.dump", nil))
	must(answers.NextMsg(patience))
	if got := heard(conn); got != nil {
		t.Errorf("the reader reached %q", got)
	}
}

func TestBadCredentialRequestsChangeNothing(t *testing.T) {
	b := start(t, Config{})
	admin := b.client("root", credential.Admin)
	before := must(credentials(t, admin, bus.CredentialsRequest{})).Credentials
	seed, key, _ := credential.NewKey()
	create := func(name string, role credential.Role, key string) bus.CredentialsRequest {
		return bus.CredentialsRequest{Create: &bus.Credential{Name: name, Role: role, PublicKey: key}}
	}
	for want, request := range map[string]bus.CredentialsRequest{
		"cannot revoke itself":   {Revoke: "root"},
		"no credentials named":   {Revoke: "nobody"},
		"named root exist":       create("root", credential.Read, key),
		"root has that key":      create("twin", credential.Read, before[0].PublicKey),
		`"pve1.>" cannot name`:   create("pve1.>", credential.Agent, key),
		`"ci@admin" cannot name`: create("ci@admin", credential.Read, key),
		"is no role":             create("ci", "owner", key),
		"no public NKey":         create("ci", credential.Read, seed),
	} {
		if _, err := credentials(t, admin, request); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), seed) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if after := must(credentials(t, admin, bus.CredentialsRequest{})).Credentials; !slices.Equal(before, after) {
		t.Errorf("the list became %v", after)
	}
}

func TestAnyValidNameWorks(t *testing.T) {
	b := start(t, Config{})
	for _, name := range []string{"1", "10k", "SYS", ownAccount, "Pve-1_a"} {
		if got := must(bus.Call[string](deadline(t), b.client(name, credential.Read), bus.VerbGet, "")); got != name {
			t.Errorf("%s is known as %s", name, got)
		}
	}
}

func TestNobodyGetsInWithoutCredentialsOrTLS(t *testing.T) {
	b := start(t, Config{})
	ca := filepath.Join(t.TempDir(), "ca.pem")
	check(os.WriteFile(ca, b.ca, 0o600))
	for _, settings := range []bus.Settings{{}, {User: ownAccount}, {Token: "guess"}} {
		settings.URL, settings.CA = b.URL(), ca
		if _, err := bus.Dial(settings, "test"); !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("%+v: %v", settings, err)
		}
	}
	_, stranger, _ := credential.NewKey()
	admin := must(must(credential.ReadFile(b.create(b.own, "root", credential.Admin))).PublicKey())
	for _, key := range []string{stranger, admin, b.gate.ownKey} {
		if _, err := nats.Connect(b.URL(), nats.RootCAs(ca), nats.Nkey(key, must(nkeys.CreateUser()).Sign)); !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("a public key without its secret: %v", err)
		}
	}
	plain := must(net.Dial("tcp", b.nats.Addr().String()))
	defer plain.Close()
	greeting := make([]byte, 4096)
	if n := must(plain.Read(greeting)); !bytes.Contains(greeting[:n], []byte(`"tls_required":true`)) {
		t.Errorf("the server does not require TLS: %s", greeting[:n])
	}
}

func TestAnonymousClientsAndCredentialsWorkSideBySide(t *testing.T) {
	b := start(t, Config{Anonymous: true})
	bare := must(nats.Connect(b.URL()))
	defer bare.Close()
	conn := b.dial(b.create(bare, "ci", credential.Apply))
	if got := must(bus.Call[string](deadline(t), conn, bus.VerbApply, "")); got != "ci" {
		t.Errorf("asker = %q", got)
	}
	must(must(jetstream.New(bare)).AccountInfo(deadline(t)))
}

func TestWrongAddressesAreRefusedBeforeAnythingListens(t *testing.T) {
	for _, test := range []struct {
		config Config
		want   string
	}{
		{Config{Listen: ":4222", Anonymous: true}, "--nats-anonymous"},
		{Config{Listen: "0.0.0.0:4222", Anonymous: true}, "--nats-anonymous"},
		{Config{Listen: "[::]:4222", Anonymous: true}, "--nats-anonymous"},
		{Config{Listen: "4222"}, "--nats-listen"},
		{Config{Listen: "127.0.0.1:0", Advertise: "tls://pve1:4222"}, "--nats-advertise"},
		{Config{Listen: "127.0.0.1:0", Advertise: "pve1:99999"}, "--nats-advertise"},
	} {
		if _, err := test.config.Check(); err == nil || !strings.HasPrefix(err.Error(), test.want) {
			t.Errorf("%+v: %v", test.config, err)
		}
	}
}

func TestAFloodShutsOutOnlyItsAgent(t *testing.T) {
	b := start(t, Config{})
	file := b.create(b.own, "pve1", credential.Agent)
	noisy, quiet := b.dial(file, nats.NoReconnect()), b.client("pve2", credential.Agent)
	for range agentMessageBurst + 1 {
		check(noisy.Publish("pve.event.pve1.inventory", nil))
	}
	check(noisy.Flush())
	check(b.admit(time.Now()))

	if _, err := bus.Dial(bus.Settings{Credentials: file}, "test"); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("the flooding agent: %v", err)
	}
	heard := listen(b.own, bus.AllAgentEvents)
	check(quiet.Publish("pve.event.pve2.inventory", nil))
	if got := heard(quiet); len(got) != 1 {
		t.Errorf("of the other agent, the orchestrator heard %q", got)
	}

	check(b.admit(time.Now().Add(floodPause)))
	back := b.dial(file)
	check(back.Publish("pve.event.pve1.inventory", nil))
	if got := heard(back); len(got) != 1 {
		t.Errorf("after its pause, the orchestrator heard %q", got)
	}
}

func TestTroubleWithTheStateFolderIsNamed(t *testing.T) {
	overwrite := func(name string) func(string) {
		return func(dir string) { check(os.WriteFile(filepath.Join(dir, name), []byte("\x00\x00junk"), 0o600)) }
	}
	for want, damage := range map[string]func(dir string){
		"credentials.json is damaged": overwrite("credentials.json"),
		"authority.pem is damaged":    overwrite("authority.pem"),
		"the store is damaged":        overwrite("nats/jetstream/" + ownAccount + "/streams/STATE/meta.inf"),
		"another pve-orchestrator":    func(dir string) { start(t, Config{StateDir: dir}) },
	} {
		dir := t.TempDir()
		b := start(t, Config{StateDir: dir})
		js := must(jetstream.New(b.own))
		must(js.CreateStream(deadline(t), jetstream.StreamConfig{Name: "STATE"}))
		must(js.Publish(deadline(t), "STATE", []byte("a document")))
		b.Close()
		damage(dir)
		if _, err := Start(Config{Listen: "127.0.0.1:0", StateDir: dir}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
