package main

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox/sandboxtest"
)

const mib = 1 << 20

// guestKind holds what differs between a VM and a container.
type guestKind struct {
	name, api, file, document string
	// head returns the first bytes of an image of some size, whose rest is zeros.
	head func(text string, size int64) []byte
}

var vm = guestKind{
	name: "vm", api: "qemu", file: "import/os-%d.raw",
	document: `{kind: Image, name: os, match: "os-*.raw"}
---
{kind: VM, name: web, node: pve1, onNewImage: replace, config: {agent: true, scsi0: {image: os, storage: data, size: 8G}, scsi1: {storage: data, size: 1G}}}`,
	head: func(text string, _ int64) []byte { return sandboxtest.Disk(text) },
}

var container = guestKind{
	name: "container", api: "lxc", file: "template/cache/os-%d.tar",
	document: `{kind: Image, name: os, match: "os-*.tar"}
---
{kind: Container, name: web, node: pve1, onNewImage: replace, config: {rootfs: {image: os, storage: data, size: 8G}, mp0: {storage: data, size: 1G, mp: /srv}}}`,
	head: func(text string, size int64) []byte {
		const trailer = 1024
		template := pvesim.Template("os.tar", text)
		var head strings.Builder
		head.Write(template[:len(template)-trailer])
		// A header that is written to memory cannot fail.
		_ = tar.NewWriter(&head).WriteHeader(&tar.Header{Name: "./filling", Mode: 0o644, Size: size - mib})
		return []byte(head.String())
	},
}

// addImage writes a sparse file, and returns its path.
func (s site) addImage(kind guestKind, storage string, version int, size int64) string {
	path := filepath.Join(s.Cluster.StorageDir("pve1", storage), fmt.Sprintf(kind.file, version))
	s.check(os.MkdirAll(filepath.Dir(path), 0o755))
	file, err := os.Create(path)
	s.check(err)
	_, err = file.Write(kind.head(fmt.Sprint("version ", version), size))
	s.check(err)
	s.check(file.Truncate(size))
	s.check(file.Close())
	return path
}

// awaitImage returns once every guest runs a file.
func (s site) awaitImage(path string) {
	sandboxtest.Eventually(s.tb, path+" is chosen", func() bool { return s.Get("image", "os").Status.File == filepath.Base(path) })
	s.await()
}

func (s site) cameUp(vmid int) time.Time {
	events := s.Cluster.PowerHistory(vmid)
	return events[len(events)-1].Time
}

// BenchmarkDowntime goes from the request to shut down until the guest runs
// again. The bare cycle is driven inside the simulator, with no polling and no network.
func BenchmarkDowntime(b *testing.B) {
	for _, kind := range []guestKind{vm, container} {
		b.Run(kind.name, func(b *testing.B) {
			s := startSite(b, 1)
			s.addImage(kind, "local", 1, 2*mib)
			s.Apply(kind.document, "--wait")
			s.slowDown("qmshutdown", "qmstart", "vzshutdown", "vzstart")
			vmid := s.Get(kind.name, "web").Status.VMID
			for i, name := range []string{"64MiB", "4096MiB", "recreation"} {
				once(b, name, func(b *testing.B) {
					s, size := s.in(b), []int64{64, 4096, 64}[i]
					if name == "recreation" {
						s.Apply(strings.Replace(kind.document, "onNewImage: replace", "onNewImage: recreate", 1), "--wait")
						// An option that no document names gives the recreation something to reset.
						_, err := s.Cluster.Do(http.MethodPut, fmt.Sprintf("/nodes/pve1/%s/%d/config", kind.api, vmid), "cpuunits", "200")
						s.check(err)
					}
					bare := timed(func() {
						for _, verb := range []string{"shutdown", "start"} {
							_, err := s.Cluster.Do(http.MethodPost, fmt.Sprintf("/nodes/pve1/%s/%d/status/%s", kind.api, vmid, verb))
							s.check(err)
						}
					})
					heard := s.listen()
					s.awaitImage(s.addImage(kind, "local", 2+i, size*mib))
					down := s.cameUp(vmid).Sub(s.first(heard(), "POST .*/status/shutdown").Time)
					b.ReportMetric(bare.Seconds(), "s-bare")
					b.ReportMetric(down.Seconds(), "s-down")
					b.ReportMetric(down.Seconds()/bare.Seconds(), "x-bare")
				})
			}
		})
	}
}

// BenchmarkReaction ends at the first write, since a read may be a routine one.
func BenchmarkReaction(b *testing.B) {
	const size, rounds = 256 * mib, 3
	s := startSite(b, 1)
	s.addImage(vm, "local", 1, mib)
	s.Apply(vm.document, "--wait")
	var reads, beyond []time.Duration
	for round := range rounds {
		heard := s.listen()
		path := s.addImage(vm, "local", 2+round, size)
		closed := time.Now()
		s.awaitImage(path)
		reaction := s.first(heard(), "^(POST|PUT) ").Time.Sub(closed)
		read := timed(func() {
			file, err := os.Open(path)
			s.check(err)
			defer file.Close()
			_, err = io.Copy(sha256.New(), file)
			s.check(err)
		})
		reads, beyond = append(reads, read), append(beyond, reaction-read)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(reads).Seconds(), "s-read")
	b.ReportMetric(median(beyond).Seconds(), "s-beyond-read")
}

// BenchmarkRollout goes from the file's last byte until the last guest runs. At
// best that takes one import, and then a shutdown and a start for each wave.
func BenchmarkRollout(b *testing.B) {
	once(b, "copies", func(b *testing.B) { rollOut(b, 5, "data", taskTime) })
	once(b, "clones", func(b *testing.B) { rollOut(b, 1, "local-lvm", 10*time.Second) })
}

func rollOut(b *testing.B, nodes int, storage string, importTime time.Duration) {
	const guests, maxUnavailable = 100, 10
	bound := importTime + guests/maxUnavailable*2*taskTime
	s := startSite(b, nodes, pvesim.BlockStorages()[0])
	s.addImage(vm, "pve-shared", 1, mib)
	s.Apply(strings.ReplaceAll(fleetDocuments(guests, nodes, maxUnavailable, 1), "storage: data", "storage: "+storage))
	s.await()
	s.slowDown("qmshutdown", "qmstart")
	s.Cluster.SetTaskTime("qmcreate", importTime)
	imports := len(s.Cluster.Imports())
	var vmids []int
	for _, guest := range s.Cluster.Guests() {
		if guest.Running {
			vmids = append(vmids, guest.VMID)
		}
	}

	heard, cpu := s.listen(), s.cpu("orchestrator")
	path := s.addImage(vm, "pve-shared", 2, mib)
	began := time.Now()
	s.awaitImage(path)
	var ends []time.Time
	for _, vmid := range vmids {
		if stops := len(s.Cluster.Downtimes(vmid)); stops != 1 {
			b.Fatalf("guest %d was down %d times", vmid, stops)
		}
		ends = append(ends, s.cameUp(vmid))
	}
	took := slices.MaxFunc(ends, time.Time.Compare).Sub(began)
	b.ReportMetric(float64(len(s.Cluster.Imports())-imports), "imports")
	b.ReportMetric(took.Seconds(), "s")
	b.ReportMetric(took.Seconds()/bound.Seconds(), "x-bound")
	b.ReportMetric(float64(len(heard()))/guests, "requests/guest")
	b.ReportMetric((s.cpu("orchestrator") - cpu).Seconds(), "s-cpu")
}
