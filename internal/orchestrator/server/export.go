package server

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/cluster"
	"pve-operator/internal/export"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/controller"
	"pve-operator/internal/orchestrator/observer"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/spec"
)

func (s *Server) dump(ctx context.Context, request api.DumpRequest, _ nats.Header) (api.DocumentsReply, error) {
	var reply api.DocumentsReply
	if backlog, err := s.awaitUrgently(ctx); err != nil {
		return reply, err
	} else if backlog {
		reply.Notes = []string{api.Backlog + ", and are left out"}
	}
	var documents []*spec.Document
	stored, unused := s.state.Documents(), sync.OnceValue(s.state.Departing)
	isGone := func(ref spec.Ref) bool {
		e, exists := s.state.Entry(ref)
		return !exists || (e.Intent.Request.Leaves() && !e.Again && (state.IsPlanned(ref) || slices.Contains(unused(), ref)))
	}
	for _, ref := range slices.SortedFunc(maps.Keys(stored), state.CompareRefs) {
		if isGone(ref) || stored[ref].IsReplica() || stored[ref].IsTest() {
			continue
		}
		redacted := stored[ref].Redacted()
		if !redacted.Equal(stored[ref]) {
			reply.Notes = append(reply.Notes, fmt.Sprintf("the %s of %s is hidden; applying this dump leaves it as it is", cmp.Or(map[spec.Kind]string{spec.KindNotifier: "url"}[ref.Kind], "password"), ref))
		}
		if !request.Snippets {
			var hidden []string
			if redacted, hidden = export.WithoutCredentials(redacted); len(hidden) > 0 {
				reply.Notes = append(reply.Notes, fmt.Sprintf("the snippets of %s that hold a password, its hash or a key are hidden (%s); an empty store needs them, from: pvectl dump --snippets",
					ref, strings.Join(hidden, ", ")))
			}
		}
		documents = append(documents, redacted.WithoutAfter(isGone))
	}
	reply.YAML = spec.YAML(documents...)
	return reply, nil
}

func (s *Server) export(ctx context.Context, request api.ExportRequest, _ nats.Header) (api.DocumentsReply, error) {
	var reply api.DocumentsReply
	if request.All == (len(request.VMIDs) > 0) {
		return reply, api.Errorf(api.CodeInvalid, "give some vmids, or ask for all")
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
			return reply, api.Errorf(api.CodeUnavailable, "guest %d cannot be read; check its node, and that the token has VM.Audit on it", vmid)
		case g == nil:
			return reply, api.Errorf(api.CodeNotFound, "there is no guest %d", vmid)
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
	var notes []string
	site.RawLXC, notes = s.readRawLXC(ctx, guests)
	documents, leftOut := export.Documents(guests, site)
	notes = append(notes, leftOut...)
	if unread := s.observer.Unread(); request.All && len(unread) > 0 {
		notes = append(notes, fmt.Sprintf("%d guests are left out, since their nodes do not answer; the first is %d", len(unread), unread[0]))
	}
	return api.DocumentsReply{YAML: spec.YAML(documents...), Notes: notes}, nil
}

// readRawLXC reads the lxc.* lines, which are in no config that the observer has.
func (s *Server) readRawLXC(ctx context.Context, guests []*cluster.Guest) (lines map[int][]string, notes []string) {
	lines = map[int][]string{}
	for _, g := range guests {
		if !g.IsContainer() || g.Mark != nil && g.Mark.Role != mark.RoleGuest {
			continue
		}
		var err error
		if lines[g.VMID], err = s.client.RawLXC(ctx, observer.AddressOf(g)); err != nil {
			notes = append(notes, fmt.Sprintf("%s: any raw lxc.* lines that it has are left out, and could not be read: %v", g, err))
		}
	}
	return lines, notes
}
