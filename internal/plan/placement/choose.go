package placement

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"pve-operator/internal/cluster"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Guest is all that the choice of one guest's node goes by.
type Guest struct {
	Want *spec.Guest
	// Have is the guest that the document has or would adopt, or nil.
	Have      *cluster.Guest
	Placement stored.Placement
	// Begun is true once we have tried to make it, which may have left it on its node.
	Begun bool
}

// Settled returns the guest's placement with what needs no choice brought up to date.
func (g Guest) Settled(drained []string) stored.Placement {
	p, home := g.Placement, g.home(drained)
	isAway := g.Have != nil && g.isBoundFor(home, drained)
	switch {
	case p.Home != home || p.From == "":
		p = stored.Placement{Home: home}
	case slices.Contains(drained, p.From) || slices.Contains(drained, home):
	case isAway:
		p.Refuge = "" // From stays until it is back.
	default:
		p = stored.Placement{Home: home}
	}
	if p.From == "" && isAway && g.leaves(drained) == "" && slices.Contains(drained, home) {
		p.From, p.Refuge = home, g.Have.Node // Its document names a drained node, as after a lost store.
	}
	if p.Obstacle = ""; p.From == "" && g.Want.Node != "" {
		p.Home = ""
	}
	return p
}

// home returns the node that the guest belongs on, or "" if that has to be chosen.
func (g Guest) home(drained []string) string {
	chosen, among := g.Placement.Home, g.Want.Among
	switch {
	case g.Want.Node != "":
		return g.Want.Node
	case among.Has(chosen) && (g.Have != nil || g.Begun || !slices.Contains(drained, chosen)):
		return chosen
	case g.Have != nil && among.Has(g.Have.Node):
		return g.Have.Node
	}
	return ""
}

// NeedsNode reports whether Choose has a choice to make.
func (g Guest) NeedsNode(drained []string) bool {
	if g.Have != nil && slices.Contains(drained, g.Have.Node) {
		return true
	}
	return g.home(drained) == "" && (g.Have != nil || !g.Want.Replica.Spare)
}

// Node returns where a guest is, or is to be next.
func (g Guest) Node(drained []string) string {
	target := g.Settled(drained).Target(g.Want.Node)
	if g.Have == nil || (target != "" && !slices.Contains(drained, target) && g.isBoundFor(target, drained)) {
		return target
	}
	return g.Have.Node
}

// isBoundFor is false for a guest that someone has moved off a node since we put it there.
func (g Guest) isBoundFor(node string, drained []string) bool {
	return g.Have.Node != node && (g.leaves(drained) != "" || (g.Have.Mark != nil && g.Have.Mark.Home != node))
}

// Choose returns the placement of a guest that needs a node. Misfit says why a node will not do, or is "".
func (g Guest) Choose(load *Load, drained []string, misfit func(node string) string) stored.Placement {
	p := g.Settled(drained)
	home, nodes := cmp.Or(g.Want.Node, p.Home), load.Rank(g.Want)
	if home != "" {
		// The node that it is on its way to comes first, and its own next.
		p.Home, p.From = home, cmp.Or(p.From, g.Have.Node)
		nodes = slices.DeleteFunc(slices.Concat([]string{p.Refuge, home}, nodes), func(node string) bool { return node == "" || slices.Contains(drained, node) })
	}
	var causes []cause
	for i, node := range nodes {
		if slices.Contains(nodes[:i], node) {
			continue
		}
		switch why := misfit(node); {
		case why != "":
			causes = append(causes, cause{node, why})
		case home == "":
			return stored.Placement{Home: node, From: g.leaves(drained)}
		default:
			p.Refuge = node
			return p
		}
	}
	p.Refuge, p.Obstacle = "", describe(causes)
	return p
}

// leaves returns the drained node that the guest is on, or "".
func (g Guest) leaves(drained []string) string {
	if g.Have != nil && slices.Contains(drained, g.Have.Node) {
		return g.Have.Node
	}
	return ""
}

type cause struct{ node, why string }

// describe gives each node's cause, and one that several have only once.
func describe(causes []cause) string {
	if len(causes) == 0 {
		return "there is no other node that it may be on"
	}
	slices.SortFunc(causes, func(a, b cause) int { return option.CompareKeys(a.node, b.node) })
	var order []string
	nodes, wording := map[string][]string{}, map[string]string{}
	for _, c := range causes {
		general := regexp.MustCompile(`\b`+regexp.QuoteMeta(c.node)+`\b`).ReplaceAllString(c.why, "the node")
		if general = strings.ReplaceAll(general, "node the node", "the node"); nodes[general] == nil {
			order, wording[general] = append(order, general), c.why
		} else {
			wording[general] = general
		}
		nodes[general] = append(nodes[general], c.node)
	}
	parts := make([]string, len(order))
	for i, general := range order {
		parts[i] = fmt.Sprintf("%s (%s)", strings.Join(nodes[general], ", "), wording[general])
	}
	return strings.Join(parts, "; ")
}
