package advice

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const (
	web     = "vm web"
	other   = "vm other"
	dns     = "container dns"
	pg      = "disk pg"
	osImage = "image os"

	// first is the vmid of the first guest that is made.
	first = 100
)

// usual holds the lines that a document begins with. One that is indented is in its config.
var usual = map[string][]string{
	"vm": {
		"kind: VM", "node: pve1", "onNewImage: replace", "health: {timeout: 10s}",
		" agent: true", " scsi0: {image: os, storage: data, size: 1G}", " scsi1: {storage: data, size: 1G}",
	},
	"container": {
		"kind: Container", "node: pve1", "onNewImage: replace",
		" rootfs: {image: root, storage: data, size: 1G}", " mp0: {storage: data, size: 1G, mp: /srv}",
	},
	"disk":     {"kind: Disk", "node: pve1", "storage: data", "size: 1G"},
	"image":    {"kind: Image"},
	"notifier": {"kind: Notifier"},
}

// site is a rig, and what a person who works on it has before them.
type site struct {
	*rig.Rig
	ref       string
	documents map[string][]string
	markers   []string
	// publisher is the address of a web server with images.
	publisher string

	// advice is the text being followed, and said what the last move found in it.
	advice string
	said   []string
	// refused is the command that gave the advice, if one did.
	refused string
	// undo takes the cause away, for advice that does not know the cause.
	undo func()
	// backup is the volume id of the last backup.
	backup string

	endsAs status.Reason
	leaves bool
}

func newSite(r *rig.Rig, ref, publisher string) *site {
	r.Patience = 5 * time.Minute
	s := &site{Rig: r, ref: ref, publisher: publisher, documents: map[string][]string{}, endsAs: status.Converged}
	s.publish(1)
	s.write(osImage, "match: os-*")
	if ref == dns {
		s.AddImage("pve1", "root-1.tar", "version 1")
		s.write("image root", "match: root-*")
	}
	return s
}

// publish adds a version of the Image os, whose guests obey the sim: words.
func (s *site) publish(version int, words ...string) {
	s.AddImage("pve1", fmt.Sprintf("os-%d.raw", version), fmt.Sprint("version ", version, " ", strings.Join(words, " ")))
}

// write changes a document, or with "" that of the resource in trouble. A line
// replaces the one with its key, and a key alone takes that out.
func (s *site) write(ref string, lines ...string) {
	ref = cmp.Or(ref, s.ref)
	document, found := s.documents[ref]
	if !found {
		kind, name, _ := strings.Cut(ref, " ")
		document = append(slices.Clone(usual[kind]), "name: "+name)
	}
	for _, line := range lines {
		key, value, _ := strings.Cut(line, ":")
		if document = slices.DeleteFunc(document, func(old string) bool { return strings.HasPrefix(old, key+":") }); value != "" {
			document = append(document, line)
		}
	}
	s.documents[ref] = document
}

func (s *site) text() string {
	var text []string
	for _, ref := range slices.Sorted(maps.Keys(s.documents)) {
		var config []string
		text = append(text, "---")
		for _, line := range s.documents[ref] {
			if strings.HasPrefix(line, " ") {
				config = append(config, line)
			} else {
				text = append(text, line)
			}
		}
		if len(config) > 0 {
			text = append(append(text, "config:"), config...)
		}
	}
	return strings.Join(text, "\n") + "\n"
}

func (s *site) apply(flags ...string) {
	s.T.Helper()
	s.run("pvectl apply -f - " + strings.Join(flags, " "))
}

// change applies lines to the resource in trouble.
func (s *site) change(lines ...string) {
	s.T.Helper()
	s.write("", lines...)
	s.apply()
}

// start makes the resource in trouble, and all else that is written, and puts data on them.
func (s *site) start(lines ...string) {
	s.T.Helper()
	s.write("", lines...)
	s.Converge(s.text())
	s.markData()
}

