package crash

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/rig"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/status"
)

const twoDataDisks = images + vm + "  scsi2: {storage: data, size: 1G}\n"

// trip is a live migration to pve2 and back, just before the nth request with some
// ending that finds the VM running.
type trip struct {
	nth    int
	ending string
	// seen lets the orchestrator find the VM on pve2.
	seen bool
}

func TestAVMThatIsMigratedAwayAndBackDuringAnOperationKeepsEachVolumeInItsPlace(t *testing.T) {
	for _, c := range []struct {
		operation
		trips []trip
	}{
		{
			operation{name: "replace", before: twoDataDisks, image: newDisk, holds: vmRuns("system 2")},
			[]trip{{1, "move_disk", false}, {1, "shutdown", false}, {1, "ping", false}, {2, "move_disk", false}},
		},
		{
			operation{name: "undo replace", before: twoDataDisks, image: brokenDisk, holds: vmRuns("system 1")},
			[]trip{{2, "shutdown", false}, {2, "move_disk", false}, {2, "move_disk", true}},
		},
		{
			operation{name: "recreate", before: recreated(twoDataDisks), image: newDisk, holds: vmRuns("system 2")},
			[]trip{{1, "shutdown", false}, {1, "ping", true}},
		},
		{
			operation{name: "undo recreate", before: recreated(twoDataDisks), image: brokenDisk, holds: vmRuns("system 1")},
			[]trip{{1, "ping", true}, {2, "shutdown", false}, {2, "shutdown", true}},
		},
	} {
		for _, tp := range c.trips {
			t.Run(fmt.Sprint(c.name, "/", tp), func(t *testing.T) { c.travel(t, tp) })
		}
	}
}

func (op operation) travel(t *testing.T, tp trip) {
	options := rigOptions
	options.Cluster.Nodes = 2
	rig.Run(t, options, func(r *rig.Rig) {
		tr := newTrial(r, op)
		tr.Sim.SetTaskTime("", 0)
		tr.shuffleIDs()
		var count atomic.Int32
		due := make(chan struct{})
		r.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if guest, _ := r.Sim.Guest(100); guest.Running && strings.HasSuffix(request.Path, tp.ending) && int(count.Add(1)) == tp.nth {
				r.Crash()
				close(due)
				return pvesim.Failure(500, "cut off")
			}
			return next()
		})
		tr.begin()
		<-due
		if r.Must(r.Sim.Migrate(100, "pve2")); tp.seen {
			r.Restart()
			r.Settle()
		}
		r.Must(r.Sim.Migrate(100, "pve1"))
		r.Restart()
		r.Settle()
		if r.Status("vm web").Reason == status.StepFailed {
			r.Do(bus.VerbRetry, rig.On("vm web"))
			r.Settle()
		}

		tr.check()
		if reason := r.Status("vm web").Reason; reason != status.Converged && reason != status.RolledBack {
			t.Errorf("it ends as:\n%s", r.Statuses())
		}
		if lines := picture(r); len(r.Orphans()) > 0 || !slices.Contains(lines, `guest of vm web: record old in "" is <detached>`) {
			t.Errorf("the cluster is:\n%s", strings.Join(lines, "\n"))
		}
	})
}

// shuffleIDs gives the VM a detached volume, and its boot disk the highest id. A
// live migration numbers volumes slot by slot, so ids then come to mean others.
func (tr *trial) shuffleIDs() {
	tr.Converge(tr.before + "  scsi3: {name: old, storage: data, size: 1G}\n")
	tr.Mark("vm web", "scsi3", "detached")
	tr.markers = append(tr.markers, "detached")
	tr.Converge(tr.before)
	tr.Do(bus.VerbRebuild, rig.On("vm web"))
	tr.Settle()
}
