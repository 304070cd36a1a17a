package install_test

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"

	"pve-operator/internal/daemon"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox/sandboxtest"
)

// oldNATS greets one client as the server in Debian 12 does.
func oldNATS(t *testing.T) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, `INFO {"version":"2.9.10","proto":1,"max_payload":1048576}`+"\r\n")
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if lines.Text() == "PING" {
				fmt.Fprint(conn, "PONG\r\n")
			}
		}
	}()
	return listener.Addr().String()
}

func TestTroubleAtStartEndsInOneLineThatNamesIt(t *testing.T) {
	t.Parallel()
	h := newHost(t, sandboxtest.Programs(t), pvesim.Release9)
	env := h.initialize()
	busy := must(net.Listen("tcp", "127.0.0.1:0"))
	defer busy.Close()
	const wrongSetting = daemon.ExitSettings
	for _, test := range []struct {
		setting string
		code    int
		want    string
	}{
		{"PVE_URL=", wrongSetting, `--pve-url (PVE_ORCHESTRATOR_PVE_URL): name Proxmox's API, or run "pve-orchestrator init"`},
		{"PVE_URL=ftp://127.0.0.1", wrongSetting, "--pve-url"},
		{"PVE_TOKEN_FILE=" + h.path("absent"), wrongSetting, "--pve-token-file"},
		{"PVE_TOKEN_FILE=" + h.save("half", "s3cret"), wrongSetting, "must hold one line, USER@REALM!ID=SECRET"},
		{"PVE_TOKEN_FILE=" + h.save("wrong", "ops@pve!ci=s3cret"), 1, "Proxmox refuses the token ops@pve!ci:"},
		{"PVE_CA_FILE=", 1, "(" + h.cluster.Fingerprint() + ") is not trusted"},
		{"PVE_CA_FILE=" + h.path("half"), wrongSetting, "--pve-ca-file"},
		{"STATE_DIR=" + h.path("half"), wrongSetting, "--state-dir"},
		{"SECRETS_DIR=" + h.path("etc"), wrongSetting, "any document could read the token"},
		{"HOOKS_DIR=" + h.path("absent"), wrongSetting, "--hooks-dir"},
		{"STAY_UP=30", wrongSetting, `(PVE_ORCHESTRATOR_STAY_UP): "30" is not a valid duration`},
		{"STAGING_VMIDS=900001", wrongSetting, "overlaps that of --holder-vmids"},
		{"NATS_REPLICAS=3", wrongSetting, "needs a cluster"},
		{"NATS_LISTEN=" + busy.Addr().String(), 1, "address already in use"},
		{"NATS_URL=" + oldNATS(t), 1, "NATS 2.9.10 is too old; upgrade it to 2.12"},
	} {
		got := h.run(append(env, "PVE_ORCHESTRATOR_"+test.setting), "", "pve-orchestrator", "--log-level", "error")
		if got.Code != test.code || !strings.Contains(got.Stderr, test.want) || strings.Count(got.Stderr, "\n") != 1 || strings.Contains(got.Stderr, "s3cret") {
			t.Errorf("%s: want exit code %d and %q, got %s", test.setting, test.code, test.want, got)
		}
	}
}
