package orchestrator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/bus"
	"pve-operator/internal/export"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/metrics"
	"pve-operator/internal/plan"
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

// startPatience is how long a request waits for our first look at Proxmox.
const startPatience = 8 * time.Second

// awaitObserved also lets a request see all that was published before it.
func (l *leader) awaitObserved(ctx context.Context) error {
	timer := time.NewTimer(startPatience)
	defer timer.Stop()
	select {
	case <-l.observed:
		return l.store.Inbox().Drain(ctx)
	case <-ctx.Done():
	case <-timer.C:
	}
	return bus.Errorf(bus.CodeUnavailable, "the orchestrator has not finished its first look at Proxmox; try again, or see: pvectl doctor")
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
		reply.Volumes = slices.DeleteFunc(l.detached(), func(volume bus.DetachedVolume) bool { return request.Name != "" && volume.Volume != request.Name })
		return reply, err
	case word == "" && request.Name != "":
		return reply, bus.Errorf(bus.CodeInvalid, "the name %q needs a kind beside it", request.Name)
	}

	var kind spec.Kind
	if request.Kind != "" {
		if kind, err = parseKind(request.Kind); err != nil {
			return reply, err
		}
	}
	if err == nil && (kind == "" || kind == spec.KindImage) {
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
	refs := s.refs()
	s.mu.RLock()
	defer s.mu.RUnlock()
	resources := make([]bus.Resource, 0, len(refs))
	for _, ref := range refs {
		if r := s.resources[ref]; r != nil && (kind == "" || ref.Kind == kind) {
			resources = append(resources, s.describe(r))
		}
	}
	return resources
}

func (l *leader) detached() []bus.DetachedVolume {
	var volumes []bus.DetachedVolume
	for _, g := range l.observer.All() {
		for _, d := range plan.DetachedIn(g) {
			volumes = append(volumes, bus.DetachedVolume{
				Volume: d.Volume, Node: g.Node, VMID: g.VMID, Guest: g.Mark.Ref().String(), Name: d.Name, SizeBytes: int64(d.Size), Why: d.Why,
			})
		}
	}
	return volumes
}

func (l *leader) snapshot() metrics.Snapshot {
	snapshot := metrics.Snapshot{
		Resources: l.state.list(""), Volumes: l.detached(), Agents: l.catalog.Agents(),
		QueueDepth: l.queue.depth() + l.slots.Waiting(), PausedAll: l.state.allPaused(),
	}
	l.state.mu.RLock()
	defer l.state.mu.RUnlock()
	snapshot.TokenExpires = l.state.tokenExpires
	return snapshot
}

func (l *leader) dump(context.Context, struct{}, nats.Header) (bus.DocumentsReply, error) {
	var reply bus.DocumentsReply
	var documents []*spec.Document
	stored := l.state.documents()
	for _, ref := range slices.SortedFunc(maps.Keys(stored), compareRefs) {
		if e, _ := l.state.entry(ref); e.intent.Request.Leaves() && !e.again {
			continue
		}
		redacted := stored[ref].Redacted()
		if !redacted.Equal(stored[ref]) {
			reply.Notes = append(reply.Notes, fmt.Sprintf("the password of %s is hidden; applying this dump leaves it as it is", ref))
		}
		documents = append(documents, redacted)
	}
	reply.YAML = spec.YAML(documents...)
	return reply, nil
}

func (l *leader) export(ctx context.Context, request bus.ExportRequest, _ nats.Header) (bus.DocumentsReply, error) {
	var reply bus.DocumentsReply
	if request.All == (len(request.VMIDs) > 0) {
		return reply, bus.Errorf(bus.CodeInvalid, "give some vmids, or ask for all")
	}
	if err := l.lookAfresh(ctx, request.VMIDs); err != nil {
		return reply, err
	}
	if err := l.observer.ReadHA(ctx); err != nil {
		return reply, unavailable(err)
	}
	for _, vmid := range request.VMIDs {
		switch g := l.observer.Guest(vmid); {
		case g == nil && l.observer.Taken(vmid):
			return reply, bus.Errorf(bus.CodeUnavailable, "guest %d cannot be read; check its node, and that the token has VM.Audit on it", vmid)
		case g == nil:
			return reply, bus.Errorf(bus.CodeNotFound, "there is no guest %d", vmid)
		}
	}

	cluster := export.Cluster{Installation: l.cfg.Installation, Names: map[int]string{}, Stored: l.state.documents()}
	var guests []export.Guest
	for _, g := range l.observer.All() {
		cluster.Names[g.VMID] = g.Name()
		if request.All || slices.Contains(request.VMIDs, g.VMID) {
			guests = append(guests, exported(g))
		}
	}
	documents, notes := export.Documents(guests, cluster)
	if unread := l.observer.Unread(); request.All && len(unread) > 0 {
		notes = append(notes, fmt.Sprintf("%d guests are left out, since their nodes do not answer; the first is %d", len(unread), unread[0]))
	}
	return bus.DocumentsReply{YAML: spec.YAML(documents...), Notes: notes}, nil
}

func exported(g *plan.Guest) export.Guest {
	config := maps.Clone(g.Config)
	if notes := mark.Join(g.Notes, g.Mark); notes != "" {
		config["description"] = notes
	}
	guest := export.Guest{VMID: g.VMID, Node: g.Node, Type: g.Type, Config: config, Pool: g.Pool,
		Pending: slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(g.Deleted), maps.Keys(g.Pending))))}
	if g.HA != nil {
		guest.HA = &spec.HA{State: g.HA.State, Group: g.HA.Group}
	}
	return guest
}

// lookAfresh lists the cluster and reads some guests, for a person who has just
// changed them. A guest that cannot be read stays as it was last seen.
func (l *leader) lookAfresh(ctx context.Context, vmids []int) error {
	if err := l.observer.CatchUp(ctx); err != nil {
		return unavailable(err)
	}
	var guests []pve.Address
	l.observer.View(func(cluster plan.Cluster) {
		for _, vmid := range vmids {
			if g := cluster.Guest(vmid); g != nil && cluster.Online(g.Node) {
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
