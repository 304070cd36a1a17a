package fleet

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// site is three nodes that have the Images os and root.
type site struct{ *rig.Rig }

const images = `{kind: Image, name: os, match: os-*.raw}
---
{kind: Image, name: root, match: root-*.tar}
`

func run(t *testing.T, test func(s site)) {
	t.Helper()
	t.Parallel()
	rig.Run(t, rig.Options{Cluster: pvesim.Options{Nodes: 3, Storages: []pvesim.Storage{{ID: "ssd", Content: []string{"images", "rootdir"}, Nodes: []string{"pve2", "pve3"}}}}}, func(r *rig.Rig) {
		for _, node := range r.Sim.Nodes() {
			r.AddImage(node, "os-1.raw", "system 1")
			r.AddImage(node, "root-1.tar", "system 1")
		}
		r.Apply(images)
		test(site{r})
	})
}

// kind is what differs between the tests of VMs and those of containers.
type kind struct {
	word, data string
	config     []string
	// addresses is the line with an address, or a range.
	addresses string
}

var (
	vm = kind{"vm", "scsi1", []string{"agent: true", "net0: virtio,bridge=vmbr0", "ide2: {cloudinit: data}",
		"scsi0: {image: os, storage: data, size: 1G}", "scsi1: {storage: data, size: 1G}"}, " ipconfig0: ip=%s"}
	container = kind{"container", "mp0", []string{"rootfs: {image: root, storage: data, size: 1G}", "mp0: {storage: data, size: 1G, mp: /srv}"},
		" net0: name=eth0,bridge=vmbr0,ip=%s"}
)

func forBoth(t *testing.T, test func(s site, k kind)) {
	t.Helper()
	t.Parallel()
	for _, k := range []kind{vm, container} {
		t.Run(k.word, func(t *testing.T) { run(t, func(s site) { test(s, k) }) })
	}
}

// document has these lines in place of the usual ones with their keys. One that is indented is in its config.
func (k kind) document(name string, lines ...string) string {
	all := []string{"kind: " + k.word, "name: " + name, "node: any", "onNewImage: replace", "health: {timeout: 10s}"}
	for _, line := range k.config {
		all = append(all, " "+line)
	}
	for _, line := range lines {
		key, _, _ := strings.Cut(line, ":")
		all = append(slices.DeleteFunc(all, func(old string) bool { return strings.HasPrefix(old, key+":") }), line)
	}
	var fields, config []string
	for _, line := range all {
		if strings.HasPrefix(line, " ") {
			config = append(config, line)
		} else {
			fields = append(fields, line)
		}
	}
	return "---\n" + strings.Join(slices.Concat(fields, []string{"config:"}, config), "\n") + "\n"
}

// db is the fleet of most tests.
func (k kind) db(replicas int, lines ...string) string {
	return k.document("db", append([]string{fmt.Sprint("replicas: ", replicas), "vmid: 210", k.at("192.0.2.21-192.0.2.40/24")}, lines...)...)
}

func (k kind) at(address string) string { return fmt.Sprintf(k.addresses, address) }
func (k kind) fleet() string            { return k.word + " db" }
func (k kind) replica(i int) string     { return fmt.Sprintf("%s db-%d", k.word, i) }

// nodes returns where replicas 1 to n are.
func (s site) nodes(k kind, n int) string {
	var nodes []string
	for i := 1; i <= n; i++ {
		nodes = append(nodes, s.Guest(k.replica(i)).Node)
	}
	return strings.Join(nodes, " ")
}

func (s site) markAll(k kind, n int) {
	for i := 1; i <= n; i++ {
		s.Mark(k.replica(i), k.data, k.replica(i))
	}
}

// wantServing checks that replicas 1 to serving run, and that those up to all are stopped, each with its data.
func (s site) wantServing(k kind, serving, all int) {
	s.T.Helper()
	for i := 1; i <= all; i++ {
		ref := k.replica(i)
		if g, marker := s.Guest(ref), s.Marker(ref, k.data); g.Running != (i <= serving) || marker != ref || s.Status(ref).Spare == g.Running {
			s.T.Errorf("%s: running %t, with the data %q:\n%s", ref, g.Running, marker, s.Statuses())
		}
	}
}

func (s site) want(what, got string, parts ...string) {
	s.T.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			s.T.Errorf("%s is %q, which lacks %q", what, got, part)
		}
	}
}

// refuses checks that an apply is refused with these words, and stores and writes nothing.
func (s site) refuses(documents string, words ...string) {
	s.T.Helper()
	before, writes := s.dump(), s.Writes()
	_, err := s.TryApply(documents, false)
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok || len(refusal.Problems) != 1 {
		s.T.Fatalf("want one problem about %q, got %v %+v", words, err, refusal)
	}
	s.want("the problem", refusal.Problems.Error(), words...)
	if s.Settle(); s.dump() != before || len(writes()) > 0 {
		s.T.Errorf("a refused apply changed something: %v\n%s", writes(), s.dump())
	}
}

func (s site) dump() string {
	reply, err := rig.Call[api.DocumentsReply](s.Rig, api.VerbDump, api.DumpRequest{Snippets: true})
	s.Must(err)
	return reply.YAML
}

func (s site) onNode(verb api.Verb, node string) api.NodeReply {
	s.T.Helper()
	reply, err := rig.Call[api.NodeReply](s.Rig, verb, api.NodeRequest{Node: node})
	s.Must(err)
	return reply
}

// logHooks makes the hook log, and returns what gives its calls since the last time, as "HOOK NAME CAUSE".
func (s site) logHooks() (calls func() string) {
	log := filepath.Join(s.T.TempDir(), "log")
	s.AddHook("log", `echo "$PVE_HOOK $PVE_NAME $PVE_CAUSE" >>`+log)
	return func() string {
		text, _ := os.ReadFile(log)
		s.Must(os.WriteFile(log, nil, 0o600))
		return strings.Join(strings.Split(strings.TrimSpace(string(text)), "\n"), ", ")
	}
}

const logged = "hooks: {beforeStop: log, afterStart: log}"

// wantOneAtATime fails the test if two tasks of a type, which each take so long, ever overlap.
func (s site) wantOneAtATime(each time.Duration, types ...string) {
	s.T.Helper()
	tasks := slices.DeleteFunc(s.Sim.Tasks(), func(task pvesim.Task) bool { return !slices.Contains(types, task.Type) })
	slices.SortFunc(tasks, func(a, b pvesim.Task) int { return a.Started.Compare(b.Started) })
	if len(tasks) < 2 {
		s.T.Errorf("there were %d tasks of %v", len(tasks), types)
	}
	for i := 1; i < len(tasks); i++ {
		if tasks[i].Started.Before(tasks[i-1].Started.Add(each)) {
			s.T.Errorf("%s began before %s had ended", tasks[i].UPID, tasks[i-1].UPID)
		}
	}
}

func TestMain(m *testing.M) {
	rig.UnderRaceRunOnly("AScaleInKeeps", "ADrainMovesGuests", "FirstStartsKeep", "FewestSiblings")
	m.Run()
}
