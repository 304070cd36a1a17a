package orchestrator

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/bus"
	"pve-operator/internal/orchestrator/metrics"
	"pve-operator/internal/plan/input"
	"pve-operator/internal/plan/volume"
	"pve-operator/internal/pve"
	"pve-operator/internal/spec"
)

// The requests that only read. intake.go has apply and plan, and commands.go the rest.

func (l *leader) handlers() map[bus.Verb]bus.Handler {
	handlers := map[bus.Verb]bus.Handler{
		bus.VerbGet:    bus.JSON(l.get),
		bus.VerbApply:  l.onceObserved(l.serveApply),
		bus.VerbPlan:   l.onceObserved(l.servePlan),
		bus.VerbExport: l.onceObserved(bus.JSON(l.export)),
		bus.VerbDump:   l.onceObserved(bus.JSON(l.dump)),
		bus.VerbEvents: bus.JSON(func(ctx context.Context, request bus.EventsRequest, _ nats.Header) (bus.EventsReply, error) {
			_ = l.store.History().Flush(ctx) // Events fails too, if this did.
			return l.store.History().Events(ctx, request)
		}),
		bus.VerbPush: bus.JSON(func(ctx context.Context, request bus.PushRequest, _ nats.Header) (bus.PushReply, error) {
			return l.catalog.Push(ctx, request)
		}),
	}
	for verb := range commands {
		handlers[verb] = l.onceObserved(bus.JSON(func(ctx context.Context, request bus.ActionRequest, header nats.Header) (bus.ActionReply, error) {
			return l.command(ctx, verb, request, l.cfg.Asker(header))
		}))
	}
	if l.cfg.Handlers != nil {
		maps.Copy(handlers, l.cfg.Handlers(l.client, l.catalog))
	}
	return handlers
}

// How long a request waits for our first look at Proxmox, and for the inbox.
const (
	startPatience = 8 * time.Second
	drainPatience = 30 * time.Second
)

// awaitObserved also lets a request see all that was published before it.
func (l *leader) awaitObserved(ctx context.Context) error {
	select {
	case <-l.observed:
	case <-ctx.Done():
		return bus.Errorf(bus.CodeUnavailable, "the orchestrator is stopping; try again")
	case <-time.After(startPatience):
		return bus.Errorf(bus.CodeUnavailable, "the orchestrator has not finished its first look at Proxmox; try again, or see: pvectl doctor")
	}
	ctx, cancel := context.WithTimeout(ctx, drainPatience)
	defer cancel()
	if err := l.store.Inbox().Drain(ctx); err != nil {
		return bus.Errorf(bus.CodeUnavailable, "documents that were published earlier have not been judged yet (%v); try again", err)
	}
	return nil
}

func (l *leader) onceObserved(handler bus.Handler) bus.Handler {
	return func(ctx context.Context, request bus.Request) ([]byte, error) {
		if err := l.awaitObserved(ctx); err != nil {
			return nil, err
		}
		return handler(ctx, request)
	}
}

func (l *leader) get(ctx context.Context, request bus.GetRequest, _ nats.Header) (bus.GetReply, error) {
	err := l.awaitObserved(ctx)
	reply := bus.GetReply{Paused: l.state.allPaused()}
	switch word := strings.TrimSuffix(strings.ToLower(request.Kind), "s"); {
	case word == bus.KindFile:
		reply.Files = slices.DeleteFunc(l.catalog.Files(), func(file bus.FileStatus) bool {
			return request.Name != "" && file.Volume != request.Name && !strings.HasSuffix(file.Volume, "/"+request.Name)
		})
		return reply, nil
	case word == bus.KindVolume:
		reply.Volumes = slices.DeleteFunc(l.idleVolumes(), func(volume bus.DetachedVolume) bool { return request.Name != "" && volume.Volume != request.Name })
		return reply, err
	case word == "" && request.Name != "":
		return reply, bus.Errorf(bus.CodeInvalid, "the name %q needs a kind beside it", request.Name)
	}

	// Before the first look each status says that it is not known yet, which is an answer.
	var kind spec.Kind
	if request.Kind != "" {
		if kind, err = parseKind(request.Kind); err != nil {
			return reply, err
		}
	}
	if l.hasObserved() && (kind == "" || kind == spec.KindImage) {
		l.sumUp()
	}
	if request.Name == "" {
		reply.Resources = l.state.list(kind)
		return reply, nil
	}
	ref := spec.Ref{Kind: kind, Name: strings.ToLower(request.Name)}
	l.state.mu.RLock()
	defer l.state.mu.RUnlock()
	r := l.state.resources[ref]
	if r == nil {
		return reply, notFound(ref)
	}
	described := l.state.describe(r)
	described.Document = r.document.Brief().JSON()
	reply.Resources = []bus.Resource{described}
	return reply, nil
}

func parseKind(word string) (spec.Kind, error) {
	kind, err := spec.ParseKind(word)
	if err != nil {
		return "", bus.Errorf(bus.CodeInvalid, "%v", err)
	}
	return kind, nil
}

func notFound(ref spec.Ref) error {
	return bus.Errorf(bus.CodeNotFound, "there is no %s; see: pvectl get %s", ref, ref.Kind.Word())
}

// list returns the resources of one kind, or with "" all, in order.
func (s *state) list(kind spec.Kind) []bus.Resource {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var chosen []*resource
	for ref, r := range s.resources {
		if kind == "" || ref.Kind == kind {
			chosen = append(chosen, r)
		}
	}
	slices.SortFunc(chosen, func(a, b *resource) int { return compareRefs(a.ref, b.ref) })
	resources := make([]bus.Resource, len(chosen))
	for i, r := range chosen {
		resources[i] = s.describe(r)
	}
	return resources
}

func (l *leader) detached() []bus.DetachedVolume {
	var volumes []bus.DetachedVolume
	for _, g := range l.observer.All() {
		if g.Mark == nil {
			continue
		}
		for _, d := range volume.DetachedIn(g, l.state.recall(g.Mark.Ref())) {
			volumes = append(volumes, bus.DetachedVolume{
				Volume: d.Volume, Node: g.Node, VMID: g.VMID, Guest: g.Mark.Ref().String(), Name: d.Name, SizeBytes: int64(d.Size), Why: d.Why,
			})
		}
	}
	return volumes
}

func (l *leader) snapshot() metrics.Snapshot {
	snapshot := metrics.Snapshot{
		Resources: l.state.list(""), Volumes: l.idleVolumes(), Agents: l.catalog.Agents(),
		QueueDepth: l.queue.depth() + l.slots.Waiting(), PausedAll: l.state.allPaused(),
	}
	l.state.mu.RLock()
	defer l.state.mu.RUnlock()
	snapshot.TokenExpires = l.state.tokenExpires
	return snapshot
}

// lookAfresh lists the cluster and reads some guests, for a person who has just
// changed them. A guest that cannot be read stays as it was last seen.
func (l *leader) lookAfresh(ctx context.Context, vmids []int) error {
	if err := l.observer.CatchUp(ctx); err != nil {
		return unavailable(err)
	}
	var guests []pve.Address
	l.observer.View(func(view input.Cluster) {
		for _, vmid := range vmids {
			if g := view.Guest(vmid); g != nil && view.Online(g.Node) {
				guests = append(guests, pve.Address{VMID: vmid})
			}
		}
	})
	_ = l.observer.RefreshAll(ctx, guests)
	return nil
}

func unavailable(err error) error {
	return bus.Errorf(bus.CodeUnavailable, "Proxmox cannot be read, so nothing was done: %v", err)
}
