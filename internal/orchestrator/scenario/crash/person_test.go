package crash

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/rig"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/status"
)

// duringRecreation has a person act just before the first request whose path ends in at.
func duringRecreation(t *testing.T, at string, act func(r *rig.Rig, guest pvesim.Guest), check func(r *rig.Rig)) {
	options := rigOptions
	options.Cluster.Nodes = 2
	rig.Run(t, options, func(r *rig.Rig) {
		tr := newTrial(r, operation{before: recreated(images + vm)})
		vmid := r.Guest("vm web").VMID
		var first sync.Once
		r.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if strings.HasSuffix(request.Path, at) {
				first.Do(func() {
					guest, _ := r.Sim.Guest(vmid)
					act(r, guest)
				})
			}
			return next()
		})
		r.AddImage("pve1", newDisk.name, newDisk.text)
		r.Settle()
		tr.checkData()
		if !r.Guest("vm web").Running || r.Marker("vm web", "scsi1") != "vm web scsi1" {
			r.T.Errorf("the guest is %+v", r.Guest("vm web"))
		}
		check(r)
	})
}

func TestNotesThatAreEditedDuringARecreationAreKept(t *testing.T) {
	duringRecreation(t, "/move_disk", func(r *rig.Rig, guest pvesim.Guest) {
		r.Must(r.Sim.Edit(guest.VMID, map[string]string{"description": "Ask Ops first.\n" + guest.Config["description"]}))
	}, func(r *rig.Rig) {
		if notes := r.Guest("vm web").Config["description"]; !strings.HasPrefix(notes, "Ask Ops first.") || !r.Holds("vm web", "scsi0", "system 2") {
			r.T.Errorf("the notes are %q, and:\n%s", notes, r.Statuses())
		}
	})
}

func TestAGuestThatIsProtectedDuringItsRecreationIsNotDestroyed(t *testing.T) {
	duringRecreation(t, "/move_disk", func(r *rig.Rig, guest pvesim.Guest) {
		r.Must(r.Sim.Edit(guest.VMID, map[string]string{"protection": "1"}))
	}, func(r *rig.Rig) {
		guest := r.Guest("vm web")
		if r.Status("vm web").Reason != status.Aborted || guest.Config["protection"] != "1" || !r.Holds("vm web", "scsi0", "system 1") {
			r.T.Errorf("the guest is %v, and:\n%s", guest.Config, r.Statuses())
		}
		for _, write := range r.Sim.Writes() {
			if write.Method == http.MethodDelete && strings.HasSuffix(write.Path, "/100") {
				r.T.Error("the guest was destroyed")
			}
		}
	})
}

func TestAMoveTurnsARecreationBackAndLeavesTheGuestRunning(t *testing.T) {
	for name, move := range map[string]func(*rig.Rig, pvesim.Guest){
		"of a volume": func(r *rig.Rig, _ pvesim.Guest) {
			r.AsRoot(http.MethodPost, "/nodes/pve1/qemu/100/move_disk", "disk", "scsi1", "storage", "fast", "delete", "1")
		},
		"of the guest": func(r *rig.Rig, guest pvesim.Guest) { r.Must(r.Sim.Migrate(guest.VMID, "pve2")) },
	} {
		t.Run(name, func(t *testing.T) {
			duringRecreation(t, "/shutdown", move, func(r *rig.Rig) {
				if s := r.Status("vm web"); s.Reason != status.StepFailed || !strings.Contains(s.Message, "someone moved") {
					r.T.Fatal(r.Statuses())
				}
				r.Do(bus.VerbRetry, rig.On("vm web"))
				r.Await("vm web", status.Converged)
				if !r.Holds("vm web", "scsi0", "system 2") || r.Marker("vm web", "scsi1") != "vm web scsi1" || len(r.Orphans()) > 0 {
					r.T.Errorf("after a retry the guest is %v, among %v", r.Guest("vm web").Config, r.Sim.Volumes())
				}
			})
		})
	}
}

func TestAHandoverThatOnlyRenamedItsVolumeWaitsForRoot(t *testing.T) {
	rig.Run(t, rigOptions, func(r *rig.Rig) {
		tr := newTrial(r, operation{before: recreated(images + vm)})
		var first sync.Once
		r.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if request.Params.Get("disk") == "scsi1" {
				first.Do(func() {
					dir := filepath.Join(r.Sim.StorageDir("pve1", "data"), "images")
					r.Must(os.Rename(dir+"/100/vm-100-disk-1.raw", dir+"/950000/vm-950000-disk-2.raw"))
				})
			}
			return next()
		})
		r.AddImage("pve1", newDisk.name, newDisk.text)
		const line = "data:950000/vm-950000-disk-2.raw,serial=own,size=1G"
		if next := r.Await("vm web", status.VolumeConflict).Next; !strings.Contains(next, `scsi1 from 100.conf, and add "scsi1: `+line+`" to 950000.conf`) {
			r.T.Fatalf("the next move is: %s", next)
		}
		writes := r.Writes()
		if time.Sleep(time.Minute); len(writes()) > 0 {
			r.T.Errorf("it went on to %q", writes())
		}

		r.Must(r.Sim.Edit(100, map[string]string{"scsi1": ""}))
		r.Must(r.Sim.Edit(950000, map[string]string{"scsi1": line}))
		r.Await("vm web", status.Converged)
		tr.holds = vmAloneRuns("system 2")
		tr.check()
	})
}
