package data_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
)

// tinkering is what a document may name, and what a person may then set by hand. A
// text that begins with a comma is added to the option, if the guest has it.
type tinkering struct {
	ref, twin string
	document  func(name string, lines ...string) string
	always    []string
	lines     []string
	byHand    [][2]string
}

const (
	spareVolume = "ceph:vm-900-disk-0"
	toolsISO    = "local:iso/tools.iso"
)

var tinkerings = []tinkering{{
	ref: "vm a", twin: "vm b", document: vm,
	always: []string{"^health: {agent: true, timeout: 10s}", "agent: true", "scsi1: {storage: data, size: 1G}"},
	lines: []string{
		"cores: 2", "memory: 1024", "cpu: {cputype: host}", "scsihw: virtio-scsi-pci", "net0: virtio,bridge=vmbr0", "vga: {type: qxl}", "tags: web",
		"ide2: {cloudinit: data}", "sata1: {cdrom: none}", "scsi2: {disk: pg-NAME}", "startup: order=2", "smbios1: {serial: c2VyaWFs}", "ostype: l26",
	},
	byHand: [][2]string{
		{"cores", "4"}, {"memory", "768"}, {"cpu", "kvm64"}, {"scsihw", "lsi"}, {"tags", "mine"}, {"onboot", "1"}, {"ostype", "win10"}, {"ciuser", "ops"},
		{"net0", ",firewall=1"}, {"net3", "e1000,bridge=vmbr0"}, {"agent", ",fstrim_cloned_disks=1"}, {"vga", ",memory=32"}, {"startup", ",up=30"},
		{"smbios1", ",family=ZmFtaWx5"}, {"sata0", toolsISO + ",media=cdrom"}, {"sata1", ",backup=0"}, {"ide2", "local-lvm:cloudinit"},
		{"scsi2", ",cache=writeback"}, {"virtio3", spareVolume}, {"serial0", "socket"}, {"protection", "0"},
	},
}, {
	ref: "container a", twin: "container b", document: container,
	always: []string{"mp0: {storage: data, size: 1G, mp: /x}"},
	lines:  []string{"cores: 2", "memory: 1024", "net0: name=eth0,bridge=vmbr0", "tags: web", "startup: order=2", "features: {nesting: true}"},
	byHand: [][2]string{
		{"cores", "4"}, {"memory", "768"}, {"swap", "0"}, {"tags", "mine"}, {"onboot", "1"}, {"nameserver", "192.0.2.1"}, {"tty", "4"},
		{"net0", ",firewall=1"}, {"net3", "name=eth3,bridge=vmbr0"}, {"startup", ",up=30"}, {"features", "nesting=1"}, {"entrypoint", "/bin/sh"},
	},
}}

func TestARecreatedGuestEqualsANewOneAndAFailedOneIsAsItWas(t *testing.T) {
	for _, c := range tinkerings {
		for seed := range uint64(12) {
			t.Run(fmt.Sprint(c.ref, "/", seed), func(t *testing.T) {
				run(t, func(s site) { c.check(s, rand.New(rand.NewPCG(seed, 0))) })
			})
		}
	}
}

func someOf[T any](random *rand.Rand, all []T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(T) bool { return random.IntN(2) == 0 })
}

func (c tinkering) check(s site, random *rand.Rand) {
	lines := slices.Concat(c.always, someOf(random, c.lines), []string{"^onNewImage: recreate"})
	documents := func(name string) string {
		return disk("pg-"+name, "ceph", "1G") + strings.ReplaceAll(c.document(name, lines...), "NAME", name)
	}
	s.AddFile("pve1", toolsISO, []byte("tools"))
	s.AsRoot(http.MethodPost, "/nodes/pve1/storage/ceph/content", "vmid", "900", "filename", "vm-900-disk-0", "size", "1G")
	s.Converge(documents("a"))
	c.tinker(s, lines, someOf(random, c.byHand))
	s.is(c.ref, status.Converged)
	before, written := s.Guest(c.ref), len(s.Sim.Writes())

	s.release(2, pvesim.WordCrash)
	s.is(c.ref, status.RolledBack)
	s.runs(c.ref, 1)
	s.sameOptions(c.ref, before)

	s.release(3, "")
	s.is(c.ref, status.Converged)
	s.runs(c.ref, 3)
	after := s.Guest(c.ref)
	for _, key := range []string{"scsi1", "scsi2", "mp0"} {
		s.expect(after.Volumes[key] == before.Volumes[key], "%s was %s, and is %s", key, before.Volumes[key], after.Volumes[key])
	}
	for _, write := range s.Sim.Writes()[written:] {
		moved := write.Params.Get("disk") + write.Params.Get("volume")
		s.expect(!strings.HasPrefix(write.Path, pathOf(after)+"/move_") || strings.HasPrefix(moved, "unused"), "it moved %s", moved)
	}
	s.expect(drawn.FindString(after.Config["net0"]) == drawn.FindString(before.Config["net0"]) &&
		drawn.FindString(after.Config["smbios1"]) == drawn.FindString(before.Config["smbios1"]), "its identity changed: %v", after.Config)

	s.Converge(documents("b"))
	got, want := portrait(after), portrait(s.Guest(c.twin))
	s.expect(maps.Equal(got, want), "it has\n%v, and a new guest has\n%v", got, want)
}

// tinker changes the guest as a person would, while nothing corrects it.
func (c tinkering) tinker(s site, lines []string, changes [][2]string) {
	g := s.Guest(c.ref)
	s.unseen(func() {
		s.stop(g)
		for _, change := range changes {
			key, text := change[0], change[1]
			named := slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, key+":") })
			if adds := strings.HasPrefix(text, ","); adds && g.Config[key] != "" {
				s.configure(g, key, g.Config[key]+text)
			} else if !adds && !named {
				s.configure(g, key, text)
			}
		}
		s.byHand(g, http.MethodPost, "/status/start")
	})
}

// drawn matches MAC addresses and UUIDs.
var drawn = regexp.MustCompile(`(?i)([0-9a-f]{2}:){5}[0-9a-f]{2}|[0-9a-f]{8}-[0-9a-f-]{27}`)

// portrait is a config without what tells two guests of one document apart. A recreation
// keeps the order of the boot devices that stay, so only the first one counts.
func portrait(g pvesim.Guest) map[string]string {
	config := map[string]string{}
	for key, text := range g.Config {
		if id := g.Volumes[key]; id != "" {
			text = strings.Replace(text, id, "", 1)
		}
		parts := strings.Split(strings.ReplaceAll(drawn.ReplaceAllString(text, ""), "pg-"+g.Name, "pg"), ",")
		slices.Sort(parts)
		config[key] = strings.Join(parts, ",")
	}
	config["boot"], _, _ = strings.Cut(config["boot"], ";")
	for _, key := range []string{"description", "meta", "name", "hostname"} {
		delete(config, key)
	}
	return config
}
