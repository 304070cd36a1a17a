package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"pve-operator/internal/cli/display"
	"pve-operator/internal/spec"
)

func init() { register(groupDocuments, validateCommand) }

type validation struct {
	Valid     bool          `json:"valid"`
	Documents int           `json:"documents"`
	Problems  spec.Problems `json:"problems"`
}

func validateCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate -f FILE|DIR|-",
		Short: "Check documents, offline",
		Long: `Check documents without a connection, and list every mistake. What only the
cluster knows, such as its storages, is left to "pvectl plan".`,
	}
	files, output := addFileFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sources, err := a.readSources(cmd, files, args)
		problems, placed := errors.AsType[spec.Problems](err)
		if err != nil && !placed {
			return err
		}
		var documents []*spec.Document
		if err == nil {
			documents, problems = spec.Parse(sources...)
		}
		if len(documents)+len(problems) == 0 {
			return errors.New("the input holds no document; one starts with a line such as \"kind: VM\"")
		}
		if *output == formatText && len(problems) > 0 {
			return problems
		}
		result := validation{Valid: len(problems) == 0, Documents: len(documents), Problems: list(problems)}
		err = a.print(*output, result, func() {
			a.Out.Linef("Valid: %s in %s.", display.Count(len(documents), "document"), display.Count(len(sources), "file"))
		})
		if err == nil && !result.Valid {
			return exitFailure
		}
		return err
	}
	return cmd
}
