package pve_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pve-operator/internal/pve"
	"pve-operator/internal/pve/pvetest"
	"pve-operator/internal/pvesim"
)

const someToken = "a@pve!id=s3cret"

// overTLS returns a cluster that listens, and options that lack only Trust.
func overTLS(t *testing.T) (*pvetest.Cluster, pve.Options) {
	cluster := pvetest.Start(t, pvesim.Options{})
	settings := cluster.ClientOptions(cluster.Token(pvesim.AdminToken))
	settings.URLs, settings.Transport = []string{get(cluster.Listen("pve1"))(t)}, nil
	return cluster, settings
}

func connect(t *testing.T, settings pve.Options) *pve.Client {
	t.Helper()
	client := get(pve.New(settings))(t)
	t.Cleanup(client.Close)
	return client
}

func save(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func TestTrustAsPeopleGiveIt(t *testing.T) {
	cluster, settings := overTLS(t)
	pem, pin := string(cluster.CertificatePEM()), cluster.Fingerprint()
	stranger := strings.Repeat("AB:", 31) + "AB"
	for name, trust := range map[string]pve.Trust{
		"CA file":              {CAFile: save(t, pem)},
		"saved on Windows":     {CAFile: save(t, "\ufeff"+strings.ReplaceAll(pem, "\n", "\r\n"))},
		"fingerprint":          {Fingerprints: []string{pin}},
		"bare and lower case":  {Fingerprints: []string{" " + strings.ToLower(strings.ReplaceAll(pin, ":", "")) + "\n"}},
		"as openssl prints it": {Fingerprints: []string{"sha256 Fingerprint=" + pin}},
		"one of several":       {Fingerprints: []string{stranger, "SHA256:" + pin}},
	} {
		settings.Trust = trust
		if client, err := pve.New(settings); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if _, err := client.Version(t.Context()); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}

	cluster.ForgetRequests()
	for _, settings.Trust = range []pve.Trust{{}, {Fingerprints: []string{stranger}}} {
		wantFailure(t, connect(t, settings).CreatePool(t.Context(), "p", ""), pve.Untrusted, didNothing, pin)
	}
	same(t, cluster.Requests(), nil)
}

func TestBadOptionsAreRefusedWithoutTheSecret(t *testing.T) {
	for want, spoil := range map[string]func(*pve.Options){
		"no Proxmox API URL":     func(o *pve.Options) { o.URLs = nil },
		"not a Proxmox API URL":  func(o *pve.Options) { o.URLs = []string{"ftp://pve1"} },
		"unencrypted":            func(o *pve.Options) { o.URLs = []string{"http://pve1:8006"} },
		"holds credentials":      func(o *pve.Options) { o.URLs = []string{"https://root:s3cret@pve1"} },
		"USER@REALM!ID=SECRET":   func(o *pve.Options) { o.Token = "s3cret" },
		"give 1 or more":         func(o *pve.Options) { o.MaxInFlight = -1 },
		"no such file":           func(o *pve.Options) { o.Trust.CAFile = filepath.Join(t.TempDir(), "none") },
		"holds no PEM":           func(o *pve.Options) { o.Trust.CAFile = save(t, "s3cret") },
		"not a SHA-256":          func(o *pve.Options) { o.Trust.Fingerprints = []string{"AB:CD"} },
		"a CA file and a finger": func(o *pve.Options) { o.Trust = pve.Trust{CAFile: "x", Fingerprints: []string{"y"}} },
	} {
		settings := pve.Options{URLs: []string{"pve1"}, Token: someToken}
		spoil(&settings)
		if _, err := pve.New(settings); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// recorder answers in place of the network.
type recorder struct{ url, authorization string }

func (r *recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	r.url, r.authorization = request.URL.String(), request.Header.Get("Authorization")
	response := httptest.NewRecorder()
	_, _ = response.WriteString(`{"data":{"version":"9.2.11"}}`)
	return response.Result(), nil
}

func TestAddressesAndTokensAsPeopleWriteThem(t *testing.T) {
	for given, want := range map[string]string{
		"pve1":                          "https://pve1:8006",
		"pve1:443":                      "https://pve1:443",
		"HTTPS://pve1:8006/api2/json/":  "https://pve1:8006",
		"https://pve1:8006/#v1:0:18:4":  "https://pve1:8006",
		"https://proxy.example/proxmox": "https://proxy.example/proxmox",
		"[2001:db8::1]":                 "https://[2001:db8::1]:8006",
		"2001:db8::1":                   "https://[2001:db8::1]:8006",
	} {
		for _, token := range []pve.Token{someToken, "\ufeff" + someToken + "\r\n", "PVEAPIToken=" + someToken} {
			var seen recorder
			get(connect(t, pve.Options{URLs: []string{" " + given + "\n"}, Token: token, Transport: &seen}).Version(t.Context()))(t)
			same(t, []string{seen.url, seen.authorization}, []string{want + "/api2/json/version", "PVEAPIToken=" + someToken})
		}
	}
}

func TestATokenPrintsWithoutItsSecret(t *testing.T) {
	var out bytes.Buffer
	settings := pve.Options{Token: someToken}
	fmt.Fprintf(&out, "%v %s %q %#v %+v", settings.Token, settings.Token, settings.Token, settings, settings)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("start", "token", settings.Token)
	if strings.Contains(out.String(), "s3cret") || !strings.Contains(out.String(), "a@pve!id") {
		t.Error(out.String())
	}
}

// hangsUp returns the address of a server that closes each connection unanswered.
func hangsUp(t *testing.T) (url string, connections *atomic.Int32) {
	listener := get(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	connections = new(atomic.Int32)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			connections.Add(1)
			conn.Close()
		}
	}()
	return "https://" + listener.Addr().String(), connections
}

func TestADeadFirstAddressCostsOneTry(t *testing.T) {
	cluster, settings := overTLS(t)
	dead, connections := hangsUp(t)
	settings.URLs, settings.Trust.Fingerprints = []string{dead, settings.URLs[0]}, []string{cluster.Fingerprint()}
	client := connect(t, settings)
	check(t, client.CreatePool(t.Context(), "p", ""))
	same(t, get(client.Pools(t.Context()))(t), []string{"p"})
	same(t, []int{int(connections.Load()), len(cluster.Writes())}, []int{1, 1})

	settings.URLs = settings.URLs[:1]
	wantFailure(t, connect(t, settings).CreatePool(t.Context(), "q", ""), pve.Unreachable, didNothing, "pveproxy")
}

// net/http repeats some requests by itself when a used connection breaks.
func TestNoLayerRepeatsAWriteOnABrokenConnection(t *testing.T) {
	cluster, settings := overTLS(t)
	settings.URLs, settings.Trust.Fingerprints = append(settings.URLs, settings.URLs...), []string{cluster.Fingerprint()}
	client, w := connect(t, settings), world{cluster, t}
	w.create(vm, "", nil)
	for method, write := range map[string]func() error{
		"POST":   func() error { return errorOf(client.Start(t.Context(), vm)) },
		"PUT":    func() error { return errorOf(client.Update(t.Context(), vm, pve.Update{Set: options{"cores": "2"}})) },
		"DELETE": func() error { return errorOf(client.Destroy(t.Context(), vm)) },
	} {
		get(client.Version(t.Context()))(t)
		sent := w.spoil(method, "", 9, afterActing(pvesim.Response{Drop: true}))
		wantFailure(t, write(), pve.Unreachable, inDoubt, "no answer")
		same(t, sent.Load(), 1)
	}
}

func TestAnswersOfSomethingThatIsNotProxmox(t *testing.T) {
	var followed atomic.Bool
	for _, test := range []struct {
		status int
		body   string
		kind   pve.Kind
		words  string
	}{
		{200, "<html>Sign in</html>", pve.Other, "is a Proxmox node"},
		{200, `{"data":null}`, pve.Other, "holds no list"},
		{200, `{"data":[{"vmid":"x"}]}`, pve.Other, "not a number"},
		{302, "", pve.Other, "Found"},
		{404, "<html>does not exist</html>", pve.Other, "Not Found"},
		{502, "<html>" + strings.Repeat("x", 1<<20), pve.Unreachable, "Bad Gateway"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			followed.CompareAndSwap(false, r.URL.Path == "/elsewhere")
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(test.status)
			fmt.Fprint(w, test.body)
		}))
		client := connect(t, pve.Options{URLs: []string{server.URL}, Token: someToken, Waits: pve.Waits{Read: time.Nanosecond}})
		wantFailure(t, errorOf(client.Resources(t.Context())), test.kind, didNothing, test.words)
		server.Close()
	}
	same(t, followed.Load(), false)
}
