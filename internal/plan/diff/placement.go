package diff

import (
	"cmp"

	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
	"pve-operator/internal/status"
)

// compareNode migrates a guest when its document names another node than
// before. A guest that someone else moved is followed, never moved back.
func (p *builder) compareNode() {
	g, node := p.Have, p.Want.Node
	if node == p.Next.Home || node == g.Node {
		p.Next.Home = node
		return
	}
	p.change("node", g.Node, node, p.cost(restartIf(g.IsContainer())), "migrated")
	renamed := func(id string) bool { return g.Owns(id) && !p.IsShared(id) }
	rank := rankPlacement
	if p.IsCreating() {
		rank = rankUnprotect // A new clone goes home before it gets anything that is tied to a node.
	}
	p.queue(cmp.Or(p.pinnedToNode(node), p.Claimed(renamed), p.Unreachable(node)),
		edit{rank: rank, key: "node", offline: g.IsContainer(), step: step.Run(step.Migrate{On: p.On(), Node: node}, "migrate %s to %s", g, node)})
}

func (p *Diff) pinnedToNode(node string) *step.Outcome {
	g, stay := p.Have, "keep node: "+p.Next.Home
	if !p.Cluster.HasNode(node) {
		return step.Refuse("node", status.Unsupported, "correct it", "the cluster has no node %q", node)
	}
	return step.Each(g.Drives(), func(d cluster.Drive) *step.Outcome {
		switch storage, known := p.Cluster.Storage(g.Node, d.Storage()); {
		case option.IsPath(d.Volume) && d.Value["shared"] != "1":
			return step.Refuse("node", status.Unsupported, stay+", or remove it", "%s is a path on %s, so the guest cannot migrate", d.Key, g.Node)
		case !known || storage.Shared:
			return nil
		case d.IsCDROM():
			return step.Refuse("node", status.Unsupported, stay+", or empty the drive", "%s holds a local ISO, so the guest cannot migrate", d.Key)
		case !g.Owns(d.Volume):
			return step.Refuse("node", status.Unsupported, stay+", or detach it", "%s holds a local volume that is not the guest's own, so it cannot migrate", d.Key)
		}
		return cmp.Or(p.InUse(d.Volume, g), p.Unusable(g.Type, node, d.Storage(), d.Size).If(p.Cluster.Online(node)))
	})
}

// comparePower only describes: the rollout takes the steps.
func (p *builder) comparePower() {
	have := spec.Stopped
	switch {
	case p.Have.IsTemplate():
		have = spec.Template
	case p.Have.Running:
		have = spec.Running
	}
	if want := p.Want.State; want != "" && want != have && p.Next.Operation == nil {
		p.change("state", string(have), string(want), status.Live, "")
		p.hold(step.Refuse("state", status.Unsupported, "set state: template, or clone it", "%s is a template, which Proxmox cannot undo", p.Have).If(have == spec.Template))
	}
}

func (p *builder) comparePool() {
	g, pool := p.Have, p.Want.Pool
	if pool == "" && (!g.Mark.Managed.Has(mark.ManagedPool) || g.Pool == "") {
		return
	}
	p.Next.Managed[mark.ManagedPool] = nil
	if g.Pool == pool {
		return
	}
	p.change("pool", g.Pool, pool, status.Live, "")
	write := step.Run(step.SetPool{On: p.On(), Pool: pool}, "put %s in pool %s", g, pool)
	if pool == "" {
		write = step.Run(step.SetPool{On: p.On()}, "take %s out of pool %s", g, g.Pool)
	}
	p.edits = append(p.edits, edit{rank: rankPlacement, key: "pool", step: write})
}

func (p *builder) compareHA() {
	g := p.Have
	managed := g.Mark.Managed[mark.ManagedHA]
	if p.Want.HA == nil && (!g.Mark.Managed.Has(mark.ManagedHA) || g.HA == nil) {
		return
	}
	p.Next.Managed[mark.ManagedHA] = nil
	var write *step.Outcome
	var target *cluster.HA
	if p.Want.HA == nil {
		write = step.Run(step.RemoveHA{On: p.On()}, "take %s out of HA", g)
	} else {
		target = &cluster.HA{State: p.wantedHAState(), Group: p.Want.HA.Group}
		if g.HA != nil && target.Group == "" && len(managed) == 0 {
			target.Group = g.HA.Group
		} else if target.Group != "" || (g.HA != nil && g.HA.Group != "") {
			p.Next.Managed[mark.ManagedHA] = []string{"group"}
		}
		write = step.Run(step.SetHA{On: p.On(), HA: *target}, "set HA of %s to %s", g, target)
	}
	// An operation has HA keep its hands off, and a new guest is not to be
	// started before it is whole.
	if p.Next.Operation != nil || (g.HA != nil && target != nil && *g.HA == *target) {
		return
	}
	p.change("ha", g.HA.String(), target.String(), status.Live, "")
	if target != nil && target.State == cluster.HAStopped && g.Running && p.Want.State == spec.Stopped {
		return // HA would cut the power at its timeout, so we stop the guest first.
	}
	p.edits = append(p.edits, edit{rank: rankPlacement, key: "ha", step: write})
}

func (p *Diff) wantedHAState() string {
	if p.Want.State == spec.Stopped {
		return cmp.Or(p.Want.HA.State, cluster.HAStopped)
	}
	return cmp.Or(p.Want.HA.State, cluster.HAStarted)
}
