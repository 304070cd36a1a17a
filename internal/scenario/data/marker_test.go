package data_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"pve-operator/api"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/rig"
)

// Random documents, commands and a person's doings, with a marker in each data
// volume. For a long run with new seeds:
//
//	go test ./internal/scenario/data -run Marker -rapid.checks 1000 -rapid.seed 0
func TestNoMarkerIsLostSwappedOrAttachedTwice(t *testing.T) {
	defaultFlags(t, map[string]string{"rapid.checks": "10", "rapid.seed": "1", "rapid.nofailfile": "true"})
	steps := rapid.Custom(func(t *rapid.T) [2]uint64 { return [2]uint64{rapid.Uint64().Draw(t, "a"), rapid.Uint64().Draw(t, "b")} })
	rapid.Check(t, func(rt *rapid.T) {
		script := slices.Concat(rapid.SliceOfN(steps, 0, 20).Draw(rt, "first"), rapid.SliceOfN(steps, 12, 20).Draw(rt, "then"))
		focus := rapid.Uint64().Draw(rt, "focus")
		var broken string
		rig.Run(t, options(2), func(r *rig.Rig) { broken = newWorld(r, focus).play(script, focus) })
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
	// putFor has the name whose slot each of those was put in.
	putFor map[string]string
	// copies maps the marker of each copy that a person made to that of its original.
	copies map[string]string
	// diskMarkers has the marker of each Disk.
	diskMarkers map[string]string
	diskSizes   map[string]option.Size
	// unparsed is true when the orchestrator gets names for the volumes on ceph that show no owner.
	unparsed bool
	// claimed are the markers that a Disk waits for.
	claimed map[string]bool
	// rough is true once a person has acted in the middle of our work, which may leave it waiting.
	rough bool

	mu     sync.Mutex
	broken string
	// writesLeft counts down our writes, and then comes after the last.
	writesLeft int
	then       func()
}

// newWorld gives a third of the scripts a storage whose names show no owner, and a third a VM without serials.
func newWorld(r *rig.Rig, focus uint64) *world {
	w := &world{
		site: newSite(r), version: 1, alive: map[string]bool{}, placed: map[string]bool{}, putFor: map[string]string{}, copies: map[string]string{},
		diskMarkers: map[string]string{}, claimed: map[string]bool{}, diskSizes: map[string]option.Size{},
	}
	w.Sim.Intercept(w.watch)
	if w.unparsed = focus/3%3 == 1; w.unparsed {
		w.withNaming(unknown)
	}
	w.guests = []*subject{
		newSubject("vm a", 101, map[string]wanted{"scsi1": own("x"), "scsi2": own("y"), "scsi3": {disk: "shared"}}),
		newSubject("vm b", 102, map[string]wanted{"virtio1": {disk: "local"}}),
		newSubject("container c", 103, map[string]wanted{"mp0": own("x"), "mp1": own("y")}),
	}
	w.Converge(diskDocuments + w.guests[0].document() + w.guests[1].document() + w.guests[2].document())
	if focus/9%3 == 1 {
		w.dropSerials("vm a")
	}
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
	switch n := w.random.IntN(24); {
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
	case n < 20:
		w.mend(g)
	case n < 22:
		w.intervene(g)
	default:
		w.watchOnly(g)
	}
	w.settle()
}

// watchOnly lets a person act while a pause keeps the guest's notes from being written.
func (w *world) watchOnly(g *subject) {
	w.command(api.VerbPause, rig.On(g.ref))
	for range 2 + w.random.IntN(3) {
		w.meddle(g)
		w.settle()
	}
	w.command(api.VerbResume, rig.On(g.ref))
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
	w.afterWrites(writes, w.Crash)
	w.changeOrRebuild(g)
	time.Sleep(time.Second)
	w.afterWrites(0, nil)
	w.Crash()
	w.rough = true
	w.meddle(g)
	w.Restart()
}

// intervene lets a person act between two writes of an orchestrator that goes on running.
func (w *world) intervene(g *subject) {
	writes, held, released := 1+w.random.IntN(14), make(chan struct{}), make(chan struct{})
	defer close(released)
	w.tell("a person acts after %d writes", writes)
	w.begin(g)
	w.afterWrites(writes, func() {
		close(held)
		<-released
	})
	select {
	case <-held:
	case <-time.After(5 * time.Second):
		w.afterWrites(0, nil)
		return
	}
	w.rough = true
	for range 1 + w.random.IntN(2) {
		w.meddle(g)
	}
}

// begin starts an operation, which a pause keeps back until the caller is ready for it.
func (w *world) begin(g *subject) {
	w.command(api.VerbPause, rig.On(g.ref))
	pick(w, []func(*subject){w.changeOrRebuild, w.recreate, w.release})(g)
	w.command(api.VerbResume, rig.On(g.ref))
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

func (w *world) afterWrites(writes int, then func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writesLeft, w.then = writes, then
}

func (w *world) countWrite() {
	w.mu.Lock()
	w.writesLeft--
	due, then := w.writesLeft == 0, w.then
	if w.mu.Unlock(); due {
		then()
	}
}
