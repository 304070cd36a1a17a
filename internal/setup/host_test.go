package setup

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pve-operator/internal/pve"
	"pve-operator/internal/pvesim"
)

func TestOnANodeInitBorrowsATokenAndAlwaysReturnsIt(t *testing.T) {
	h := host{t: t, dir: t.TempDir(), cluster: must(pvesim.Start(pvesim.Options{Dir: t.TempDir()}))}
	defer h.cluster.Close()
	h.save("pve/.version", "{}")
	h.save("ca.pem", string(h.cluster.CertificatePEM()))
	// This pveum tells the secret of a token that the simulator has by that name.
	id := "root@pam!" + adminTokenName()
	must(h.cluster.Do("POST", "/access/users/root@pam/token/"+adminTokenName(), "privsep", "0"))
	_, secret, _ := strings.Cut(h.cluster.Token(id), "=")
	check(os.Chmod(h.save("bin/pveum", "#!/bin/sh\necho \"$1 $2 $3\" >>\"$0.log\"\necho '{\"value\": \""+secret+"\"}'\n"), 0o700))
	t.Setenv("PATH", h.path("bin"))

	if _, err := h.first("--admin-token-file=", "--limit-to-pool", "absent"); err == nil {
		t.Error("a pool that does not exist was accepted")
	}
	must(h.first("--admin-token-file="))
	if got, want := string(must(os.ReadFile(h.path("bin/pveum.log")))), strings.Repeat("user token add\nuser token remove\n", 2); got != want {
		t.Errorf("pveum was run as:\n%s", got)
	}
	if !h.held().Has("/vms", "VM.Allocate") {
		t.Error("the token has no rights")
	}
}

func TestANodeIsReachedByANameThatItsCertificateHas(t *testing.T) {
	h := newHost(t, pvesim.Release9)
	own := Config{PVEDir: h.path("pve")}
	own.useLocalAPI()
	if own.Proxmox.URLs[0] != "https://127.0.0.1:8006" || own.Proxmox.CAFile != h.path("pve/pve-root-ca.pem") {
		t.Errorf("with Proxmox's own certificate: %+v", own.Proxmox)
	}
	h.save("pve/local/pveproxy-ssl.pem", string(h.cluster.CertificatePEM()))
	custom := Config{PVEDir: h.path("pve")}
	custom.useLocalAPI()
	if custom.Proxmox.URLs[0] != "https://localhost:8006" || custom.Proxmox.CAFile != h.path("pve/local/pveproxy-ssl.pem") {
		t.Errorf("with another: %+v", custom.Proxmox)
	}
}

func TestPveumLinesNameEachReleasesOwnPrivileges(t *testing.T) {
	for major, want := range map[int][2]string{8: {"VM.Monitor", "VM.GuestAgent"}, 9: {"VM.GuestAgent.Audit", "VM.Monitor"}} {
		var out strings.Builder
		check(Config{Installation: "default", Pool: "ours", Allow: []string{"exec", "ha"}, Out: &out}.PrintPveum(major))
		lines := out.String()
		if !strings.Contains(lines, want[0]) || strings.Contains(lines, want[1]) || !strings.Contains(lines, "--roles GuestOperatorCluster --propagate 0\n") {
			t.Errorf("for Proxmox VE %d:\n%s", major, lines)
		}
	}
}

func TestInitFollowsACertificateThatIsAddedRenewedAndRemoved(t *testing.T) {
	h := newHost(t, pvesim.Release9)
	var served atomic.Pointer[tls.Certificate]
	serve := func(file string, names []string, addresses ...net.IP) {
		public, private, err := ed25519.GenerateKey(nil)
		check(err)
		template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), DNSNames: names, IPAddresses: addresses}
		der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))
		h.save(file, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
		served.Store(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private})
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: must(url.Parse(h.cluster.URL())).Host})
	proxy.Transport = must(pve.NewTransport(pve.Trust{CAFile: h.path("ca.pem")}))
	node := httptest.NewUnstartedServer(proxy)
	node.Config.ErrorLog = log.New(io.Discard, "", 0)
	node.Listener = tls.NewListener(node.Listener, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return served.Load(), nil }})
	node.Start()
	defer node.Close()
	_, port, _ := net.SplitHostPort(node.Listener.Addr().String())

	const own, custom = "pve/pve-root-ca.pem", "pve/local/pveproxy-ssl.pem"
	h.save("pve/.version", "{}")
	serve(own, nil, net.IPv4(127, 0, 0, 1))
	builtIn := served.Load()
	must(h.run("--pve-url", "https://127.0.0.1:"+port, "--pve-ca-file", h.path(own), "--admin-token-file", h.path("admin"), "--nats-listen", "127.0.0.1:4222"))
	follows := func(host string) {
		t.Helper()
		h.again()
		settings := must(ReadSettings(h.path("etc/" + SettingsFileName)))
		daemon := Proxmox{URLs: []string{settings["PVE_ORCHESTRATOR_PVE_URL"]}, CAFile: settings["PVE_ORCHESTRATOR_PVE_CA_FILE"], TokenFile: h.path("etc/pve-token")}
		if err := Probe(t.Context(), must(daemon.Options()), slog.Default()); err != nil || daemon.URLs[0] != "https://"+host+":"+port {
			t.Errorf("with %+v: %v", daemon, err)
		}
	}
	for range 2 {
		serve(custom, []string{"localhost"})
		follows("localhost")
	}
	check(os.Remove(h.path(custom)))
	served.Store(builtIn)
	follows("127.0.0.1")

	serve("of-a-stranger.pem", nil, net.IPv4(127, 0, 0, 1))
	if _, err := h.run("--admin-token-file", h.path("admin")); pve.KindOf(err) != pve.Untrusted {
		t.Errorf("with a certificate that the node does not have: %v", err)
	}
}

func TestOnly9GetsReplicationAndOnly8IsWarnedOfTheMonitor(t *testing.T) {
	for major, release := range map[int]pvesim.Release{8: pvesim.Release8, 9: pvesim.Release9} {
		t.Run(string(release), func(t *testing.T) {
			h := newHost(t, release)
			out := must(h.first("--allow", "system"))
			if h.held().Has("/vms", Replicate) != (major == 9) || strings.Contains(out, MonitorWarning) != (major == 8) {
				t.Errorf("init gave %v, and printed:\n%s", h.held()["/vms"], out)
			}
		})
	}
}
