package server

import (
	"context"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/metrics"
	"pve-operator/internal/spec"
)

func (s *Server) get(ctx context.Context, request api.GetRequest, _ nats.Header) (api.GetReply, error) {
	backlog, err := s.awaitUrgently(ctx)
	reply := api.GetReply{Paused: s.state.AllPaused(), Drained: s.state.Drained(), Backlog: backlog}
	switch word := strings.TrimSuffix(strings.ToLower(request.Kind), "s"); {
	case word == api.KindFile:
		reply.Files = slices.DeleteFunc(s.catalog.Files(), func(file api.FileStatus) bool {
			return request.Name != "" && file.Volume != request.Name && !strings.HasSuffix(file.Volume, "/"+request.Name)
		})
		return reply, nil
	case word == api.KindVolume:
		reply.Volumes = slices.DeleteFunc(append(s.idleVolumes(), s.controller.Leaks(ctx)...), func(volume api.DetachedVolume) bool { return request.Name != "" && volume.Volume != request.Name })
		return reply, err
	case word == "" && request.Name != "":
		return reply, api.Errorf(api.CodeInvalid, "the name %q needs a kind beside it", request.Name)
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
		reply.Resources = slices.DeleteFunc(s.state.List(kind), func(r api.Resource) bool { return request.Set != "" && r.Status.Set != request.Set })
		reply.Undocumented = slices.DeleteFunc(s.Undocumented(), func(u api.Undocumented) bool {
			return (kind != "" && u.Kind != kind) || (request.Set != "" && u.Set != request.Set)
		})
		return reply, nil
	}
	ref := spec.Ref{Kind: kind, Name: strings.ToLower(request.Name)}
	described, found := s.state.Get(ref)
	if !found {
		return reply, unlessBacklog(backlog, s.notStored(ref))
	}
	reply.Resources = []api.Resource{described}
	return reply, nil
}

// Undocumented returns the guests and Disks that bear our mark and have no document, by vmid.
func (s *Server) Undocumented() (found []api.Undocumented) {
	for _, g := range s.observer.All() {
		m := g.Mark
		if m != nil && (m.Role == mark.RoleGuest || (m.Role == mark.RoleHolder && m.Kind == spec.KindDisk)) && s.state.Resource(m.Ref()) == nil {
			found = append(found, api.Undocumented{Ref: m.Ref(), VMID: g.VMID, Node: g.Node, Set: m.Set})
		}
	}
	return found
}

// notStored is notFound, with the way back if a guest bears the document's mark.
func (s *Server) notStored(ref spec.Ref) error {
	if marked := slices.DeleteFunc(s.Undocumented(), func(u api.Undocumented) bool { return u.Ref != ref }); len(marked) > 0 {
		return api.Errorf(api.CodeNotFound, "%s; %s", api.DescribeUndocumented(marked), api.UndocumentedNext)
	}
	return notFound(ref)
}

func parseKind(word string) (spec.Kind, error) {
	kind, err := spec.ParseKind(word)
	if err != nil {
		return "", api.Errorf(api.CodeInvalid, "%v", err)
	}
	return kind, nil
}

func notFound(ref spec.Ref) error {
	return api.Errorf(api.CodeNotFound, "there is no %s; see: pvectl get %s", ref, ref.Kind.Word())
}

// Snapshot returns what the metrics show.
func (s *Server) Snapshot() metrics.Snapshot {
	return metrics.Snapshot{
		Resources: slices.DeleteFunc(s.state.List(""), func(r api.Resource) bool { return r.Status.Replicas != nil }),
		Volumes:   s.idleVolumes(), Agents: s.catalog.Agents(),
		QueueDepth: s.controller.QueueDepth(), PausedAll: s.state.AllPaused(), TokenExpires: s.controller.TokenExpires(),
	}
}
