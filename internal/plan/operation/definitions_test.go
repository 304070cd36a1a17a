package operation_test

import (
	"strings"
	"testing"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/operation"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/step"
)

const newDisk = "data:vm-100-disk-2"

// replacing returns the example in a replace whose new disk has just arrived.
func replacing(t *testing.T) (*plantest.Input, *cluster.Guest, *mark.Operation) {
	in, g := plantest.Example(t)
	in.Publish(plantest.New)
	g.Config["unused0"] = newDisk
	g.Mark.Operation = &mark.Operation{
		Type: mark.Replace, Phase: mark.Forward, Started: in.Now, Node: g.Node, Generation: "1", Running: true, Slot: "scsi0",
		Old: mark.Boot{Volume: plantest.Boot, Options: "serial=" + plantest.Old.Serial() + ",size=1G", Origin: new(plantest.Old)},
		New: mark.Boot{Volume: newDisk, Options: "serial=" + plantest.New.Serial() + ",size=1G", Origin: new(plantest.New)},
	}
	return in, g, g.Mark.Operation
}

// wantStage checks the stage that an operation is at, and what that does.
func wantStage(t *testing.T, in *plantest.Input, stage, words string) *step.Outcome {
	t.Helper()
	o := operation.Continue(in.Diff(t))
	if plantest.Want(t, o, words); o.Stage != stage {
		t.Fatalf("the stage is %q, want %q", o.Stage, stage)
	}
	return o
}

// write does to a guest's options and mark what an outcome's update asks for.
func write(g *cluster.Guest, o *step.Outcome) {
	update := o.Step.Action.(step.Update)
	for key, value := range update.Set {
		if old := g.InForce(key); key == "scsi0" {
			incoming, _ := g.Find(strings.Split(strings.TrimPrefix(value, "file="), ",")[0])
			g.Config[incoming.Key] = old.Volume
		}
		g.Config[key] = value
	}
	if _, has := update.Set["description"]; has {
		g.ReadNotes("default")
	}
}

func TestAReplaceGoesByWhatProxmoxShows(t *testing.T) {
	in, g, _ := replacing(t)
	wantStage(t, in, "stop", "shut down VM 100")
	g.Running = false
	write(g, wantStage(t, in, "swapBootDisk", "put "+newDisk+" in scsi0"))
	wantStage(t, in, "start", "start VM 100")
	g.Running = true
	in.Attempted(wantStage(t, in, "checkHealth", "VM 100"), input.Attempt{Done: true})
	if o := wantStage(t, in, "commit", "VM 100"); o.Mark.Operation.Phase != mark.Commit {
		t.Errorf("the phase is %s", o.Mark.Operation.Phase)
	}
}

func TestAFailedCheckHaltsTheImageAndPutsTheOldDiskBack(t *testing.T) {
	in, g, _ := replacing(t)
	g.Running = false
	write(g, wantStage(t, in, "swapBootDisk", newDisk))
	g.Running = true
	in.Attempted(wantStage(t, in, "checkHealth", "VM 100"), input.Attempt{Final: true, Condition: status.Condition{Message: "no answer"}})
	write(g, wantStage(t, in, "checkHealth", "is undone"))
	if blocked := g.Mark.Blocked; len(blocked) != 1 || blocked[0].Digest != plantest.New.Digest || !blocked[0].Halts {
		t.Errorf("blocked are %+v", blocked)
	}

	if stop := wantStage(t, in, "stop", "VM 100").Step.Action.(step.Shutdown); !stop.Force {
		t.Error("a guest that failed its check may hang, and is not powered off")
	}
	g.Running = false
	write(g, wantStage(t, in, "swapBootDisk", "put "+plantest.Boot+" in scsi0"))
	wantStage(t, in, "start", "start VM 100")
}

func TestAShutdownThatTimesOutIsNotHeldAgainstTheImage(t *testing.T) {
	in, g, _ := replacing(t)
	in.Attempted(wantStage(t, in, "stop", "shut down"), input.Attempt{Final: true, Condition: status.Condition{Reason: status.ShutdownTimeout}})
	write(g, wantStage(t, in, "stop", "is undone"))
	if op := g.Mark.Operation; len(g.Mark.Blocked) > 0 || op.Phase != mark.Undo || op.Failure.Reason != status.ShutdownTimeout {
		t.Errorf("the mark is %s", g.Mark)
	}
}

func TestAnUndoWhoseNotesLackItsCauseGetsOne(t *testing.T) {
	in, g, op := replacing(t)
	op.Phase = mark.Undo
	write(g, wantStage(t, in, "", "is undone"))
	if failure := g.Mark.Operation.Failure; failure == nil || failure.Reason != status.Aborted {
		t.Errorf("the failure is %+v", failure)
	}
}
