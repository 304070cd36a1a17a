package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"pve-operator/internal/bus"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/status"
)

func init() { register(groupDocuments, planCommand) }

func planCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f FILE|DIR|-",
		Short: "Show what applying documents would do",
		Long: `Show what applying documents would do, and change nothing. Each change is marked
live, restart, rebuild (a new boot disk) or recreate.

The exit code is 0 for no changes, 2 for changes and 1 for an error.`,
	}
	files, request, output := addFileFlags(cmd), addRequestFlags(cmd), addPlanOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := refuseEmpty(cmd, "set"); err != nil {
			return err
		}
		if request.Sources, err = a.readSources(cmd, files, args); err != nil {
			return err
		}
		reply, err := call[bus.PlanReply](cmd.Context(), a, bus.VerbPlan, *request)
		if err != nil {
			return err
		}
		reply.Resources = list(reply.Resources)
		if output.format == formatMarkdown {
			a.Out.Data(planMarkdown(reply))
		} else if err := a.print(output.format, reply, func() { a.printPlan(reply.Resources); a.printPlanID(reply) }); err != nil {
			return err
		}
		if slices.ContainsFunc(reply.Resources, func(p bus.Planned) bool { return p.Action != bus.PlanNone }) {
			return exitChanges
		}
		return nil
	}
	return cmd
}

var (
	actionSigns = map[bus.PlanAction]display.Span{
		bus.PlanCreate: display.Green.In("+ create"),
		bus.PlanAdopt:  display.Cyan.In("> adopt"),
		bus.PlanUpdate: display.Yellow.In("~ update"),
		bus.PlanOrphan: display.Yellow.In("? orphan"),
		bus.PlanDelete: display.Red.In("- delete"),
		bus.PlanNone:   display.Faint.In("= keep"),
	}
	// effects are in the order of their cost.
	effects      = []status.Effect{status.Live, status.Restart, status.Rebuild, status.Recreate}
	effectColors = map[status.Effect]display.Color{
		status.Live: display.Green, status.Restart: display.Yellow, status.Rebuild: display.Red, status.Recreate: display.Red,
	}
)

func (a *App) printPlan(plan []bus.Planned) {
	const indent = "    "
	plan = withoutBareFleets(plan)
	shown := slices.DeleteFunc(slices.Clone(plan), func(p bus.Planned) bool { return p.Action == bus.PlanNone && isBare(p) })
	groups := likeReplicas(shown)
	for i, group := range groups {
		if len(group) > 1 {
			a.printReplicas(group, indent)
		} else {
			a.printPlanned(group[0], indent)
		}
		if isShort := func(group []bus.Planned) bool { return len(group) == 1 && isBare(group[0]) }; !isShort(group) || i == len(groups)-1 || !isShort(groups[i+1]) {
			a.Out.Line()
		}
	}
	a.Out.Line(display.Bold.In(planSummary(plan)))
}

func actionSign(action bus.PlanAction) display.Span {
	return cmp.Or(actionSigns[action], display.Plain.In(string(action)))
}

func (a *App) printPlanned(p bus.Planned, indent string) {
	heading := []display.Span{actionSign(p.Action), display.Bold.In(" " + p.String())}
	if where := place(p.VMID, p.Node); where != "" {
		heading = append(heading, display.Plain.In(" ("+where+")"))
	}
	a.Out.Line(heading...)
	a.Out.Columns(indent, changeRows(p.Changes, p.Action != bus.PlanCreate))
	a.printRemarks(remarksOn(p), indent)
}

func (a *App) printRemarks(remarks []string, indent string) {
	for _, remark := range remarks {
		if wait, waits := strings.CutPrefix(remark, waitLabel); waits {
			a.Out.Line(display.Yellow.In(indent+waitLabel), display.Plain.In(wait))
		} else {
			a.Out.Linef("%s%s", indent, remark)
		}
	}
}

const waitLabel = "waits: "

// isBare reports whether a plan has nothing to show below its heading.
func isBare(p bus.Planned) bool { return len(p.Changes) == 0 && p.Wait == nil && len(p.Notes) == 0 }

func planSummary(plan []bus.Planned) string {
	byAction, byCost, waiting := map[bus.PlanAction]int{}, map[status.Effect]int{}, 0
	for _, p := range plan {
		byAction[p.Action]++
		if p.Action != bus.PlanCreate && p.Action != bus.PlanNone {
			byCost[effects[costOf(p)]]++
		}
		if p.Wait != nil {
			waiting++
		}
	}
	summary := "No changes."
	if byAction[bus.PlanNone] < len(plan) {
		summary = "Plan: " + tally(
			count{byAction[bus.PlanCreate], "to create"}, count{byAction[bus.PlanAdopt], "to adopt"},
			count{byAction[bus.PlanUpdate], "to update"}, count{byAction[bus.PlanOrphan], "to orphan"}, count{byAction[bus.PlanDelete], "to delete"},
			count{byAction[bus.PlanNone], "unchanged"}) + "."
	}
	if costs := tally(count{byCost[status.Restart], "to restart"}, count{byCost[status.Rebuild], "to rebuild"},
		count{byCost[status.Recreate], "to recreate"}); costs != "" {
		summary += " Downtime: " + costs + "."
	}
	if waiting > 0 {
		summary += fmt.Sprintf(" %d would wait.", waiting)
	}
	return summary
}

// costOf returns the place in effects of a plan's dearest change.
func costOf(p bus.Planned) (cost int) {
	for _, c := range p.Changes {
		cost = max(cost, slices.Index(effects, c.Effect))
	}
	return cost
}

type count struct {
	n    int
	what string
}

// tally lists the counts that are not zero.
func tally(counts ...count) string {
	var parts []string
	for _, c := range counts {
		if c.n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", c.n, c.what))
		}
	}
	return strings.Join(parts, ", ")
}
