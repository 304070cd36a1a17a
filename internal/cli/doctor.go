package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"pve-operator/api"
	"pve-operator/internal/cli/display"
)

func init() { register(groupAdmin, doctorCommand) }

var verdictColors = map[api.Verdict]display.Color{
	api.VerdictOK: display.Green, api.VerdictNote: display.Cyan, api.VerdictWarning: display.Yellow, api.VerdictError: display.Red,
}

func doctorCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the installation, and say how to mend it",
		Long: `Check Proxmox's API, certificate and version, the token and its privileges, NATS,
each node's agent and the storages. Nothing is changed. Exits with 1 on an error.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		reply, err := call[api.DoctorReply](cmd.Context(), a, api.VerbDoctor, struct{}{})
		if err != nil {
			return err
		}
		if err := a.print(*output, list(reply.Findings), func() { a.Out.Columns("", findingRows(reply.Findings)) }); err != nil {
			return err
		}
		if slices.ContainsFunc(reply.Findings, func(f api.Finding) bool { return f.Verdict == api.VerdictError }) {
			return exitFailure
		}
		return nil
	}
	return cmd
}

func findingRows(findings []api.Finding) (rows []display.Row) {
	for _, f := range findings {
		rows = append(rows, display.Row{verdictColors[f.Verdict].In(string(f.Verdict)), display.Plain.In(f.Check), display.Plain.In(f.Message)})
		if f.Fix != "" {
			rows = append(rows, display.Row{{}, {}, display.Bold.In("  $ " + f.Fix)})
		}
	}
	return rows
}
