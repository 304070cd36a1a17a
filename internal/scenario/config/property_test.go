package config

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/rig"
	"pve-operator/internal/spec"
	"pve-operator/internal/spec/spectest"
)

// For a long run: go test -run Random -rapid.checks 1000 -rapid.seed 0
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "12", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	rig.UnderRaceRunOnly("EachGetTheirOwn", "SomeoneTakesOursFirst", "ASnippetIsOnEveryNode", "DriftIsCorrected", "ClonesComeFrom", "ANewISORestarts", "APasswordShowsNowhere")
	os.Exit(m.Run())
}

func TestRandomVMsConvergeAndStaySo(t *testing.T) {
	checkInTurn(t, spectest.VM("web", spectest.Options{Image: "os"}))
}

func TestRandomContainersConvergeAndStaySo(t *testing.T) {
	checkInTurn(t, spectest.Container("dns", spectest.Options{Image: "root"}))
}

// ending is what becomes of a guest that waits for a restart.
type ending string

const (
	restarted   ending = "restarted"
	leftPending ending = "left pending"
	crashed     ending = "crashed" // which leaves its changes pending
)

// checkInTurn applies documents of one guest, each over the one before.
func checkInTurn(t *testing.T, documents *rapid.Generator[*spec.Document]) {
	rapid.Check(t, func(rt *rapid.T) {
		cluster := pvesim.Options{Release: rapid.SampledFrom([]pvesim.Release{pvesim.Release9, pvesim.Release8}).Draw(rt, "release")}
		sequence := rapid.SliceOfN(documents, 2, 3).Draw(rt, "documents")
		neverShrink(sequence)
		endings := rapid.SliceOfN(rapid.SampledFrom([]ending{restarted, leftPending, crashed}), len(sequence)-1, len(sequence)-1).Draw(rt, "endings")
		endings = append(endings, restarted)
		var fault error
		// A rig needs a *testing.T, so a fault comes out as a value for rapid to shrink.
		t.Run("", func(t *testing.T) {
			runOn(t, cluster, func(s site) {
				for i, document := range sequence {
					if err := s.settlesOn(document, endings[i]); err != nil {
						fault = fmt.Errorf("document %d: %w\n%s\n%s", i+1, err, spec.YAML(sequence[:i+1]...), s.Trail())
						return
					}
				}
			})
		})
		if fault != nil {
			rt.Fatal(fault)
		}
	})
}

// neverShrink keeps the documents from being refused.
func neverShrink(sequence []*spec.Document) {
	largest := map[string]spec.Volume{}
	for _, document := range sequence {
		for slot, volume := range document.Guest.Volumes {
			if volume.Size != 0 {
				volume.Size = max(volume.Size, largest[slot].Size)
				document.Guest.Volumes[slot], largest[slot] = volume, volume
			}
		}
	}
}

// settlesOn wants a document to cost at most one start, and then to be as good as done.
func (s site) settlesOn(document *spec.Document, end ending) error {
	ref, text := document.String(), spec.YAML(document)
	starts, foreseen := 0, false
	if s.Has(ref) {
		starts = s.starts(ref)
		reply, err := s.TryPlan(text, false)
		if err != nil {
			return err
		}
		foreseen = !s.Guest(ref).Running || slices.ContainsFunc(reply.Resources[0].Changes, func(change status.Change) bool { return change.Effect == status.Restart })
	}
	if _, err := s.TryApply(text, false); err != nil {
		return err
	}
	s.Settle()
	if s.Status(ref).Reason == status.RestartNeeded && document.Guest.Restart != spec.RestartAuto {
		if s.starts(ref) != starts {
			return fmt.Errorf("it was started, and yet: %s", s.Statuses())
		}
		switch end {
		case leftPending:
			return s.staysPut(text)
		case crashed:
			s.Sim.Crash(s.Guest(ref).VMID)
			time.Sleep(3 * rig.Survey)
		case restarted:
			s.Do(api.VerbRestart, rig.On(ref))
		}
		s.Settle()
	}
	switch added := s.starts(ref) - starts; {
	case s.Status(ref).Reason != status.Converged:
		return fmt.Errorf("it has not converged: %s", s.Statuses())
	case added > 1 || (added == 1 && starts > 0 && !foreseen):
		return fmt.Errorf("it was started %d times; that the plan foresaw a start is %t", added, foreseen)
	case len(s.Sim.Imports()) != 1 || len(s.Orphans()) > 0:
		return fmt.Errorf("the imports are %v, and the orphans %v", s.Sim.Imports(), s.Orphans())
	}

	if planned := s.Plan(text)[ref]; planned.Action != api.PlanNone || planned.Wait != nil {
		return fmt.Errorf("the plan is not empty: %+v", planned)
	}
	return s.staysPut(text)
}

func (s site) staysPut(text string) error {
	writes := s.Writes()
	s.Apply(text)
	s.Settle()
	if len(writes()) > 0 {
		return fmt.Errorf("a second apply wrote %q", writes())
	}
	return nil
}
