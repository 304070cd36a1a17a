package data_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

// site is a rig with the steps and checks that these scenarios share.
type site struct{ *rig.Rig }

func TestMain(m *testing.M) {
	rig.UnderRaceRunOnly("ADiskThatAGuestWillNotLetGoOf", "AnOwnVolumeBecomesADisk", "DisksThatWereKept", "OnlyTheDetachedVolume", "TwoDocumentsDoNotBoth")
	m.Run()
}

// storages has one of each kind: files, LVM-thin, ZFS and RBD.
var storages = []string{"data", "local-lvm", "local-zfs", "ceph"}

func options(nodes int) rig.Options {
	iscsi := pvesim.Storage{ID: "san", Type: "zfs", Content: []string{"images"}, Shared: true}
	return rig.Options{Cluster: pvesim.Options{Nodes: nodes, Storages: append(pvesim.BlockStorages(), iscsi)}}
}

const images = "{kind: Image, name: os, match: os-*.raw}\n---\n{kind: Image, name: ct, match: ct-*.tar}\n"

// onNodes runs a scenario with the Images os, for VMs, and ct at version 1.
func onNodes(t *testing.T, nodes int, scenario func(site)) {
	t.Helper()
	rig.Run(t, options(nodes), func(r *rig.Rig) { scenario(newSite(r)) })
}

func newSite(r *rig.Rig) site {
	s := site{r}
	s.Patience = 2 * time.Minute
	s.release(1, "")
	s.Apply(images)
	return s
}

func run(t *testing.T, scenario func(site)) {
	t.Helper()
	onNodes(t, 1, scenario)
}

func onEachStorage(t *testing.T, scenario func(s site, storage string)) {
	t.Helper()
	for _, storage := range storages {
		t.Run(storage, func(t *testing.T) { run(t, func(s site) { scenario(s, storage) }) })
	}
}

// release publishes a version of both Images.
func (s site) release(version int, words string) {
	s.T.Helper()
	text := fmt.Sprintf("version %d %s", version, words)
	s.AddImage("pve1", fmt.Sprintf("os-%d.raw", version), text)
	s.AddImage("pve1", fmt.Sprintf("ct-%d.tar", version), text)
}

// guest returns a document on pve1. A line that starts with "^" is a field, and
// any other an option.
func guest(kind, name string, lines []string) string {
	var fields, config string
	for _, line := range lines {
		if field, isField := strings.CutPrefix(line, "^"); isField {
			fields += field + "\n"
		} else {
			config += "  " + line + "\n"
		}
	}
	if !strings.Contains(fields, "node:") {
		fields += "node: pve1\n"
	}
	return fmt.Sprintf("---\nkind: %s\nname: %s\n%sconfig:\n%s", kind, name, fields, config)
}

func withDefault(lines []string, line string) []string {
	key, _, _ := strings.Cut(line, " ")
	if slices.ContainsFunc(lines, func(given string) bool { return strings.HasPrefix(given, key) }) {
		return lines
	}
	return append([]string{line}, lines...)
}

// optedIn gives up a guest's boot disk, which is data otherwise.
const optedIn = "^onNewImage: replace"

// privileged is a change of a container that only a destroy can make.
const privileged = "unprivileged: false"

func vm(name string, lines ...string) string {
	return guest("VM", name, withDefault(lines, "scsi0: {image: os, storage: local-lvm, size: 1G}"))
}

func container(name string, lines ...string) string {
	return guest("Container", name, withDefault(lines, "rootfs: {image: ct, storage: local-lvm, size: 1G}"))
}

func disk(name, storage, size string) string {
	return fmt.Sprintf("---\n{kind: Disk, name: %s, node: pve1, storage: %s, size: %s}\n", name, storage, size)
}

func diskFrom(name, volume string) string {
	return fmt.Sprintf("---\n{kind: Disk, name: %s, node: pve1, volume: %q}\n", name, volume)
}

func keepData(ref string) api.ActionRequest {
	request := rig.On(ref)
	request.KeepData = true
	return request
}

func deleteData(ref string) api.ActionRequest {
	request := rig.On(ref)
	request.DeleteData = true
	return request
}

func recreate(ref string) api.ActionRequest {
	request := rig.On(ref)
	request.Recreate = true
	return request
}

// do gives a command and settles.
func (s site) do(verb api.Verb, request api.ActionRequest) api.ActionReply {
	s.T.Helper()
	reply := s.Do(verb, request)
	s.Settle()
	return reply
}

// unseen lets a person act while the orchestrator is down.
func (s site) unseen(act func()) {
	s.T.Helper()
	s.Crash()
	act()
	s.Restart()
	s.Settle()
}

func pathOf(g pvesim.Guest) string { return fmt.Sprintf("/nodes/%s/%s/%d", g.Node, g.Type, g.VMID) }

// byHand is a person's call on a guest.
func (s site) byHand(g pvesim.Guest, method, path string, pairs ...string) {
	s.T.Helper()
	s.Note("by hand on %d: %s %s %v", g.VMID, method, path, pairs)
	s.AsRoot(method, pathOf(g)+path, pairs...)
}

func (s site) configure(g pvesim.Guest, pairs ...string) {
	s.T.Helper()
	s.byHand(g, http.MethodPut, "/config", pairs...)
}

func (s site) stop(g pvesim.Guest) {
	s.T.Helper()
	if now, _ := s.Sim.Guest(g.VMID); now.Running {
		s.byHand(g, http.MethodPost, "/status/stop")
	}
}

func (s site) snapshot(g pvesim.Guest) {
	s.T.Helper()
	s.byHand(g, http.MethodPost, "/snapshot", "snapname", "before")
}

func (s site) rollBack(g pvesim.Guest) {
	s.T.Helper()
	s.byHand(g, http.MethodPost, "/snapshot/before/rollback")
}

// destroy ticks every box.
func (s site) destroy(g pvesim.Guest) {
	s.T.Helper()
	s.stop(g)
	s.byHand(g, http.MethodDelete, "", "purge", "1", "destroy-unreferenced-disks", "1")
}

func (s site) backup(g pvesim.Guest) (restore func()) {
	s.T.Helper()
	archive, err := s.Sim.Backup(g.VMID)
	s.Must(err)
	return func() {
		s.stop(g)
		s.Note("by hand on %d: restore", g.VMID)
		s.Must(s.Sim.Restore(archive, g.VMID))
	}
}

var dataSerial = regexp.MustCompile(`,serial=(x|y|z|(scsi|virtio|sata)\d+)(_\d+)?\b`)

// withoutSerials returns the lines that take the serials off a VM's data disks, as on one that was adopted.
func withoutSerials(g pvesim.Guest) map[string]string {
	lines := map[string]string{}
	for slot, line := range g.Config {
		if g.Volumes[slot] != "" && dataSerial.MatchString(line) {
			lines[slot] = dataSerial.ReplaceAllString(line, "")
		}
	}
	return lines
}

func (s site) dropSerials(ref string) {
	s.T.Helper()
	s.Must(s.Sim.Edit(s.Guest(ref).VMID, withoutSerials(s.Guest(ref))))
	s.Settle()
}
