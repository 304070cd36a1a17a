package setup

import (
	"os"
	"strings"
	"testing"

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
	if custom.Proxmox.URLs[0] != "https://localhost:8006" || custom.Proxmox.CAFile != "" {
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
