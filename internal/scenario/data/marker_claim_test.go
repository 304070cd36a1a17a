package data_test

import (
	"fmt"
	"regexp"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/rig"
)

// Disks that are made of a VM's volumes. One that the VM still wants waits, while
// all else goes on.

func claimOf(marker string) string { return "disk of-" + marker }

func (w *world) claim(g *subject) {
	have, _ := w.Sim.Guest(g.vmid)
	key := pick(w, []string{w.dataSlot(g, have), w.unusedKey(have)})
	marker := w.markerIn(have, key)
	if g.isContainer() || marker == "" || w.Has(claimOf(marker)) || w.Status(g.ref).Phase != status.Ready {
		return
	}
	id := have.Volumes[key]
	if w.unparsed {
		id = regexp.MustCompile(inSimulator.pattern).ReplaceAllString(id, unknown.format)
	}
	_, err := w.TryApply(fmt.Sprintf("{kind: Disk, name: of-%s, node: %s, volume: %q}", marker, have.Node, id), false)
	w.tell("make a Disk of %s in %s of %s (error: %v)", marker, key, g.ref, err)
	w.claimed[marker] = err == nil
}

// checkClaims checks that each Disk got the data that its id named when it was applied.
func (w *world) checkClaims() {
	for marker, waits := range w.claimed {
		if !waits || w.Status(claimOf(marker)).Volume == "" {
			continue
		}
		disk := w.Status(claimOf(marker))
		file, err := w.Sim.VolumePath(disk.Node, w.simID(disk.Volume))
		w.Must(err)
		found := rig.ReadMarker(file)
		if found != marker && !w.placed[found] {
			w.breaks("%s has taken %q", claimOf(marker), found)
		}
		for _, g := range w.guests {
			delete(g.markers, g.nameOf(found))
		}
		delete(w.claimed, marker)
	}
}

// dropClaims deletes the Disks that still wait, which must free nothing.
func (w *world) dropClaims() {
	for _, marker := range sortedKeys(w.claimed) {
		if w.claimed[marker] && w.command(api.VerbDelete, rig.On(claimOf(marker))) {
			delete(w.claimed, marker)
		}
	}
}
