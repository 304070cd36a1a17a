package diff_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/step"
)

// converge returns the first edit, once the notes are up to date.
func converge(t *testing.T, in *plantest.Input, g *cluster.Guest) *step.Outcome {
	t.Helper()
	g.Mark = in.Diff(t).Next
	return in.Diff(t).Converge()
}

func TestAGuestThatIsAsItsDocumentSaysNeedsNoEdit(t *testing.T) {
	in, g := plantest.Example(t)
	g.Config["cores"] = "8" // No document names it.
	plantest.Want(t, converge(t, in, g), "nothing")
	if d := in.Diff(t); len(d.Changes)+len(d.Holds)+len(d.Refusals) > 0 {
		t.Errorf("changes %v, waits %v, refusals %v", d.Changes, d.Holds, d.Refusals)
	}
}

func TestEachChangeOfTheDocumentGivesItsEdit(t *testing.T) {
	const volume = "  scsi1: {name: pgdata, storage: data, size: 1G}\n"
	for lines, words := range map[string]string{
		volume + "  cores: 4\n":                              "cores",
		"  scsi1: {name: pgdata, storage: data, size: 2G}\n": "grow scsi1",
		"": "detach",
		"  scsi2: {name: pgdata, storage: data, size: 1G}\n":        "detach",
		volume + "  scsi2: {name: logs, storage: data, size: 1G}\n": "scsi2",
	} {
		in, g := plantest.Example(t)
		in.Apply(t, strings.Replace(plantest.Document, volume, lines, 1))
		o := converge(t, in, g)
		if plantest.Want(t, o, words); o.Runs() && len(o.Step.Frees) > 0 {
			t.Errorf("%q frees a volume", lines)
		}
	}
}

func TestAVolumeIsNeverShrunk(t *testing.T) {
	in, g := plantest.Example(t)
	g.Config["scsi1"] = plantest.Data + ",size=4G"
	plantest.Want(t, converge(t, in, g), "nothing")
}

func TestComparingChangesNothingThatItIsGiven(t *testing.T) {
	in, g := plantest.Example(t)
	in.Apply(t, plantest.Document+"  cores: 4\n  scsi2: {name: logs, storage: data, size: 1G}\n")
	g.Config["scsi1"] = "data:vm-100-disk-9,size=1G"
	before, _ := json.Marshal(in)
	in.Diff(t).Converge()
	if after, _ := json.Marshal(in); !bytes.Equal(before, after) {
		t.Errorf("before %s\nafter %s", before, after)
	}
}

func TestATemplateWhoseDiskWasNotConvertedIsNotReady(t *testing.T) {
	in, g := plantest.Example(t)
	g.Running, g.Config["template"] = false, "1"
	if holds := in.Diff(t).Holds; len(holds) != 1 || !strings.Contains(holds[0].Next, "qm template 100 --disk scsi0") {
		t.Errorf("it waits for %v", holds)
	}
}
