package data_test

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"

	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// What a person does in Proxmox. Proxmox may refuse any of it.

// backup is an archive, and what the names meant when it was made.
type backup struct {
	archive string
	markers map[string]string
}

func (w *world) try(g pvesim.Guest, method, path string, pairs ...string) bool {
	_, err := w.Sim.Do(method, pathOf(g)+path, pairs...)
	return w.did(g, fmt.Sprint(method, " ", path, " ", pairs), err)
}

func (w *world) did(g pvesim.Guest, what string, err error) bool {
	w.tell("by hand on %d: %s (error: %v)", g.VMID, what, err)
	return err == nil
}

type deed func(*subject, pvesim.Guest)

func (w *world) meddle(g *subject) {
	w.act(g, pick(w, []deed{
		w.destroyGuest, w.clone, w.snapshotOrRollBack, w.moveStorage, w.backUpOrRestore, w.rescan, w.migrate, w.migrate, w.detach, w.attach, w.freeDetached,
		w.startHelper, w.rescanHelper,
	}))
}

func (w *world) act(g *subject, do deed) {
	if have, exists := w.Sim.Guest(g.vmid); exists {
		do(g, have)
	} else {
		w.restore(g, pvesim.Guest{VMID: g.vmid})
	}
	w.takeStock()
}

// takeStock accepts what a person has lost, and gives each copy a marker of its own.
func (w *world) takeStock() {
	files, attached := w.census(), w.attachments()
	clear(w.alive)
	for _, marker := range sortedKeys(files) {
		w.alive[marker] = true
		rank := func(file string) (rank int) {
			if strings.Contains(file, "-data") {
				return -2 // A Disk's own volume.
			}
			if slices.ContainsFunc(w.guests, func(g *subject) bool {
				return strings.HasSuffix(strings.Join(attached[file], ""), fmt.Sprint(" ", g.vmid))
			}) {
				return -1
			}
			return 0
		}
		slices.SortStableFunc(files[marker], func(a, b string) int { return rank(a) - rank(b) })
		for _, file := range files[marker][1:] {
			twin := w.newMarker(file)
			w.placed[twin], w.copies[twin] = true, marker
		}
	}
}

// giveUp lets a name mean a new volume once its volume is freed. Of a volume and its
// copy, either may have been taken for that name.
func (w *world) giveUp(g *subject, marker string) {
	for ; marker != ""; marker = w.copies[marker] {
		if name := g.nameOf(marker); g.slotOf(name) == "" {
			delete(g.markers, name)
		}
	}
}

// dataSlot picks a slot that holds one of the guest's own data volumes.
func (w *world) dataSlot(g *subject, have pvesim.Guest) string {
	return pick(w, slices.DeleteFunc(g.slots(), func(slot string) bool { return !strings.Contains(have.Volumes[slot], fmt.Sprint("-", g.vmid, "-")) }))
}

// unusedKey picks a detached volume that has data.
func (w *world) unusedKey(have pvesim.Guest) string {
	return pick(w, slices.DeleteFunc(sortedKeys(have.Volumes), func(key string) bool {
		return !strings.HasPrefix(key, "unused") || w.markerIn(have, key) == ""
	}))
}

func (w *world) destroyGuest(_ *subject, have pvesim.Guest) {
	if w.random.IntN(2) == 0 {
		w.stop(have)
		w.try(have, http.MethodDelete, "", "purge", "1", "destroy-unreferenced-disks", "1")
	}
}

func (w *world) clone(g *subject, have pvesim.Guest) {
	if g.isContainer() {
		w.stop(have)
	}
	w.try(have, http.MethodPost, "/clone", "newid", fmt.Sprint(300+len(w.story)), "full", "1")
}

func (w *world) snapshotOrRollBack(g *subject, have pvesim.Guest) {
	if len(have.Snapshots) == 0 {
		w.try(have, http.MethodPost, "/snapshot", "snapname", "before")
		return
	}
	files := w.census()
	g.confused = w.try(have, http.MethodPost, "/snapshot/before/rollback") || g.confused
	// A volume that is rewound to before it got its present marker is still the same volume.
	for marker, paths := range files {
		if _, err := os.Stat(paths[0]); err == nil {
			w.Must(rig.WriteMarker(paths[0], marker))
		}
	}
}

