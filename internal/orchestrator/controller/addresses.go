package controller

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"pve-operator/internal/clock"
	"pve-operator/internal/cluster"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/health"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/orchestrator/pace"
	"pve-operator/internal/plan"
	"pve-operator/internal/plan/step"
	"pve-operator/internal/plan/stored"
	"pve-operator/internal/spec"
)

// A guest is asked for its addresses when it comes to rest after a start or a change
// of its NICs. After that only the sweep asks, which all guests share.

// askAgainAfter are the pauses while a guest that has just started has no address, as before its DHCP lease.
var askAgainAfter = []time.Duration{2 * time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second}

// asking says when a guest is to be asked next, or holds the zero time.
type asking struct {
	at    time.Time
	tries int
}

// learnAddresses returns the plan with the guest's addresses in its state, asking for them if that is due.
func (p *pass) learnAddresses(ctx context.Context, next plan.Plan) plan.Plan {
	g, w := next.Guest, &p.work.asking
	if p.awaitsTurnToAsk = false; g == nil || !g.HasRole(mark.RoleGuest) {
		return next
	}
	if _, changed := p.readdressed.LoadAndDelete(p.Ref); changed || !g.Running {
		*w = asking{at: time.Now()}
	}
	if next.Step != nil || next.Operating {
		p.starts = p.starts || next.Operating || !g.Running
		p.askers.Release(p.Ref)
		return next
	}
	if !g.ReportsAddresses() {
		next.State.Addresses = stored.Addresses{}
		return next
	}
	switch known := next.State.Addresses.Network; {
	case known == stored.NetworkOf(g):
	case known != "" || p.starts:
		*w, next.State.Addresses = asking{at: time.Now()}, stored.Addresses{}
	case w.at.IsZero(): // It was found running, so no lease is on its way.
		*w = asking{at: time.Now(), tries: len(askAgainAfter)}
	}
	if !w.at.IsZero() && !time.Now().Before(w.at) {
		// A guest that we have started has its addresses by the time that it is Ready.
		if p.awaitsTurnToAsk = !p.starts && !p.askers.Take(p.Ref, pace.Place{Node: g.Node}); p.awaitsTurnToAsk {
			return next
		}
		back := p.queue.aside()
		reported, _ := p.askAddresses(ctx, g) // Without an answer, its static ones stand.
		back()
		next.State.Addresses = stored.Addresses{Network: stored.NetworkOf(g), Reported: reported}
		if w.at = (time.Time{}); len(reported) == 0 && w.tries < len(askAgainAfter) {
			*w = asking{at: time.Now().Add(askAgainAfter[w.tries]), tries: w.tries + 1}
		}
	}
	next.Wake = step.Earlier(next.Wake, w.at)
	return next
}

func (c *Controller) askAddresses(ctx context.Context, g *cluster.Guest) ([]netip.Addr, error) {
	return health.Addresses(ctx, c.client, observer.AddressOf(g), g.MACs(), g.StaticIPs())
}

// addressesForHook asks afresh, since a hook may put the guest into a load balancer.
func (p *pass) addressesForHook(ctx context.Context, g *cluster.Guest) string {
	known := p.state.Recall(p.Ref).Addresses
	if g.ReportsAddresses() {
		if reported, _ := p.askAddresses(ctx, g); len(reported) > 0 {
			known.Reported = reported
		}
	}
	var words []string
	for _, addr := range known.Of(g) {
		words = append(words, addr.String())
	}
	return strings.Join(words, " ")
}

// sweepAddresses asks one guest at a time, and has those reconciled whose answer is news.
// With the observer's 24 requests a minute, its 4 stay within an idle cluster's 30.
func (c *Controller) sweepAddresses(ctx context.Context) {
	pause := c.cfg.Timing.Sweep * 5 / 2
	var round []spec.Ref
	for clock.Sleep(ctx, pause) {
		if len(round) == 0 {
			round = c.state.Refs()
			// Those without a static address come first, since theirs can change.
			slices.SortStableFunc(round, c.byStaticIPs(round))
		}
		for asked := false; !asked && len(round) > 0; round = round[1:] {
			asked = c.recheckAddresses(ctx, round[0])
		}
	}
}

func (c *Controller) byStaticIPs(refs []spec.Ref) func(a, b spec.Ref) int {
	static := map[spec.Ref]int{}
	for _, ref := range refs {
		if g := c.observer.Guest(c.state.Recall(ref).VMID); g != nil {
			static[ref] = min(len(g.StaticIPs()), 1)
		}
	}
	return func(a, b spec.Ref) int { return static[a] - static[b] }
}

// recheckAddresses reports whether there was a guest to ask.
func (c *Controller) recheckAddresses(ctx context.Context, ref spec.Ref) bool {
	known := c.state.Recall(ref)
	g := c.observer.Guest(known.VMID)
	if g == nil || !g.HasRole(mark.RoleGuest) || g.Mark.Operation != nil || !g.ReportsAddresses() {
		return false
	}
	if reported, err := c.askAddresses(ctx, g); err == nil && !slices.Equal(reported, known.Addresses.Reported) {
		c.readdressed.Store(ref, true)
		c.queue.wake(ref)
	}
	return true
}
