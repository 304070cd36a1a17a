package cli

import (
	"context"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"pve-operator/api"
)

func init() { register(groupDocuments, exportCommand, dumpCommand) }

func exportCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export VMID...|--all",
		Short: "Print documents for guests that exist",
		Long: `Print documents that describe guests as they are, to keep and to take the guests
over with. Nothing in Proxmox changes, and no password is printed.`,
		Example:           "  pvectl export 120 121 > db.yaml\n  pvectl plan --adopt -f db.yaml\n  pvectl apply --adopt -f db.yaml",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	all := cmd.Flags().Bool("all", false, "every VM and container of the cluster")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *all == (len(args) > 0) {
			return usageError(cmd, "give either vmids or --all")
		}
		request := api.ExportRequest{All: *all}
		for _, arg := range args {
			vmid, err := strconv.Atoi(arg)
			if err != nil || vmid <= 0 {
				return usageError(cmd, "%q is not a vmid; give the guest's number, such as 120", arg)
			}
			if !slices.Contains(request.VMIDs, vmid) {
				request.VMIDs = append(request.VMIDs, vmid)
			}
		}
		return printDocuments(cmd.Context(), a, api.VerbExport, request)
	}
	return cmd
}

func dumpCommand(a *App) *cobra.Command {
	var request api.DumpRequest
	cmd := &cobra.Command{
		Use:               "dump",
		Short:             "Print all stored documents, for a backup",
		Long:              "Print all stored documents. Applying them to an empty store finds every guest\nand Disk again, and rebuilds nothing. Passwords are hidden, and so is a snippet\nthat holds a password, its hash or a key.",
		Example:           "  pvectl dump\n  (umask 077; pvectl dump --snippets > backup.yaml)",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return printDocuments(cmd.Context(), a, api.VerbDump, request)
		},
	}
	cmd.Flags().BoolVar(&request.Snippets, "snippets", false, "show every snippet, as a backup for an empty store needs")
	return cmd
}

func printDocuments[Request any](ctx context.Context, a *App, verb api.Verb, request Request) error {
	reply, err := call[api.DocumentsReply](ctx, a, verb, request)
	a.Out.Data(reply.YAML)
	a.notes(reply.Notes)
	return err
}
