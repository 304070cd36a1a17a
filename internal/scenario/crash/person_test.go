package crash

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const dns = "container dns"

// duringRecreation has a person act while a container is destroyed and made again, just before the first request whose path ends in at.
func duringRecreation(t *testing.T, at string, act func(r *rig.Rig, guest pvesim.Guest), check func(r *rig.Rig)) {
	options := rigOptions
	options.Cluster.Nodes = 2
	rig.Run(t, options, func(r *rig.Rig) {
		tr := newTrial(r, destroying("", newRoot, status.Converged, "system 2"))
		vmid := r.Guest(dns).VMID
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
		r.AddImage("pve1", newRoot.name, newRoot.text)
		r.Settle()
		tr.checkData()
		if !r.Guest(dns).Running || r.Marker(dns, "mp0") != "container dns mp0" {
			r.T.Errorf("the guest is %+v", r.Guest(dns))
		}
		check(r)
	})
}

func TestNotesThatAreEditedDuringARecreationAreKept(t *testing.T) {
	duringRecreation(t, "/move_volume", func(r *rig.Rig, guest pvesim.Guest) {
		r.Must(r.Sim.Edit(guest.VMID, map[string]string{"description": "Ask Ops first.\n" + guest.Config["description"]}))
	}, func(r *rig.Rig) {
		if notes := r.Guest(dns).Config["description"]; !strings.Contains(notes, "\n\nAsk Ops first.\n\n```") || !r.Holds(dns, "rootfs", "system 2") {
			r.T.Errorf("the notes are %q, and:\n%s", notes, r.Statuses())
		}
	})
}

func TestAGuestThatIsProtectedDuringItsRecreationIsNotDestroyed(t *testing.T) {
	duringRecreation(t, "/move_volume", func(r *rig.Rig, guest pvesim.Guest) {
		r.Must(r.Sim.Edit(guest.VMID, map[string]string{"protection": "1"}))
	}, func(r *rig.Rig) {
		guest := r.Guest(dns)
		if r.Status(dns).Reason != status.Aborted || guest.Config["protection"] != "1" || !r.Holds(dns, "rootfs", "system 1") {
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
			r.AsRoot(http.MethodPost, "/nodes/pve1/lxc/100/status/stop")
			r.AsRoot(http.MethodPost, "/nodes/pve1/lxc/100/move_volume", "volume", "mp0", "storage", "fast", "delete", "1")
		},
		"of the guest": func(r *rig.Rig, guest pvesim.Guest) { r.Must(r.Sim.Migrate(guest.VMID, "pve2")) },
	} {
		t.Run(name, func(t *testing.T) {
			duringRecreation(t, "/shutdown", move, func(r *rig.Rig) {
				if s := r.Status(dns); s.Reason != status.StepFailed || !strings.Contains(s.Message, "someone moved") {
					r.T.Fatal(r.Statuses())
				}
				r.Do(api.VerbRetry, rig.On(dns))
				r.Await(dns, status.Converged)
				if !r.Holds(dns, "rootfs", "system 2") || r.Marker(dns, "mp0") != "container dns mp0" || len(r.Orphans()) > 0 {
					r.T.Errorf("after a retry the guest is %v, among %v", r.Guest(dns).Config, r.Sim.Volumes())
				}
			})
		})
	}
}

func TestAReassignmentThatOnlyRenamedItsVolumeIsCompleted(t *testing.T) {
	rig.Run(t, rigOptions, func(r *rig.Rig) {
		tr := newTrial(r, destroying("", newRoot, status.Converged, "system 2"))
		var first sync.Once
		r.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if request.Params.Get("target-vmid") == "950000" && request.Params.Get("volume") == "unused0" {
				first.Do(func() {
					r.AsRoot(http.MethodPost, request.Path, "volume", "unused0", "target-vmid", "950000", "target-volume", "unused255")
					r.Must(r.Sim.Edit(950000, map[string]string{"unused255": ""}))
					r.Must(r.Sim.Edit(100, map[string]string{"unused0": "data:100/vm-100-disk-1.raw"}))
				})
			}
			return next()
		})
		r.AddImage("pve1", newRoot.name, newRoot.text)
		r.Settle()
		r.Await(dns, status.Converged)
		tr.check()
	})
}
