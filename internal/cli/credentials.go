package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"pve-operator/api"
	"pve-operator/internal/bus/credential"
	"pve-operator/internal/cli/display"
)

func init() { register(groupAdmin, credentialsCommand) }

func credentialsCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "credentials",
		Short: "Say who may use the orchestrator",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return usageError(cmd, "give create, list or revoke") },
	}
	cmd.AddCommand(createCredentialsCommand(a), listCredentialsCommand(a), revokeCredentialsCommand(a))
	return cmd
}

func createCredentialsCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME --role ROLE",
		Short: "Make credentials for a person, a script or an agent",
		Long: `Make credentials, and write them to a file that holds all that a client needs.
The secret is made here, and the orchestrator never sees it.

  read    get, describe, plan, export, events, inventory, wait, doctor
  apply   also apply, delete, rebuild, secret and every other change to guests
  admin   also dump and credentials
  agent   speak for the node NAME, and nothing else`,
		Example:           "  pvectl credentials create ci --role apply\n  pvectl --credentials ci.credentials get",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	role := cmd.Flags().String("role", "", "read, apply, admin or agent")
	sets := cmd.Flags().StringArray("set", nil, "limit the role apply to the set of this `name`; give it once for each")
	path := cmd.Flags().StringP("file", "f", "", "`file` to write, or - for standard output (default: NAME.credentials)")
	_ = cmd.RegisterFlagCompletionFunc("role", cobra.FixedCompletions([]string{"read", "apply", "admin", "agent"}, cobra.ShellCompDirectiveNoFileComp))
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		file := credential.File{Name: args[0]}
		if *role == "" {
			return usageError(cmd, "give a --role: read, apply, admin or agent")
		}
		if file.Role, err = credential.ParseRole(*role); err != nil {
			return err
		}
		if err := credential.CheckName(file.Name); err != nil {
			return err
		}
		if *path == "-" {
			text, err := admit(cmd.Context(), a, file, *sets)
			a.Out.Data(string(text))
			return err
		}
		return admitToFile(cmd.Context(), a, file, *sets, cmp.Or(*path, file.Name+".credentials"))
	}
	return cmd
}

// admitToFile opens the file first, so that a failure to open it leaves no orphan key admitted.
func admitToFile(ctx context.Context, a *App, file credential.File, sets []string, path string) error {
	out, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return fmt.Errorf("%w; name a new file with --file", err)
	}
	text, err := admit(ctx, a, file, sets)
	if err != nil {
		return errors.Join(err, out.Close(), os.Remove(path))
	}
	_, err = out.Write(text)
	if err := errors.Join(err, out.Close()); err != nil {
		return fmt.Errorf("%w; run \"pvectl credentials revoke %s\", and try again", err, file.Name)
	}
	a.Out.Linef("wrote %s, with the role %s; keep it secret", path, file.Role)
	return nil
}

// admit gives file a new key, has the orchestrator admit it, and returns its text.
func admit(ctx context.Context, a *App, file credential.File, sets []string) ([]byte, error) {
	seed, key, err := credential.NewKey()
	if err != nil {
		return nil, err
	}
	request := api.CredentialsRequest{Create: &api.Credential{Name: file.Name, Role: file.Role, Sets: sets, PublicKey: key}}
	reply, err := call[api.CredentialsReply](ctx, a, api.VerbCredentials, request)
	if err != nil {
		return nil, err
	}
	file.Seed, file.URL, file.CA = seed, reply.URL, []byte(reply.CA)
	return file.Marshal(), nil
}

func listCredentialsCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the credentials that work", Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions}
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		reply, err := call[api.CredentialsReply](cmd.Context(), a, api.VerbCredentials, api.CredentialsRequest{})
		if err != nil {
			return err
		}
		return a.print(*output, list(reply.Credentials), func() {
			var rows []display.Row
			for _, c := range reply.Credentials {
				role := string(c.Role)
				if len(c.Sets) > 0 {
					role += " in " + strings.Join(c.Sets, ",")
				}
				rows = append(rows, display.Cells(c.Name, role, c.Created.Local().Format(time.DateOnly), c.PublicKey))
			}
			a.Out.Table([]string{"NAME", "ROLE", "CREATED", "PUBLIC KEY"}, rows)
		})
	}
	return cmd
}

func revokeCredentialsCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:               "revoke NAME",
		Short:             "Shut out whoever has these credentials, at once",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := credential.CheckName(args[0]); err != nil {
				return err
			}
			if _, err := call[api.CredentialsReply](cmd.Context(), a, api.VerbCredentials, api.CredentialsRequest{Revoke: args[0]}); err != nil {
				return err
			}
			a.Out.Linef("revoked %s, and closed its connections", args[0])
			return nil
		},
	}
}
