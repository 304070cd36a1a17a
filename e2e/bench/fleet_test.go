package main

import (
	"fmt"
	"io"
	"net/http"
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

// fleet is a site with many guests, all made by the orchestrator.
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
	enter := func(b *testing.B) { all.each(func(f *fleet) { f.site = f.in(b) }) }
	created := false
	step := func(name string, measure func(*testing.B)) {
		once(b, name, func(b *testing.B) {
			if enter(b); !created {
				created = true
				all.each((*fleet).create)
			}
			measure(b)
		})
	}
	once(b, "Apply", func(b *testing.B) { enter(b); all.apply(b) })
	step("Create", func(*testing.B) {})
	step("Plan", all.plan)
	step("Drift", func(*testing.B) { all.each((*fleet).drift) })
	step("Memory before", func(*testing.B) { all.each((*fleet).memory) })
	step("ColdStart", func(*testing.B) { all.each((*fleet).coldStart) })
	step("Idle", all.idle)
	step("Memory", func(*testing.B) { all.each((*fleet).memory) })
}

// apply stores a change to every document, while the work that would follow is paused.
func (all fleets) apply(b *testing.B) {
	all.each(func(f *fleet) { f.Pvectl("pause", "--all") })
	all.compare(b, func(f *fleet, round int) time.Duration {
		documents := f.documents(3 - round)
		return timed(func() { f.Apply(documents) })
	})
	f := all.large
	const clash = "---\n{kind: VM, name: zz, node: pve1, config: {scsi0: {disk: missing}}}"
	if refused := f.Try(f.documents(4)+clash, "apply", "-f", "-"); refused.Code == 0 || strings.Contains(f.Pvectl("dump"), "cores: 4") {
		b.Fatalf("an apply with one bad document was not refused whole: %.500s", refused)
	}
	all.each(func(f *fleet) { f.report(f.peakMiB("orchestrator"), "peak-MiB") })
}

func (f *fleet) create() {
	heard, cpu := f.listen(), f.cpu("orchestrator")
	took := timed(func() {
		f.Apply(f.documents(1))
		f.Pvectl("resume", "--all")
		f.await()
	})
	f.report(took.Seconds(), "s-create")
	f.report((f.cpu("orchestrator") - cpu).Seconds(), "s-cpu-create")
	f.report(float64(len(heard()))/float64(f.guests), "requests/create")
	f.awaitQuiet()
}

func (all fleets) plan(b *testing.B) {
	requests := map[*fleet][]int{}
	all.compare(b, func(f *fleet, _ int) time.Duration {
		documents, heard := f.documents(1), f.listen()
		var result sandboxtest.Result
		took := timed(func() { result = f.Try(documents, "plan", "-f", "-") })
		if result.Code != 0 {
			b.Fatalf("the plan has changes: %.500s", result)
		}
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

// coldStart kills the orchestrator, and counts until the next has been at rest for a survey.
func (f *fleet) coldStart() {
	f.peak = max(f.peak, f.peakMiB("orchestrator"))
	heard := f.listen()
	took := timed(func() {
		f.Kill("orchestrator")
		sandboxtest.Eventually(f.tb, "the orchestrator is back", func() bool { return f.Try("", "wait").Code == 0 })
	})
	time.Sleep(6 * time.Second)
	f.awaitQuiet()
	requests := heard()
	if i := slices.IndexFunc(requests, pvesim.Request.IsWrite); i >= 0 {
		f.tb.Errorf("a start led to %s", requests[i])
	}
	f.report(took.Seconds(), "s")
	f.report(float64(len(requests))/float64(f.guests), "requests/guest")
}

// idle watches both fleets for the same minute, in which Prometheus scrapes them.
func (all fleets) idle(*testing.B) {
	const scrapes = 4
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
