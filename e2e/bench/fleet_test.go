package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox"
	"pve-operator/internal/sandbox/sandboxtest"
)

// fleetDocuments are written out in full, as a generator would: a Profile would make them cheaper.
func fleetDocuments(guests, nodes, maxUnavailable, cores int) string {
	var text strings.Builder
	fmt.Fprintf(&text, "kind: Image\nname: os\nmatch: os-*.raw\nrollout: {maxUnavailable: %d}\n", maxUnavailable)
	for i := range guests {
		fmt.Fprintf(&text, `---
kind: VM
name: web-%05d
node: pve%d
onNewImage: replace
config:
  cores: %d
  memory: 2048
  agent: true
  tags: web;prod
  net0: virtio,bridge=vmbr0
  scsi0: {image: os, storage: data, size: 4G, discard: on}
  scsi1: {storage: data, size: 10G}
  ide2: {cloudinit: data}
  ciuser: admin
  ipconfig0: ip=10.%d.%d.2/24,gw=10.%[4]d.%[5]d.1
`, i, 1+i%nodes, cores, i/256, i%256)
	}
	return text.String()
}

// fleet is a site with many guests.
type fleet struct {
	site
	guests int
	// peak is the most memory that an orchestrator before the present one had.
	peak float64
}

func (f *fleet) documents(cores int) string {
	return fleetDocuments(f.guests, sandbox.MaxNodes, 1, cores)
}

func (f *fleet) report(value float64, unit string) {
	f.tb.(*testing.B).ReportMetric(value, unit+"@"+strconv.Itoa(f.guests))
}

type fleets struct{ small, large *fleet }

func (all fleets) each(do func(*fleet)) {
	do(all.small)
	do(all.large)
}

// compare takes turns between the fleets, so that a busy moment hits both.
func (all fleets) compare(b *testing.B, do func(f *fleet, round int) time.Duration) {
	const rounds = 3
	times := map[*fleet][]time.Duration{}
	for round := range rounds {
		all.each(func(f *fleet) {
			times[f] = append(times[f], do(f, round))
			f.awaitQuiet()
		})
	}
	all.each(func(f *fleet) { f.report(median(times[f]).Seconds(), "s") })
	b.ReportMetric(median(times[all.large]).Seconds()/median(times[all.small]).Seconds(), "x-1000")
}

func BenchmarkFleet(b *testing.B) {
	all := fleets{&fleet{guests: 1000}, &fleet{guests: 10_000}}
	all.each(func(f *fleet) {
		f.site = startSite(b, sandbox.MaxNodes)
		f.addImage(vm, "pve-shared", 1, mib)
	})
	all.small.create()
	all.large.copyFrom(all.small)
	step := func(name string, measure func(*testing.B)) {
		once(b, name, func(b *testing.B) {
			all.each(func(f *fleet) { f.site = f.in(b) })
			measure(b)
		})
	}
	step("Apply", all.apply)
	step("Plan", all.plan)
	step("Drift", func(*testing.B) { all.each((*fleet).drift) })
	step("ColdStart", func(*testing.B) { all.each((*fleet).coldStart) })
	step("Idle", all.idle)
	step("Memory", func(*testing.B) { all.each((*fleet).memory) })
}

func (f *fleet) create() {
	f.apply(f.documents(1))
	f.await()
	f.awaitQuiet()
}

// copyFrom seeds guests that are like one that the orchestrator made, since making
// 10,000 would take minutes. It then finds them by their marks. A VM without a boot
// volume would have no guest agent.
func (f *fleet) copyFrom(other *fleet) {
	model := other.Get("vm", "web-00000").Status
	etc, err := other.Cluster.EtcDir(model.Node)
	f.check(err)
	text, err := os.ReadFile(filepath.Join(etc, "nodes", model.Node, "qemu-server", fmt.Sprint(model.VMID, ".conf")))
	f.check(err)
	seeds := make([]pvesim.Seed, f.guests)
	for i := range seeds {
		vmid, node := 1000+i, fmt.Sprint("pve", 1+i%sandbox.MaxNodes)
		renames := []string{"web-00000", fmt.Sprintf("web-%05d", i), model.Node, node, "=10.0.0.", fmt.Sprintf("=10.%d.%d.", i/256, i%256)}
		for _, form := range []string{"vmid%%3A %d", "%d/vm-%[1]d-"} {
			renames = append(renames, fmt.Sprintf(form, model.VMID), fmt.Sprintf(form, vmid))
		}
		seeds[i] = pvesim.Seed{VMID: vmid, Node: node, Running: true, Volumes: true, Data: "system", Config: strings.NewReplacer(renames...).Replace(string(text))}
	}
	f.check(f.Cluster.Seed(seeds...))
	heard := f.listen()
	f.create()
	f.wantNoWrite(heard())
}

