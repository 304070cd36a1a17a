package data_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/rig"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/status"
)

// Random documents, commands and a person's doings, with a marker in each data
// volume. For a long run with new seeds:
//
//	go test ./internal/orchestrator/scenario/data -run Marker -rapid.checks 1000 -rapid.seed 0
func TestNoMarkerIsLostSwappedOrAttachedTwice(t *testing.T) {
	checks := "10"
	if underRace {
		checks = "2"
	}
	defaultFlags(t, map[string]string{"rapid.checks": checks, "rapid.seed": "1", "rapid.nofailfile": "true"})
	steps := rapid.Custom(func(t *rapid.T) [2]uint64 { return [2]uint64{rapid.Uint64().Draw(t, "a"), rapid.Uint64().Draw(t, "b")} })
	rapid.Check(t, func(rt *rapid.T) {
		script := slices.Concat(rapid.SliceOfN(steps, 0, 20).Draw(rt, "first"), rapid.SliceOfN(steps, 12, 20).Draw(rt, "then"))
		focus := rapid.Uint64().Draw(rt, "focus")
		var broken string
		rig.Run(t, options(2), func(r *rig.Rig) { broken = newWorld(r).play(script, focus) })
		if broken != "" {
			rt.Fatal(broken)
		}
	})
}

func defaultFlags(t *testing.T, defaults map[string]string) {
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		if err := flag.Lookup(name).Value.Set(value); err != nil {
			t.Fatal(err)
		}
	}
}

// world is a cluster together with what must be true of it.
type world struct {
	site
	random  *rand.Rand
	guests  []*subject
	version int
	story   []string

	markers int
	// alive are the markers that must exist.
	alive map[string]bool
	// placed are the markers that a person put in a slot, where they may stand for any name.
	placed map[string]bool
	// diskMarkers has the marker of each Disk.
	diskMarkers map[string]string
	// rough is true once a person has acted in the middle of our work, which may leave it waiting.
	rough bool

	mu     sync.Mutex
	broken string
	// crashIn counts down our writes to a crash.
	crashIn int
}

func newWorld(r *rig.Rig) *world {
	w := &world{site: newSite(r), version: 1, alive: map[string]bool{}, placed: map[string]bool{}, diskMarkers: map[string]string{}}
	w.Sim.Intercept(w.watch)
	w.guests = []*subject{
		newSubject("vm a", 101, map[string]wanted{"scsi1": own("x"), "scsi2": own("y"), "scsi3": {disk: "shared"}}),
		newSubject("vm b", 102, map[string]wanted{"virtio1": {disk: "local"}}),
		newSubject("container c", 103, map[string]wanted{"mp0": own("x"), "mp1": own("y")}),
	}
	w.Converge(diskDocuments + w.guests[0].document() + w.guests[1].document() + w.guests[2].document())
	w.check()
	return w
}

var diskDocuments = disk("shared", "ceph", "1G") + disk("local", "local-lvm", "1G")

// play returns the first promise that a script breaks, with its story, or "". Most
// steps go to one guest, since it takes several in a row to confuse us.
func (w *world) play(script [][2]uint64, focus uint64) string {
	chosen := w.guests[focus%uint64(len(w.guests))]
	for _, step := range script {
		w.random = rand.New(rand.NewPCG(step[0], step[1])) //nolint:gosec // It must be repeatable.
		if w.step(pick(w, append(slices.Repeat([]*subject{chosen}, 7), w.guests...))); w.failure() != "" {
			break
		}
	}
	for _, g := range w.guests {
		if w.failure() == "" {
			w.mend(g)
			w.recallAll(g)
		}
	}
	if w.failure() == "" {
		return ""
	}
	return fmt.Sprintf("%s\n\n%s\n\n%s\n\n%s\n\n%s", w.Trail(), w.describe(), w.Statuses(), strings.Join(w.story, "\n"), w.failure())
}

func (w *world) step(g *subject) {
	switch n := w.random.IntN(20); {
	case n < 7:
		w.operate(g)
	case n < 10:
		w.meddle(g)
	case n < 12:
		w.goBack(g)
	case n < 15:
		w.tell("the orchestrator is down")
		w.Crash()
		w.meddle(g)
		w.meddle(g)
		w.Restart()
	case n < 17:
		w.interrupt(g)
	default:
		w.mend(g)
	}
	w.settle()
}

// goBack has a person undo some of our changes, with a snapshot or a backup.
func (w *world) goBack(g *subject) {
	way := pick(w, []deed{w.snapshotOrRollBack, w.backUpOrRestore})
	w.act(g, way)
	for range 1 + w.random.IntN(3) {
		w.settle()
		w.changeOrRebuild(g)
	}
	w.settle()
	w.act(g, way)
}

// interrupt crashes the orchestrator in the middle of its work, and lets a person act then.
func (w *world) interrupt(g *subject) {
	writes := 1 + w.random.IntN(12)
	w.tell("the orchestrator crashes after %d writes", writes)
	w.setCrash(writes)
	w.changeOrRebuild(g)
	time.Sleep(time.Second)
	w.setCrash(0)
	w.Crash()
	w.rough = true
	w.meddle(g)
	w.Restart()
}

func pick[T any](w *world, among []T) (chosen T) {
	if len(among) == 0 {
		return chosen
	}
	return among[w.random.IntN(len(among))]
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func (w *world) tell(format string, args ...any) {
	w.story = append(w.story, fmt.Sprintf(format, args...))
	w.Note("* "+format, args...)
}

func (w *world) breaks(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.broken == "" {
		w.broken = fmt.Sprintf(format, args...)
	}
}

func (w *world) failure() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.broken
}

func (w *world) setCrash(writes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.crashIn = writes
}

func (w *world) crashIsDue() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.crashIn--
	return w.crashIn == 0
}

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
	if w.crashIsDue() {
		w.Crash()
	}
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
		working := slices.ContainsFunc(w.Get("").Resources, func(resource bus.Resource) bool {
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
	for _, g := range w.guests {
		if w.Has(g.ref) && w.Status(g.ref).Phase == status.Ready {
			w.checkSlots(g)
		}
		for name, marker := range g.markers {
			if !w.alive[marker] && g.slotOf(name) == "" {
				delete(g.markers, name) // From now on the name means a new volume.
			}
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
		line := fmt.Sprintf("%d on %s, %v:", g.VMID, g.Node, g.Snapshots)
		for _, slot := range sortedKeys(g.Volumes) {
			line += fmt.Sprintf(" %s=%s(%s)", slot, g.Volumes[slot], w.markerIn(g, slot))
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}
