package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/spec"
)

func init() { register(groupAct, drainCommand, undrainCommand) }

func drainCommand(a *App) *cobra.Command {
	return a.nodeCommand(api.VerbDrain, "Move our guests off a node, and keep new ones away",
		`Move our guests off a node, at the pace of their groups, and keep new ones away.
No document changes. It prints where each guest goes, or why it stays. --wait ends
when all that can move have moved, and exits 1 if some stay.`)
}

func undrainCommand(a *App) *cobra.Command {
	return a.nodeCommand(api.VerbUndrain, "End a drain, and bring the node's guests back", "")
}

func (a *App) nodeCommand(verb api.Verb, short, long string) *cobra.Command {
	cmd := &cobra.Command{Use: string(verb) + " NODE", Short: short, Long: long, ValidArgsFunction: a.completeNodes(verb == api.VerbUndrain)}
	waiting, output := addWaitFlags(cmd), addOutputFlag(cmd)
	addYesFlag(cmd, false)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || strings.TrimSpace(args[0]) == "" {
			return usageError(cmd, "give one node, as in \"%s pve2\"", cmd.CommandPath())
		}
		reply, err := call[api.NodeReply](cmd.Context(), a, verb, api.NodeRequest{Node: args[0]})
		if err != nil {
			return err
		}
		if err := a.print(*output, reply, func() { a.printMoves(reply) }); err != nil || !waiting.wanted() {
			return err
		}
		g := moved{node: args[0], leaving: verb == api.VerbDrain, moves: map[spec.Ref]api.Move{}}
		for _, move := range reply.Moves {
			g.moves[move.Ref] = move
		}
		return a.await(cmd.Context(), g, *waiting.timeout)
	}
	return cmd
}

func (a *App) printMoves(reply api.NodeReply) {
	a.Out.Linef("%s", reply.Message)
	var rows []display.Row
	for _, move := range reply.Moves {
		fate := display.Plain.In("moves to " + move.To)
		if move.To == "" {
			fate = display.Yellow.In("cannot move: " + move.Obstacle)
		}
		rows = append(rows, display.Row{display.Plain.In(move.String()), fate})
	}
	a.Out.Columns("  ", rows)
	a.notes(reply.Notes)
}

// moved is the goal that guests have left a node, or come back after its drain.
type moved struct {
	node    string
	leaving bool
	moves   map[spec.Ref]api.Move
}

func (g moved) fetch(ctx context.Context, a *App) ([]api.Resource, error) {
	reply, err := call[api.GetReply](ctx, a, api.VerbGet, api.GetRequest{})
	if err == nil && slices.Contains(reply.Drained, g.node) != g.leaving {
		return nil, fmt.Errorf("someone has given the opposite command for node %s; \"pvectl events\" shows who", g.node)
	}
	return reply.Resources, err
}

func (g moved) shows(r api.Resource) bool { return g.moves[r.Ref].To != "" }

// evaluate reports those that stay only once the others have moved.
func (g moved) evaluate(resources []api.Resource) verdict {
	v := verdict{summary: fmt.Sprintf("The guests of node %s are back.", g.node)}
	if g.leaving {
		v.summary = fmt.Sprintf("None of our guests is left on node %s.", g.node)
	}
	for _, r := range resources {
		move, concerned := g.moves[r.Ref]
		s := r.Status
		arrived := s.Node == move.To || (g.leaving && s.Node != g.node)
		switch {
		case !concerned:
		case arrived && s.Phase == status.Failed && s.Down:
			v.failed = append(v.failed, r)
		case arrived && s.Phase != status.Working:
		case !arrived && move.To == "":
			r.Status.Phase, r.Status.Reason, r.Status.Message = status.Waiting, status.Unplaced, "it stays on "+s.Node+": "+move.Obstacle
			v.failed = append(v.failed, r)
		case s.Phase == status.Failed, s.Reason == status.Unplaced, s.Reason == status.Paused, !arrived && s.Phase == status.Ready:
			r.Status.Message = "it stays on " + s.Node + ": " + s.Message
			v.failed = append(v.failed, r)
		default:
			v.pending = append(v.pending, r)
		}
	}
	if len(v.pending) > 0 {
		v.failed = nil
	}
	return v
}

// completeNodes offers the drained nodes, or those that have a guest of ours.
func (a *App) completeNodes(drained bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 && cmd.Flag("node") == nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		a.requestTimeout = completionTimeout
		reply, _ := call[api.GetReply](cmd.Context(), a, api.VerbGet, api.GetRequest{}) // No answer, no names.
		nodes := reply.Drained
		for _, r := range reply.Resources {
			if !drained && r.Status.Node != "" {
				nodes = append(nodes, r.Status.Node)
			}
		}
		slices.Sort(nodes)
		return slices.Compact(nodes), cobra.ShellCompDirectiveNoFileComp
	}
}
