package cli

import (
	"github.com/spf13/cobra"

	"pve-operator/internal/bus"
	"pve-operator/internal/spec"
)

func init() { register(groupDocuments, applyCommand) }

func applyCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply -f FILE|DIR|-",
		Short: "Store documents, for the orchestrator to act on",
		Long: `Store documents: all of them, or none if one has a mistake. The orchestrator then
does the work. Documents that are left out stay; "pvectl delete" removes one.`,
		Example: "  pvectl apply -f web.yaml --wait\n  pvectl export 120 | pvectl apply --adopt -f -",
	}
	files, adopt, output, waiting := addFileFlags(cmd), addAdoptFlag(cmd), addOutputFlag(cmd), addWaitFlags(cmd)
	addYesFlag(cmd, false)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sources, err := a.readSources(cmd, files, args)
		if err != nil {
			return err
		}
		reply, err := call[bus.ApplyReply](cmd.Context(), a, bus.VerbApply, bus.ApplyRequest{Sources: sources, Adopt: *adopt})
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

func (a *App) printApplied(results []bus.Applied) {
	for _, applied := range results {
		if applied.Adopts {
			a.Out.Linef("%s is being adopted", applied.Ref)
		} else {
			a.Out.Linef("%s %s", applied.Ref, applied.Result)
		}
		for _, note := range applied.Notes {
			a.notes([]string{applied.String() + ": " + note})
		}
	}
}

func addAdoptFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("adopt", false, "let the documents take over guests that exist already")
}

// goalOfApply covers the applied documents, and the guests of a changed Profile.
func goalOfApply(reply bus.ApplyReply) goal {
	g := &converged{only: map[spec.Ref]bool{}}
	for _, applied := range reply.Results {
		g.only[applied.Ref] = true
		g.alsoBusy = g.alsoBusy || (applied.Kind == spec.KindProfile && applied.Result == bus.Updated)
	}
	return g
}
