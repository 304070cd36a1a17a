package controller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"pve-operator/api/status"
	"pve-operator/internal/clock"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/placement"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// Placing is one round of choosing nodes. Whoever stores its result holds Intake throughout.
type Placing struct {
	Set     *spec.Set
	Drained []string
	// Intent returns a document's intent, as it is to be stored.
	Intent func(spec.Ref) stored.Intent
}

// Place returns the placements of some guests that differ from those in their intents.
func (c *Controller) Place(ctx context.Context, round Placing, refs []spec.Ref) (map[spec.Ref]stored.Placement, error) {
	changed := map[spec.Ref]stored.Placement{}
	load := sync.OnceValue(func() *placement.Load { return c.loadOf(round) })
	fit := fitter{Controller: c, round: round, misfits: map[fitKey]string{}, missing: map[string]string{}}
	for _, ref := range refs {
		if round.Set.Guests[ref] == nil || round.Intent(ref).Request.Leaves() {
			continue
		}
		g := c.placed(round, ref)
		next := g.Settled(round.Drained)
		if g.NeedsNode(round.Drained) {
			load().Put(g.Want, g.Have, "")
			next = g.Choose(load(), round.Drained, func(node string) string { return fit.misfit(ctx, g, node) })
			load().Put(g.Want, g.Have, placement.Guest{Want: g.Want, Have: g.Have, Placement: next}.Node(round.Drained))
		}
		if next != g.Placement {
			changed[ref] = next
		}
	}
	if ctx.Err() != nil {
		return nil, Unavailable(ctx.Err())
	}
	return changed, nil
}

func (c *Controller) placed(round Placing, ref spec.Ref) placement.Guest {
	want, known := round.Set.Guests[ref], c.state.Recall(ref)
	g := placement.Guest{Want: want, Placement: round.Intent(ref).Placement, Begun: known.VMID != 0}
	c.observer.View(func(view input.Cluster) {
		candidates := view.Marked(ref)
		if len(candidates) == 0 && !want.Among.IsZero() {
			// It is adopted where it is.
			if candidates = []*cluster.Guest{view.Guest(want.VMID)}; want.VMID == 0 {
				candidates = view.Named(cmp.Or(want.Settings[cluster.NameKey(want.Type())][option.Scalar], ref.Name))
			}
		}
		for _, have := range candidates {
			if have != nil && (have.Mark == nil || (have.HasRole(mark.RoleGuest) && have.Mark.Ref() == ref)) {
				g.Have = have
			}
		}
	})
	return g
}

func (c *Controller) loadOf(round Placing) *placement.Load {
	memory, nodes := map[string]option.Size{}, c.observer.Nodes()
	c.observer.View(func(view input.Cluster) {
		for _, name := range nodes {
			node, _ := view.Node(name)
			memory[name] = node.Memory
		}
	})
	load, ours := placement.NewLoad(memory), map[int]bool{}
	for ref, want := range round.Set.Guests {
		g := c.placed(round, ref)
		if load.Put(want, g.Have, g.Node(round.Drained)); g.Have != nil {
			ours[g.Have.VMID] = true
		}
	}
	for _, g := range c.observer.All() {
		if !ours[g.VMID] {
			load.AddForeign(g)
		}
	}
	return load
}

// fitter asks the planner whether guests fit on nodes. Replicas that are still
// to be made, and have nothing of their own, share its answers.
type fitter struct {
	*Controller
	round   Placing
	misfits map[fitKey]string
	missing map[string]string
}

type fitKey struct {
	ref  spec.Ref
	node string
}

func (f fitter) misfit(ctx context.Context, g placement.Guest, node string) string {
	key := fitKey{g.Want.Ref, node}
	if fleet := f.round.Set.Fleets[g.Want.Fleet()]; fleet != nil && g.Have == nil && fleet.Each[g.Want.Replica.Index] == nil {
		key.ref = fleet.Ref
	}
	if why, known := f.misfits[key]; known {
		return why
	}
	in := f.Input(g.Want.Ref, nil)
	in.Set, in.Drained, in.Intent, in.Attempts, in.Answers.Missing = f.round.Set, f.round.Drained, f.round.Intent(in.Ref), nil, f.missing
	p, _ := f.dryRun(ctx, &in, func(in input.Input) plan.Plan {
		return f.planWith(in, func(in input.Input) plan.Plan { return plan.Fit(in, node) })
	})
	if g.Have != nil && p.Reason == status.Unreachable {
		p.Message = "" // A read may fail because the guest is on its way already, and a migration asks again.
	}
	f.misfits[key] = p.Message
	return p.Message
}

// placeInterval is how often a guest without a node is tried again, since no event tells of a new bridge.
const placeInterval = time.Minute

// keepPlaced gives a node to each guest that has come to need one, until ctx ends.
func (c *Controller) keepPlaced(ctx context.Context) {
	for {
		c.state.Intake.Lock()
		_, err := c.PlaceAll(ctx, c.state.Drained())
		c.state.Intake.Unlock()
		if err != nil && ctx.Err() == nil {
			c.cfg.Log.Warn("cannot place the guests", "error", err)
		}
		if !clock.Sleep(ctx, c.cfg.Timing.Retry) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-c.placeSoon:
		case <-time.After(placeInterval):
		}
	}
}

// PlaceAll stores the drained nodes and each guest's placement. It returns the guests
// for which that changed. The caller holds Intake.
func (c *Controller) PlaceAll(ctx context.Context, drained []string) ([]spec.Ref, error) {
	placements, err := c.Place(ctx, Placing{Set: c.state.Set(), Drained: drained, Intent: c.state.Intent}, c.state.Refs())
	if err != nil {
		return nil, err
	}
	// The nodes come first: from them alone a later run gets to the same placements.
	if err := c.state.SetDrained(ctx, drained); err != nil {
		return nil, c.StoreFailed(err)
	}
	if len(placements) == 0 {
		return nil, nil
	}
	changed := map[spec.Ref]state.Entry{}
	for ref, next := range placements {
		e, _ := c.state.Entry(ref)
		e.Intent.Placement = next
		changed[ref] = e
	}
	if err := c.state.Commit(ctx, changed, nil, nil); err != nil {
		return nil, c.StoreFailed(err)
	}
	refs := slices.SortedFunc(maps.Keys(changed), state.CompareRefs)
	c.Wake(refs...)
	return refs, nil
}
