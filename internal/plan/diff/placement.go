package diff

import (
	"cmp"
	"fmt"
	"slices"

	"pve-operator/api/status"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/plan/caveat"
	"pve-operator/internal/plan/preflight"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// compareNode migrates a guest when its document names another node than
// before. A guest that someone else moved is followed, and moved only off a drained node.
func (p *builder) compareNode() {
	g, node := p.Have, p.Want.Node
	if sent := p.State.SentTo; sent == g.Node && sent != g.Mark.Home {
		p.Next.Home = sent // The move was ours, even if the document has named the old node again since.
	} else if p.IsWhole() {
		p.State.SentTo = ""
	}
	if home := p.State.AwayFrom; p.Intent.Placement.From == "" && (node != home || (g.Node == home && p.IsWhole())) {
		p.State.AwayFrom = ""
	}
	unplaced := p.Unplaced()
	if p.hold(unplaced.If(p.Next.Operation == nil)); node == g.Node || (node == p.Next.Home && !p.IsDrained(g.Node)) {
		p.Next.Home = node
		return
	} else if unplaced != nil {
		return
	}
	p.change("node", g.Node, node, p.cost(restartIf(g.IsContainer())), "migrated")
	for _, d := range g.OwnDisks() {
		if !p.IsShared(d.Volume) {
			p.note(caveat.Overcommit(&p.Context, d.Key, node, spec.Volume{Storage: d.Storage(), Size: d.Size}))
		}
	}
	renamed := func(id string) bool { return g.Owns(id) && !p.IsShared(id) }
	rank := rankPlacement
	if p.IsCreating() {
		rank = rankUnprotect // A new clone goes home before it gets anything that is tied to a node.
	}
	migrate := step.Run(step.Migrate{On: p.On(), Node: node}, "migrate %s to %s", g, node).Remembering(p.sending(node))
	p.queue(cmp.Or(preflight.Migration(&p.Context, node), p.Claimed(renamed), p.Unreachable(node)),
		edit{rank: rank, key: "node", offline: g.IsContainer(), step: migrate})
}

// sending records a migration before it begins. An undrain that does not see the guest away
// clears its placement, so the way back must not depend on that.
func (p *builder) sending(node string) func(*stored.GuestState) {
	placement := p.Intent.Placement
	return func(s *stored.GuestState) {
		if s.SentTo = node; node == placement.Refuge {
			s.AwayFrom = placement.Home
		}
	}
}

// comparePower only describes: the rollout takes the steps.
func (p *builder) comparePower() {
	// The notes outlast the store, and tell a scale-out from a guest that someone stopped.
	if p.Want.Replica.Spare || !p.MayRun() {
		p.Next.Spare = p.Want.Replica.Spare
	} else if p.Next.Spare && p.Want.State == "" && !p.Have.Running {
		p.change("state", string(spec.Stopped), string(spec.Running), status.Live, "scaled out")
	}
	have := spec.Stopped
	switch {
	case p.Have.IsTemplate():
		have = spec.Template
		p.hold(step.Each(p.Have.OwnDisks(), p.unconverted))
	case p.Have.Running:
		have = spec.Running
	}
	if want := p.Want.State; want != "" && want != have && (p.Next.Operation == nil || have == spec.Running) {
		p.change("state", string(have), string(want), status.Live, map[bool]string{true: "scaled in; it is kept"}[p.Want.Replica.Spare])
		p.hold(step.Refuse("state", status.Unsupported, "set state: template, or clone it", "%s is a template, which Proxmox cannot undo", p.Have).If(have == spec.Template))
	}
}

// unconverted waits for a template's disk that Proxmox failed to rename, of which no linked clone can be made.
func (p *Diff) unconverted(d cluster.Drive) *step.Outcome {
	g := p.Have
	storage, _ := p.Cluster.Storage(g.Node, d.Storage())
	return step.Wait(status.RootNeeded, fmt.Sprintf("as root on %s, run: qm template %d --disk %s", g.Node, g.VMID, d.Key),
		"%s is a template, but Proxmox did not convert %s", g, d.Volume).
		If(!g.IsContainer() && !d.IsUnused() && !d.IsBase() && d.Key != "tpmstate0" &&
			(storage.HoldsFiles() || slices.Contains([]string{"lvmthin", "zfspool", "rbd"}, storage.Plugin)))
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
	p.queue(preflight.Pool(&p.Context), edit{rank: rankPlacement, key: "pool", step: write})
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
		write = step.LeaveHA(g)
	} else {
		target = &cluster.HA{State: p.WantedHAState(), Group: p.Want.HA.Group}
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
	p.queue(preflight.MayChangeHA(&p.Context), edit{rank: rankPlacement, key: "ha", step: write})
}

// WantedHAState returns the state that the document, which has ha, asks of HA.
func (p *Diff) WantedHAState() string {
	if p.Want.State == spec.Stopped {
		return cmp.Or(p.Want.HA.State, cluster.HAStopped)
	}
	return cmp.Or(p.Want.HA.State, cluster.HAStarted)
}
