package snapshot_test

import (
	"maps"
	"strings"
	"testing"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/plantest"
	"pve-operator/internal/plan/proof"
	"pve-operator/internal/plan/snapshot"
)

func TestARewindNeedsEachVolumeWhereTheSnapshotHasIt(t *testing.T) {
	for want, change := range map[string]func(then, now map[string]string){
		"":                          func(then, _ map[string]string) { then["memory"] = "512" },
		"unfinished":                func(then, _ map[string]string) { then["snapstate"] = "prepare" },
		"has another boot disk":     func(then, _ map[string]string) { then["scsi0"] = "data:vm-100-disk-7" },
		"scsi1 holds nothing":       func(_, now map[string]string) { delete(now, "scsi1") },
		"and in snapshot s nothing": func(_, now map[string]string) { now["scsi2"] = "data:vm-100-disk-7" },
	} {
		in, g := plantest.Example(t)
		then := maps.Clone(g.Config)
		change(then, g.Config)
		got := snapshot.Obstacle(new(in.Context(t)), cluster.Snapshots{"s": then}, "s", "scsi0", plantest.Boot)
		if !strings.Contains(got, want) || (want == "") != (got == "") {
			t.Errorf("want an obstacle with %q, got %q", want, got)
		}
	}
}

func TestADiskIsFreedOnlyWhileNoVolumeHasChanged(t *testing.T) {
	const old = "data:vm-100-disk-2"
	for name, change := range map[string]func(g *cluster.Guest){
		"nothing":          func(*cluster.Guest) {},
		"a restore":        func(g *cluster.Guest) { g.Config["vmgenid"] = "2" },
		"a detached disk":  func(g *cluster.Guest) { g.Config["unused1"] = plantest.Data; delete(g.Config, "scsi1") },
		"attached again":   func(g *cluster.Guest) { g.Config["scsi2"] = old; delete(g.Config, "unused0") },
		"an inferred id":   func(g *cluster.Guest) { g.Mark.RecordOf(old).Inferred = true },
		"a name for it":    func(g *cluster.Guest) { g.Mark.RecordOf(old).Name = "logs" },
		"their protection": func(g *cluster.Guest) { g.Config["protection"] = "1" },
	} {
		in, g := plantest.Example(t)
		g.Config["unused0"], g.Mark.Volumes = old, append(g.Mark.Volumes, mark.Volume{Name: mark.PreviousPrefix + old, ID: old})
		g.Mark.Freeing = proof.Freeing(g, old)
		change(g)
		c := in.Context(t)
		if o := snapshot.Free(new(c.WithNext())); proof.Covers(o.Step.Frees, old) != (name == "nothing") {
			t.Errorf("after %s, it would %s", name, o.Step.Summary)
		}
	}
}
