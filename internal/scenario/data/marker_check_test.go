package data_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// The promises, checked after each of our writes and each step.

func isMarked(g pvesim.Guest) bool {
	return strings.Contains(g.Config["description"], fmt.Sprintf("\nvmid: %d\n", g.VMID))
}

// watch checks each of our writes.
func (w *world) watch(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
	if request.User != rig.Token || !request.IsWrite() {
		return next()
	}
	for _, word := range append(strings.Split(request.Path, "/"), request.Params.Get("target-vmid")) {
		vmid, _ := strconv.Atoi(word)
		if g, exists := w.Sim.Guest(vmid); exists && !isMarked(g) {
			w.breaks("%s writes to a guest without our mark", request)
		}
	}
	before := w.attachments()
	response := next()
	for path, slots := range w.attachments() {
		if len(slots) > max(1, len(before[path])) {
			w.breaks("after %s, one volume is attached to %v", request, slots)
		}
	}
	w.countWrite()
	return response
}

// attachments returns the slots that hold each volume's file.
func (w *world) attachments() map[string][]string {
	slots := map[string][]string{}
	for _, g := range w.Sim.Guests() {
		for slot, id := range g.Volumes {
			if path, err := w.Sim.VolumePath(g.Node, id); err == nil && !strings.HasPrefix(slot, "unused") {
				slots[path] = append(slots[path], fmt.Sprint(slot, " of ", g.VMID))
			}
		}
	}
	return slots
}

// settle is Settle for work that a person may have made impossible, and then checks.
func (w *world) settle() {
	const patience = 20
	for round := range patience {
		writes := w.Writes()
		time.Sleep(3 * rig.Survey)
		working := slices.ContainsFunc(w.Get("").Resources, func(resource api.Resource) bool {
			return resource.Status.Phase == status.Working && resource.Status.Reason != status.RollingOut
		})
		if len(writes()) == 0 && !working {
			break
		}
		if round == patience-1 && !w.rough {
			w.breaks("the work does not end")
		}
	}
	w.check()
}

// census returns the files that hold each marker.
func (w *world) census() map[string][]string {
	files := map[string][]string{}
	for _, volume := range w.Sim.Volumes() {
		if marker := rig.ReadMarker(volume.Path); marker != "" {
			files[marker] = append(files[marker], volume.Path)
		}
	}
	return files
}

func (w *world) file(g pvesim.Guest, slot string) string {
	if g.Volumes[slot] == "" {
		return ""
	}
	path, err := w.Sim.VolumePath(g.Node, g.Volumes[slot])
	w.Must(err)
	return path
}

func (w *world) markerIn(g pvesim.Guest, slot string) string { return rig.ReadMarker(w.file(g, slot)) }

func (w *world) newMarker(file string) string {
	w.markers++
	marker := fmt.Sprint("m", w.markers)
	w.Must(rig.WriteMarker(file, marker))
	w.alive[marker] = true
	return marker
}

func (w *world) check() {
	files := w.census()
	for marker := range w.alive {
		if len(files[marker]) == 0 {
			w.breaks("the marker %s is lost", marker)
		}
	}
	w.checkClaims()
	for _, g := range w.guests {
		if w.followPlaced(g); w.Has(g.ref) && w.Status(g.ref).Phase == status.Ready {
			w.checkSlots(g)
		}
		for name, marker := range g.markers {
			if !w.alive[marker] && g.slotOf(name) == "" {
				delete(g.markers, name) // From now on the name means a new volume.
			}
		}
	}
}

// followPlaced gives a name to the volume that a person put in its slot, once that is
// detached under it. The guest may not have been ready in between, for checkSlots to see.
func (w *world) followPlaced(g *subject) {
	if len(w.putFor) == 0 {
		return
	}
	for _, volume := range w.Get(api.KindVolume).Volumes {
		file, err := w.Sim.VolumePath(volume.Node, w.simID(volume.Volume))
		if err != nil || volume.Guest != g.ref || volume.Name == "" {
			continue
		}
		if marker := rig.ReadMarker(file); w.putFor[marker] == volume.Name {
			delete(g.markers, g.nameOf(marker))
			g.markers[volume.Name] = marker
		}
	}
}

// checkSlots checks that each slot of a guest that is ready holds the data of
// its name, and marks the new volumes.
func (w *world) checkSlots(g *subject) {
	have := w.Guest(g.ref)
	g.confused = false
	for _, slot := range sortedKeys(g.volumes) {
		markers, name := g.markers, g.volumes[slot].nameIn(slot)
		if disk := g.volumes[slot].disk; disk != "" {
			markers, name = w.diskMarkers, disk
		}
		switch found, want := w.markerIn(have, slot), markers[name]; {
		case have.Volumes[slot] == "":
			w.breaks("%s is ready with nothing in %s", g.ref, slot)
		case want == "" && found == "":
			markers[name] = w.newMarker(w.file(have, slot))
		case want == "" && g.nameOf(found) == slot: // The volume without a name has been given one.
			delete(markers, slot)
			markers[name] = found
		case want != found && !w.placed[found] && (want != "" || g.nameOf(found) != ""):
			w.breaks("%s is ready with %q in %s, and %s is %q", g.ref, found, slot, name, want)
		default:
			delete(markers, g.nameOf(found))
			markers[name] = found
		}
	}
}

func (w *world) describe() string {
	var lines []string
	for _, g := range w.Sim.Guests() {
		words := []string{fmt.Sprintf("%d on %s, %v:", g.VMID, g.Node, g.Snapshots)}
		for _, slot := range sortedKeys(g.Volumes) {
			words = append(words, fmt.Sprintf("%s=%s(%s)", slot, g.Volumes[slot], w.markerIn(g, slot)))
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return strings.Join(lines, "\n")
}
