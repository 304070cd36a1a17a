package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"pve-operator/api"
)

// addRequestFlags returns the request that the flags of plan and apply fill in.
func addRequestFlags(cmd *cobra.Command) *api.ApplyRequest {
	request := &api.ApplyRequest{}
	cmd.Flags().BoolVar(&request.Adopt, "adopt", false, "let the documents take over guests that exist already, or documents of another set")
	cmd.Flags().StringVar(&request.Set, "set", "", "the `name` of the set that owns these documents, and no others")
	cmd.Flags().BoolVar(&request.Prune, "prune", false, "delete what the set no longer names, and keep its data")
	return request
}

// confirmPrune has a person agree to what would be pruned, and returns the id of the plan that they saw.
func (a *App) confirmPrune(ctx context.Context, request api.ApplyRequest) (string, error) {
	if !a.interactive {
		return "", errors.New("there is no terminal to ask on before pruning; add --expect with the id of a plan, or --yes")
	}
	plan, err := call[api.PlanReply](ctx, a, api.VerbPlan, request)
	var names []string
	for _, p := range plan.Resources {
		if p.Action == api.PlanDelete {
			names = append(names, p.String())
		}
	}
	if err != nil || len(names) == 0 {
		return plan.ID, err
	}
	return plan.ID, a.confirm(ctx, "delete "+strings.Join(names, ", ")+", and keep their data")
}

// printPlanID shows the id for a set, whose plans are those that get reviewed. JSON and Markdown always have it.
func (a *App) printPlanID(reply api.PlanReply) {
	if reply.Set != "" {
		a.Out.Linef("To apply exactly this, add: --expect %s", reply.ID)
	}
}
