package data_test

import (
	"net/http"
	"regexp"
	"slices"

	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pvesim"
)

// What is done to Disks and to our helper guests, which are never meant to run.

func (w *world) helpers() []pvesim.Guest {
	return slices.DeleteFunc(w.Sim.Guests(), func(g pvesim.Guest) bool { return g.VMID < orchestrator.DefaultHolderVMIDs })
}

// startHelper starts one, after which each change of its config stays pending.
func (w *world) startHelper(*subject, pvesim.Guest) {
	if helper := pick(w, w.helpers()); helper.VMID != 0 {
		w.try(helper, http.MethodPost, "/status/start")
	}
}

// rescanHelper has one list the Disk that it owns.
func (w *world) rescanHelper(*subject, pvesim.Guest) {
	if helper := pick(w, w.helpers()); helper.VMID != 0 {
		w.did(helper, "rescan", w.Sim.Rescan(helper.VMID))
	}
}

// stopHelpers does what status asks, and reports whether any ran.
func (w *world) stopHelpers() (stopped bool) {
	for _, helper := range w.helpers() {
		stopped = (helper.Running && w.try(helper, http.MethodPost, "/status/stop")) || stopped
	}
	return stopped
}

// growDisk has a holder attach its Disk for a moment, unless a VM has it.
func (w *world) growDisk() {
	name := pick(w, []string{"shared", "local"})
	w.diskSizes[name] += option.GiB
	_, err := w.TryApply(disk(name, diskStorages[name], (option.GiB+w.diskSizes[name]).String()), false)
	w.tell("grow disk %s (error: %v)", name, err)
	w.unanswered(err)
}

var diskStorages = map[string]string{"shared": "ceph", "local": "local-lvm"}

// simID returns the simulator's id for one that the orchestrator has from a plugin.
func (w *world) simID(id string) string {
	return regexp.MustCompile(unknown.pattern).ReplaceAllString(id, inSimulator.format)
}
