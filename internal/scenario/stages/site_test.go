package stages

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// site is one node with block storages. Its guests are all of one kind.
type site struct {
	*rig.Rig
	kind
}

// kind is what differs between the tests of VMs and those of containers.
type kind struct {
	word, file, boot, data, broken string
	// config takes the Image's name.
	config string
}

var (
	vm = kind{"vm", "os-%d.raw", "scsi0", "scsi1", pvesim.WordNoAgent,
		"  agent: true\n  scsi0: {image: %s, storage: local-zfs, size: 1G}\n  scsi1: {storage: local-zfs, size: 1G}\n"}
	container = kind{"container", "os-%d.tar", "rootfs", "mp0", pvesim.WordCrash,
		"  rootfs: {image: %s, storage: local-zfs, size: 1G}\n  mp0: {storage: local-zfs, size: 1G, mp: /srv}\n"}
)

func run(t *testing.T, k kind, test func(s site)) {
	t.Helper()
	t.Parallel()
	rig.Run(t, rig.Options{Cluster: pvesim.Options{Storages: pvesim.BlockStorages()}}, func(r *rig.Rig) {
		s := site{r, k}
		s.publish(1)
		test(s)
	})
}

func forBoth(t *testing.T, test func(s site)) {
	t.Helper()
	t.Parallel()
	for _, k := range []kind{vm, container} {
		t.Run(k.word, func(t *testing.T) { run(t, k, test) })
	}
}

func (s site) publish(version int, words ...string) api.Digest {
	return s.AddImage("pve1", fmt.Sprintf(s.file, version), fmt.Sprintf("system %d %s", version, strings.Join(words, " ")))
}

func imageOf(name string, lines ...string) string {
	return "---\nkind: Image\nname: " + name + "\n" + strings.Join(lines, "\n") + "\n"
}

func osImage(lines ...string) string { return imageOf("os", append(lines, "match: os-*")...) }

// document takes lines of which an indented one is in the config.
func (s site) document(word, name, image string, lines ...string) string {
	fields, config := "", fmt.Sprintf(s.config, image)
	for _, line := range lines {
		if strings.HasPrefix(line, " ") {
			config += " " + line + "\n"
		} else {
			fields += line + "\n"
		}
	}
	return fmt.Sprintf("---\nkind: %s\nname: %s\nnode: pve1\nonNewImage: replace\nhealth: {timeout: 10s}\n%sconfig:\n%s", word, name, fields, config)
}

func (s site) guest(name string, lines ...string) string {
	return s.document(s.word, name, "os", lines...)
}
func (s site) ref(name string) string { return s.word + " " + name }

func (s site) path(name, rest string) string {
	g := s.Guest(s.ref(name))
	return fmt.Sprintf("/nodes/%s/%s/%d/%s", g.Node, g.Type, g.VMID, rest)
}

func (s site) runs(name string, version int) bool {
	return s.Guest(s.ref(name)).Running && s.Holds(s.ref(name), s.boot, fmt.Sprint("system ", version))
}

func (s site) wantRunning(version int, names ...string) {
	s.T.Helper()
	for _, name := range names {
		if !s.runs(name, version) {
			s.T.Fatalf("%s does not run version %d:\n%s", name, version, s.Statuses())
		}
	}
}

// pass lets time go by, and then waits until nothing is at work.
func (s site) pass(d time.Duration) {
	time.Sleep(d)
	s.Settle()
}

func (s site) want(what, got string, parts ...string) {
	s.T.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			s.T.Errorf("%s is %q, which lacks %q", what, got, part)
		}
	}
}

// stops returns the vmids of the guests that were shut down, in order.
func (s site) stops() (vmids []string) {
	for _, task := range s.Sim.Tasks() {
		if strings.HasSuffix(task.Type, "shutdown") {
			vmids = append(vmids, task.ID)
		}
	}
	return vmids
}

// volumes returns the ids of those that guests own.
func (s site) volumes() (ids []string) {
	for _, v := range s.Sim.Volumes() {
		if v.Owner != 0 {
			ids = append(ids, v.VolID)
		}
	}
	return ids
}

func TestMain(m *testing.M) {
	rig.UnderRaceRunOnly("ABadImageIsStopped", "CanariesGoFirst", "WithoutAfter")
	m.Run()
}
