package health

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"pve-operator/internal/spec"
)

func TestChecksOverRealSockets(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/ready", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery != "key=right" {
			w.WriteHeader(http.StatusForbidden)
		}
	})
	mux.Handle("/moved", http.RedirectHandler("/nowhere", http.StatusFound))
	serve := func(start func(*httptest.Server)) spec.Endpoint {
		server := httptest.NewUnstartedServer(mux)
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		start(server)
		t.Cleanup(server.Close)
		address := netip.MustParseAddrPort(server.Listener.Addr().String())
		return spec.Endpoint{Host: address.Addr().String(), Port: int(address.Port())}
	}
	plain, secure := serve((*httptest.Server).Start), serve((*httptest.Server).StartTLS)

	w := newWorld(t, "")
	for _, c := range []struct {
		name    string
		health  spec.Health
		verdict string
	}{
		{"an open port", spec.Health{TCP: &plain}, ""},
		{"200", spec.Health{HTTP: &spec.HTTPCheck{Endpoint: plain, Path: "/ready?key=right"}}, ""},
		{"403", spec.Health{HTTP: &spec.HTTPCheck{Endpoint: plain, Path: "/ready?key=wrong"}}, "at /ready; last answer: " + plain.Host + ": status 403"},
		{"a redirect, which is not followed", spec.Health{HTTP: &spec.HTTPCheck{Endpoint: plain, Path: "/moved"}}, ""},
		{"an unknown certificate", spec.Health{HTTP: &spec.HTTPCheck{Endpoint: secure, TLS: true, Path: "/moved"}}, "certificate"},
		{"insecure", spec.Health{HTTP: &spec.HTTPCheck{Endpoint: secure, TLS: true, Insecure: true, Path: "/moved"}}, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			err := Await(t.Context(), w.Client, Check{Guest: vm, Health: c.health, Timeout: time.Nanosecond})
			if c.verdict == "" {
				if err != nil {
					t.Fatal(err)
				}
				return
			}
			if wantVerdict(t, err, c.verdict); strings.Contains(err.Error(), "key=") {
				t.Errorf("%q shows the query", err)
			}
		})
	}
}
