package config

import (
	"fmt"
	"strings"
	"testing"

	"pve-operator/api"
	"pve-operator/internal/rig"
)

func prefaceOf(s site, ref string) string {
	return fmt.Sprintf("pve-operator manages guest %d as `%s`, and undoes edits to the options that its document names.\n\n", s.Guest(ref).VMID, ref)
}

func TestTheNotesBeginWithOneSentenceForAColleague(t *testing.T) {
	for ref, guest := range map[string]func(...string) string{web: vm, dns: container} {
		t.Run(ref, func(t *testing.T) {
			run(t, func(s site) {
				notes := func() string { return s.Guest(ref).Config["description"] }
				wantText := func(text string) {
					s.T.Helper()
					if !strings.HasPrefix(notes(), prefaceOf(s, ref)+text+"```pve-operator\n") {
						s.T.Fatalf("want the sentence and then %q in:\n%s", text, notes())
					}
				}
				s.reach(guest())
				wantText("")

				// Notes without it, as an earlier release wrote them, get it with their next write.
				s.writesNothing(func() {
					s.change(ref, "description", strings.TrimPrefix(notes(), prefaceOf(s, ref)))
					s.Restart()
					s.reach(guest())
				})
				s.reach(guest(" onboot: true"))
				wantText("")

				s.change(ref, "description", "Above.\n"+strings.Replace(notes(), "names.", "names. Beside.", 1))
				s.reach(guest(" onboot: true", " tags: a"))
				wantText("Above.\nBeside.\n\n")

				managed := guest(" description: Ask Ops.")
				s.reach(managed)
				wantText("Ask Ops.\n\n")
				s.steady(managed)

				vmid := s.Guest(ref).VMID
				s.Do(api.VerbRelease, rig.On(ref))
				s.AwaitGone(ref)
				if left, _ := s.Sim.Guest(vmid); strings.TrimSpace(left.Config["description"]) != "Ask Ops." {
					s.T.Errorf("a release left the notes %q", left.Config["description"])
				}
			})
		})
	}
}

func TestACopyOfAGuestGetsNoSecondSentence(t *testing.T) {
	run(t, func(s site) {
		s.reach(vm())
		s.AsRoot("POST", s.path(web)+"/clone", "newid", "500", "name", "copy", "full", "1")
		s.Settle()
		exported := s.export(500)
		if strings.Contains(exported, "pve-operator") {
			s.T.Errorf("the export of a clone is\n%s", exported)
		}
		s.Adopt(exported)
		s.Settle()
		if notes := s.Guest("vm copy").Config["description"]; !strings.HasPrefix(notes, prefaceOf(s, "vm copy")+"```") {
			s.T.Errorf("its notes are\n%s", notes)
		}
	})
}
