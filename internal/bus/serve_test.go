package bus_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/bus/bustest"
)

func TestMalformedRequestsAreRefusedAndTheNextIsServed(t *testing.T) {
	conn := bustest.Start(t).Connect()
	if _, err := bus.Call[string](t.Context(), conn, api.VerbDelete, api.ActionRequest{}); !errors.Is(err, bus.ErrNoOrchestrator) {
		t.Errorf("with nobody serving: %v", err)
	}
	echo := bus.JSON(func(_ context.Context, request api.ActionRequest, _ nats.Header) (string, error) {
		return request.Name + request.Name, nil
	})
	if _, err := bus.Serve(t.Context(), conn, map[api.Verb]bus.Handler{api.VerbDelete: echo}); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		body   string
		header nats.Header
		code   string
	}{
		{"\x00\xff", nil, "400"},
		{`{"name": "a", "keepDta": true}`, nil, "400"},
		{`{"name": "a"} {"name": "b"}`, nil, "400"},
		{`{"name": ` + strings.Repeat("[", 100_000), nil, "400"},
		{`{"name": "a"}`, nats.Header{"Pve-Transfer": {"x"}, "Pve-Offset": {"5"}}, "503"},
		{`{"name": "` + strings.Repeat("a", 600<<10) + `"}`, nil, "413"},
		{"\ufeff" + `{"name": "a"}` + "\r\n", nil, ""},
	} {
		reply, err := conn.RequestMsg(&nats.Msg{Subject: api.VerbDelete.Subject(), Header: test.header, Data: []byte(test.body)}, time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		if code := reply.Header.Get("Nats-Service-Error-Code"); code != test.code {
			t.Errorf("%.40q: code %q, want %q: %.200s", test.body, code, test.code, reply.Data)
		}
	}
}

func TestAServerThatWasNamedNeverMeetsTheDefaultCredentials(t *testing.T) {
	file := filepath.Join(t.TempDir(), "credentials")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "NATS_") {
			t.Setenv(name, "")
		}
	}
	if got := (bus.Settings{}).Resolve(file+".absent", file); got != (bus.Settings{Credentials: file}) {
		t.Errorf("with nothing set: %+v", got)
	}
	t.Setenv("NATS_URL", "nats://127.0.0.1:1")
	if got := (bus.Settings{}).Resolve(file); got != (bus.Settings{URL: "nats://127.0.0.1:1"}) {
		t.Errorf("with NATS_URL: %+v", got)
	}
	if got := (bus.Settings{Credentials: file}).Resolve(); got.URL != "" {
		t.Errorf("with credentials and NATS_URL: %+v", got)
	}
}

// NATS closes a client for which too much is pending, as it soon is on a slow link.
func TestALargeReplyIsNeverMoreThanOnePartAhead(t *testing.T) {
	server := bustest.Start(t)
	served, client := server.Connect(), server.Connect()
	want := strings.Repeat("0123456789", 500_000)
	answer := bus.JSON(func(_ context.Context, refuses bool, _ nats.Header) (string, error) {
		if refuses {
			return "", api.Errorf(api.CodeRefused, "%s", want)
		}
		return want, nil
	})
	if _, err := bus.Serve(t.Context(), served, map[api.Verb]bus.Handler{api.VerbGet: answer}); err != nil || served.Flush() != nil {
		t.Fatal(err)
	}
	parts, before := uint64(0), served.Stats().OutMsgs
	ctx := bus.WithProgress(t.Context(), func() {
		if parts++; served.Flush() != nil || served.Stats().OutMsgs-before != parts {
			t.Fatalf("%d parts were sent when %d had been taken", served.Stats().OutMsgs-before, parts)
		}
	})
	if got, err := bus.Call[string](ctx, client, api.VerbGet, false); got != want || parts < 30 {
		t.Errorf("got %d bytes in %d parts: %v", len(got), parts, err)
	}
	_, err := bus.Call[string](ctx, client, api.VerbGet, true)
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Code != api.CodeRefused || refusal.Message != want {
		t.Errorf("got %.100v", err)
	}
}