func (w *world) moveStorage(g *subject, have pvesim.Guest) {
	path, key := "/move_disk", "disk"
	if g.isContainer() {
		path, key = "/move_volume", "volume"
		w.stop(have)
	}
	w.try(have, http.MethodPost, path, key, w.dataSlot(g, have), "storage", pick(w, dataStorages), "delete", pick(w, []string{"0", "1"}))
}

func (w *world) backUpOrRestore(g *subject, have pvesim.Guest) {
	if g.backup != nil {
		w.restore(g, have)
		return
	}
	if g.confused {
		return // Notes that are wrong when they are backed up cannot be told from true ones.
	}
	// A volume that is too new to have a marker would come back looking like a blank one.
	for _, slot := range g.slots() {
		if have.Volumes[slot] != "" && w.markerIn(have, slot) == "" {
			w.placed[w.newMarker(w.file(have, slot))] = true
		}
	}
	if archive, err := w.Sim.Backup(g.vmid); w.did(have, "back up", err) {
		g.backup = &backup{archive, maps.Clone(g.markers)}
	}
}

func (w *world) restore(g *subject, have pvesim.Guest) {
	if g.backup == nil {
		return
	}
	w.stop(have)
	if !w.did(have, "restore", w.Sim.Restore(g.backup.archive, g.vmid)) {
		return
	}
	have, _ = w.Sim.Guest(g.vmid)
	for name, marker := range g.backup.markers {
		if slices.ContainsFunc(g.slots(), func(slot string) bool { return w.markerIn(have, slot) == marker }) {
			delete(g.markers, g.nameOf(marker))
			g.markers[name] = marker
		}
	}
	g.backup = nil
}

func (w *world) rescan(g *subject, have pvesim.Guest) { w.did(have, "rescan", w.Sim.Rescan(g.vmid)) }

func (w *world) migrate(g *subject, have pvesim.Guest) {
	target := map[string]string{"pve1": "pve2", "pve2": "pve1"}[have.Node]
	if w.random.IntN(2) == 0 {
		// What an aborted migration left there makes even detached volumes change their ids.
		name := fmt.Sprintf("vm-%d-disk-%d", g.vmid, w.random.IntN(3))
		_, err := w.Sim.Do(http.MethodPost, "/nodes/"+target+"/storage/local-lvm/content", "vmid", fmt.Sprint(g.vmid), "filename", name, "size", "4M")
		w.did(have, "leave "+name+" on "+target, err)
	}
	w.did(have, "migrate to "+target, w.Sim.Migrate(g.vmid, target))
}

func (w *world) detach(g *subject, have pvesim.Guest) {
	if slot := pick(w, g.slots()); have.Volumes[slot] != "" {
		w.stop(have)
		w.try(have, http.MethodPut, "/config", "delete", slot)
	}
}

// attach puts a new volume, or a detached one, in an empty slot.
func (w *world) attach(g *subject, have pvesim.Guest) {
	slot, text := pick(w, g.slots()), pick(w, dataStorages)+":1"
	if key := w.unusedKey(have); key != "" && w.random.IntN(2) == 0 {
		text = have.Volumes[key]
	}
	if g.isContainer() {
		text += ",backup=1,mp=/by-hand-" + slot
	}
	if have.Volumes[slot] != "" {
		return
	}
	w.stop(have)
	if !w.try(have, http.MethodPut, "/config", slot, text) {
		return
	}
	have, _ = w.Sim.Guest(g.vmid)
	marker := rig.ReadMarker(w.file(have, slot))
	if marker == "" {
		marker = w.newMarker(w.file(have, slot))
	}
	w.placed[marker], w.putFor[marker], g.confused = true, g.volumes[slot].nameIn(slot), true
}

func (w *world) freeDetached(g *subject, have pvesim.Guest) {
	key := w.unusedKey(have)
	if key == "" {
		return
	}
	// The name is given up, even if a snapshot keeps the bytes.
	if marker := w.markerIn(have, key); w.try(have, http.MethodPut, "/config", "delete", key) {
		w.giveUp(g, marker)
	}
}
