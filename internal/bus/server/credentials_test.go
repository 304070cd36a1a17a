package server

import (
	"bytes"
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

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/credential"
)

func TestRevocationIsImmediateAndLasts(t *testing.T) {
	dir := t.TempDir()
	b := start(t, Config{StateDir: dir})
	adminFile := b.create(b.own, "root", api.RoleAdmin)
	admin := b.dial(adminFile)
	file := b.create(admin, "ci", api.RoleApply)
	dropped := make(chan struct{})
	b.dial(file, nats.NoReconnect(), nats.ClosedHandler(func(*nats.Conn) { close(dropped) }))

	must(credentials(t, admin, api.CredentialsRequest{Revoke: "ci"}))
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
	b.client("ci", api.RoleAdmin)
	must(credentials(t, b.own, api.CredentialsRequest{Revoke: "ci"}))
	conn := b.client("ci", api.RoleRead)
	heard, answers := listen(b.own, "pve.api.dump"), must(conn.SubscribeSync("pve.api.dump"))
	check(conn.PublishRequest("pve.api.get", "pve.api.dump", nil))
	must(answers.NextMsg(patience))
	if got := heard(conn); got != nil {
		t.Errorf("the reader reached %q", got)
	}
}

func TestBadCredentialRequestsChangeNothing(t *testing.T) {
	b := start(t, Config{})
	admin := b.client("root", api.RoleAdmin)
	before := must(credentials(t, admin, api.CredentialsRequest{})).Credentials
	seed, key, _ := credential.NewKey()
	create := func(name string, role api.Role, key string) api.CredentialsRequest {
		return api.CredentialsRequest{Create: &api.Credential{Name: name, Role: role, PublicKey: key}}
	}
	for want, request := range map[string]api.CredentialsRequest{
		"cannot revoke itself":   {Revoke: "root"},
		"no credentials named":   {Revoke: "nobody"},
		"named root exist":       create("root", api.RoleRead, key),
		"root has that key":      create("twin", api.RoleRead, before[0].PublicKey),
		`"pve1.>" cannot name`:   create("pve1.>", api.RoleAgent, key),
		`"ci@admin" cannot name`: create("ci@admin", api.RoleRead, key),
		"is no role":             create("ci", "owner", key),
		"no public NKey":         create("ci", api.RoleRead, seed),
	} {
		if _, err := credentials(t, admin, request); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), seed) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if after := must(credentials(t, admin, api.CredentialsRequest{})).Credentials; !slices.EqualFunc(before, after, api.Credential.Equal) {
		t.Errorf("the list became %v", after)
	}
}

func TestAnyValidNameWorks(t *testing.T) {
	b := start(t, Config{})
	for _, name := range []string{"1", "10k", "SYS", ownAccount, "Pve-1_a"} {
		if got := must(bus.Call[string](deadline(t), b.client(name, api.RoleRead), api.VerbGet, "")); got != name {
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
	admin := must(must(credential.ReadFile(b.create(b.own, "root", api.RoleAdmin))).PublicKey())
	for _, key := range []string{stranger, admin, b.auth.ownKey} {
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
	conn := b.dial(b.create(bare, "ci", api.RoleApply))
	if got := must(bus.Call[string](deadline(t), conn, api.VerbApply, "")); got != "ci" {
		t.Errorf("asker = %q", got)
	}
	must(must(jetstream.New(bare)).AccountInfo(deadline(t)))
}
