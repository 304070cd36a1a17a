package rollout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// fleet is a rig with the Image os, whose version 1 is on pve1.
type fleet struct {
	*rig.Rig
	suffix string
}

const precious = "precious"

func run(t *testing.T, test func(f *fleet)) { runWith(t, rig.Options{}, test) }

func runWith(t *testing.T, options rig.Options, test func(f *fleet)) {
	t.Helper()
	rig.Run(t, options, func(r *rig.Rig) {
		f := &fleet{Rig: r, suffix: ".raw"}
		f.Patience = 3 * time.Minute
		f.publish(1)
		test(f)
	})
}

func nodes(count int) rig.Options { return rig.Options{Cluster: pvesim.Options{Nodes: count}} }

// leisurely is for a test in which hours pass.
var leisurely = rig.Options{Configure: func(c *orchestrator.Config) {
	c.Timing.Survey, c.Timing.Sweep = time.Minute, time.Hour
}}

// publish adds a version of the Image, whose guests obey the sim: words.
func (f *fleet) publish(version int, words ...string) image.Digest {
	f.T.Helper()
	return f.AddImage("pve1", fmt.Sprintf("os-%d%s", version, f.suffix), fmt.Sprintf("version %d. %s", version, strings.Join(words, " ")))
}

// withdraw deletes a version's file.
func (f *fleet) withdraw(version int) {
	folder := map[string]string{".raw": "import", ".tar": "vztmpl"}[f.suffix]
	f.RemoveFile("pve1", fmt.Sprintf("local:%s/os-%d%s", folder, version, f.suffix))
}

// useTemplates makes the Image one of container templates, at version 1.
func (f *fleet) useTemplates() {
	f.withdraw(1)
	f.suffix = ".tar"
	f.publish(1)
}

func osImage(rollout string) string {
	return "kind: Image\nname: os\nmatch: os-*\nrollout: {" + rollout + "}\n"
}

// vm returns a VM that follows os and has a data disk. A field that is indented
// goes into its config, and any other replaces the default of its name.
func vm(name string, fields ...string) string {
	return document("VM", name, fields, "health: {timeout: 10s}",
		"  agent: true", "  scsi0: {image: os, storage: data, size: 1G}", "  scsi1: {storage: data, size: 1G}")
}

func container(name string, fields ...string) string {
	return document("Container", name, fields,
		"  rootfs: {image: os, storage: data, size: 1G}", "  mp0: {storage: data, size: 1G, mp: /srv}")
}

func document(kind, name string, fields []string, defaults ...string) string {
	top, config := []string{"---", "kind: " + kind, "name: " + name}, []string{"config:"}
	seen := map[string]bool{}
	for _, field := range slices.Concat(fields, defaults, []string{"node: pve1", "onNewImage: replace"}) {
		switch key, _, _ := strings.Cut(field, ":"); {
		case seen[key]:
		case strings.HasPrefix(key, " "):
			config, seen[key] = append(config, field), true
		default:
			top, seen[key] = append(top, field), true
		}
	}
	return strings.Join(append(top, config...), "\n") + "\n"
}

// vms returns the documents and the names of count VMs: "vm a", "vm b" and so on.
func vms(count int, fields ...string) (documents string, refs []string) {
	for i := range count {
		name := string(rune('a' + i))
		documents, refs = documents+vm(name, fields...), append(refs, "vm "+name)
	}
	return documents, refs
}

// shape is one way in which a guest gets a new image.
type shape struct{ name, ref, document string }

// privileged is a change that only a destroy can make. converge makes the container without it.
const privileged = "  unprivileged: false"

// destroyed is a container whose next recreation parks its volumes and destroys it.
func destroyed(fields ...string) string {
	return container("a", append([]string{"onNewImage: recreate", privileged}, fields...)...)
}

// eachShape runs a test on a converged guest of each kind and policy.
func eachShape(t *testing.T, fields []string, test func(f *fleet, s shape)) {
	eachOf(t, append(shapesInPlace(fields), shape{"destroyed container", "container a", destroyed(fields...)}), test)
}

// shapesInPlace are those that keep a way back: a root from before a change of unprivileged is none.
func shapesInPlace(fields []string) []shape {
	recreate := append([]string{"onNewImage: recreate"}, fields...)
	return []shape{
		{"replaced VM", "vm a", vm("a", fields...)},
		{"recreated VM", "vm a", vm("a", recreate...)},
		{"replaced container", "container a", container("a", fields...)},
		{"recreated container", "container a", container("a", recreate...)},
	}
}

func eachOf(t *testing.T, shapes []shape, test func(f *fleet, s shape)) {
	for _, s := range shapes {
		t.Run(s.name, func(t *testing.T) {
			run(t, func(f *fleet) {
				if isContainer(s.ref) {
					f.useTemplates()
				}
				s.document = osImage("") + s.document
				f.start(s.document, s.ref)
				test(f, s)
			})
		})
	}
}

func isContainer(ref string) bool { return strings.HasPrefix(ref, "container") }

func slots(ref string) (boot, data string) {
	if isContainer(ref) {
		return "rootfs", "mp0"
	}
	return "scsi0", "scsi1"
}

// start converges, and writes data in the guests that are named.
func (f *fleet) start(documents string, refs ...string) {
	f.T.Helper()
	f.converge(documents)
	for _, ref := range refs {
		_, data := slots(ref)
		f.Mark(ref, data, precious)
	}
}

// converge is Converge but for privileged, which it leaves waiting for a recreation.
func (f *fleet) converge(documents string) {
	f.T.Helper()
	if f.Converge(strings.ReplaceAll(documents, privileged+"\n", "")); strings.Contains(documents, privileged) {
		f.Apply(documents)
		f.Settle()
	}
}

