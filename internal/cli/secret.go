package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"pve-operator/api"
	"pve-operator/internal/cli/display"
)

func init() { register(groupAdmin, secretCommand) }

func secretCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "secret",
		Short: "Store the values that documents name as {secret: NAME}",
		RunE:  func(cmd *cobra.Command, _ []string) error { return usageError(cmd, "give set, list or delete") },
	}
	cmd.AddCommand(setSecretCommand(a), listSecretsCommand(a), deleteSecretCommand(a))
	return cmd
}

// oneSecretName repeats no argument, since one may be a value.
func oneSecretName(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return usageError(cmd, "give the secret's name, and never its value, which the shell's history and other users would see")
	}
	return api.CheckSecretName(args[0])
}

func setSecretCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME [-f FILE]",
		Short: "Store a secret, or give it a new value",
		Long: `Store a secret, or give it a new value, which the guests that use it then get.
The value comes from a file, from standard input, or on a terminal from a prompt
that does not show it. It is text of up to 64 KiB. A byte order mark and one last
line break are dropped, and CRLF becomes LF.`,
		Example:           "  pvectl secret set admin-password\n  kubeadm token generate | pvectl secret set join-token",
		Args:              oneSecretName,
		ValidArgsFunction: a.completeSecrets,
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, _ error) error {
		return usageError(cmd, "a flag is unknown or lacks its argument; the value comes only from --file, standard input or the prompt")
	})
	path := cmd.Flags().StringP("file", "f", "-", "`file` that holds the value, or - for standard input")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		value, err := a.readSecret(cmd.Context(), args[0], *path)
		if err == nil {
			err = api.CheckSecretValue(value)
		}
		if err != nil {
			return fmt.Errorf("secret %s: %w", args[0], err)
		}
		return a.changeSecret(cmd.Context(), api.SecretRequest{Set: args[0], Value: value})
	}
	return cmd
}

func (a *App) readSecret(ctx context.Context, name, path string) (string, error) {
	in := a.in
	if terminal, isFile := in.(*os.File); path == "-" && isFile && a.interactive {
		return a.promptSecret(ctx, name, int(terminal.Fd()))
	}
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer file.Close()
		in = file
	}
	// Even if it is all CRLF, a text that is cut off here stays above the limit.
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), 4*api.MaxSecretBytes))
	return strings.TrimSuffix(strings.ReplaceAll(string(data), "\r\n", "\n"), "\n"), err
}

// promptSecret asks twice, which also catches a pasted text of several lines.
func (a *App) promptSecret(ctx context.Context, name string, fd int) (string, error) {
	before, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	defer term.Restore(fd, before) //nolint:errcheck // After an interrupt the echo is still off.
	var answers [2]string
	for i, question := range []string{"Value of " + name + ":", "Once more:"} {
		a.Err.Prompt(question)
		read := make(chan error, 1)
		go func() {
			line, err := term.ReadPassword(fd)
			answers[i] = string(line)
			read <- err
		}()
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case err = <-read:
		}
		if a.Err.Line(); err != nil {
			return "", err
		}
	}
	if answers[0] != answers[1] {
		return "", errors.New("the two values differ, and nothing was stored; for a value of several lines, use --file")
	}
	return answers[0], nil
}

func (a *App) changeSecret(ctx context.Context, request api.SecretRequest) error {
	reply, err := call[api.SecretReply](ctx, a, api.VerbSecret, request)
	if err == nil {
		a.Out.Linef("%s", reply.Message)
		a.notes(reply.Notes)
	}
	return err
}

func deleteSecretCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete NAME", Short: "Delete a stored secret that no document names",
		Args: oneSecretName, ValidArgsFunction: a.completeSecrets,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.changeSecret(cmd.Context(), api.SecretRequest{Delete: args[0]})
		},
	}
	addYesFlag(cmd, false)
	return cmd
}

func listSecretsCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the secrets, where each is, and who uses it", Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions}
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		reply, err := call[api.SecretReply](cmd.Context(), a, api.VerbSecret, api.SecretRequest{})
		if err != nil {
			return err
		}
		return a.print(*output, list(reply.Secrets), func() {
			var rows []display.Row
			for _, secret := range reply.Secrets {
				rows = append(rows, secretRow(secret))
			}
			a.Out.Table([]string{"SECRET", "FROM", "STORED", "USED-BY"}, rows)
		})
	}
	return cmd
}

func secretRow(secret api.Secret) display.Row {
	from, stored := display.Yellow.In("missing"), ""
	if !secret.Stored.IsZero() {
		from, stored = display.Plain.In("store"), secret.Stored.Local().Format(time.DateOnly)
	}
	if secret.File != "" {
		from = display.Plain.In(secret.File)
	}
	var users []string
	for _, ref := range secret.UsedBy {
		users = append(users, ref.String())
	}
	return display.Row{display.Plain.In(secret.Name), from, display.Plain.In(dash(stored)), display.Plain.In(dash(firstFew(users)))}
}

func (a *App) completeSecrets(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 {
		a.requestTimeout = completionTimeout
		reply, _ := call[api.SecretReply](cmd.Context(), a, api.VerbSecret, api.SecretRequest{}) // No answer, no names.
		for _, secret := range reply.Secrets {
			names = append(names, secret.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
