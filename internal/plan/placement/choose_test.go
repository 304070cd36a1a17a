package placement_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/placement"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

func TestNoNodeGetsMoreThanOneSiblingAboveAnother(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		memory, counts := map[string]option.Size{}, map[string]int{}
		for i, size := range rapid.SliceOfN(rapid.IntRange(1, 512), 1, 8).Draw(t, "memory") {
			node := fmt.Sprint("pve", i+1)
			memory[node], counts[node] = option.Size(size)*option.GiB, 0
		}
		load := placement.NewLoad(memory)
		for i := range rapid.IntRange(1, 40).Draw(t, "replicas") {
			g := placement.Guest{Want: &spec.Guest{Ref: spec.Ref{Kind: spec.KindVM, Name: fmt.Sprint("db-", i)}, Group: "db", Among: spec.Among{Any: true}}}
			node := g.Choose(load, nil, func(string) string { return "" }).Home
			load.Put(g.Want, nil, node)
			counts[node]++
		}
		if all := slices.Collect(maps.Values(counts)); len(counts) != len(memory) || slices.Max(all)-slices.Min(all) > 1 {
			t.Fatalf("the nodes have %v", counts)
		}
	})
}

func TestAPlacementFollowsItsDocumentAndTheDrains(t *testing.T) {
	away := stored.Placement{Home: "pve1", From: "pve1", Refuge: "pve2"}
	for _, c := range []struct {
		name, named, on string
		drained         []string
		before, want    stored.Placement
	}{
		{"a guest without a record stays", "", "pve2", nil, stored.Placement{}, stored.Placement{Home: "pve2"}},
		{"one that someone moved keeps its home", "", "pve2", nil, stored.Placement{Home: "pve1"}, stored.Placement{Home: "pve1"}},
		{"a refuge lasts as long as the drain", "pve1", "pve2", []string{"pve1"}, away, away},
		{"its end is kept until the guest is home", "pve1", "pve2", nil, away, stored.Placement{Home: "pve1", From: "pve1"}},
		{"and then nothing is", "pve1", "pve1", nil, away, stored.Placement{}},
		{"another node in the document ends it", "pve3", "pve2", []string{"pve1"}, away, stored.Placement{}},
	} {
		g := placement.Guest{Want: &spec.Guest{Node: c.named, Among: spec.Among{Any: c.named == ""}}, Have: &cluster.Guest{Node: c.on, Mark: &mark.Mark{Home: c.on}}, Placement: c.before}
		if got := g.Settled(c.drained); got != c.want || g.NeedsNode(c.drained) {
			t.Errorf("%s: got %+v, want %+v", c.name, got, c.want)
		}
	}
}