// atRest is the reason of a guest that is up to date, and has not been rebuilt.
func (s shape) atRest() status.Reason {
	if strings.Contains(s.document, privileged) {
		return status.RecreateNeeded
	}
	return status.Converged
}

// wantServing checks that guests run a version, with the data that start wrote.
func (f *fleet) wantServing(version int, refs ...string) {
	f.T.Helper()
	for _, ref := range refs {
		if !f.Guest(ref).Running {
			f.T.Errorf("%s does not run:\n%s", ref, f.Statuses())
		}
		f.wantDisks(version, ref)
	}
}

func (f *fleet) wantDisks(version int, ref string) {
	f.T.Helper()
	boot, data := slots(ref)
	if !f.Holds(ref, boot, fmt.Sprintf("version %d.", version)) {
		f.T.Errorf("%s does not have version %d:\n%s", ref, version, f.Statuses())
	}
	if f.Marker(ref, data) != precious {
		f.T.Errorf("%s lost its data", ref)
	}
}

// wantTidy checks that there are so many helper guests, and no orphan volume.
func (f *fleet) wantTidy(helpers int) {
	f.T.Helper()
	if got := f.helpers(); len(got) != helpers {
		f.T.Errorf("there are %d helper guests, want %d: %v", len(got), helpers, got)
	}
	if orphans := f.Orphans(); len(orphans) > 0 {
		f.T.Errorf("no guest names %v", orphans)
	}
	for _, g := range f.Sim.Guests() {
		if volume := g.Volumes["unused0"] + g.Volumes["unused255"]; volume != "" && g.Pool != orchestrator.DefaultPool {
			f.T.Errorf("%s is left on guest %d", volume, g.VMID)
		}
	}
}

func (f *fleet) helpers() []pvesim.Guest {
	return slices.DeleteFunc(f.Sim.Guests(), func(g pvesim.Guest) bool { return g.Pool != orchestrator.DefaultPool })
}

// want settles, and checks a resource's reason and that its status has some words.
func (f *fleet) want(ref string, reason status.Reason, words ...string) api.Status {
	f.T.Helper()
	f.Await(ref, reason)
	f.Settle()
	s := f.Status(ref)
	if s.Reason != reason {
		f.T.Fatalf("%s did not stay %s:\n%s", ref, reason, f.Statuses())
	}
	f.wantWords(s, words...)
	return s
}

func (f *fleet) wantWords(s api.Status, words ...string) {
	f.T.Helper()
	text := strings.Join(append([]string{s.Message, s.Next}, s.Notes...), "\n")
	for _, word := range words {
		if !strings.Contains(text, word) {
			f.T.Errorf("the status lacks %q:\n%s", word, text)
		}
	}
}

// rolledOut waits until every follower runs a digest.
func (f *fleet) rolledOut(digest image.Digest) {
	f.T.Helper()
	f.Until("the image is rolled out", func() bool {
		s := f.Status("image os")
		return s.Digest == digest && s.Reason == status.Converged && s.Rollout.UpToDate > 0
	})
	f.Settle()
}

// awaitStep waits until one of some guests is at a step, and returns that guest.
func (f *fleet) awaitStep(summary string, refs ...string) (found string) {
	f.T.Helper()
	f.Until("a guest is at the step "+summary, func() bool {
		return slices.ContainsFunc(refs, func(ref string) bool {
			step := f.Status(ref).Step
			found = ref
			return step != nil && strings.Contains(step.Summary, summary)
		})
	})
	return found
}

func (f *fleet) do(verb api.Verb, ref string) { f.T.Helper(); f.Do(verb, rig.On(ref)) }

func (f *fleet) wantRefused(verb api.Verb, ref, words string) {
	f.T.Helper()
	if _, err := f.TryDo(verb, rig.On(ref)); err == nil || !strings.Contains(err.Error(), words) {
		f.T.Errorf("%s %s: got %v, want a refusal with %q", verb, ref, err, words)
	}
}

func (f *fleet) path(ref, rest string) string {
	g := f.Guest(ref)
	return fmt.Sprintf("/nodes/%s/%s/%d/%s", g.Node, g.Type, g.VMID, rest)
}

// power returns the starts and stops of some guests after their first start, in order.
func (f *fleet) power(refs ...string) (events []pvesim.PowerEvent) {
	for _, ref := range refs {
		if history := f.Sim.PowerHistory(f.Status(ref).VMID); len(history) > 0 {
			events = append(events, history[1:]...)
		}
	}
	slices.SortStableFunc(events, func(a, b pvesim.PowerEvent) int { return a.Time.Compare(b.Time) })
	return events
}

func (f *fleet) stops(refs ...string) (times []time.Time) {
	for _, event := range f.power(refs...) {
		if !event.Running {
			times = append(times, event.Time)
		}
	}
	return times
}

func (f *fleet) wantStops(count int, refs ...string) {
	f.T.Helper()
	if stops := f.stops(refs...); len(stops) != count {
		f.T.Errorf("%v stopped %d times, want %d", refs, len(stops), count)
	}
}

// mostDown returns how many of some guests were down at once. It needs starts
// that take time.
func (f *fleet) mostDown(refs ...string) (most int) {
	down := 0
	for _, event := range f.power(refs...) {
		if down++; event.Running {
			down -= 2
		}
		most = max(most, down)
	}
	return most
}

func without(refs []string, ref string) []string {
	return slices.DeleteFunc(slices.Clone(refs), func(other string) bool { return other == ref })
}

func replaceAll(text string, pairs ...string) string {
	return strings.NewReplacer(pairs...).Replace(text)
}
