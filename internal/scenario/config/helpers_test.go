package config

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
)

const (
	web = "vm web"
	dns = "container dns"

	images = `
kind: Image
name: os
match: os-*.raw
---
kind: Image
name: root
match: root-*.tar.gz
---
`
)

// site is a rig with the words that these scenarios need.
type site struct{ *rig.Rig }

func run(t *testing.T, test func(s site)) {
	t.Helper()
	runOn(t, pvesim.Options{}, test)
}

func runOn(t *testing.T, cluster pvesim.Options, test func(s site)) {
	t.Helper()
	rig.Run(t, rig.Options{Cluster: cluster}, func(r *rig.Rig) {
		r.Patience = time.Minute
		r.AddImage("pve1", "os-1.raw", "version 1")
		r.AddImage("pve1", "root-1.tar.gz", "version 1")
		r.Apply(images)
		test(site{r})
	})
}

// document builds a guest on pve1 of lines. One that is indented goes in its config.
func document(kind, name string, lines ...string) string {
	fields, config := []string{"---", "kind: " + kind, "name: " + name}, []string{"config:"}
	if !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, "node:") }) {
		fields = append(fields, "node: pve1")
	}
	for _, line := range lines {
		if strings.HasPrefix(line, " ") {
			config = append(config, line)
		} else {
			fields = append(fields, line)
		}
	}
	if len(config) > 1 {
		fields = append(fields, config...)
	}
	return strings.Join(fields, "\n") + "\n"
}

const (
	bootDisk = " scsi0: {image: os, storage: data, size: 1G}"
	rootDisk = " rootfs: {image: root, storage: data, size: 1G}"
)

// vm is the document of web, and container that of dns.
func vm(lines ...string) string {
	return document("VM", "web", append(slices.Clip(lines), bootDisk)...)
}

func container(lines ...string) string {
	return document("Container", "dns", append(slices.Clip(lines), rootDisk)...)
}

func (s site) path(ref string) string {
	s.T.Helper()
	g := s.Guest(ref)
	return fmt.Sprintf("/nodes/%s/%s/%d", g.Node, g.Type, g.VMID)
}

// change sets options as a person in the web UI would.
func (s site) change(ref string, pairs ...string) {
	s.T.Helper()
	s.AsRoot(http.MethodPut, s.path(ref)+"/config", pairs...)
}

// power starts or stops a guest as a person would.
func (s site) power(ref, command string) {
	s.T.Helper()
	s.AsRoot(http.MethodPost, s.path(ref)+"/status/"+command)
}

func (s site) destroy(ref string) {
	s.T.Helper()
	s.power(ref, "stop")
	s.AsRoot(http.MethodDelete, s.path(ref))
}

// expect settles, and wants a reason whose message or next move has each of words.
func (s site) expect(ref string, reason status.Reason, words ...string) {
	s.T.Helper()
	s.Settle()
	got := s.Status(ref)
	said := got.Message + "; " + got.Next
	if got.Reason != reason || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(said, word) }) {
		s.T.Fatalf("%s is %s (%s), want %s with %q", ref, got.Reason, said, reason, words)
	}
}

// has wants options in force, as pairs of key and text. "" is an absent option,
// and a leading ~ asks only for a part of the text.
func (s site) has(ref string, pairs ...string) {
	s.T.Helper()
	config := s.Guest(ref).Config
	for pair := range slices.Chunk(pairs, 2) {
		got := config[pair[0]]
		if part, partial := strings.CutPrefix(pair[1], "~"); got != pair[1] && (!partial || !strings.Contains(got, part)) {
			s.T.Errorf("%s has %s: %q, want %q", ref, pair[0], got, pair[1])
		}
	}
}

func (s site) lacks(ref, key, part string) {
	s.T.Helper()
	if got := s.Guest(ref).Config[key]; got == "" || strings.Contains(got, part) {
		s.T.Errorf("%s has %s: %q, want it without %q", ref, key, got, part)
	}
}

