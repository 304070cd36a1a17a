package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

func addYesFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().BoolP("yes", "y", false, "go ahead without asking")
}

// confirm gets consent for a deed such as "delete vm web-1": from --yes, or
// else from a person at a terminal.
func (a *App) confirm(ctx context.Context, yes bool, deed string) error {
	if yes {
		return nil
	}
	if !a.interactive {
		return fmt.Errorf("this would %s, and there is no terminal to ask on; add --yes to go ahead", deed)
	}
	a.Err.Prompt(fmt.Sprintf("This will %s. Go ahead? [y/N]", deed))
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(a.in).ReadString('\n') // The end of input is a no.
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("not confirmed; nothing was changed")
		}
		return nil
	}
}
