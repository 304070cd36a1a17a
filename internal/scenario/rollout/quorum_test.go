package rollout

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/status"
)

func TestNoVolumeIsMadeOnANodeThatHasLostItsQuorum(t *testing.T) {
	runWith(t, nodes(3), func(f *fleet) {
		f.useTemplates()
		f.start(osImage("")+container("a"), "container a")
		recorded := nth(1, "950000/config")
		f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			response := next()
			if request.IsWrite() && recorded(request) {
				f.Sim.IsolateNode("pve1") // The next write makes a stub.
			}
			return response
		})
		digest := f.publish(2)
		f.Await("container a", status.Unreachable)
		time.Sleep(5 * time.Second)
		f.Sim.ReturnNode("pve1")
		f.rolledOut(digest)
		f.wantTidy(1)
	})
}

func TestABootDiskThatABrokenHandoverLeftInNoConfigIsNamedUntilItIsGone(t *testing.T) {
	for name, c := range map[string]struct {
		ref, document string
		handover      func(pvesim.Request) bool
	}{
		"replaced VM":        {"vm a", vm("a"), nth(1, "move_disk")},
		"recreated VM":       {"vm a", vm("a", "onNewImage: recreate"), nth(1, "move_disk")},
		"replaced container": {"container a", container("a"), nth(1, "move_volume")},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fleet) {
				ref := c.ref
				if isContainer(ref) {
					f.useTemplates()
				}
				f.start(osImage("")+c.document, ref)
				f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
					if !c.handover(request) {
						return next()
					}
					f.breakHandover(request, false)
					return pvesim.Failure(500, "cluster not ready - no quorum?")
				})
				digest := f.publish(2)
				f.want(ref, status.StepFailed, "pvesm free data:100/")
				f.do(bus.VerbRetry, ref)
				f.rolledOut(digest)
				f.wantServing(2, ref)
				stray := f.Orphans()[0].VolID
				f.want(ref, status.Converged, "pvesm free "+stray)

				f.AsRoot("DELETE", "/nodes/pve1/storage/data/content/"+stray)
				f.Restart()
				if f.Settle(); strings.Contains(f.Guest(ref).Config["description"]+strings.Join(f.Status(ref).Notes, ""), "stray") {
					t.Errorf("it is still remembered: %s", f.Guest(ref).Config["description"])
				}
				f.wantTidy(1)
			})
		})
	}
}

func TestEachOfSeveralStrayBootDisksIsNamed(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		f.breakHandovers(2)
		digest := f.publish(2)
		f.want("vm a", status.StepFailed)
		f.do(bus.VerbRetry, "vm a")
		f.want("vm a", status.StepFailed)
		f.do(bus.VerbRetry, "vm a")
		f.rolledOut(digest)
		strays := f.Orphans()
		if len(strays) != 2 {
			t.Fatalf("the strays are %v, want two", strays)
		}
		f.want("vm a", status.Converged, "pvesm free "+strays[0].VolID, "pvesm free "+strays[1].VolID)
	})
}

var linesToMend = regexp.MustCompile(`remove the line (\w+) from (\d+).conf, and add "(\w+): (.*)" to (\d+).conf`)

// breakHandover renames the volume of a request, and leaves the taker's config as it was.
func (f *fleet) breakHandover(request pvesim.Request, giverToo bool) {
	number := func(text string) int { n, _ := strconv.Atoi(text); return n }
	giver, _ := f.Sim.Guest(number(strings.Split(request.Path, "/")[4]))
	from := request.Params.Get("disk") + request.Params.Get("volume")
	to := request.Params.Get("target-disk") + request.Params.Get("target-volume")
	f.AsRoot(request.Method, request.Path, handoverParams(request)...)
	f.Must(f.Sim.Edit(number(request.Params.Get("target-vmid")), map[string]string{to: ""}))
	if giverToo {
		f.Must(f.Sim.Edit(giver.VMID, map[string]string{from: giver.Config[from]}))
	}
}

// mendHandover does what status asks of root.
func (f *fleet) mendHandover(ref string) {
	f.T.Helper()
	lines := linesToMend.FindStringSubmatch(f.want(ref, status.VolumeConflict, "before the handover broke off").Next)
	from, _ := strconv.Atoi(lines[2])
	to, _ := strconv.Atoi(lines[5])
	f.Must(f.Sim.Edit(to, map[string]string{lines[3]: lines[4]}))
	f.Must(f.Sim.Edit(from, map[string]string{lines[1]: ""}))
}

func TestTheOldBootDisksHandoverIsNotGivenUpIfItsLastTryBrokeOff(t *testing.T) {
	run(t, func(f *fleet) {
		f.start(osImage("")+vm("a"), "vm a")
		const lastTry = 3
		var tries atomic.Int32
		retires := pvesim.Matching("qemu/100/move_disk")
		f.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if !retires(request) {
				return next()
			}
			if tries.Add(1) == lastTry {
				f.breakHandover(request, true)
			}
			return pvesim.Failure(500, "input/output error")
		})
		digest := f.publish(2)
		f.mendHandover("vm a")
		f.rolledOut(digest)
		f.wantServing(2, "vm a")
		f.wantTidy(1)
	})
}

func TestAnAbortDoesNotTurnBackPastABrokenHandover(t *testing.T) {
	const recreates = "onNewImage: recreate"
	for _, c := range []struct {
		shape
		handovers int
	}{
		{shape{"replaced VM", "vm a", vm("a")}, 1},
		{shape{"recreated VM", "vm a", vm("a", recreates)}, 1},
		{shape{"replaced container", "container a", container("a")}, 1},
		{shape{"recreated container", "container a", container("a", recreates)}, 1},
		{shape{"destroyed container", "container a", destroyed()}, 3},
	} {
		for n := 1; n <= c.handovers; n++ {
			for _, giverToo := range []bool{true, false} {
				t.Run(fmt.Sprintf("%s, handover %d, both configs %t", c.name, n, giverToo), func(t *testing.T) {
					run(t, func(f *fleet) { f.abortAfterBrokenHandover(c.shape, n, giverToo) })
				})
			}
		}
	}
}

func (f *fleet) abortAfterBrokenHandover(s shape, n int, giverToo bool) {
	if isContainer(s.ref) {
		f.useTemplates()
	}
	f.start(osImage("")+s.document, s.ref)
	f.loseQuorumAt(n, giverToo, func() { f.publish(2) }, func() {
		f.do(bus.VerbAbort, s.ref)
		f.Crash()
	})
	f.Restart()

	if giverToo {
		f.mendHandover(s.ref)
	}
	ended := f.want(s.ref, status.Aborted)
	f.wantServing(1, s.ref)
	for _, stray := range f.Orphans() {
		f.wantWords(ended, "pvesm free "+stray.VolID)
	}
}

func handoverParams(request pvesim.Request) (pairs []string) {
	for name := range request.Params {
		if !strings.HasSuffix(name, "digest") {
			pairs = append(pairs, name, request.Params.Get(name))
		}
	}
	return pairs
}
