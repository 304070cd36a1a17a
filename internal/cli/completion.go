package cli

import (
	"time"

	"github.com/spf13/cobra"

	"pve-operator/api"
	"pve-operator/internal/cli/display"
)

const completionTimeout = 2 * time.Second

// complete offers the kinds, and then the names that the orchestrator knows.
func (a *App) complete(k kinds) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return k, cobra.ShellCompDirectiveNoFileComp
		}
		t, err := k.parse(cmd, args)
		if err != nil || t.name != "" {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		a.requestTimeout = completionTimeout
		reply, _ := call[api.GetReply](cmd.Context(), a, api.VerbGet, t.request()) // No answer, no names.
		var names []string
		for _, resource := range reply.Resources {
			names = append(names, resource.Name)
		}
		for _, volume := range reply.Volumes {
			names = append(names, display.Escape(volume.Volume))
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
