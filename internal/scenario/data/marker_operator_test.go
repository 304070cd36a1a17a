package data_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// What an operator does with documents and commands.

// wanted is a volume in a document.
type wanted struct {
	name, storage, disk string
	size                option.Size
}

func own(name string) wanted { return wanted{name: name, storage: "local-lvm", size: option.GiB} }

func (v wanted) nameIn(slot string) string { return cmp.Or(v.name, slot) }

// subject is a guest's document, and what its names mean.
type subject struct {
	ref     string
	vmid    int
	policy  string
	volumes map[string]wanted
	markers map[string]string
	backup  *backup
	// privileged is for a container, which a change of it destroys.
	privileged bool
	// confused is true from when a person rearranges the volumes until the guest is ready.
	confused bool
}

func newSubject(ref string, vmid int, volumes map[string]wanted) *subject {
	return &subject{ref: ref, vmid: vmid, policy: "replace", volumes: volumes, markers: map[string]string{}}
}

func (g *subject) isContainer() bool { return strings.HasPrefix(g.ref, "container") }

func (g *subject) slots() []string {
	if g.isContainer() {
		return []string{"mp0", "mp1", "mp2", "mp3"}
	}
	return []string{"scsi1", "scsi2", "scsi3", "virtio1", "sata0"}
}

func (g *subject) slotOf(name string) string {
	for slot, volume := range g.volumes {
		if volume.disk == "" && volume.nameIn(slot) == name {
			return slot
		}
	}
	return ""
}

func (g *subject) nameOf(marker string) string {
	for name, other := range g.markers {
		if other == marker {
			return name
		}
	}
	return ""
}

func (g *subject) document() string {
	lines := []string{fmt.Sprint("^vmid: ", g.vmid), "^onNewImage: " + g.policy, "^restart: auto", "^state: running"}
	for slot, volume := range g.volumes {
		text := fmt.Sprintf("storage: %s, size: %s", volume.storage, volume.size)
		if volume.name != "" {
			text += ", name: " + volume.name
		}
		if g.isContainer() {
			text += ", backup: true, mp: /" + volume.nameIn(slot)
		}
		if volume.disk != "" {
			text = "disk: " + volume.disk
		}
		lines = append(lines, slot+": {"+text+"}")
	}
	kind, name, _ := strings.Cut(g.ref, " ")
	if kind == "vm" {
		return vm(name, lines...)
	}
	return container(name, append(lines, fmt.Sprint("unprivileged: ", !g.privileged))...)
}

// Each of them can have snapshots.
var dataStorages = []string{"local-lvm", "local-zfs", "ceph"}

// apply changes documents. A refusal leaves them as they were.
func (w *world) apply(adopt bool, change func(), guests ...*subject) {
	var before []subject
	for _, g := range guests {
		before = append(before, *g)
		g.volumes = maps.Clone(g.volumes)
	}
	change()
	var documents strings.Builder
	for _, g := range guests {
		documents.WriteString(g.document())
		w.tell("apply %s (adopt: %t): %s %v", g.ref, adopt, g.policy, g.volumes)
	}
	_, err := w.TryApply(documents.String(), adopt)
	if w.unanswered(err) {
		_, err = w.TryApply(documents.String(), adopt)
	}
	if err != nil {
		w.tell("  refused: %v", err)
		for i, g := range guests {
			*g = before[i]
		}
	}
}

// unanswered restarts an orchestrator that crashed before its reply. The request
// may have been stored all the same, so it has to be sent again.
func (w *world) unanswered(err error) bool {
	if _, refused := errors.AsType[*api.Error](err); err == nil || refused {
		return false
	}
	w.tell("  no answer: %v", err)
	w.Restart()
	return true
}

func (w *world) command(verb api.Verb, request api.ActionRequest) bool {
	w.tell("%s %+v", verb, request)
	_, err := w.TryDo(verb, request)
	if w.unanswered(err) {
		_, err = w.TryDo(verb, request)
		if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeNotFound {
			return true // The first delete had been stored.
		}
	}
	if err != nil {
		w.tell("  refused: %v", err)
	}
	return err == nil
}

func (w *world) operate(g *subject) {
	switch n := w.random.IntN(15); {
	case n < 9:
		w.changeOrRebuild(g)
	case n < 10:
		w.handOver()
	case n < 11:
		w.deleteVolume()
	case n < 12:
		w.delete(g)
	case n < 13:
		w.growDisk()
	default:
		w.claim(g)
	}
}

func (w *world) changeOrRebuild(g *subject) {
	switch n := w.random.IntN(10); {
	case n < 6:
		w.apply(false, func() {
			for range 1 + w.random.IntN(3) {
				w.edit(g)
			}
		}, g)
	case n < 7:
		w.command(api.VerbRebuild, rig.On(g.ref))
	case n < 8:
		w.recreate(g)
	case n < 9:
		w.command(api.VerbRollback, rig.On(g.ref))
	default:
		w.release(g)
	}
}

// release publishes a new image for the guest, which may be a bad one.
func (w *world) release(g *subject) {
	w.version++
	words := pick(w, []string{"", pvesim.WordCrash})
	w.tell("release %d %s", w.version, words)
	kind := map[bool]string{false: "os-%d.raw", true: "ct-%d.tar"}[g.isContainer()]
	volid, content := rig.Image(fmt.Sprintf(kind, w.version), fmt.Sprint("version ", w.version, " ", words))
	w.AddFile("pve1", volid, content)
}

