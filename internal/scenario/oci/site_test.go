package oci

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// site is a rig with the Image app, and the container app with a marker on its mount point.
type site struct{ *rig.Rig }

const (
	app    = "container app"
	images = "{kind: Image, name: app, match: app-*.tar}\n---\n{kind: Image, name: system, match: system-*.tar}\n"
	halt   = "lxc.signal.halt: SIGTERM"
)

var (
	asApp = []string{"lxc.init.uid: 1000", "lxc.init.gid: 1000", "lxc.init.groups: 44", halt}
	asWeb = []string{"lxc.init.uid: 33", "lxc.init.gid: 33", "lxc.init.groups: ", halt}
)

func TestMain(m *testing.M) {
	rig.UnderRaceRunOnly("FromATemplate", "TheDocumentLies")
	m.Run()
}

func run(t *testing.T, scenario func(site)) {
	t.Helper()
	runOn(t, pvesim.Options{Storages: pvesim.BlockStorages()}, scenario)
}

func runOn(t *testing.T, cluster pvesim.Options, scenario func(site)) {
	t.Helper()
	rig.Run(t, rig.Options{Cluster: cluster}, func(r *rig.Rig) {
		r.Patience = 2 * time.Minute
		r.AddImage("pve1", "system-1.tar", "version 0")
		r.Apply(images)
		scenario(site{r})
	})
}

// document returns that of the container. A line that starts with "^" is a field, and any
// other an option. It replaces the usual line of that key, and a bare key takes that out.
func document(lines ...string) string {
	usual := []string{"^node: pve1", "^onNewImage: replace", "net0: name=eth0,bridge=vmbr0,ip=dhcp",
		"rootfs: {image: app, storage: local-lvm, size: 1G}", "mp0: {storage: local-lvm, size: 1G, mp: /data}"}
	for _, line := range lines {
		key, _, _ := strings.Cut(line, ":")
		if usual = slices.DeleteFunc(usual, func(old string) bool { return strings.HasPrefix(old, key+":") }); key != line {
			usual = append(usual, line)
		}
	}
	fields, config := "kind: Container\nname: app\n", "config:\n"
	for _, line := range usual {
		if field, isField := strings.CutPrefix(line, "^"); isField {
			fields += field + "\n"
		} else {
			config += "  " + line + "\n"
		}
	}
	return fields + config
}

// release publishes a version, whose program is /serve-VERSION unless it names another.
func (s site) release(version int, image imagetest.OCI) {
	s.T.Helper()
	if image.Text = fmt.Sprint("version ", version, " ", image.Text); image.Cmd == nil {
		image.Cmd = []string{fmt.Sprint("/serve-", version)}
	}
	s.AddOCI("pve1", fmt.Sprintf("app-%d.tar", version), image)
}

func (s site) start(lines ...string) {
	s.T.Helper()
	s.Converge(document(lines...))
	s.Mark(app, "mp0", "data")
	s.Mark(app, "rootfs", "first root")
}

func (s site) expect(holds bool, format string, args ...any) {
	s.T.Helper()
	if !holds {
		s.T.Fatalf("%s\n%s", fmt.Sprintf(format, args...), s.Statuses())
	}
}

func (s site) says(text string, words ...string) {
	s.T.Helper()
	for _, word := range words {
		s.expect(strings.Contains(text, word), "%q does not say %q", text, word)
	}
}

// is settles, and checks the container's reason and the words of its message and next move.
func (s site) is(reason status.Reason, words ...string) {
	s.T.Helper()
	s.Settle()
	found := s.Await(app, reason)
	s.says(found.Message+"; "+found.Next, words...)
}

// runs checks the container's root and raw lines, and that its data is whole.
func (s site) runs(version int, lines ...string) {
	s.T.Helper()
	g := s.Guest(app)
	s.expect(g.Running && s.Holds(app, "rootfs", fmt.Sprint("version ", version)), "it does not run version %d", version)
	s.expect(slices.Equal(g.RawLXC, lines), "its raw lines are %q, want %q", g.RawLXC, lines)
	s.expect(s.Marker(app, "mp0") == "data" && len(s.Marked("data")) == 1, "its data is in %v", s.Marked("data"))
	s.expect(len(s.Orphans()) == 0 && g.Config["unused0"]+g.Config["unused1"]+g.Config["unused2"] == "", "left over: %v, %v", s.Orphans(), g.Volumes)
}

// has checks pairs of an option and its text. Spaces stand for what joins the variables.
func (s site) has(pairs ...string) {
	s.T.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		found := strings.ReplaceAll(s.Guest(app).Config[pair[0]], "\x00", " ")
		s.expect(found == pair[1], "%s is %q, want %q", pair[0], found, pair[1])
	}
}

func (s site) hostManages(key string) bool {
	return strings.Contains(s.Guest(app).Config[key], "host-managed=1")
}

func (s site) do(verb api.Verb) string {
	s.T.Helper()
	reply := s.Do(verb, rig.On(app))
	s.Settle()
	return strings.Join(reply.Notes, "\n")
}

func (s site) byHand(method, path string, pairs ...string) {
	s.T.Helper()
	s.AsRoot(method, fmt.Sprintf("/nodes/pve1/lxc/%d%s", s.Guest(app).VMID, path), pairs...)
	s.Settle()
}

// destroys counts how often the container has been destroyed.
func (s site) destroys() (count int) {
	for _, request := range s.Sim.Requests() {
		if request.Method == http.MethodDelete && strings.HasSuffix(request.Path, fmt.Sprint("/lxc/", s.Guest(app).VMID)) {
			count++
		}
	}
	return count
}

func (s site) neverStopped() {
	s.T.Helper()
	s.expect(s.Guest(app).Running && len(s.Sim.Downtimes(s.Guest(app).VMID)) == 0, "it was stopped")
}

func (s site) refuses(documents string, words ...string) {
	s.T.Helper()
	_, err := s.TryApply(documents, false)
	s.expect(err != nil, "the documents were accepted:\n%s", documents)
	s.says(err.Error(), words...)
}

func (s site) declines(verb api.Verb, words ...string) {
	s.T.Helper()
	_, err := s.TryDo(verb, rig.On(app))
	s.expect(err != nil, "%s was accepted", verb)
	s.says(err.Error(), words...)
}
