package crash

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"pve-operator/internal/orchestrator/rig"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/status"
)

// duringRecreation has a person act once the VM has been stopped to be recreated.
func duringRecreation(t *testing.T, newImage file, act func(r *rig.Rig, guest pvesim.Guest), check func(r *rig.Rig)) {
	rig.Run(t, rigOptions, func(r *rig.Rig) {
		tr := newTrial(r, operation{before: recreated(images + vm), image: newImage})
		vmid := r.Guest("vm web").VMID
		var first sync.Once
		r.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
			if strings.HasSuffix(request.Path, "/move_disk") {
				first.Do(func() {
					guest, _ := r.Sim.Guest(vmid)
					act(r, guest)
				})
			}
			return next()
		})
		r.AddImage("pve1", newImage.name, newImage.text)
		r.Settle()
		tr.checkData()
		if !r.Guest("vm web").Running || r.Marker("vm web", "scsi1") != "vm web scsi1" {
			r.T.Errorf("the guest is %+v", r.Guest("vm web"))
		}
		check(r)
	})
}

func TestNotesThatAreEditedDuringARecreationAreKept(t *testing.T) {
	duringRecreation(t, newDisk, func(r *rig.Rig, guest pvesim.Guest) {
		r.Must(r.Sim.Edit(guest.VMID, map[string]string{"description": "Ask Ops first.\n" + guest.Config["description"]}))
	}, func(r *rig.Rig) {
		if notes := r.Guest("vm web").Config["description"]; !strings.HasPrefix(notes, "Ask Ops first.") || !r.Holds("vm web", "scsi0", "system 2") {
			r.T.Errorf("the notes are %q, and:\n%s", notes, r.Statuses())
		}
	})
}

func TestAGuestThatIsProtectedDuringItsRecreationIsNotDestroyed(t *testing.T) {
	duringRecreation(t, newDisk, func(r *rig.Rig, guest pvesim.Guest) {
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
