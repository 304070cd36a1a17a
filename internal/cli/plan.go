package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/internal/cli/display"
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
		reply, err := call[api.PlanReply](cmd.Context(), a, api.VerbPlan, *request)
		if err != nil {
			return err
		}
		reply.Resources = list(reply.Resources)
		if output.format == formatMarkdown {
			a.Out.Data(planMarkdown(reply))
		} else if err := a.print(output.format, reply, func() { a.printPlan(reply.Resources); a.printPlanID(reply) }); err != nil {
			return err
		}
		if slices.ContainsFunc(reply.Resources, func(p api.Planned) bool { return p.Action != api.PlanNone }) {
			return exitChanges
		}
		return nil
	}
	return cmd
}

var (
	actionSigns = map[api.PlanAction]display.Span{
		api.PlanCreate: display.Green.In("+ create"),
		api.PlanAdopt:  display.Cyan.In("> adopt"),
		api.PlanUpdate: display.Yellow.In("~ update"),
		api.PlanOrphan: display.Yellow.In("? orphan"),
		api.PlanDelete: display.Red.In("- delete"),
		api.PlanNone:   display.Faint.In("= keep"),
	}
	// effects are in the order of their cost.
	effects      = []status.Effect{status.Live, status.Restart, status.Rebuild, status.Recreate}
	effectColors = map[status.Effect]display.Color{
		status.Live: display.Green, status.Restart: display.Yellow, status.Rebuild: display.Red, status.Recreate: display.Red,
	}
)

func (a *App) printPlan(plan []api.Planned) {
	const indent = "    "
	plan = withoutBareFleets(plan)
	shown := slices.DeleteFunc(slices.Clone(plan), func(p api.Planned) bool { return p.Action == api.PlanNone && isBare(p) })
	groups := likeReplicas(shown)
	for i, group := range groups {
		if len(group) > 1 {
			a.printReplicas(group, indent)
		} else {
			a.printPlanned(group[0], indent)
		}
		if isShort := func(group []api.Planned) bool { return len(group) == 1 && isBare(group[0]) }; !isShort(group) || i == len(groups)-1 || !isShort(groups[i+1]) {
			a.Out.Line()
		}
	}
	a.Out.Line(display.Bold.In(planSummary(plan)))
}

func actionSign(action api.PlanAction) display.Span {
	return cmp.Or(actionSigns[action], display.Plain.In(string(action)))
}

func (a *App) printPlanned(p api.Planned, indent string) {
	heading := []display.Span{actionSign(p.Action), display.Bold.In(" " + p.String())}
	if where := place(p.VMID, p.Node); where != "" {
		heading = append(heading, display.Plain.In(" ("+where+")"))
	}
	a.Out.Line(heading...)
	a.Out.Columns(indent, changeRows(p.Changes, p.Action != api.PlanCreate))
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
func isBare(p api.Planned) bool { return len(p.Changes) == 0 && p.Wait == nil && len(p.Notes) == 0 }

func planSummary(plan []api.Planned) string {
	byAction, byCost, waiting := map[api.PlanAction]int{}, map[status.Effect]int{}, 0
	for _, p := range plan {
		byAction[p.Action]++
		if p.Action != api.PlanCreate && p.Action != api.PlanNone {
			byCost[effects[costOf(p)]]++
		}
		if p.Wait != nil {
			waiting++
		}
	}
	summary := "No changes."
	if byAction[api.PlanNone] < len(plan) {
		summary = "Plan: " + tally(
			count{byAction[api.PlanCreate], "to create"}, count{byAction[api.PlanAdopt], "to adopt"},
			count{byAction[api.PlanUpdate], "to update"}, count{byAction[api.PlanOrphan], "to orphan"}, count{byAction[api.PlanDelete], "to delete"},
			count{byAction[api.PlanNone], "unchanged"}) + "."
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
func costOf(p api.Planned) (cost int) {
	for _, c := range p.Changes {
		cost = max(cost, slices.Index(effects, c.Effect))
	}
	return cost
}
