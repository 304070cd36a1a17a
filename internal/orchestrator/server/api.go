package server

import (
	"context"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/bus"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/metrics"
	"pve-operator/internal/spec"
)

func (s *Server) get(ctx context.Context, request bus.GetRequest, _ nats.Header) (bus.GetReply, error) {
	backlog, err := s.overtake(ctx)
	reply := bus.GetReply{Paused: s.state.AllPaused(), Drained: s.state.Drained(), Backlog: backlog}
	switch word := strings.TrimSuffix(strings.ToLower(request.Kind), "s"); {
	case word == bus.KindFile:
		reply.Files = slices.DeleteFunc(s.catalog.Files(), func(file bus.FileStatus) bool {
			return request.Name != "" && file.Volume != request.Name && !strings.HasSuffix(file.Volume, "/"+request.Name)
		})
		return reply, nil
	case word == bus.KindVolume:
		reply.Volumes = slices.DeleteFunc(append(s.idleVolumes(), s.controller.Leaks(ctx)...), func(volume bus.DetachedVolume) bool { return request.Name != "" && volume.Volume != request.Name })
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
	if s.controller.HasObserved() && (kind == "" || kind == spec.KindImage || len(s.state.Set().Fleets) > 0) {
		s.controller.SumUp()
	}
	if request.Name == "" {
		reply.Resources = slices.DeleteFunc(s.state.List(kind), func(r bus.Resource) bool { return request.Set != "" && r.Status.Set != request.Set })
		reply.Undocumented = slices.DeleteFunc(s.Undocumented(), func(u bus.Undocumented) bool {
			return (kind != "" && u.Kind != kind) || (request.Set != "" && u.Set != request.Set)
		})
		return reply, nil
	}
	ref := spec.Ref{Kind: kind, Name: strings.ToLower(request.Name)}
	described, found := s.state.Get(ref)
	if !found {
		return reply, unlessBacklog(backlog, s.notStored(ref))
	}
	reply.Resources = []bus.Resource{described}
	return reply, nil
}

// Undocumented returns the guests and Disks that bear our mark and have no document, by vmid.
func (s *Server) Undocumented() (found []bus.Undocumented) {
	for _, g := range s.observer.All() {
		m := g.Mark
		if m != nil && (m.Role == mark.RoleGuest || (m.Role == mark.RoleHolder && m.Kind == spec.KindDisk)) && s.state.Resource(m.Ref()) == nil {
			found = append(found, bus.Undocumented{Ref: m.Ref(), VMID: g.VMID, Node: g.Node, Set: m.Set})
		}
	}
	return found
}

// notStored is notFound, with the way back if a guest bears the document's mark.
func (s *Server) notStored(ref spec.Ref) error {
	if marked := slices.DeleteFunc(s.Undocumented(), func(u bus.Undocumented) bool { return u.Ref != ref }); len(marked) > 0 {
		return bus.Errorf(bus.CodeNotFound, "%s; %s", bus.DescribeUndocumented(marked), bus.UndocumentedNext)
	}
	return notFound(ref)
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

// Snapshot returns what the metrics show.
func (s *Server) Snapshot() metrics.Snapshot {
	return metrics.Snapshot{
		Resources: slices.DeleteFunc(s.state.List(""), func(r bus.Resource) bool { return r.Status.Replicas != nil }),
		Volumes:   s.idleVolumes(), Agents: s.catalog.Agents(),
		QueueDepth: s.controller.QueueDepth(), PausedAll: s.state.AllPaused(), TokenExpires: s.controller.TokenExpires(),
	}
}
