package pvesim_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/testkit/shared"
)

func TestOverHTTPSAnErrorIsInTheReasonPhraseAndADropClosesTheConnection(t *testing.T) {
	c, err := pvesim.Start(pvesim.Options{Dir: t.TempDir()})
	check(t, err)
	defer c.Close()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.CertificatePEM())
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	defer transport.CloseIdleConnections()
	closed := false
	status := func(method, path string) string {
		response, err := transport.RoundTrip(bench{c, t}.request(method, path))
		if err != nil {
			return "no reply"
		}
		defer response.Body.Close()
		closed = response.Close
		return response.Status
	}
	equal(t, "success", status("GET", "/version"), "200 OK")
	equal(t, "closed by a plain read", closed, false)
	equal(t, "privileged read", status("GET", "/nodes/pve1/qemu"), "200 OK")
	equal(t, "closed by that", closed, true)
	equal(t, "error", status("GET", vm100+"/config"), "500 Configuration file 'nodes/pve1/qemu-server/100.conf' does not exist")
	c.Inject(pvesim.Fault{Mishap: pvesim.DropAfter})
	equal(t, "drop", status("POST", vm100+"/status/start"), "no reply")
	equal(t, "tasks", len(c.Tasks()), 1)
}

func TestNewNamesWhatIsWrongWithItsOptions(t *testing.T) {
	for want, options := range map[string]pvesim.Options{
		"Dir is empty":    {},
		"unknown release": {Dir: t.TempDir(), Release: "7"},
		"unknown type":    {Dir: t.TempDir(), Storages: []pvesim.Storage{{ID: "tape", Type: "tape"}}},
	} {
		_, err := pvesim.New(options)
		contains(t, "error", fmt.Sprint(err), want)
	}
}

func TestNoNameReachesOutsideItsStorage(t *testing.T) {
	simulate(t, pvesim.Options{}, func(_ *testing.T, b bench) {
		b.expect("unable to parse", "POST", "/nodes/pve1/storage/data/content", "vmid", "100", "size", "1", "filename", "../x.raw")
		for _, name := range []string{"100/../../x.raw", "snippets/..", "iso/../x.iso", "import/../x.raw"} {
			b.expect("unable to parse", "DELETE", "/nodes/pve1/storage/local/content/"+name)
		}
	})
}

func TestEveryReferenceConfigSeedsAGuestThatAnswers(t *testing.T) {
	folder, paths := t.TempDir(), map[int]string{}
	for kind, word := range map[string]string{"vm": "qemu", "ct": "lxc"} {
		configs, err := filepath.Glob(filepath.Join(shared.Path(t, "proxmox", "configs", kind), "*.conf"))
		check(t, err)
		check(t, os.Mkdir(filepath.Join(folder, kind), 0o755))
		for _, config := range configs {
			vmid := 100 + len(paths)
			paths[vmid] = fmt.Sprintf("/nodes/pve1/%s/%d", word, vmid)
			check(t, os.Symlink(config, filepath.Join(folder, kind, fmt.Sprint(vmid, ".conf"))))
		}
	}
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		check(t, b.SeedFolder(folder))
		equal(t, "guests", len(b.Guests()), len(paths))
		equal(t, "volumes", b.volumeIDs(), "")
		for vmid, path := range paths {
			for _, part := range []string{"/config", "/pending", "/snapshot", "/status/current"} {
				b.must("GET", path+part)
			}
			g := b.guest(vmid)
			if g.Type == "qemu" && g.Config["lock"] == "" {
				b.must("PUT", path+"/config", "tags", "seen")
				equal(t, "tags of "+path, b.guest(vmid).Config["tags"], "seen")
			}
		}
	})
}

func TestASeededConfigKeepsItsSections(t *testing.T) {
	simulate(t, pvesim.Options{}, func(t *testing.T, b bench) {
		text := "\ufeff#a%3A b\r\n#c\r\ncores: 1\r\nnet0: e1000\r\n\r\n[PENDING]\r\ncores: 2\r\ndelete: net0\r\n\r\n[old]\r\ncores: 3\r\n"
		check(t, b.Seed(pvesim.Seed{VMID: 100, Config: text}))
		g := b.guest(100)
		equal(t, "guest", fmt.Sprint(g.Config, g.Pending, g.Deletes, g.Snapshots), "map[cores:1 description:a: b\nc net0:e1000] map[cores:2] [net0] [old]")
		contains(t, "a second seed", fmt.Sprint(b.Seed(pvesim.Seed{VMID: 100})), "already exists")
	})
}

func TestEachNodeHasTheFilesThatAnAgentReads(t *testing.T) {
	simulate(t, pvesim.Options{Nodes: 2}, func(t *testing.T, b bench) {
		dir, err := b.EtcDir("pve2")
		check(t, err)
		read := func(name string) string {
			time.Sleep(time.Second)
			text, _ := os.ReadFile(filepath.Join(dir, name)) // a missing file reads as empty
			return string(text)
		}
		contains(t, "storage.cfg", read("storage.cfg"), "\tpath "+b.StorageDir("pve2", "local")+"\n")
		contains(t, ".members", read(".members"), `"nodename":"pve2"`)
		before := read(".version")

		b.must("POST", vms, "vmid", "100", "name", "web")
		contains(t, ".vmlist", read(".vmlist"), `"100":{"node":"pve1","type":"qemu"`)
		contains(t, "config", read("nodes/pve1/qemu-server/100.conf"), "name: web\n")
		equal(t, ".version is unchanged", read(".version") == before, false)

		b.must("DELETE", vm100)
		equal(t, "config", read("nodes/pve1/qemu-server/100.conf"), "")
		equal(t, ".vmlist has guests", strings.Contains(read(".vmlist"), "ids"), false)
	})
}

func BenchmarkStart(b *testing.B) {
	dir, runs := b.TempDir(), 0
	for b.Loop() {
		runs++
		c, err := pvesim.Start(pvesim.Options{Dir: fmt.Sprint(dir, "/", runs)})
		check(b, err)
		c.Close()
	}
}

func BenchmarkTenThousandGuestsOnFiftyNodes(b *testing.B) {
	c, err := pvesim.New(pvesim.Options{Dir: b.TempDir(), Nodes: 50})
	check(b, err)
	defer c.Close()
	for vmid := 100; vmid < 10_100; vmid++ {
		config := fmt.Sprintf("name: vm%[1]d\nboot: order=scsi0\nscsi0: data:%[1]d/vm-%[1]d-disk-0.raw,size=8G", vmid)
		check(b, c.Seed(pvesim.Seed{VMID: vmid, Node: fmt.Sprint("pve", 1+vmid%50), Config: config, Volumes: true}))
	}
	for name, call := range map[string][]string{
		"resources": {"GET", "/cluster/resources"},
		"content":   {"GET", "/nodes/pve1/storage/data/content"},
		"read":      {"GET", vm100 + "/pending"},
		"write":     {"PUT", vm100 + "/config", "cores", "2"},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := c.Do(call[0], call[1], call[2:]...)
				check(b, err)
			}
		})
	}
}
