package server

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/bus"
	"pve-operator/internal/mark"
	"pve-operator/internal/orchestrator/controller"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/spec"
)

// drain adds a node to the drained ones, or with VerbUndrain takes it out. Guests' plans do the rest.
func (s *Server) drain(ctx context.Context, verb api.Verb, request api.NodeRequest, caller bus.Caller) (api.NodeReply, error) {
	if err := s.mayCommand(caller, spec.Ref{}); err != nil {
		return api.NodeReply{}, err
	}
	s.state.Intake.Lock()
	defer s.state.Intake.Unlock()
	node, before, nodes := request.Node, s.state.Drained(), s.observer.Nodes()
	if !slices.Contains(nodes, node) && !slices.Contains(before, node) {
		return api.NodeReply{}, api.Errorf(api.CodeNotFound, "the cluster has no node %q; it has %s", node, strings.Join(nodes, ", "))
	}
	if err := cmp.Or(s.lookAfresh(ctx, nil), s.observer.ReadHA(ctx), s.observer.ReadReplication(ctx)); err != nil {
		return api.NodeReply{}, controller.Unavailable(err)
	}
	drained := slices.DeleteFunc(slices.Clone(before), func(other string) bool { return other == node })
	if verb == api.VerbDrain {
		drained = append(drained, node)
	}
	slices.Sort(drained)
	moved, err := s.controller.PlaceAll(ctx, drained)
	if err != nil {
		return api.NodeReply{}, api.Errorf(api.CodeUnavailable, "%v", err)
	}
	var waiting []spec.Ref
	for ref, have := range s.state.Unsettled() {
		if have.Reason == status.Unplaced {
			waiting = append(waiting, ref)
		}
	}
	s.requeue(waiting)
	s.store.History().Record(api.Audit{Type: api.AuditAccepted, Node: node, By: caller.Name, Message: fmt.Sprintf("asked: %s %s", verb, node)})
	if verb == api.VerbDrain {
		return s.drainReply(node), nil
	}
	return s.undrainReply(node, moved), nil
}

// drainReply tells of each guest on a drained node.
func (s *Server) drainReply(node string) api.NodeReply {
	reply, foreign := api.NodeReply{Message: "node " + node + " is drained: it gets no new guest, and ours leave it"}, []string{}
	for _, g := range s.observer.All() {
		switch {
		case g.Node != node:
		case g.HasRole(mark.RoleGuest) && s.state.Set().Guests[g.Mark.Ref()] != nil:
			intent := s.state.Intent(g.Mark.Ref())
			move := api.Move{Ref: g.Mark.Ref(), Obstacle: intent.Placement.Obstacle}
			switch {
			case intent.Request.Leaves():
				move.Obstacle = "it is being deleted or released"
			case intent.Paused || s.state.AllPaused():
				move.Obstacle = "it is paused"
			case g.VMID == s.controller.Self() && g.IsContainer():
				move.Obstacle = "the orchestrator runs in it, and a container moves only while it is stopped"
			case move.Obstacle == "":
				move.To = cmp.Or(intent.Placement.Refuge, intent.Placement.Home)
			}
			reply.Moves = append(reply.Moves, move)
		case g.Running:
			foreign = append(foreign, g.String())
		}
	}
	slices.SortFunc(reply.Moves, func(a, b api.Move) int { return state.CompareRefs(a.Ref, b.Ref) })
	if len(foreign) > 0 {
		reply.Notes = []string{"these run there too, and are not ours to move: " + strings.Join(foreign, ", ")}
	}
	return reply
}

// undrainReply tells of the guests whose placement the end of a drain has changed.
func (s *Server) undrainReply(node string, refs []spec.Ref) api.NodeReply {
	reply := api.NodeReply{Message: "node " + node + " is not drained, and its guests come back"}
	for _, ref := range refs {
		to := s.state.Intent(ref).Placement.Target(s.state.Set().Guests[ref].Node)
		if to != "" && to != s.state.Status(ref).Node {
			reply.Moves = append(reply.Moves, api.Move{Ref: ref, To: to})
		}
	}
	return reply
}