func pending(g pvesim.Guest) []string {
	keys := slices.Clone(g.Deletes)
	for key := range g.Pending {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

func (s site) nothingPending(ref string) {
	s.T.Helper()
	if got := pending(s.Guest(ref)); len(got) > 0 {
		s.T.Errorf("%s has changes of %q pending", ref, got)
	}
}

func (s site) starts(ref string) int {
	s.T.Helper()
	return len(slices.DeleteFunc(s.Sim.PowerHistory(s.Guest(ref).VMID), func(event pvesim.PowerEvent) bool { return !event.Running }))
}

// ran wants a guest that runs, and has been started so many times in all.
func (s site) ran(ref string, times int) {
	s.T.Helper()
	if starts, running := s.starts(ref), s.Guest(ref).Running; starts != times || !running {
		s.T.Errorf("%s was started %d times, and running is %t; want it to run after %d", ref, starts, running, times)
	}
}

// writesNothing wants no write to Proxmox during and after act.
func (s site) writesNothing(act func()) {
	s.T.Helper()
	writes := s.Writes()
	act()
	time.Sleep(5 * rig.Survey)
	if len(writes()) > 0 {
		s.T.Errorf("wrote %q", writes())
	}
}

// steady wants an empty plan, and an apply that writes nothing.
func (s site) steady(documents string) {
	s.T.Helper()
	for ref, planned := range s.Plan(documents) {
		if planned.Action != api.PlanNone || planned.Wait != nil {
			s.T.Errorf("the plan for %s is not empty: %+v, waiting for %+v", ref, planned, planned.Wait)
		}
	}
	s.writesNothing(func() { s.Apply(documents) })
}

// reach applies documents, after which nothing may be left to do.
func (s site) reach(documents string) {
	s.T.Helper()
	s.Converge(documents)
	s.steady(documents)
}

// plans wants the plan for web to give a field's change this effect.
func (s site) plans(documents, field string, effect status.Effect) {
	s.T.Helper()
	changes := s.Plan(documents)[web].Changes
	if !slices.ContainsFunc(changes, func(change status.Change) bool { return change.Field == field && change.Effect == effect }) {
		s.T.Errorf("the plan is %+v, want %s as %s", changes, field, effect)
	}
}

// refuses wants an apply that is refused with each of words, and changes nothing.
func (s site) refuses(documents string, words ...string) {
	s.T.Helper()
	stored := s.dump()
	s.writesNothing(func() {
		_, err := s.TryApply(documents, false)
		if err == nil || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
			s.T.Errorf("the apply gave %v, want a refusal with %q", err, words)
		}
	})
	if now := s.dump(); now != stored {
		s.T.Error("a refused apply changed the stored documents")
	}
}

func (s site) dump() string {
	s.T.Helper()
	reply, err := rig.Call[api.DocumentsReply](s.Rig, api.VerbDump, struct{}{})
	s.Must(err)
	return reply.YAML
}

func (s site) export(vmids ...int) string {
	s.T.Helper()
	reply, err := rig.Call[api.DocumentsReply](s.Rig, api.VerbExport, api.ExportRequest{VMIDs: vmids})
	s.Must(err)
	return reply.YAML
}

func (s site) seed(seeds ...pvesim.Seed) {
	s.T.Helper()
	s.Must(s.Sim.Seed(seeds...))
	time.Sleep(3 * rig.Survey)
}

// watch returns a check that a guest's config has not changed since.
func (s site) watch(vmid int) (untouched func()) {
	s.T.Helper()
	before, _ := s.Sim.Guest(vmid)
	return func() {
		s.T.Helper()
		if after, found := s.Sim.Guest(vmid); !found || after.Digest != before.Digest || after.Running != before.Running {
			s.T.Errorf("guest %d was\n%+v\nand is now\n%+v", vmid, before, after)
		}
	}
}