func (w *world) edit(g *subject) {
	slot, other := pick(w, g.slots()), pick(w, g.slots())
	volume, taken := g.volumes[slot]
	switch n := w.random.IntN(8); {
	case !taken:
		if name := pick(w, []string{"x", "y", "z", ""}); name == "" || g.slotOf(name) == "" {
			g.volumes[slot] = wanted{name: name, storage: pick(w, dataStorages), size: max(option.GiB, w.sizeOf(g.markers[cmp.Or(name, slot)]))}
			w.avoidRenaming(g, slot)
		}
	case n < 2:
		delete(g.volumes, slot)
	case n < 5:
		// A volume without a name would become another by changing its slot.
		if displaced, full := g.volumes[other]; volume.name+volume.disk != "" && (!full || displaced.name+displaced.disk != "") {
			if delete(g.volumes, slot); full {
				g.volumes[slot] = displaced
			}
			g.volumes[other] = volume
		}
	case n < 6:
		volume.size *= 2
		g.volumes[slot] = volume
	case n < 7:
		volume.storage = pick(w, dataStorages)
		g.volumes[slot] = volume
	default:
		g.policy = pick(w, []string{"replace", "recreate"})
	}
}

// recreate has a container destroyed where that is accepted, and resets any other guest in place.
func (w *world) recreate(g *subject) {
	// A command just before, such as a pause, leaves the status stale for a moment.
	time.Sleep(time.Millisecond)
	gone := w.Status(g.ref).Reason == status.GuestGone
	if g.isContainer() && !gone {
		w.apply(false, func() { g.privileged = !g.privileged }, g)
		if w.command(api.VerbRebuild, recreate(g.ref)) {
			return
		}
		w.apply(false, func() { g.privileged = w.isPrivileged(g) }, g)
	}
	if w.command(api.VerbRebuild, recreate(g.ref)) && gone {
		clear(g.markers)
	}
}

func (w *world) isPrivileged(g *subject) bool {
	have, exists := w.Sim.Guest(g.vmid)
	return exists && have.Config["unprivileged"] != "1"
}

// avoidRenaming takes back a new volume that would rename the one still in its
// slot, as happens when an earlier apply has not taken effect.
func (w *world) avoidRenaming(g *subject, slot string) {
	if have, _ := w.Sim.Guest(g.vmid); have.Volumes[slot] != "" {
		delete(g.volumes, slot)
	}
}

func (w *world) sizeOf(marker string) option.Size {
	for _, volume := range w.Sim.Volumes() {
		if marker != "" && rig.ReadMarker(volume.Path) == marker {
			return option.Size(volume.Size)
		}
	}
	return 0
}

func (w *world) handOver() {
	vms, name := w.guests[:2], pick(w, []string{"shared", "local"})
	w.apply(false, func() {
		for _, g := range vms {
			maps.DeleteFunc(g.volumes, func(_ string, volume wanted) bool { return volume.disk == name })
		}
		to := pick(w, vms)
		if slot := pick(w, to.slots()); to.volumes[slot] == (wanted{}) {
			to.volumes[slot] = wanted{disk: name}
		}
	}, vms...)
}

func (w *world) deleteVolume() {
	volume := pick(w, w.Get(api.KindVolume).Volumes)
	if volume.Volume == "" {
		return
	}
	file, err := w.Sim.VolumePath(volume.Node, w.simID(volume.Volume))
	w.Must(err)
	marker := rig.ReadMarker(file)
	for _, g := range w.guests {
		if name := g.nameOf(marker); volume.Guest == g.ref && volume.Name != "" && name != "" && name != volume.Name && !w.placed[marker] {
			w.breaks("%s is listed as %s, and holds the data of %s", volume.Volume, volume.Name, name)
		}
	}
	if w.command(api.VerbDelete, rig.On("volume "+volume.Volume)) {
		delete(w.alive, marker)
		for _, g := range w.guests {
			if volume.Guest == g.ref {
				w.giveUp(g, marker)
			}
		}
	}
}

// delete deletes a guest with one of the flags or none, and makes it anew.
func (w *world) delete(g *subject) {
	request := pick(w, []api.ActionRequest{rig.On(g.ref), keepData(g.ref), deleteData(g.ref)})
	doomed := slices.DeleteFunc(w.Sim.Volumes(), func(volume pvesim.Volume) bool { return !request.DeleteData || volume.Owner != g.vmid })
	var markers []string
	for _, volume := range doomed {
		if marker := rig.ReadMarker(volume.Path); !w.claimed[marker] {
			markers = append(markers, marker)
		}
	}
	if w.rough || !w.command(api.VerbDelete, request) {
		return
	}
	for _, marker := range markers {
		delete(w.alive, marker)
	}
	if w.settle(); w.stopHelpers() {
		time.Sleep(time.Minute) // Its wait is looked at again.
		w.settle()
	}
	if w.Has(g.ref) {
		w.breaks("the delete of %s was accepted, and does not end", g.ref)
		return
	}
	if _, holds := w.Sim.Guest(g.vmid); holds {
		g.vmid += 10
	}
	g.markers, g.backup = map[string]string{}, nil
	w.apply(false, func() { maps.DeleteFunc(g.volumes, func(_ string, volume wanted) bool { return volume.disk != "" }) }, g)
}
