package plan

import (
	"cmp"
	"strings"

	"pve-operator/internal/mark"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// comparePlacement compares the guest's node, pool and HA resource.
func (p *guestPlanner) comparePlacement() {
	p.compareNode()
	p.comparePool()
	p.compareHA()
}

// compareNode migrates a guest when its document names another node than
// before. A guest that someone else moved is followed, never moved back.
func (p *guestPlanner) compareNode() {
	g, node := p.have, p.want.Node
	if node == p.next.Home || node == g.Node {
		p.next.Home = node
		return
	}
	effect := option.Live
	if g.isContainer() {
		effect = option.Restart
	}
	p.change("node", g.Node, node, p.cost(effect), "migrated")
	renamed := func(volume string) bool { return g.owns(volume) && !p.isShared(volume) }
	if p.check(func() bool { return p.pinnedToNode(node) || p.promised(renamed) || p.unreachable(node) }) {
		return
	}
	rank := rankPlacement
	if op := p.next.Operation; op != nil && op.Type == mark.Create {
		rank = rankUnprotect // A new clone goes home before it gets anything that is tied to a node.
	}
	p.edits = append(p.edits, edit{rank: rank, key: "node", offline: g.isContainer(),
		step: stepf(Migrate{On: On{g}, Node: node}, "migrate %s to %s", g, node)})
}

func (p *guestPlanner) pinnedToNode(node string) bool {
	g := p.have
	stay := "keep node: " + p.next.Home
	if !p.Cluster.HasNode(node) {
		return p.refuse("node", status.Unsupported, "correct it", "the cluster has no node %q", node)
	}
	for _, d := range g.drives() {
		storage, known := p.Cluster.Storage(g.Node, d.storage())
		switch {
		case option.IsPath(d.volume) && d.value["shared"] != "1":
			return p.refuse("node", status.Unsupported, stay+", or remove it", "%s is a path on %s, so the guest cannot migrate", d.key, g.Node)
		case !known || storage.Shared:
		case d.isCDROM():
			return p.refuse("node", status.Unsupported, stay+", or empty the drive", "%s holds a local ISO, so the guest cannot migrate", d.key)
		case !g.owns(d.volume):
			return p.refuse("node", status.Unsupported, stay+", or detach it", "%s holds a local volume that is not the guest's own, so it cannot migrate", d.key)
		case p.inUse(d.volume, g), p.Cluster.Online(node) && p.unusable(g.Type, node, d.storage(), d.size):
			return true
		}
	}
	return false
}

func (p *guestPlanner) comparePool() {
	g, pool := p.have, p.want.Pool
	if pool == "" && (!g.Mark.Managed.Has(mark.ManagedPool) || g.Pool == "") {
		return
	}
	p.next.Managed[mark.ManagedPool] = nil
	if g.Pool == pool {
		return
	}
	p.change("pool", g.Pool, pool, status.Live, "")
	step := stepf(SetPool{On: On{g}, Pool: pool}, "put %s in pool %s", g, pool)
	if pool == "" {
		step.Summary = "take " + g.String() + " out of pool " + g.Pool
	}
	p.edits = append(p.edits, edit{rank: rankPlacement, key: "pool", step: step})
}

func (p *guestPlanner) compareHA() {
	g := p.have
	managed := g.Mark.Managed[mark.ManagedHA]
	if p.want.HA == nil && (!g.Mark.Managed.Has(mark.ManagedHA) || g.HA == nil) {
		return
	}
	p.next.Managed[mark.ManagedHA] = nil
	var step Step
	var target *HA
	if p.want.HA == nil {
		step = stepf(RemoveHA{On: On{g}}, "take %s out of HA", g)
	} else {
		target = &HA{State: p.wantedHAState(), Group: p.want.HA.Group}
		if g.HA != nil && target.Group == "" && len(managed) == 0 {
			target.Group = g.HA.Group
		} else if target.Group != "" || (g.HA != nil && g.HA.Group != "") {
			p.next.Managed[mark.ManagedHA] = []string{"group"}
		}
		step = stepf(SetHA{On: On{g}, HA: *target}, "set HA of %s to %s", g, target)
	}
	// An operation has HA keep its hands off, and a new guest is not to be
	// started before it is whole.
	if p.next.Operation != nil || (g.HA != nil && target != nil && *g.HA == *target) {
		return
	}
	p.change("ha", g.HA.String(), target.String(), status.Live, "")
	if target != nil && target.State == haStopped && g.Running && p.want.State == spec.Stopped {
		return // HA would cut the power at its timeout, so we stop the guest first.
	}
	p.edits = append(p.edits, edit{rank: rankPlacement, key: "ha", step: step})
}

func (p *guestPlanner) wantedHAState() string {
	if p.want.State == spec.Stopped {
		return cmp.Or(p.want.HA.State, haStopped)
	}
	return cmp.Or(p.want.HA.State, haStarted)
}

func (h *HA) String() string {
	switch {
	case h == nil:
		return ""
	case h.Group == "":
		return h.State
	}
	return strings.Join([]string{h.State, "in", h.Group}, " ")
}
