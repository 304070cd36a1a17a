package server

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"pve-operator/api"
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

	handlers := map[api.Verb]bus.Handler{}
	for _, verb := range slices.Concat(api.ReadVerbs, api.ApplyVerbs, api.AdminVerbs) {
		handlers[verb] = bus.JSON(func(_ context.Context, padding string, header nats.Header) (string, error) {
			return bus.CallerOf(header).Name + padding, nil
		})
	}
	handlers[api.VerbCredentials] = bus.JSON(s.Credentials)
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
func (b *bench) create(conn *nats.Conn, name string, role api.Role) string {
	seed, public, err := credential.NewKey()
	check(err)
	reply := must(credentials(b.t, conn, api.CredentialsRequest{Create: &api.Credential{Name: name, Role: role, PublicKey: public}}))
	path := filepath.Join(b.t.TempDir(), name)
	check(os.WriteFile(path, credential.File{Name: name, Role: role, URL: reply.URL, Seed: seed, CA: []byte(reply.CA)}.Marshal(), 0o600))
	return path
}

func credentials(t *testing.T, conn *nats.Conn, request api.CredentialsRequest) (api.CredentialsReply, error) {
	return bus.Call[api.CredentialsReply](deadline(t), conn, api.VerbCredentials, request)
}

func (b *bench) dial(file string, extra ...nats.Option) *nats.Conn {
	conn := must(bus.Dial(bus.Settings{Credentials: file}, "test", extra...))
	b.t.Cleanup(conn.Close)
	return conn
}

func (b *bench) client(name string, role api.Role) *nats.Conn {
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
	file := b.create(b.own, "pve1", api.RoleAgent)
	noisy, quiet := b.dial(file, nats.NoReconnect()), b.client("pve2", api.RoleAgent)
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

func TestAFullStateFolderIsRefused(t *testing.T) {
	if _, err := claimFolder(t.TempDir(), 1<<62); err == nil || !strings.Contains(err.Error(), "is full; free at least 64 MiB") {
		t.Errorf("got %v", err)
	}
}
