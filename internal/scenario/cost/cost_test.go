// Package cost_test counts what the orchestrator asks of Proxmox. Its clock is
// simulated, so the counts are the same on any machine.
package cost_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const nodes = 2

func run(t *testing.T, test func(r *rig.Rig)) {
	realIntervals := func(c *orchestrator.Config) { c.Timing = orchestrator.Timing{} }
	rig.Run(t, rig.Options{Cluster: pvesim.Options{Nodes: nodes, Speed: 1}, Configure: realIntervals}, func(r *rig.Rig) {
		r.AddImage("pve1", "os-1.raw", "version 1")
		test(r)
	})
}

func fleet(guests, maxUnavailable int) string {
	var text strings.Builder
	fmt.Fprintf(&text, "kind: Image\nname: os\nmatch: os-*.raw\nrollout: {maxUnavailable: %d}\n", maxUnavailable)
	for i := range guests {
		fmt.Fprintf(&text, "---\n{kind: VM, name: web-%d, node: pve%d, onNewImage: replace, "+
			"config: {agent: true, net0: 'virtio,bridge=vmbr0', tags: web, scsi0: {image: os, storage: data}, scsi1: {storage: data, size: 1G}}}\n", i, 1+i%nodes)
	}
	return text.String()
}

// requestsDuring returns what the orchestrator asked of Proxmox while something went on.
func requestsDuring(r *rig.Rig, something func()) []pvesim.Request {
	r.Sim.ForgetRequests()
	something()
	return slices.DeleteFunc(r.Sim.Requests(), func(request pvesim.Request) bool { return request.User != rig.Token })
}

func wantAtMost(r *rig.Rig, what string, limit int, something func()) {
	r.T.Helper()
	if requests := requestsDuring(r, something); len(requests) > limit {
		r.T.Errorf("%s took %d requests, want at most %d: %v", what, len(requests), limit, requests)
	}
}

func TestAFleetAtRestCostsFewRequests(t *testing.T) {
	// The others belong to another tool. They are cheap to make, and must be read too.
	const ours, guests = 16, 120
	run(t, func(r *rig.Rig) {
		for vmid := 5000; vmid < 5000+guests-ours; vmid++ {
			r.Must(r.Sim.Seed(pvesim.Seed{VMID: vmid, Config: "name: stranger\n", Running: true}))
		}
		documents := fleet(ours, 1)
		r.Converge(documents)
		time.Sleep(time.Minute)

		for range 2 {
			wantAtMost(r, "an idle minute", 30, func() { time.Sleep(time.Minute) })
		}
		wantAtMost(r, "a plan with no changes", 3, func() {
			for name, planned := range r.Plan(documents) {
				if planned.Action != api.PlanNone {
					r.T.Errorf("the plan for %s is %+v", name, planned)
				}
			}
		})
		wantAtMost(r, "an apply with no changes", 3, func() {
			r.Apply(documents)
			time.Sleep(time.Second)
		})
		wantAtMost(r, "a start", guests*11/10, func() {
			r.Restart()
			time.Sleep(10 * time.Second)
		})
		wantAtMost(r, "the minute after a start", 30, func() { time.Sleep(time.Minute) })
	})
}

func TestAnEditIsCorrectedWithinTwoSecondsOrWithNoAgentByPolling(t *testing.T) {
	run(t, func(r *rig.Rig) {
		r.Converge(fleet(1, 1))
		wantCorrection := func(within time.Duration) {
			r.AsRoot(http.MethodPut, fmt.Sprintf("/nodes/pve1/qemu/%d/config", r.Guest("vm web-0").VMID), "tags", "edited")
			time.Sleep(within)
			if tags := r.Guest("vm web-0").Config["tags"]; tags != "web" {
				r.T.Errorf("after %s the tags are %q", within, tags)
			}
		}
		wantCorrection(2 * time.Second)
		r.StopAgent("pve1")
		wantCorrection(70 * time.Second)
	})
}

func TestARolloutKeepsCloseToItsBoundAndEachGuestToABareRestart(t *testing.T) {
	const guests, maxUnavailable, task = 12, 2, time.Second
	run(t, func(r *rig.Rig) {
		r.Converge(fleet(guests, maxUnavailable))
		served := r.Sim.Guests()
		for _, taskType := range []string{"qmcreate", "qmshutdown", "qmstart"} {
			r.Sim.SetTaskTime(taskType, task)
		}
		requests := requestsDuring(r, func() {
			r.AddImage("pve1", "os-2.raw", "version 2")
			r.Settle()
		})
		first := func(pattern string) time.Time {
			return requests[slices.IndexFunc(requests, pvesim.Matching(pattern))].Time
		}

		began, bound := first("POST .*/qemu$"), task+guests/maxUnavailable*2*task
		for _, guest := range served {
			history := r.Sim.PowerHistory(guest.VMID)
			up := history[len(history)-1].Time
			if down := up.Sub(first(fmt.Sprintf("POST .*/%d/status/shutdown", guest.VMID))); down < 2*task || down > 2*task*110/100 {
				r.T.Errorf("%s was down for %s, and a bare restart takes %s", guest.Name, down, 2*task)
			}
			if took := up.Sub(began); took > bound*115/100 {
				r.T.Errorf("%s was back after %s, and the bound is %s", guest.Name, took, bound)
			}
		}
	})
}

func TestAReplaceReadsBeforeEachChangeAndLittleElse(t *testing.T) {
	run(t, func(r *rig.Rig) {
		r.Converge(fleet(1, 1))
		replace := func(version int) {
			r.AddImage("pve1", fmt.Sprintf("os-%d.raw", version), fmt.Sprint("version ", version))
			r.Settle()
		}
		replace(2) // The next one has a previous disk to free.
		time.Sleep(time.Minute)
		requests := requestsDuring(r, func() { replace(3) })

		guestPath := regexp.MustCompile(`^/nodes/pve1/qemu/\d+`)
		read, changes := map[string]bool{}, 0
		for _, request := range requests {
			if !request.IsWrite() || strings.HasSuffix(request.Path, "/agent/ping") {
				read[request.Path] = true
				continue
			}
			if guest := guestPath.FindString(request.Path); guest != "" && !request.Params.Has("description") {
				if changes++; !read[guest+"/pending"] || !read[guest+"/status/current"] {
					r.T.Errorf("since the write before %s, it has read only %v", request, read)
				}
			}
			clear(read)
		}
		const reassignments, shutdownSwapAndStart, destroy, most = 2, 3, 1, 85
		if changes != reassignments+shutdownSwapAndStart+destroy || len(requests) > most {
			r.T.Errorf("it made %d changes in %d requests, want at most %d: %v", changes, len(requests), most, requests)
		}
	})
}
