package crash

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const twoDataDisks = images + vm + "  scsi2: {storage: data, size: 1G}\n"

// trip is a migration to pve2 and back, just before the nth request with some ending.
type trip struct {
	nth    int
	ending string
	// seen lets the orchestrator find the guest on pve2.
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
			t.Run(fmt.Sprint(c.name, "/", tp), func(t *testing.T) { c.travelLive(t, tp) })
		}
	}
}

func (op operation) travelLive(t *testing.T, tp trip) {
	rig.Run(t, twoNodes(), func(r *rig.Rig) {
		tr := newTrial(r, op)
		tr.Sim.SetTaskTime("", 0)
		tr.shuffleIDs()
		tr.travel("vm web", tp)
		if lines := picture(r); !slices.Contains(lines, `guest of vm web: record old in "" is <detached>`) {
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
	tr.Do(api.VerbRebuild, rig.On("vm web"))
	tr.Settle()
}

func TestAGuestThatIsMigratedAwayAndBackWithHalfOfItsVolumesParkedGetsThemAll(t *testing.T) {
	for _, c := range []struct {
		operation
		ref, ending   string
		reassignments []int
	}{
		{destroying("destroy container", newRoot, status.Converged, "system 2"), "container dns", "move_volume", []int{2, 5}},
		{destroying("undo destroy container", brokenRoot, status.RolledBack, "system 1"), "container dns", "move_volume", []int{7}},
	} {
		for _, nth := range c.reassignments {
			t.Run(fmt.Sprint(c.name, "/", nth), func(t *testing.T) {
				rig.Run(t, twoNodes(), func(r *rig.Rig) {
					tr := newTrial(r, c.operation)
					tr.Sim.SetTaskTime("", 0)
					tr.travel(c.ref, trip{nth, c.ending, true})
				})
			})
		}
	}
}

func twoNodes() rig.Options {
	options := rigOptions
	options.Cluster.Nodes = 2
	return options
}

// travel runs the operation with a trip in it, retries it if that turned it back, and checks how it ends.
func (tr *trial) travel(ref string, tp trip) {
	vmid := tr.guests[ref]
	var count atomic.Int32
	due := make(chan struct{})
	tr.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if strings.HasSuffix(request.Path, tp.ending) && int(count.Add(1)) == tp.nth {
			tr.Crash()
			close(due)
			return pvesim.Failure(500, "cut off")
		}
		return next()
	})
	tr.begin()
	select {
	case <-due:
	case <-time.After(tr.Patience):
		tr.T.Fatalf("there were only %d such requests", count.Load())
	}
	if tr.Must(tr.Sim.Migrate(vmid, "pve2")); tp.seen {
		tr.Restart()
		tr.Settle()
	}
	tr.Must(tr.Sim.Migrate(vmid, "pve1"))
	tr.Restart()
	tr.Settle()
	if tr.Status(ref).Reason == status.StepFailed {
		tr.Do(api.VerbRetry, rig.On(ref))
		tr.Settle()
	}
	tr.check()
	if reason := tr.Status(ref).Reason; (reason != status.Converged && reason != status.RolledBack) || len(tr.Orphans()) > 0 {
		tr.T.Errorf("with %v in no config, it ends as:\n%s", tr.Orphans(), tr.Statuses())
	}
}
