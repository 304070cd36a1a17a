package rollout

import (
	"fmt"
	"testing"
	"time"

	"pve-operator/api/status"
)

// runRecreated runs a test on a container that a new template destroys and makes again.
func runRecreated(t *testing.T, test func(f *fleet, s shape)) {
	s := shape{ref: "container a", document: osImage("") + destroyed()}
	run(t, func(f *fleet) {
		f.useTemplates()
		f.start(s.document, s.ref)
		test(f, s)
	})
}

func TestAContainerIsNotStoppedForARecreationThatItsTemplateCannotServe(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*fleet)
		reason status.Reason
	}{
		"it is written again": {func(f *fleet) { f.publish(2) }, status.Converged},
		"it is deleted":       {func(f *fleet) { f.withdraw(2) }, status.ImageMissing},
		"its agent is silent": {func(f *fleet) { f.StopAgent("pve1") }, status.AgentSilent},
	} {
		t.Run(name, func(t *testing.T) {
			runRecreated(t, func(f *fleet, s shape) {
				f.stageForTheWindow(s)
				c.change(f)
				f.Apply(s.document)
				f.Await(s.ref, c.reason)
				if c.reason != status.Converged {
					time.Sleep(time.Minute)
					f.wantStops(0, s.ref)
					f.StartAgent("pve1")
				}
				f.rolledOut(f.publish(2))
				f.wantServing(2, s.ref)
				f.wantStops(1, s.ref)
				f.wantTidy(1)
			})
		})
	}
}

func TestAContainerIsPutBackAlthoughItsTemplateIsDeletedDuringItsRecreation(t *testing.T) {
	for _, oldOneToo := range []bool{false, true} {
		t.Run(fmt.Sprint("the old one too: ", oldOneToo), func(t *testing.T) {
			runRecreated(t, func(f *fleet, s shape) {
				if oldOneToo {
					f.withdraw(1)
				}
				f.Sim.SetTaskTime("vzshutdown", 10*time.Second)
				f.publish(2)
				f.awaitStep("shut", s.ref)
				f.withdraw(2)
				if oldOneToo {
					f.Until("it cannot be made again", func() bool { return f.Status(s.ref).Reason == status.StepFailed })
					f.wantWords(f.Status(s.ref), "os-2.tar' does not exist")
					f.publish(0)
				}
				f.want(s.ref, status.StepFailed, "os-2.tar")
				f.Until("it is back", func() bool { return !f.Status(s.ref).Down })
				f.wantServing(1, s.ref)

				f.rolledOut(f.publish(3))
				f.wantServing(3, s.ref)
				f.wantTidy(1)
			})
		})
	}
}

func TestAContainerIsPutBackIfItsAgentFallsSilentWhileItIsDown(t *testing.T) {
	runRecreated(t, func(f *fleet, s shape) {
		f.Sim.SetTaskTime("vzshutdown", 10*time.Second)
		f.publish(2)
		f.awaitStep("shut", s.ref)
		f.StopAgent("pve1")
		f.Until("it is back", func() bool { return f.Status(s.ref).Reason == status.StepFailed && !f.Status(s.ref).Down })
		f.wantServing(1, s.ref)
	})
}
