package server

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"

	"pve-operator/internal/bus"
	"pve-operator/internal/cluster"
	"pve-operator/internal/export"
	"pve-operator/internal/orchestrator/controller"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/spec"
)

func (s *Server) dump(context.Context, struct{}, nats.Header) (bus.DocumentsReply, error) {
	var reply bus.DocumentsReply
	var documents []*spec.Document
	stored := s.state.Documents()
	for _, ref := range slices.SortedFunc(maps.Keys(stored), state.CompareRefs) {
		if e, _ := s.state.Entry(ref); e.Intent.Request.Leaves() && !e.Again {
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

func (s *Server) export(ctx context.Context, request bus.ExportRequest, _ nats.Header) (bus.DocumentsReply, error) {
	var reply bus.DocumentsReply
	if request.All == (len(request.VMIDs) > 0) {
		return reply, bus.Errorf(bus.CodeInvalid, "give some vmids, or ask for all")
	}
	if err := s.lookAfresh(ctx, request.VMIDs); err != nil {
		return reply, err
	}
	if err := s.observer.ReadHA(ctx); err != nil {
		return reply, controller.Unavailable(err)
	}
	for _, vmid := range request.VMIDs {
		switch g := s.observer.Guest(vmid); {
		case g == nil && s.observer.Taken(vmid):
			return reply, bus.Errorf(bus.CodeUnavailable, "guest %d cannot be read; check its node, and that the token has VM.Audit on it", vmid)
		case g == nil:
			return reply, bus.Errorf(bus.CodeNotFound, "there is no guest %d", vmid)
		}
	}

	site := export.Cluster{Names: map[int]string{}, Stored: s.state.Documents()}
	var guests []*cluster.Guest
	for _, g := range s.observer.All() {
		site.Names[g.VMID] = g.Name()
		if request.All || slices.Contains(request.VMIDs, g.VMID) {
			guests = append(guests, g)
		}
	}
	documents, notes := export.Documents(guests, site)
	if unread := s.observer.Unread(); request.All && len(unread) > 0 {
		notes = append(notes, fmt.Sprintf("%d guests are left out, since their nodes do not answer; the first is %d", len(unread), unread[0]))
	}
	return bus.DocumentsReply{YAML: spec.YAML(documents...), Notes: notes}, nil
}
