package cli

import (
	"github.com/spf13/cobra"

	"pve-operator/api"
	"pve-operator/internal/spec"
)

func init() { register(groupDocuments, applyCommand) }

func applyCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply -f FILE|DIR|-",
		Short: "Store documents, for the orchestrator to act on",
		Long: `Store documents: all of them, or none if one has a mistake. The orchestrator then
does the work. Documents that are left out stay. With --set they show as orphaned, and
--prune removes them as "pvectl delete --keep-data" does.`,
		Example: "  pvectl apply -f web.yaml --wait\n  pvectl export 120 | pvectl apply --adopt -f -\n  pvectl apply -f shop/ --set shop --prune",
	}
	files, request, output, waiting, yes := addFileFlags(cmd), addRequestFlags(cmd), addOutputFlag(cmd), addWaitFlags(cmd), addYesFlag(cmd, true)
	cmd.Flags().StringVar(&request.Expect, "expect", "", "refuse unless the plan still has this `id`")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := refuseEmpty(cmd, "set", "expect"); err != nil {
			return err
		}
		if request.Sources, err = a.readSources(cmd, files, args); err == nil && request.Prune && request.Expect == "" && !*yes {
			request.Expect, err = a.confirmPrune(cmd.Context(), *request)
		}
		if err != nil {
			return err
		}
		reply, err := call[api.ApplyReply](cmd.Context(), a, api.VerbApply, *request)
		if err != nil {
			return err
		}
		err = a.print(*output, reply, func() { a.printApplied(reply.Results) })
		if err != nil || !waiting.wanted() {
			return err
		}
		return a.await(cmd.Context(), goalOfApply(reply), *waiting.timeout)
	}
	return cmd
}

func (a *App) printApplied(results []api.Applied) {
	for _, applied := range results {
		switch {
		case applied.Adopts:
			a.Out.Linef("%s is being adopted", applied.Ref)
		case applied.Result == api.Deleted:
			a.Out.Linef("%s is being deleted", applied.Ref)
		default:
			a.Out.Linef("%s %s", applied.Ref, applied.Result)
		}
		for _, note := range applied.Notes {
			a.notes([]string{applied.String() + ": " + note})
		}
	}
}

// goalOfApply covers the applied documents, and the guests of a changed Profile.
func goalOfApply(reply api.ApplyReply) goal {
	g := &converged{subset: map[spec.Ref]bool{}}
	for _, applied := range reply.Results {
		g.subset[applied.Ref] = applied.Result != api.Orphaned
		g.alsoBusy = g.alsoBusy || (applied.Kind == spec.KindProfile && applied.Result == api.Updated)
	}
	return g
}
