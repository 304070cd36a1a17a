package volume_test

import (
	"maps"
	"slices"
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/volume"
)

const logs = "data:vm-100-disk-2"

// twoVolumes returns the example with a second data volume.
func twoVolumes(t *testing.T) (*plantest.Input, *cluster.Guest) {
	in, g := plantest.Example(t)
	in.Apply(t, plantest.Document+"  scsi2: {name: logs, storage: data, size: 1G}\n")
	g.Config["scsi2"] = logs + ",size=1G"
	g.Mark.Volumes = append(g.Mark.Volumes, mark.Volume{Name: "logs", Slot: "scsi2", ID: logs})
	g.Mark.SortRecords()
	in.Stored = volume.Remember(new(in.Context(t).WithNext()))
	return in, g
}

func TestWhichVolumeIsWhich(t *testing.T) {
	const moved, ambiguous, missing = "fast:vm-100-disk-0", "ambiguous", ""
	for name, c := range map[string]struct {
		config map[string]string
		pgdata string
	}{
		"in its place":               {nil, plantest.Data},
		"moved to another storage":   {map[string]string{"scsi1": moved}, moved},
		"moved, and its source kept": {map[string]string{"scsi1": moved, "unused0": plantest.Data}, ambiguous},
		"detached":                   {map[string]string{"scsi1": "", "unused0": plantest.Data}, plantest.Data},
		"freed":                      {map[string]string{"scsi1": ""}, missing},
		"exchanged with another":     {map[string]string{"scsi1": logs, "scsi2": plantest.Data}, ambiguous},
		"put in another slot":        {map[string]string{"scsi1": "", "scsi5": plantest.Data}, ambiguous},
		"replaced by a new one":      {map[string]string{"scsi1": "data:vm-100-disk-7", "unused0": plantest.Data}, ambiguous},
	} {
		in, g := twoVolumes(t)
		maps.Copy(g.Config, c.config)
		maps.DeleteFunc(g.Config, func(_, value string) bool { return value == "" })
		tracked := volume.Track(in.Context(t).WithNext())
		got := tracked.Next.Record("pgdata").ID
		if tracked.Ambiguous && tracked.Blocker != nil {
			got = ambiguous
		}
		if got != c.pgdata {
			t.Errorf("%s: got %q, want %q", name, got, c.pgdata)
		}
	}
}

// People may put the volumes under any keys. No name may then go to another's id.
func TestAChangeOfKeysNeverRenamesAVolume(t *testing.T) {
	in, g := twoVolumes(t)
	c := in.Context(t)
	keys := []string{"scsi1", "scsi2", "scsi3", "unused0", "unused1"}
	for _, dataKey := range keys {
		for _, logsKey := range slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key == dataKey }) {
			maps.DeleteFunc(g.Config, func(key, _ string) bool { return slices.Contains(keys, key) })
			g.Config[dataKey], g.Config[logsKey] = plantest.Data, logs
			tracked := volume.Track(c.WithNext())
			if next := tracked.Next; next.Record("pgdata").ID != plantest.Data || next.Record("logs").ID != logs {
				t.Errorf("in %s and %s, the records are %+v", dataKey, logsKey, next.Volumes)
			}
		}
	}
}

func TestOnlyADetachedVolumeThatNoDocumentWantsIsFreed(t *testing.T) {
	in, g := twoVolumes(t)
	free := func() *step.Outcome { return volume.Free(new(in.Live(t)), g.VMID, logs) }
	plantest.Want(t, free(), "is in use by vm db")
	delete(g.Config, "scsi2")
	g.Config["unused0"] = logs
	plantest.Want(t, free(), "vm db wants "+logs)
	in.Apply(t, plantest.Document)
	plantest.Want(t, free(), "free "+logs)
}
