package data_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// mend does what the messages tell a person to do: it makes the document say what
// the guest has. The guest must then be ready, or have failed on a bad image.
func (w *world) mend(g *subject) {
	w.tell("mend %s", g.ref)
	w.stopHelpers()
	w.dropClaims()
	have, exists := w.Sim.Guest(g.vmid)
	for _, snapshot := range have.Snapshots {
		w.try(have, http.MethodDelete, "/snapshot/"+snapshot)
	}
	for _, slot := range g.slots() {
		if diskSerial.MatchString(have.Config[slot]) && !w.isDisk(have.Volumes[slot]) {
			w.stop(have)
			w.try(have, http.MethodPut, "/config", "delete", slot)
		}
	}
	w.settle()
	have, _ = w.Sim.Guest(g.vmid)
	w.apply(true, func() { g.volumes, g.privileged = w.volumesIn(g, have), w.isPrivileged(g) }, g)
	if w.settle(); !exists && w.Status(g.ref).Reason == status.GuestGone {
		w.command(api.VerbRebuild, recreate(g.ref))
		w.settle()
	}
	if w.Status(g.ref).Reason == status.RebuildNeeded {
		w.command(api.VerbRebuild, rig.On(g.ref))
		w.settle()
	}
	if found := w.Status(g.ref); !w.rough && !slices.Contains(mended, found.Reason) {
		w.breaks("%s is still %s", g.ref, found.Reason)
	}
}

var diskSerial = regexp.MustCompile(`serial=(shared|local)`)

var mended = []status.Reason{status.Converged, status.Outdated, status.RolledBack, status.RolloutHalted, status.Unhealthy}

func (w *world) isDisk(id string) bool {
	return id == w.Status("disk shared").Volume || id == w.Status("disk local").Volume
}

// volumesIn describes the volumes that a guest has under a name.
func (w *world) volumesIn(g *subject, have pvesim.Guest) map[string]wanted {
	volumes := map[string]wanted{}
	for _, slot := range g.slots() {
		marker := w.markerIn(have, slot)
		switch name := g.nameOf(marker); {
		case w.isDisk(have.Volumes[slot]) && g.volumes[slot].disk != "":
			volumes[slot] = g.volumes[slot]
		case name == slot:
			volumes[slot] = wanted{storage: option.StorageOf(have.Volumes[slot]), size: w.sizeOf(marker)}
		case len(name) == 1:
			volumes[slot] = wanted{name: name, storage: option.StorageOf(have.Volumes[slot]), size: w.sizeOf(marker)}
		}
	}
	return volumes
}

// recallAll brings each detached volume back by its name.
func (w *world) recallAll(g *subject) {
	have, _ := w.Sim.Guest(g.vmid)
	w.apply(false, func() {
		for i, name := range []string{"x", "y", "z"} {
			if marker := g.markers[name]; w.alive[marker] && g.slotOf(name) == "" && have.VMID != 0 {
				slot := fmt.Sprint(strings.TrimRight(g.slots()[0], "01"), 10+i)
				g.volumes[slot] = wanted{name: name, storage: "ceph", size: w.sizeOf(marker)}
			}
		}
	}, g)
	w.settle()
}
