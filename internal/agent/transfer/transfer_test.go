package transfer

import (
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"pve-operator/api"
	"pve-operator/internal/bus"
)

func TestTheTokenGoesOnlyToThePinnedServer(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		http.Redirect(w, r, "/elsewhere", http.StatusFound)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	pin := Fingerprint(server.Certificate().Raw)
	for _, test := range []struct {
		endpoint api.TransferEndpoint
		problem  string
		requests int32
	}{
		{api.TransferEndpoint{URL: server.URL}, "certificate", 0},
		{api.TransferEndpoint{URL: server.URL, Fingerprint: Fingerprint(nil)}, "certificate", 0},
		{api.TransferEndpoint{URL: strings.Replace(server.URL, "https", "http", 1), Fingerprint: pin}, "not an https URL", 0},
		{api.TransferEndpoint{URL: server.URL, Fingerprint: pin}, "302", 1},
	} {
		_, err := Fetch(t.Context(), api.TransferGrant{TransferEndpoint: test.endpoint, Token: "SECRET"}, 0)
		if err == nil || !strings.Contains(err.Error(), test.problem) || requests.Load() != test.requests {
			t.Errorf("%+v: error %v after %d requests", test.endpoint, err, requests.Load())
		}
	}
}

func TestResumeGoesOnOnlyWhileThatHelps(t *testing.T) {
	broken := errors.New("connection reset")
	for name, test := range map[string]struct {
		err            error
		advances, want int64
	}{
		"a verdict":      {bus.AgentNoSpace.Errorf("full"), 9, 1},
		"no progress":    {broken, 0, maxFruitlessAttempts},
		"some, and none": {broken, 9, 9 + maxFruitlessAttempts},
	} {
		synctest.Test(t, func(t *testing.T) {
			var attempts int64
			err := Resume(t.Context(), func() int64 { return min(attempts, test.advances) }, func() error {
				attempts++
				return test.err
			})
			if !errors.Is(err, test.err) || attempts != test.want {
				t.Errorf("%s: %v after %d attempts, want %d", name, err, attempts, test.want)
			}
		})
	}
}
