package pvesim_test

import (
	"bytes"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/testkit/shared"
)

// What the script printed against Proxmox VE 9.2's own API daemons.
const proxmoxerOutput = `config scsi0='data:100/vm-100-disk-0.raw,size=2G' memory='128' tags='a;web'
volumes ['data:100/vm-100-disk-0.raw']
started running
delete while running 500
stopped stopped
destroyed [] []
config rootfs='data:100/vm-100-disk-0.raw,size=2G' memory=128 mp0='data:100/vm-100-disk-1.raw,mp=/srv,size=512M'
volumes ['data:100/vm-100-disk-0.raw', 'data:100/vm-100-disk-1.raw']
started running
delete while running 500
stopped stopped
destroyed [] []
`

func TestAClientThatWeDidNotWriteRunsAVMAndAContainer(t *testing.T) {
	t.Parallel()
	// Debian's modules belong to the system's Python, which need not be first on PATH.
	python := shared.Program(t, "/usr/bin/python3")
	if err := exec.CommandContext(t.Context(), python, "-c", "import proxmoxer, requests").Run(); err != nil {
		shared.Missing(t, "python3-proxmoxer with python3-requests")
	}
	cluster, err := pvesim.Start(pvesim.Options{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	address, err := url.Parse(cluster.URL())
	if err != nil {
		t.Fatal(err)
	}
	write := func(name string, data []byte) string {
		path := filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}

	script := exec.CommandContext(t.Context(), python, "-B", "testdata/proxmoxer_lifecycle.py", address.Host,
		write("ca.pem", cluster.CertificatePEM()), write("debian.tar.gz", pvesim.Template("debian.tar.gz", "")))
	script.Env = []string{"PVE_API_TOKEN=" + cluster.Token(pvesim.AdminToken)} // and no proxy
	var stderr bytes.Buffer
	script.Stderr = &stderr
	output, err := script.Output()
	if err != nil {
		t.Fatalf("%v\n%s%s", err, output, &stderr)
	}
	if diff := cmp.Diff(proxmoxerOutput, string(output)); diff != "" {
		t.Errorf("output (-Proxmox +simulator):\n%s", diff)
	}
}