func (s *site) markData() {
	for _, g := range s.Sim.Guests() {
		for slot, volid := range g.Volumes {
			if slot != "scsi0" && slot != "rootfs" && !strings.HasPrefix(slot, "ide") {
				path, err := s.Sim.VolumePath(g.Node, volid)
				s.Must(err)
				marker := fmt.Sprintf("the data in %s of guest %d", slot, g.VMID)
				s.Must(rig.WriteMarker(path, marker))
				s.markers = append(s.markers, marker)
			}
		}
	}
}

// refuses gives a command whose refusal is the advice.
func (s *site) refuses(line string) {
	s.T.Helper()
	output, code := s.pvectl(strings.Fields(line)[1:]...)
	if code == 0 {
		s.T.Fatalf("%s is accepted: %s", line, output)
	}
	s.advice, s.refused = strings.TrimPrefix(output, "pvectl: "), line
}

// refusesChange is refuses for an apply.
func (s *site) refusesChange(lines ...string) {
	s.T.Helper()
	s.write("", lines...)
	s.refuses("pvectl apply -f -")
}

// post, set and remove act on the first guest as a person in Proxmox would.
func (s *site) post(path string, pairs ...string) {
	s.T.Helper()
	s.AsRoot(http.MethodPost, s.path(first)+path, pairs...)
}

func (s *site) set(pairs ...string) {
	s.T.Helper()
	s.AsRoot(http.MethodPut, s.path(first)+"/config", pairs...)
}

func (s *site) remove(path string) {
	s.T.Helper()
	s.AsRoot(http.MethodDelete, s.path(first)+path)
}

func (s *site) path(vmid int) string {
	g, _ := s.Sim.Guest(vmid)
	return fmt.Sprintf("/nodes/%s/%s/%d", g.Node, g.Type, vmid)
}

func (s *site) volume(slot string) string {
	g, _ := s.Sim.Guest(first)
	return g.Volumes[slot]
}

// seed adds a VM that someone made by hand, with data in scsi1.
func (s *site) seed(vmid int, name string) {
	config := fmt.Sprintf("name: %s\nagent: 1\nscsi0: data:%[2]d/vm-%[2]d-disk-0.raw,size=1G\nscsi1: data:%[2]d/vm-%[2]d-disk-1.raw,size=1G\n", name, vmid)
	s.Must(s.Sim.Seed(pvesim.Seed{VMID: vmid, Config: config, Running: true, Volumes: true}))
	s.markData()
	time.Sleep(3 * rig.Survey)
}

func (s *site) backUp() {
	var err error
	s.backup, err = s.Sim.Backup(first)
	s.Must(err)
}

func (s *site) restore() { s.Must(s.Sim.Restore(s.backup, first)) }

// fail makes our requests fail that match a pattern, until undo.
func (s *site) fail(pattern, message string) {
	matches := pvesim.Matching(pattern)
	s.undo = s.Sim.Intercept(func(request pvesim.Request, next func() pvesim.Response) pvesim.Response {
		if matches(request) {
			return pvesim.Failure(http.StatusInternalServerError, message)
		}
		return next()
	})
}

// changed is the cause in which a working resource gets these lines.
func changed(lines ...string) func(*site) {
	return func(s *site) {
		s.start()
		s.change(lines...)
	}
}

// created is the cause in which a new resource has these lines.
func created(lines ...string) func(*site) { return func(s *site) { s.change(lines...) } }

func undo(s *site)           { s.undo() }
func deleteSnapshot(s *site) { s.remove("/snapshot/before") }
func stop(s *site)           { s.post("/status/stop") }

func (s *site) markDisk() {
	path, err := s.Sim.VolumePath("pve1", s.Status(pg).Volume)
	s.Must(err)
	s.Must(rig.WriteMarker(path, "the Disk's data"))
	s.markers = append(s.markers, "the Disk's data")
}