func (f *fleet) wantNoWrite(requests []pvesim.Request) {
	if i := slices.IndexFunc(requests, pvesim.Request.IsWrite); i >= 0 {
		f.tb.Fatalf("nothing had changed, yet the orchestrator sent %s", requests[i])
	}
}

// apply stores a change to every document, while the work that would follow is paused.
func (all fleets) apply(b *testing.B) {
	all.each(func(f *fleet) { f.Pvectl("pause", "--all") })
	all.compare(b, func(f *fleet, round int) time.Duration {
		documents := f.documents(3 - round)
		return timed(func() { f.apply(documents) })
	})
	f := all.large
	const clash = "---\n{kind: VM, name: zz, node: pve1, config: {scsi0: {disk: missing}}}"
	if refused := f.Try(f.documents(4)+clash, "apply", "-f", "-"); refused.Code == 0 || strings.Contains(f.Pvectl("dump"), "cores: 4") {
		b.Fatalf("an apply with one bad document was not refused whole: %.500s", refused)
	}
	all.each(func(f *fleet) {
		f.Pvectl("resume", "--all")
		f.await()
		f.awaitQuiet()
	})
}

func (all fleets) plan(b *testing.B) {
	requests := map[*fleet][]int{}
	all.compare(b, func(f *fleet, _ int) time.Duration {
		documents, heard := f.documents(1), f.listen()
		took := timed(func() { f.pvectl(documents, "plan", "-f", "-") })
		// This includes any routine request that falls into the time.
		requests[f] = append(requests[f], len(heard()))
		return took
	})
	all.each(func(f *fleet) { f.report(float64(slices.Min(requests[f])), "requests") })
}

func (f *fleet) drift() {
	const edits = 5
	var times []time.Duration
	for i := range edits {
		guest := f.Get("vm", fmt.Sprintf("web-%05d", i*f.guests/edits)).Status
		// Or each edit would fall just as long before the agent's next look.
		time.Sleep(time.Duration(i) * time.Second / edits)
		heard, edited := f.listen(), time.Now()
		config := fmt.Sprintf("/nodes/%s/qemu/%d/config", guest.Node, guest.VMID)
		_, err := f.Cluster.Do(http.MethodPut, config, "tags", "edited")
		f.check(err)
		sandboxtest.Eventually(f.tb, "the edit is undone", func() bool {
			now, _ := f.Cluster.Guest(guest.VMID)
			return now.Config["tags"] != "edited"
		})
		times = append(times, f.first(heard(), "^(PUT|POST) "+config).Time.Sub(edited))
	}
	f.report(median(times).Seconds(), "s")
	f.report(slices.Max(times).Seconds(), "s-worst")
}

// coldStart kills the orchestrator, and counts until the next is at rest.
func (f *fleet) coldStart() {
	f.peak = max(f.peak, f.peakMiB("orchestrator"))
	heard := f.listen()
	took := timed(func() {
		f.Kill("orchestrator")
		sandboxtest.Eventually(f.tb, "the orchestrator is back", func() bool { return f.Try("", "wait").Code == 0 })
	})
	f.awaitQuiet()
	requests := heard()
	f.wantNoWrite(requests)
	f.report(took.Seconds(), "s")
	f.report(float64(len(requests))/float64(f.guests), "requests/guest")
}

// idle watches both fleets for the same minute, in which Prometheus scrapes them.
func (all fleets) idle(*testing.B) {
	const scrapes = 4
	time.Sleep(time.Minute) // No config is read again, just in case, until it is that old.
	var reports []func()
	all.each(func(f *fleet) {
		heard, orchestrator, agent := f.listen(), f.cpu("orchestrator"), f.cpu("agent-pve2")
		reports = append(reports, func() {
			f.report(float64(len(heard())), "requests/min")
			f.report(100*(f.cpu("orchestrator")-orchestrator).Minutes(), "%cpu")
			f.report(100*(f.cpu("agent-pve2")-agent).Minutes(), "agent-%cpu")
		})
	})
	for range scrapes {
		next := time.After(time.Minute / scrapes)
		all.each((*fleet).scrape)
		<-next
	}
	for _, report := range reports {
		report()
	}
}

func (f *fleet) scrape() {
	response, err := http.Get(f.MetricsURL)
	f.check(err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	f.check(err)
}

func (f *fleet) memory() {
	f.report(max(f.peak, f.peakMiB("orchestrator")), "peak-MiB")
	f.report(f.peakMiB("agent-pve2"), "agent-peak-MiB")
}
