package placement

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"pve-operator/internal/cluster"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Load is what each node has, or is about to get. Memory counts as configured, not as
// used, so that a plan and the apply after it choose alike.
type Load struct {
	free     map[string]option.Size
	siblings map[sibling]int
	// counted is what each of our guests has added.
	counted map[spec.Ref]share
}

type sibling struct{ group, node string }

type share struct {
	sibling
	memory option.Size
}

// NewLoad returns that of empty nodes, given their memory.
func NewLoad(memory map[string]option.Size) *Load {
	return &Load{free: memory, siblings: map[sibling]int{}, counted: map[spec.Ref]share{}}
}

// AddForeign counts a guest that has no document.
func (l *Load) AddForeign(g *cluster.Guest) {
	if _, known := l.free[g.Node]; known && g.Running {
		l.free[g.Node] -= memoryOf(g.Value("memory"))
	}
}

// Put counts a document's guest on a node, and no longer where it was. Have is nil until it is made.
func (l *Load) Put(want *spec.Guest, have *cluster.Guest, node string) {
	l.count(l.counted[want.Ref], -1)
	s, memory := share{sibling: sibling{want.Group, node}}, want.Settings["memory"]
	if memory == nil && have != nil {
		memory = have.Value("memory")
	}
	switch {
	case want.Replica.Spare && have == nil:
		s = share{}
	case want.State != spec.Template && (want.State != spec.Stopped || want.Replica.Spare): // A spare one is to find room when it comes back.
		s.memory = memoryOf(memory)
	}
	l.counted[want.Ref] = s
	l.count(s, +1)
}

func (l *Load) count(s share, sign int) {
	if _, known := l.free[s.node]; !known {
		return
	}
	if l.free[s.node] -= option.Size(sign) * s.memory; s.group != "" {
		l.siblings[s.sibling] += sign
	}
}

// memoryOf reads a VM's memory or a container's. Both have 512 MiB by default.
func memoryOf(value option.Value) option.Size {
	mebibytes, _ := strconv.Atoi(cmp.Or(value["current"], value[option.Scalar], "512"))
	return option.Size(mebibytes) * option.MiB
}

// Rank returns the nodes that a guest may be on, the best first: fewest siblings, then most free memory.
func (l *Load) Rank(want *spec.Guest) []string {
	nodes := slices.Clone(want.Among.Nodes)
	if len(nodes) == 0 {
		nodes = slices.Collect(maps.Keys(l.free))
	}
	slices.SortFunc(nodes, func(a, b string) int {
		return cmp.Or(l.siblings[sibling{want.Group, a}]-l.siblings[sibling{want.Group, b}], cmp.Compare(l.free[b], l.free[a]), option.CompareKeys(a, b))
	})
	return nodes
}
