package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/orchestrator"
	"pve-operator/internal/orchestrator/store"
	"pve-operator/internal/pve"
	"pve-operator/internal/rig"
)

// eachFleet runs a test on guests of one kind with each policy, which have been rebuilt
// once. Whatever the test does must cost them no import and no stop.
func eachFleet(t *testing.T, test func(f *fleet, documents string, refs []string)) {
	for kind, guest := range map[string]func(string, ...string) string{"vm": vm, "container": container} {
		t.Run(kind, func(t *testing.T) {
			run(t, func(f *fleet) {
				if kind == "container" {
					f.useTemplates()
				}
				refs := []string{kind + " a", kind + " b"}
				documents := osImage("") + guest("a", "restart: auto") + guest("b", "onNewImage: recreate")
				f.start(documents, refs...)
				f.rolledOut(f.publish(2))
				imports, stops := len(f.Sim.Imports()), len(f.stops(refs...))
				test(f, documents, refs)
				f.wantStops(stops, refs...)
				f.wantServing(2, refs...)
				if more := f.Sim.Imports()[imports:]; len(more) > 0 {
					t.Errorf("imported %v", more)
				}
			})
		})
	}
}

func (f *fleet) restartConverged(refs []string) {
	f.T.Helper()
	f.Restart()
	for _, ref := range refs {
		f.Await(ref, status.Converged)
	}
	f.Settle()
}

// Another release writes fewer fields than this one, or more.
func TestNotesOfAnotherReleaseCostNoRebuild(t *testing.T) {
	eachFleet(t, func(f *fleet, _ string, refs []string) {
		for _, edit := range [][2]string{
			{`(?m)^(uuid|home|managed|operations|returned|served): .*\n`, ""},
			{`,"(since|boots|node)":("[^"]*"|true)`, ""},
			{`(?m)^volumes: .*\n`, ""},
			{`"(image|file)":"[^"]*"`, `"$1":"other","later":1`},
			{`(?m)^version: .*\n`, "${0}later: {\"on\":true}\n"},
			{`(?m)^boot: .*\n`, ""},
		} {
			for _, ref := range refs {
				vmid := f.Guest(ref).VMID
				f.Crash()
				g, _ := f.Sim.Guest(vmid)
				notes := regexp.MustCompile(edit[0]).ReplaceAllString(g.Config["description"], edit[1])
				if notes == g.Config["description"] {
					f.T.Fatalf("%s is not in:\n%s", edit[0], notes)
				}
				f.Must(f.Sim.Edit(vmid, map[string]string{"description": notes}))
				f.Restart()
			}
			f.restartConverged(refs)
		}
	})
}

func TestAStoreOfAnotherReleaseCostsNoRebuild(t *testing.T) {
	type record = map[string]json.RawMessage
	eachFleet(t, func(f *fleet, _ string, refs []string) {
		f.Crash()
		st, err := store.Open(f.T.Context(), f.Conn, store.Options{})
		f.Must(err)
		for name, kept := range map[string]string{"documents": "document", "guests": "vmid"} {
			table := store.NewTable[record](st, name, 1)
			records, err := table.All(f.T.Context())
			if f.Must(err); len(records) < len(refs) {
				f.T.Fatalf("%s holds %s", name, records)
			}
			for key, fields := range records {
				records[key] = record{kept: fields[kept], "later": json.RawMessage("true")}
			}
			f.Must(table.PutAll(f.T.Context(), records))
		}
		f.restartConverged(refs)
	})
}

func TestDocumentsThatDifferInAllButTheDigestCostNoRebuild(t *testing.T) {
	eachFleet(t, func(f *fleet, documents string, refs []string) {
		f.AddImage("pve1", "renamed-7"+f.suffix, "version 2. ")
		changed := replaceAll(documents, "name: os", "name: system", "image: os", "image: system", "match: os-*", "match: renamed-*",
			"rollout: {}", "order: arrival\nrollout: {maxUnavailable: 2, soak: 1h}", "size: 1G", "size: 2G",
			"onNewImage: replace", "onNewImage: recreate", "onNewImage: recreate", "onNewImage: replace",
			"config:", "group: web\nkeepPrevious: 1h\nshutdown: {timeout: 1m, force: true}\nconfig:\n  onboot: true\n  tags: later")
		f.Converge(changed)
		f.restartConverged(refs)
		if s := f.Status(refs[0]); s.Image != "system" || !strings.Contains(f.Guest(refs[0]).Config["tags"], "later") {
			f.T.Errorf("the documents had no effect: %+v", s)
		}
	})
}

var markVersion = regexp.MustCompile(`(?m)^version: \d+$`)

// setMarkVersion rewrites the version in the notes of every guest.
func (f *fleet) setMarkVersion(version int) {
	for _, g := range f.Sim.Guests() {
		notes := markVersion.ReplaceAllString(g.Config["description"], fmt.Sprint("version: ", version))
		f.Must(f.Sim.Edit(g.VMID, map[string]string{"description": notes}))
	}
}

func TestNotesOfANewerFormatStopEveryWriteUntilThatReleaseIsBack(t *testing.T) {
	for step, s := range map[string]shape{
		"shut down": {ref: "vm a", document: vm("a", "onNewImage: recreate")},
		"destroy":   {ref: "container a", document: destroyed()},
	} {
		t.Run(step, func(t *testing.T) {
			run(t, func(f *fleet) {
				if isContainer(s.ref) {
					f.useTemplates()
				}
				f.start(osImage("")+s.document, s.ref)
				f.Sim.SetTaskTime("", time.Second)
				digest := f.publish(2)
				f.awaitStep(step, s.ref)
				f.Crash()
				time.Sleep(2 * time.Second)
				f.setMarkVersion(999)
				writes := f.Writes()
				f.Restart()
				f.want(s.ref, status.MarkLost, "run the newer release again")
				if len(writes()) > 0 {
					t.Errorf("wrote %q", writes())
				}

				f.setMarkVersion(1)
				f.rolledOut(digest)
				f.wantServing(2, s.ref)
				f.wantTidy(1)
			})
		})
	}
}

func TestAStoreOfANewerFormatIsRefusedAndLeftAsItIs(t *testing.T) {
	for _, name := range []string{"documents", "guests", "settings", "catalog"} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fleet) {
				f.start(osImage("")+vm("a"), "vm a")
				f.Crash()
				table := func(version int) *store.Table[json.RawMessage] {
					st, err := store.Open(f.T.Context(), f.Conn, store.Options{})
					f.Must(err)
					return store.NewTable[json.RawMessage](st, name, version)
				}
				newer := table(2)
				before, err := newer.All(f.T.Context())
				f.Must(err)
				f.Must(newer.PutAll(f.T.Context(), before))

				writes := f.Writes()
				ctx, cancel := context.WithTimeout(f.T.Context(), time.Minute)
				defer cancel()
				proxmox := pve.Options{URLs: f.Sim.Nodes(), Token: pve.Token(f.Sim.Token(rig.Token)), Transport: f.Sim}
				err = orchestrator.Run(ctx, orchestrator.Config{Conn: f.Conn, Sole: true, Proxmox: proxmox})
				if !errors.Is(err, store.ErrNewer) || len(writes()) > 0 {
					t.Errorf("the orchestrator wrote %q, and ended with %v", writes(), err)
				}
				if after, err := table(2).All(f.T.Context()); err != nil || !reflect.DeepEqual(after, before) {
					t.Errorf("the table held %s, and holds %s: %v", before, after, err)
				}
			})
		})
	}
}
